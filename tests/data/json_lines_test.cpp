// Records of text, and those that are skipped or refused.

#include "data/fixture.h"
#include "data/json_record.h"
#include "data/records.h"
#include "data/texts.h"

namespace stoker {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

using JsonLinesTest = DataTest;

TEST_F(JsonLinesTest, StringsStayAsTheyAreHoweverTheFileWasSaved) {
  const TokenIds clean = byte_ids({"a\r\nb", "\xEF\xBB\xBF😀", "", "7"});
  const std::vector<std::string> lines = {R"({"text": "a\r\nb"})", R"({"text":"\ufeff\ud83d\ude00"})",
                                          R"( {"text": "", "more": {"text": "no"}} )", R"({"text": 1, "text": "7"})"};
  for (const std::string end : {"\n", "\r\n", "\r", "\n\n \t\n", "\n\xEF\xBB\xBF"}) {
    const std::string content = fmt::format("{1}{0}{2}{0}{3}{0}{4}", end, lines[0], lines[1], lines[2], lines[3]);
    EXPECT_EQ(read("a.jsonl", content), clean);
    EXPECT_EQ(read("a.json", fmt::format("\xEF\xBB\xBF{}{}", content, end)), clean);
  }
  EXPECT_EQ(read("a", serialized(u"\uFEFF{\"text\": \"é\"}\r\n"s, false)), byte_ids({"é"}));
}

TEST_F(JsonLinesTest, NumbersThatPythonWritesDoNotCostARecord) {
  const std::string line = R"({"a": [NaN, -Infinity, 1e999], "id": 123456789012345678901234567890, "ok": true, )";
  EXPECT_EQ(read("a.jsonl", line + R"("text": "\" NaN 12\\"})"), byte_ids({"\" NaN 12\\"}));
}

TEST_F(JsonLinesTest, AnotherFieldIsChosenByName) {
  const std::string path = write("a.jsonl", R"({"query": "q", "reply": "a"})");
  EXPECT_TRUE(refuses(path, R"(are "query" and "reply"; name the one with the text with --text-column)"));
  columns.text = "reply";
  EXPECT_EQ(ids_of(prepare({path}).stream), byte_ids({"a"}));
  columns.text = "query";
  EXPECT_EQ(ids_of(prepare({path}).stream), byte_ids({"q"}));
}

TEST_F(JsonLinesTest, AnOddRecordIsReportedWithFileLineAndReasonAlsoFromTheCache) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"text": "cut)", "it is not valid JSON"},
      {R"({"text": "a"}{"text": "b"})", "it is not valid JSON"},
      {"{\"text\": \"caf\xE9\"}", "it holds invalid UTF-8"},
      {R"({"text": "\ud83d"})", "a string in it has a wrong escape"},
      {R"({"text": "\ude00"})", "a string in it has a wrong escape"},
      {"[1]", "it is not a JSON object"},
      {R"({"body": "a"})", "it has no field \"text\""},
      {R"({"text": null})", "its field \"text\" is not a string"}};
  for (const auto& [odd, reason] : cases) {
    const std::string path = write("a.jsonl", record("a") + "\r\n" + odd + "\n" + record("b"));
    for (const bool cached : {false, true}) {
      PreparedData data;
      const std::string said = warnings_of([&] { data = prepare({path}); });
      EXPECT_NE(said.find("a.jsonl line 3: skipped a record, since " + reason), std::string::npos) << odd << said;
      EXPECT_NE(said.find("3 records read, 2 used, 1 skipped"), std::string::npos);
      EXPECT_EQ(ids_of(data.stream), byte_ids({"a", "b"}));
      EXPECT_EQ(data.statistics.skipped, 1);
      EXPECT_EQ(data.statistics.cached, cached);
    }
  }
}

TEST_F(JsonLinesTest, OverOnePercentSkippedIsAnErrorUnlessAllowed) {
  const std::string line = record(std::string(3000, 'a'));
  EXPECT_EQ(prepare({write("a.jsonl", repeated(line, 198) + "?\n?\n")}).statistics.skipped, 2);
  const std::string path = write("a.jsonl", repeated(line, 197) + "?\n?\n");
  EXPECT_TRUE(refuses(path, "2 of the 199 records"));
  EXPECT_TRUE(refuses(path, "line 198: it is not valid JSON; line 199"));
  options.allow_skipped = true;
  EXPECT_EQ(prepare({path}).statistics.documents, 197);
  options.allow_skipped = false;
  EXPECT_TRUE(throws([&] { prepare({path}); }, "--allow-skipped"));
  options.allow_skipped = true;
  EXPECT_TRUE(refuses(write("a.jsonl", "?\n?\n"), "no record of"));
}

TEST_F(JsonLinesTest, AHopelessStartIsRefusedWithoutReadingOn) {
  const std::string path = write("a.jsonl", repeated("{\"body\": \"some text\"}\n", 30000) + record("a"));
  EXPECT_TRUE(refuses(path, "none of the first 1000 records"));
  options.allow_skipped = true;
  EXPECT_EQ(prepare({path}).statistics.skipped, 30000);
}

TEST_F(JsonLinesTest, TheLimitOnDepthIsExact) {
  const auto nested = [](size_t depth) {
    return R"({"text": "a", "b": )" + std::string(depth - 1, '[') + "0" + std::string(depth - 1, ']') + "}";
  };
  EXPECT_EQ(read("a.jsonl", nested(kMaxRecordDepth)), byte_ids({"a"}));
  EXPECT_TRUE(refuses(write("a.jsonl", nested(kMaxRecordDepth + 1)), "line 1: the record is nested deeper"));
  EXPECT_TRUE(refuses(write("a.jsonl", nested(1000000)), "line 1: the record is nested deeper"));
}

TEST_F(JsonLinesTest, TheLimitOnSizeIsExact) {
  std::string large = R"({"text": "b"})";
  large.resize(kMaxRecordBytes, ' ');
  EXPECT_EQ(read("a.jsonl", record("a") + large + "\n" + record("c")), byte_ids({"a", "b", "c"}));
  EXPECT_TRUE(refuses(write("a.jsonl", record("a") + large + " \n"), "line 2: the record is larger than the limit"));
}

TEST_F(JsonLinesTest, FirstDocumentsComeInFileOrderAndLeaveNoCache) {
  const Sources sources =
      find_sources({write("b.jsonl", record("1") + record("2")), write("a.txt", "3"), write("c.txt", "bad \xFF")});
  const std::vector<TokenIds> expected = {{'1', kEnd}, {'2', kEnd}, {'3', kEnd}};
  EXPECT_EQ(ids_of(first_documents(sources, options, 3, 0)), expected);
  EXPECT_EQ(ids_of(first_documents(sources, options, 1, 0)), std::vector<TokenIds>{expected[0]});
  EXPECT_TRUE(throws([&] { first_documents(sources, options, 4, 0); }, "invalid UTF-8"));
  EXPECT_FALSE(fs::exists(folder / "cache"));
}

}  // namespace
}  // namespace stoker
