// A text that is cut into pieces keeps its ids, and one that cannot be cut still ends.

#include <algorithm>
#include <cstdlib>

#include "text/random_tokenizers.h"

namespace stoker {
namespace {

// The pipelines of GPT-2, Llama 2, Llama 3, Qwen, SmolLM, Mistral and Mistral Nemo.
std::vector<Spec> well_known_specs() {
  return {{.splits = {byte_level(true)}},
          {.normalizers = {kPrepend, replace(" ", "▁")}, .options = kFallback},
          {.splits = {split_by("Regex", kLlama3, "Isolated"), byte_level(false)}, .options = kIgnoreMerges},
          {.normalizers = {kNfc}, .splits = {split_by("Regex", kQwen, "Isolated"), byte_level(false)}},
          {.splits = {kDigits, byte_level(true)}},
          {.splits = {metaspace("first", false)}, .options = kFallback},
          {.splits = {split_by("Regex", kTekken, "Isolated"), byte_level(false)}, .options = kIgnoreMerges}};
}

Spec random_spec(std::mt19937& random) {
  const auto pick = [&](const Strings& choices) { return choices[random() % choices.size()]; };
  const auto sometimes = [&] { return random() % 3 == 0; };
  Spec spec;
  for (size_t count = random() % 3; count > 0; --count) {
    spec.normalizers.push_back(pick({kNfc, kNfc, R"({"type": "NFKD"})", R"({"type": "Lowercase"})", kPrepend,
                                     R"({"type": "Strip", "strip_left": true, "strip_right": true})", replace(" ", "▁"),
                                     replace("b", "\u0301"), replace("1", ""), replace("ab", "\u0301 "),
                                     bert_normalizer(sometimes(), sometimes())}));
  }
  for (size_t count = random() % 3; count > 0; --count) {
    const std::string behavior = pick({"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"});
    spec.splits.push_back(
        pick({kDigits, kBertSplit, fmt::format(R"({{"type": "Punctuation", "behavior": "{}"}})", behavior),
              split_by("String", pick({" ", "a", "ab"}), behavior, sometimes()), split_by("Regex", "a.", behavior),
              split_by("Regex", kLlama3, behavior, sometimes()), metaspace(pick({"always", "never"}), sometimes()),
              byte_level(!sometimes(), sometimes())}));
  }
  spec.options =
      pick({kFallback, kFallback, kIgnoreMerges, R"("unk_token": "<unk>", "fuse_unk": true)", word_piece("<unk>", 5)});
  spec.flags = fmt::format(R"("normalized": {}, "lstrip": {}, "rstrip": {}, "single_word": {})", sometimes(),
                           sometimes(), sometimes(), sometimes());
  return spec;
}

// Cuts after every prefix, whole characters or not, and returns how many cuts there were.
size_t check_cuts(const Tokenizer& tokenizer, Encoder& encoder, std::string_view text) {
  TokenIds whole;
  const int64_t specials = encoder.encode(text, Piece::first, whole);
  TokenIds pieces;
  int64_t specials_in_pieces = 0;
  size_t done = 0;
  size_t cuts = 0;
  for (size_t end = 0; end <= text.size(); ++end) {
    const size_t cut = end < text.size() ? tokenizer.last_safe_cut(text.substr(done, end - done)) : end - done;
    if (cut != 0) {
      specials_in_pieces += encoder.encode(text.substr(done, cut), done == 0 ? Piece::first : Piece::later, pieces);
      done += cut;
      cuts += done < text.size() ? 1 : 0;
    }
  }
  EXPECT_EQ(pieces, whole) << json_string(text);
  EXPECT_EQ(specials_in_pieces, specials);
  return cuts;
}

size_t check_random_cuts(const Tokenizer& tokenizer, std::mt19937& random, int texts) {
  const std::unique_ptr<Encoder> encoder = tokenizer.make_encoder();
  size_t cuts = 0;
  for (int i = 0; i < texts && !::testing::Test::HasFailure(); ++i) {
    cuts += check_cuts(tokenizer, *encoder, random_text(random, 30));
  }
  return cuts;
}

TEST_F(TokenizerTest, WellKnownPipelinesCutOftenAndSafely) {
  std::mt19937 random(3);
  for (const Spec& spec : well_known_specs()) {
    SCOPED_TRACE(join(spec.normalizers) + join(spec.splits));
    const auto tokenizer = load(spec.json());
    EXPECT_GT(check_random_cuts(*tokenizer, random, 1000), 2000);
    EXPECT_GT(tokenizer->last_safe_cut("猫猫猫。猫猫、猫"), 0);
  }
}

TEST_F(TokenizerTest, BertCutsOftenAndSafely) {
  std::mt19937 random(6);
  for (const bool lower_case : {false, true}) {
    const auto tokenizer = load(Spec{{bert_normalizer(true, lower_case)}, {kBertSplit}, word_piece("<unk>", 5)}.json());
    EXPECT_GT(check_random_cuts(*tokenizer, random, 1000), 2000);
    EXPECT_GT(tokenizer->last_safe_cut("猫猫猫猫"), 0);
  }
}

TEST_F(TokenizerTest, AnyPipelineCutsSafely) {
  std::mt19937 random(4);
  size_t cuts = 0;
  for (int i = 0; i < 400 && !HasFailure(); ++i) {
    const Spec spec = random_spec(random);
    SCOPED_TRACE(join(spec.normalizers) + join(spec.splits) + spec.options + spec.flags);
    cuts += check_random_cuts(*load(spec.json()), random, 100);
  }
  EXPECT_GT(cuts, 50'000);
}

TEST_F(TokenizerTest, NoCutWhereNoneIsKnown) {
  EXPECT_EQ(load(Spec{.splits = {split_by("Regex", "a.*z", "Isolated")}}.json())->last_safe_cut("a b. 1 c"), 0);
  const auto bytes = make_bytes_tokenizer();
  EXPECT_EQ(bytes->last_safe_cut(""), 0);
  EXPECT_EQ(bytes->last_safe_cut("<|endoft"), 0);
  EXPECT_EQ(bytes->last_safe_cut("\x80\x80\x80\x80\x80\xF7\xBF\xBF\xBF\xF0"), 0);
  EXPECT_EQ(bytes->last_safe_cut("xyz\xE7\x8C"), 2);
}

// Quadratic work on a megabyte would take hours.
TEST_F(TokenizerTest, LongRunsEnd) {
  constexpr size_t kSize = 1 << 20;
  for (const Spec& spec : well_known_specs()) {
    const auto tokenizer = load(spec.json());
    const TokenIds letters = tokenizer->encode(std::string(kSize, 'a'));
    EXPECT_GE(std::count(letters.begin(), letters.end(), *tokenizer->find_token("aaaa")), kSize / 4 - 1);
    for (const char run : {' ', '\n', '1'}) {
      EXPECT_GT(tokenizer->encode(std::string(kSize, run)).size(), kSize / 64);
    }
  }
  std::string marks = "b";
  while (marks.size() < kSize) {
    marks += "\u0301\u0323";
  }
  std::string ordered;
  NormalForm{.compose = false, .compatibility = false}.append(marks, ordered);
  EXPECT_EQ(ordered.find("\u0301"), marks.size() / 2 + 1);
}

TEST(RealTokenizers, CutSafelyAndOftenInTheCorpus) {
  const char* data = std::getenv("STOKER_TEST_DATA");
  if (data == nullptr || *data == 0) {
    GTEST_SKIP() << "STOKER_TEST_DATA is not set";
  }
  std::mt19937 random(5);
  for (const char* name : {"gpt2", "llama-2", "llama-3", "qwen3", "bert-base-uncased"}) {
    const auto tokenizer = load_tokenizer(Path(data) / "tokenizers" / name);
    check_random_cuts(*tokenizer, random, 1000);
    for (const auto& file : std::filesystem::directory_iterator(Path(data) / "corpus")) {
      std::string text = read_file(file.path()).substr(0, 100'000);
      text.resize(whole_characters_size(text));
      EXPECT_GT(check_cuts(*tokenizer, *tokenizer->make_encoder(), text), 1000) << name << ", " << file.path();
    }
  }
}

}  // namespace
}  // namespace stoker
