#include "text/tokenizer_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "io/disk.h"
#include "io/json.h"
#include "text/unicode.h"
#include "text/utf8.h"

namespace stoker {
namespace {

using Json = nlohmann::json;

constexpr const char* kTokenizerFile = "tokenizer.json";
constexpr const char* kVocabularyFile = "vocab.txt";
constexpr const char* kEndOfText = "<|endoftext|>";

// Makes Transformers take tokenizer.json as it is, and not rebuild it in the manner of the model's family.
constexpr const char* kPlainClass = "PreTrainedTokenizerFast";

// Beside a Qwen2 model Transformers 5 overrides the plain class, and silently gives other ids, unless the config has
// an `auto_map`. This one names no code.
std::string config_for_folder(const std::string& content, const Path& folder) {
  std::error_code ignored;
  if (!std::filesystem::exists(folder / "config.json", ignored)) {
    return content;
  }
  Json config = parse_json(content, kTokenizerConfigFile);
  const Json name = config.value("tokenizer_class", Json());
  if ((name != kPlainClass && name != "TokenizersBackend") || config.contains("auto_map") ||
      read_json(folder / "config.json").value("model_type", Json()) != "qwen2") {
    return content;
  }
  config["auto_map"]["AutoTokenizer"] = Json::array({"", ""});
  return config.dump(2) + "\n";
}

// A BPE with no merges: one id for each token, and then the end of text.
TokenizerFiles make_files(const char* name, const std::vector<std::string>& tokens, Json tokenizer) {
  Json& model = tokenizer["model"];
  model["type"] = "BPE";
  model["merges"] = Json::array();
  for (size_t id = 0; id < tokens.size(); ++id) {
    model["vocab"][tokens[id]] = id;
  }
  model["vocab"][kEndOfText] = tokens.size();
  Json end = Json::parse(R"({"special": true, "normalized": false, "single_word": false, "lstrip": false,
                             "rstrip": false})");
  end["content"] = kEndOfText;
  end["id"] = tokens.size();
  tokenizer["added_tokens"].push_back(end);
  tokenizer["version"] = "1.0";

  Json config = minimal_tokenizer_config();
  config["eos_token"] = kEndOfText;
  return {name, tokenizer.dump(2) + "\n", {{kTokenizerConfigFile, config.dump(2) + "\n"}}};
}

}  // namespace

Json TokenizerFiles::object_in(const char* name) const {
  const auto file = companions.find(name);
  const std::string path = (source.parent_path() / name).string();
  Json object = file != companions.end() ? parse_json(file->second, path) : Json::object();
  if (!object.is_object()) {
    refuse("{} must hold a JSON object", path);
  }
  return object;
}

std::optional<std::string> TokenizerFiles::token_named(const char* key) const {
  for (const char* name : {kTokenizerConfigFile, kSpecialTokensFile}) {
    const Json token = object_in(name).value(key, Json());
    const Json content = token.is_object() ? token.value("content", Json()) : token;
    if (content.is_string()) {
      return content.get<std::string>();
    }
    if (!token.is_null()) {
      refuse("{}: {} must be a string, or an object with one as its \"content\"",
             (source.parent_path() / name).string(), key);
    }
  }
  return std::nullopt;
}

void TokenizerFiles::use_chat_template(const std::string& text) {
  companions[kTemplateFile] = text;
  if (text.empty()) {
    companions.erase(kTemplateFile);
  }
  companions.erase(kToolTemplateFile);
  // Programs that do not know the file would take the config's template.
  if (const auto file = companions.find(kTokenizerConfigFile); file != companions.end()) {
    Json config = parse_json(file->second, (source.parent_path() / kTokenizerConfigFile).string());
    if (config.contains("chat_template")) {
      config["chat_template"] = text;
      if (text.empty()) {
        config.erase("chat_template");
      }
      file->second = config.dump(2) + "\n";
    }
  }
}

void TokenizerFiles::save(const Path& folder) const {
  make_folders(folder);
  write_file(folder / kTokenizerFile, json);
  std::map<std::string, std::string> files = companions;
  std::string& config =
      files.try_emplace(kTokenizerConfigFile, minimal_tokenizer_config().dump(2) + "\n").first->second;
  config = config_for_folder(config, folder);
  for (const auto& [name, content] : files) {
    make_folders((folder / name).parent_path());
    write_file(folder / name, content);
  }
}

// Transformers 4 would by default also give token_type_ids, which GPT-2 adds to its embeddings and others refuse.
Json minimal_tokenizer_config() {
  return {{"tokenizer_class", kPlainClass},
          {"clean_up_tokenization_spaces", false},
          {"model_input_names", Json::array({"input_ids", "attention_mask"})}};
}

std::optional<Path> tokenizer_file_in(const Path& folder) {
  std::error_code ignored;
  for (const char* name : {kTokenizerFile, kVocabularyFile}) {
    if (std::filesystem::is_regular_file(folder / name, ignored)) {
      return folder / name;
    }
  }
  return std::nullopt;
}

TokenizerFiles read_tokenizer_files(const Path& path) {
  std::error_code ignored;
  const std::optional<Path> source = std::filesystem::is_directory(path, ignored) ? tokenizer_file_in(path) : path;
  if (!source) {
    refuse(
        "{} has no {} or {}; name another tokenizer, or load and save this one with Transformers, which writes the "
        "first",
        path.string(), kTokenizerFile, kVocabularyFile);
  }
  TokenizerFiles files{.source = *source};
  files.json = read_file(files.source);
  for (const char* name : {kTokenizerConfigFile, kSpecialTokensFile, kTemplateFile, kToolTemplateFile}) {
    const Path companion = files.source.parent_path() / name;
    // A link that leads nowhere is reported, since the file might have named another end of text.
    if (is_present(companion)) {
      files.companions[name] = read_file(companion);
    }
  }
  return files;
}

TokenizerFiles bytes_tokenizer_files() {
  std::vector<std::string> tokens(256);
  for (size_t byte = 0; byte < tokens.size(); ++byte) {
    tokens[byte] = to_utf8(character_of_byte(static_cast<char>(byte)));
  }
  const Json stage =
      Json::parse(R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false})");
  return make_files("bytes", tokens, {{"pre_tokenizer", stage}, {"decoder", stage}});
}

TokenizerFiles chars_tokenizer_files(std::vector<char32_t> characters) {
  std::sort(characters.begin(), characters.end());
  characters.erase(std::unique(characters.begin(), characters.end()), characters.end());
  std::vector<std::string> tokens(characters.size());
  std::transform(characters.begin(), characters.end(), tokens.begin(), to_utf8);
  // An unknown token that is not in the vocabulary makes any other character an error, in the `tokenizers` library too.
  return make_files("chars", tokens, Json::parse(R"({"model": {"unk_token": "<unk>"}, "decoder": {"type": "Fuse"}})"));
}

void refuse_json(std::string_view json, const Path& source, std::string_view cause) {
  if (source.extension() == ".model") {
    refuse("{} is not a {}; load and save it with Transformers, which writes one", source.string(), kTokenizerFile);
  }
  parse_json(json, source.string());
  refuse("{} cannot be read as JSON: {}", source.string(), cause);
}

}  // namespace stoker
