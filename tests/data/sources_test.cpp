// Finding the files of an entry, and telling their formats.

#include <sys/stat.h>

#include "data/fixture.h"
#include "data/texts.h"

namespace stoker {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

using SourcesTest = DataTest;

TEST_F(SourcesTest, FoldersAndGlobsGiveTheirFilesInByteOrder) {
  for (const std::string name : {"d/b.txt", "d/a/z.txt", "d/a/deep/y.txt", "d/B.md", "d/.hidden", "odd[1].txt"}) {
    write(name, name);
  }
  fs::create_directory_symlink(folder / "d", folder / "d/a/circle");
  const auto found = [&](const std::string& entry) { return ids_of(prepare({folder / entry}).stream); };

  const std::string said =
      warnings_of([&] { EXPECT_EQ(found("d"), byte_ids({"d/B.md", "d/a/deep/y.txt", "d/a/z.txt", "d/b.txt"})); });
  EXPECT_NE(said.find(".hidden"), std::string::npos);
  EXPECT_EQ(found("d/*.*"), byte_ids({"d/B.md", "d/b.txt"}));
  EXPECT_EQ(found("d/**/[yz].txt"), byte_ids({"d/a/deep/y.txt", "d/a/z.txt"}));
  EXPECT_EQ(found("odd[1].txt"), byte_ids({"odd[1].txt"}));
  EXPECT_EQ(ids_of(prepare({folder / "d/b.txt", folder / "d/B.md"}).stream), byte_ids({"d/b.txt", "d/B.md"}));
}

TEST_F(SourcesTest, WhatCannotBeReadIsRefusedAndNeverSkipped) {
  EXPECT_TRUE(refuses(folder / "absent.txt", "absent.txt: No such file"));
  EXPECT_TRUE(refuses(folder / "*.none", "no file matches"));
  EXPECT_TRUE(refuses(write("empty.txt", ""), "empty.txt is empty"));
  EXPECT_TRUE(refuses(write("bom.txt", "\xEF\xBB\xBF"), "bom.txt is empty"));
  EXPECT_TRUE(refuses(write("blank.jsonl", "\n \r\n"), "blank.jsonl is empty"));
  EXPECT_TRUE(refuses(write("wordless.jsonl", record("") + record("")), "wordless.jsonl is empty"));
  EXPECT_TRUE(refuses(write("a.txt", "a") + ":0", "must be above 0"));
  fs::create_directory(folder / "d");
  EXPECT_TRUE(refuses(folder / "d", "is empty"));
  write("d/good.txt", "good");
  fs::create_symlink(folder / "gone", folder / "d/link.txt");
  EXPECT_TRUE(refuses(folder / "d", "link.txt"));
  EXPECT_TRUE(refuses(folder / "d/*.txt", "link.txt"));
  ASSERT_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_TRUE(refuses(folder / "pipe", "a pipe"));
}

TEST_F(SourcesTest, OtherFormatsAreRefusedByName) {
  EXPECT_TRUE(refuses(write("a.txt", "\xFD\x37zXZ\0\0"s), "xz"));
  EXPECT_TRUE(refuses(write("a.arrow", "\xFF\xFF\xFF\xFF"), "an Arrow file"));
  EXPECT_TRUE(refuses(write("model.bin", "PK\x03\x04...."), "zip"));
  EXPECT_TRUE(refuses(write("a.bin", "version https://git-lfs.example/spec/v1\n"), "Git LFS"));
  EXPECT_TRUE(refuses(write("a.json", "[\"a\", \"b\"]"), "record 1: it is not a JSON object"));
  EXPECT_TRUE(refuses(write("a.txt", repeated("{\"text\": \"a\"},\n", 3)), "line 1: it is not valid JSON"));
  EXPECT_TRUE(refuses(write("ids.dat", bytes_of(counting<uint16_t>(65))), "must end in .bin"));
}

TEST_F(SourcesTest, ContentWinsOverName) {
  EXPECT_EQ(read("records.txt", record("a") + record("b")), byte_ids({"a", "b"}));
  EXPECT_EQ(read("long", record(std::string(100000, 'x'))), byte_ids({std::string(100000, 'x')}));
  EXPECT_EQ(read("records.bin", repeated(record("a"), 9)), byte_ids(std::vector<std::string>(9, "a")));
  for (const std::string& text : {"{braces} open this text\n"s, "[1] A note.\n"s, record("a") + "is one record.\n",
                                  "a stray \0 byte"s, "\0\1\2\3\4\5\6\7\10 controls"s}) {
    EXPECT_EQ(read("prose.txt", text), byte_ids({text}));
  }
}

TEST_F(SourcesTest, OnlyTextNeedsATokenizerAndItsEndOfText) {
  const std::string text = write("a.txt", "a");
  const std::string ids = write("a.bin", bytes_of(counting<uint16_t>(3)));
  EXPECT_FALSE(needs_tokenizer(find_sources({ids})));
  EXPECT_TRUE(needs_tokenizer(find_sources({ids, text})));
  EXPECT_EQ(ids_of(prepare({text, ids, text}).stream), (TokenIds{'a', kEnd, 0, 1, 2, 'a', kEnd}));
  options.tokenizer = nullptr;
  EXPECT_TRUE(refuses(text, "--tokenizer"));
  const MarkingTokenizer endless;
  options.tokenizer = &endless;
  EXPECT_TRUE(refuses(text, "no end-of-text token"));
}

}  // namespace
}  // namespace stoker
