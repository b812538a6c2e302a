// Loading and saving. test_tokenizers.py holds the ids to the `tokenizers` library.

#include "support/expect.h"
#include "text/random_tokenizers.h"

namespace stoker {
namespace {

TEST_F(TokenizerTest, RefusesWhatItCannotDoByName) {
  const auto with = [](std::string_view outer, std::string_view model = "") {
    return fmt::format(R"({{{} "model": {{{} "vocab": {{"a": 0, "b": 1, "ab": 2}}, "merges": ["a b"]}}}})", outer,
                       model);
  };
  const std::string added = R"("added_tokens": [{"content": "c", "special": true, "normalized": false,
      "single_word": false, "lstrip": false, "rstrip": false, "id": )";
  const std::pair<std::string, std::string> cases[] = {
      {with("", R"("type": "Unigram",)"), R"(model.type is "Unigram")"},
      {R"({"model": {"vocab": {}, "max_input_chars_per_word": 100}})", "model.unk_token is missing"},
      {with("", word_piece("c", 100) + ","), R"(unk_token "c" is not in the vocabulary)"},
      {with("", word_piece("a", 0) + ","), "max_input_chars_per_word must be at least 1"},
      {with("", R"("dropout": 0.1,)"), "dropout"},
      {with("", R"("end_of_word_suffix": "</w>",)"), "end_of_word_suffix"},
      {with("", R"("continuing_subword_prefix": "##",)"), "continuing_subword_prefix"},
      {with("", R"("byte_fallback": 1,)"), "model.byte_fallback must be true or false"},
      {with(R"("version": "2.0",)"), "version"},
      {with(R"("normalizer": {"type": "Sequence", "normalizers": [{"type": "Nmt"}]},)"), R"([0].type is "Nmt")"},
      {with(R"("normalizer": {"type": "Replace", "pattern": {"Regex": "^"}, "content": "a"},)"), "an empty text"},
      {with(R"("pre_tokenizer": {"type": "Whitespace"},)"), R"(pre_tokenizer.type is "Whitespace")"},
      {with(R"("pre_tokenizer": {"type": "Digits"},)"), "individual_digits is missing"},
      {with(R"("post_processor": {"type": "Other"},)"), R"(post_processor.type is "Other")"},
      {with(R"("post_processor": {"type": "BertProcessing", "cls": ["c", 3], "sep": ["b", 1]},)"), "id of a token"},
      {with(R"("decoder": {"type": "CTC"},)"), R"(decoder.type is "CTC")"},
      {Spec{.normalizers = {replace("ab", "")}, .splits = {metaspace("first", true)}}.json(), "prepend_scheme"},
      {with(added + "7}],"), "has the id 7, but its place in the file gives it 3"},
      {R"({"model": {"vocab": {"a": 0, "b": 1}, "merges": ["a b"]}})", R"("ab" is not in the vocabulary)"},
      {R"({"model": {"vocab": {"a": 0}, "merges": ["a a a"]}})", "must be two tokens"},
      {R"({"model": {"vocab": {"a": 0, "b": 0}, "merges": []}})", "the same id"},
      {R"({"model": {"vocab": {"a": 0, "a": 1}, "merges": []}})", "twice"},
      {R"({"model": {"vocab": {"a": -1}, "merges": []}})", "ids must lie between"},
      {R"({"model": {"vocab": {"a": 4000000000}, "merges": []}})", "ids must lie between"},
      {R"({"model": {"vocab": {"a": "0"}, "merges": []}})", "whole number"},
      {"{}", "model is missing"},
      {"[]", "the file must be an object"},
      {"{\n\"model\": {\n\"vocab\": ,", "line 3"},
      {"", "is empty"}};
  for (const auto& test : cases) {
    EXPECT_TRUE(throws([&] { load(test.first); }, test.second));
    EXPECT_TRUE(throws([&] { load(test.first); }, folder.path().string()));
  }
  EXPECT_EQ(load(with(added + "3}],", R"("dropout": 0,)"))->encode("abc"), (TokenIds{2, 3}));
  EXPECT_TRUE(throws([] { load_tokenizer(TemporaryFolder().path()); }, "has no tokenizer.json"));
}

TEST_F(TokenizerTest, EndOfTextIsTheConfigsThenTheModelsThenTheVocabularys) {
  const std::string json = R"({"model": {"vocab": {"a": 0, "b": 1, "</s>": 2}, "merges": []}})";
  EXPECT_EQ(load(R"({"model": {"vocab": {"a": 0}, "merges": []}})")->end_of_text({}), std::nullopt);
  EXPECT_EQ(load(json)->end_of_text({}), 2);
  EXPECT_EQ(load(json)->end_of_text(50256), 2);
  EXPECT_EQ(load(json)->end_of_text(0), 0);
  write_file(folder / "special_tokens_map.json", R"({"eos_token": {"content": "b"}})");
  write_file(folder / "tokenizer_config.json", R"({"eos_token": null})");
  EXPECT_EQ(load(json)->end_of_text(0), 1);
  write_file(folder / "tokenizer_config.json", R"({"eos_token": "a"})");
  EXPECT_EQ(load(json)->end_of_text(2), 0);
  write_file(folder / "tokenizer_config.json", R"({"eos_token": "c"})");
  EXPECT_TRUE(throws([&] { load(json)->end_of_text(2); }, "eos_token \"c\""));
  write_file(folder / "tokenizer_config.json", R"({"eos_token": 2})");
  EXPECT_TRUE(throws([&] { load(json); }, "eos_token must be a string"));
}

TEST_F(TokenizerTest, CountsSpecialTokensAndSkipsThemOnRequest) {
  const auto tokenizer = load(Spec{}.json());
  TokenIds ids;
  EXPECT_EQ(tokenizer->make_encoder()->encode("<s>a<m><s>", Piece::first, ids), 2);
  ids.insert(ids.end(), {-1, static_cast<int32_t>(tokenizer->vocabulary_size())});
  EXPECT_EQ(tokenizer->decode(ids), "<s> a <m> <s>");
  EXPECT_EQ(tokenizer->decode(ids, true), "a <m>");
  EXPECT_TRUE(throws([&] { tokenizer->encode("ab\xFF"); }, "UTF-8 at byte 3"));
}

TEST_F(TokenizerTest, SavesItsFilesUnchangedAfterTheyAreGone) {
  const std::string json = Spec{}.json();
  const TemporaryFolder bare;
  load(json)->save(bare.path());
  EXPECT_NE(read_file(bare / "tokenizer_config.json").find("PreTrainedTokenizerFast"), std::string::npos);

  const Strings names = {"tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"};
  for (const std::string& name : names) {
    write_file(folder / name, "{ \"from\":\t" + json_string(name) + " }");
  }
  const auto tokenizer = load(json);
  std::filesystem::remove_all(folder.path());
  tokenizer->save(folder.path());
  EXPECT_EQ(read_file(folder / "tokenizer.json"), json);
  for (const std::string& name : names) {
    EXPECT_EQ(read_file(folder / name), "{ \"from\":\t" + json_string(name) + " }");
  }
  EXPECT_NE(tokenizer->fingerprint(), load(Spec{.options = kIgnoreMerges}.json())->fingerprint());
}

TEST_F(TokenizerTest, BytesSurviveSaving) {
  const auto made = make_bytes_tokenizer();
  made->save(folder.path());
  const auto loaded = load_tokenizer(folder.path());
  EXPECT_EQ(loaded->fingerprint(), made->fingerprint());
  for (const Tokenizer* tokenizer : {made.get(), loaded.get()}) {
    EXPECT_EQ(tokenizer->vocabulary_size(), 257);
    EXPECT_EQ(tokenizer->end_of_text(0), 256);
    EXPECT_EQ(tokenizer->encode("A \né<|endoftext|>"), (TokenIds{65, 32, 10, 0xC3, 0xA9, 256}));
    EXPECT_EQ(tokenizer->decode(TokenIds{65, 0xC3, 0xA9, 0xC3, 32}), "Aé\uFFFD ");
  }
}

TEST_F(TokenizerTest, CharsSurviveSavingAndRefuseOtherCharacters) {
  const auto made = make_chars_tokenizer({U'猫', U'b', U'\n', U'"', U'b', U'\0'});
  made->save(folder.path());
  const auto loaded = load_tokenizer(folder.path());
  EXPECT_EQ(loaded->fingerprint(), made->fingerprint());
  EXPECT_NE(make_chars_tokenizer({U'b'})->fingerprint(), made->fingerprint());
  for (const Tokenizer* tokenizer : {made.get(), loaded.get()}) {
    EXPECT_EQ(tokenizer->vocabulary_size(), 6);
    EXPECT_EQ(tokenizer->end_of_text(0), 5);
    EXPECT_EQ(tokenizer->encode("b猫\n\"<|endoftext|>"), (TokenIds{3, 4, 1, 2, 5}));
    EXPECT_EQ(tokenizer->decode(TokenIds{3, 4, 1}), "b猫\n");
    EXPECT_TRUE(throws([&] { tokenizer->encode("béb"); }, "\"é\" (U+00E9)"));
  }
}

}  // namespace
}  // namespace stoker
