#include "text/chat_files.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "io/disk.h"
#include "io/json.h"
#include "text/jinja/limits.h"
#include "text/tokenizer_files.h"
#include "text/utf8.h"

namespace stoker {
namespace {

using nlohmann::json;

// The tokens that a class of Transformers has when its config names none.
struct ClassTokens {
  std::string_view class_name;
  std::string_view model_type;
  std::string_view bos;
  std::string_view eos;
  std::string_view unk;
};

constexpr ClassTokens kClassTokens[] = {
    {"GPT2Tokenizer", "gpt2", "<|endoftext|>", "<|endoftext|>", "<|endoftext|>"},
    {"LlamaTokenizer", "llama", "<s>", "</s>", "<unk>"},
    {"Qwen2Tokenizer", "qwen2", "", "<|endoftext|>", "<|endoftext|>"},
};

json read_object_if_present(const Path& path) {
  json object = is_present(path) ? read_json(path) : json::object();
  if (!object.is_object()) {
    refuse("{} must hold a JSON object", path.string());
  }
  return object;
}

std::string string_in(const json& object, const char* key) {
  return object.contains(key) && object[key].is_string() ? object[key].get<std::string>() : "";
}

TemplateSource read_template(const Path& file) {
  return {file.string(), read_file(file, jinja::kMostSourceBytes)};
}

void add_class_tokens(const json& config, const Path& folder, ChatFiles& files) {
  const std::string name = string_in(config, "tokenizer_class");
  const std::string type = name.empty() ? string_in(read_object_if_present(folder / "config.json"), "model_type") : "";
  for (const ClassTokens& tokens : kClassTokens) {
    if (name.starts_with(tokens.class_name) || type == tokens.model_type) {
      files.special_tokens["eos_token"] = tokens.eos;
      files.special_tokens["unk_token"] = tokens.unk;
      if (!tokens.bos.empty()) {
        files.special_tokens["bos_token"] = tokens.bos;
      }
    }
  }
}

void add_special_tokens(const json& config, const Path& source, ChatFiles& files) {
  for (const auto& [key, token] : config.items()) {
    // Switches such as add_bos_token end in the same way.
    if (!key.ends_with("_token") || token.is_boolean()) {
      continue;
    }
    const json content = token.is_object() ? token.value("content", json()) : token;
    if (content.is_string()) {
      files.special_tokens[key] = content.get<std::string>();
    } else if (token.is_null()) {
      files.special_tokens.erase(key);
    } else {
      refuse("{}: {} must be a string, or an object with one as its \"content\"", source.string(), key);
    }
  }
}

void add_config_templates(const json& templates, const Path& source, ChatFiles& files) {
  if (templates.is_string()) {
    files.standard = {"the chat_template of " + source.string(), templates.get<std::string>()};
    return;
  }
  for (const json& entry : templates) {
    const std::string name = string_in(entry, "name");
    const std::string text = string_in(entry, "template");
    if (!templates.is_array() || name.empty() || text.empty()) {
      refuse("{}: chat_template must be a string, or a list of objects with a \"name\" and a \"template\"",
             source.string());
    }
    if (name == "default" || name == "tool_use") {
      std::optional<TemplateSource>& slot = name == "default" ? files.standard : files.with_tools;
      slot = TemplateSource{fmt::format("the chat_template \"{}\" of {}", name, source.string()), text};
    }
  }
}

}  // namespace

void ChatFiles::use_template(TemplateSource source) {
  standard = std::move(source);
  with_tools.reset();
}

TemplateSource read_chat_template(const Path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored) && path.filename() != kTokenizerConfigFile) {
    TemplateSource source = read_template(path);
    // Editors on Windows put a BOM there, which would be written before every conversation.
    source.text.erase(0, source.text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
    return source;
  }
  std::optional<TemplateSource> source = read_chat_files(path).standard;
  if (!source) {
    refuse("{} has no chat template; give --chat-template a Jinja file", path.string());
  }
  return std::move(*source);
}

ChatFiles read_chat_files(const Path& path) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) {
    refuse("{} does not exist", path.string());
  }
  const Path folder = std::filesystem::is_directory(path, ignored) ? path : path.parent_path();
  const Path config_file = folder / kTokenizerConfigFile;
  const json config = read_object_if_present(config_file);

  ChatFiles files;
  add_class_tokens(config, folder, files);
  add_special_tokens(config, config_file, files);
  if (const json extra = config.value("extra_special_tokens", json()); extra.is_object()) {
    add_special_tokens(extra, config_file, files);
  }
  // Transformers reads this older file only beside a config of the older kind, and then lets it win.
  if (!config.contains("added_tokens_decoder")) {
    const Path map_file = folder / kSpecialTokensFile;
    add_special_tokens(read_object_if_present(map_file), map_file, files);
  }

  if (const Path file = folder / kTemplateFile; is_present(file)) {
    files.standard = read_template(file);
  }
  if (const Path file = folder / kToolTemplateFile; is_present(file)) {
    files.with_tools = read_template(file);
  }
  if (!files.standard && !files.with_tools) {
    add_config_templates(config.value("chat_template", json()), config_file, files);
  }
  return files;
}

}  // namespace stoker
