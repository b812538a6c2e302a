// Encodings, line ends, and documents that are cut into pieces.

#include <cstdlib>

#include "data/chunks.h"
#include "data/fixture.h"
#include "data/texts.h"

namespace stoker {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

using PlainTextTest = DataTest;

TEST_F(PlainTextTest, BomCrlfAndWideEncodingsGiveTheIdsOfTheCleanFile) {
  const TokenIds clean = byte_ids({"one é\ntwo 😀\rthree\r\n"});
  const std::u16string utf16 = u"one é\r\ntwo 😀\rthree\r\r\n";
  EXPECT_EQ(read("a.txt", "\xEF\xBB\xBFone é\r\ntwo 😀\rthree\r\r\n"), clean);
  for (const bool big_endian : {false, true}) {
    EXPECT_EQ(read("a.txt", serialized(u"\uFEFF" + utf16, big_endian)), clean);
    EXPECT_EQ(read("a.txt", serialized(utf16, big_endian)), clean);
    EXPECT_EQ(read("a.txt", serialized(U"\uFEFFone é\r\ntwo 😀\rthree\r\r\n"s, big_endian)), clean);
  }
}

TEST_F(PlainTextTest, AReadMayEndAnywhereInACharacterOrALineEnd) {
  for (size_t back = 0; back <= 8; ++back) {
    const std::string start(kChunkBytes - back, 'x');
    EXPECT_TRUE(read("a.txt", start + "😀\r\n\r") == byte_ids({start + "😀\n\r"})) << back;
    const size_t units = kChunkBytes / 2 - back;
    const std::string wide = serialized(u"\uFEFF" + std::u16string(units, u'x') + u"😀\r\n\r", false);
    EXPECT_TRUE(read("a.txt", wide) == byte_ids({std::string(units, 'x') + "😀\n\r"})) << back;
  }
}

TEST_F(PlainTextTest, InvalidTextIsReportedWithItsPlace) {
  EXPECT_TRUE(refuses(write("a.txt", "one\r\ncaf\xE9 au lait"), "a.txt line 2: invalid UTF-8 at byte offset 8 (0xE9)"));
  EXPECT_TRUE(refuses(write("a.txt", "cut \xE2\x82"), "line 1: invalid UTF-8 at byte offset 4"));
  EXPECT_TRUE(refuses(write("a.txt", repeated("123456789\n", 100000) + "\xED\xA0\x80 and on"),
                      "line 100001: invalid UTF-8 at byte offset 1000000"));
  EXPECT_TRUE(refuses(write("a.txt", "\xFF\xFEx\0\n\0\x00\xD8y\0"s), "line 2: invalid UTF-16 at byte offset 6"));
  EXPECT_TRUE(refuses(write("a.txt", "\xFF\xFEx\0y"s), "invalid UTF-16 at byte offset 4"));
}

TEST_F(PlainTextTest, AHugeDocumentIsCutOnlyWhereTheTokenizerAllows) {
  const MarkingTokenizer marking;
  options = {.tokenizer = &marking, .model_end_of_text = 5};
  const std::string text = repeated("some words ", 90000) + std::string(3 * kChunkBytes, 'x') + " end";
  const std::string path = write("a.txt", text);
  TokenIds expected = {MarkingTokenizer::kBegin, MarkingTokenizer::kFirstPiece};
  expected.insert(expected.end(), text.begin(), text.end());
  expected.insert(expected.end(), {MarkingTokenizer::kClose, 5});
  for (const int threads : {1, 7}) {
    fs::remove_all(cache_path);
    options.threads = threads;
    const PreparedData data = prepare({path});
    EXPECT_TRUE(ids_of(data.stream) == expected);
    EXPECT_EQ(data.statistics.documents, 1);
    EXPECT_TRUE(ids_of(first_documents(find_sources({path}), options, 2, 0)) == std::vector<TokenIds>{expected});
  }
}

TEST_F(PlainTextTest, TheLimitOnTextThatCannotBeCutHolds) {
  const MarkingTokenizer marking;
  options = {.tokenizer = &marking, .model_end_of_text = 5};
  const std::string path = write("a.txt", "x");
  fs::resize_file(path, 4 * kMaxUncutBytes);
  EXPECT_TRUE(refuses(path, "no place where the tokenizer can cut it"));
}

TEST_F(PlainTextTest, RealTokenizersGiveInPiecesWhatTheyGiveWhole) {
  const char* test_data = std::getenv("STOKER_TEST_DATA");
  if (test_data == nullptr) {
    GTEST_SKIP() << "STOKER_TEST_DATA is not set";
  }
  std::string text = read_file(Path(test_data) / "corpus/udhr_multilingual.txt");
  std::erase(text, '\r');
  const std::string path = write("a.txt", "." + text);
  for (const std::string name : {"gpt2", "llama-2", "llama-3"}) {
    tokenizer = load_tokenizer(Path(test_data) / "tokenizers" / name);
    options.tokenizer = tokenizer.get();
    TokenIds expected = tokenizer->encode("." + text);
    expected.push_back(tokenizer->end_of_text(std::nullopt).value());
    EXPECT_TRUE(ids_of(prepare({path}).stream) == expected) << name;
  }
}

TEST_F(PlainTextTest, CharactersAreThoseOfTheDocumentsAlone) {
  const Sources sources = find_sources({write("a.txt", "\xEF\xBB\xBFzé\r\n"), write("b.jsonl", record("a\\u4e16"))});
  options.tokenizer = nullptr;
  const std::vector<char32_t> characters = collect_characters(sources, options);
  EXPECT_TRUE(characters == (std::vector<char32_t>{U'\n', U'a', U'z', U'é', U'世'}));
  tokenizer = make_chars_tokenizer(characters);
  options.tokenizer = tokenizer.get();
  EXPECT_EQ(read("c.txt", "世a"), (TokenIds{4, 1, 5}));
  EXPECT_TRUE(refuses(write("c.jsonl", record("a") + record("q")), "c.jsonl line 2: "));
}

}  // namespace
}  // namespace stoker
