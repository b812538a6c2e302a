#pragma once

#include <gtest/gtest.h>

#include <random>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "support/temporary_folder.h"
#include "text/tokenizer.h"
#include "text/unicode.h"
#include "text/utf8.h"

// Tokenizers of any pipeline, and texts for them.
namespace stoker {

using Strings = std::vector<std::string>;

inline constexpr std::string_view kLlama3 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                                            R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kQwen = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                          R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kTekken =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

inline std::string random_text(std::mt19937& random, size_t most_atoms) {
  static const Strings atoms = {"a",  "b",  "e",   "s",      "l",      "r",      "S",      "ſ",   "İ",  " ",   " ",
                                " ",  "\n", "\r",  "\t",     "\u3000", "\u180E", "'",      "'",   "1",  "2",   "½",
                                ".",  "/",  "猫",  "。",     "é",      "\u0301", "\u0323", "▁",   "<",  ">",   "<s>",
                                "ab", "😀", "<m>", "\u1112", "\u1161", "\u2ADC", "'ll",    "'re", "aa", "\x1C"};
  std::string text;
  for (size_t count = 1 + random() % most_atoms; count > 0; --count) {
    text += atoms[random() % atoms.size()];
  }
  return text;
}

inline std::string json_string(std::string_view text) {
  std::string result = "\"";
  for (const char byte : text) {
    const bool escaped = byte == '"' || byte == '\\' || static_cast<unsigned char>(byte) < 0x20;
    result += escaped ? fmt::format("\\u{:04x}", static_cast<int>(byte)) : std::string(1, byte);
  }
  return result + "\"";
}

inline std::string join(const Strings& items) {
  std::string joined;
  for (const std::string& item : items) {
    joined += (joined.empty() ? "" : ",") + item;
  }
  return joined;
}

// A tokenizer.json with random merges among the characters of random_text.
struct Spec {
  Strings normalizers;
  Strings splits;
  std::string options = R"("unk_token": "<unk>")";
  std::string flags = R"("normalized": false, "lstrip": false, "rstrip": false, "single_word": false)";

  std::string json() const {
    const bool byte_level = join(splits).find("ByteLevel") != std::string::npos;
    std::mt19937 random(1);
    Strings tokens = {"<s>", "<m>", "<unk>"};
    std::set<std::string> known(tokens.begin(), tokens.end());
    const auto add = [&](const std::string& token) {
      if (known.insert(token).second) {
        tokens.push_back(token);
      }
    };
    for (int byte = 0; byte < 256; ++byte) {
      add(fmt::format("<0x{:02X}>", byte));
    }
    const size_t first_symbol = tokens.size();
    const std::string sample =
        byte_level ? spell_bytes("abeslrS \n\r'12./猫。é\u0301▁") : "abeslrS \n\r'12./猫é\u0301▁";
    for (size_t at = 0; at < sample.size();) {
      add(to_utf8(next_character(sample, at)));
    }
    const size_t symbols = tokens.size() - first_symbol;
    Strings merges;
    const auto merge = [&](const std::string& left, const std::string& right) {
      merges.push_back(fmt::format("[{},{}]", json_string(left), json_string(right)));
      add(left + right);
    };
    merge("a", "a");
    merge("aa", "aa");
    merge("<0x82>", "a");  // The last byte of "。".
    for (size_t i = 0; i < symbols * symbols / 2; ++i) {
      const auto pick = [&] {
        return tokens[first_symbol + random() % (i % 4 ? symbols : tokens.size() - first_symbol)];
      };
      const std::string left = pick();
      merge(left, pick());
    }
    // Some of these no merge reaches, so that ignore_merges matters.
    for (size_t i = 0; i < symbols * symbols; ++i) {
      add(tokens[first_symbol + i / symbols] + tokens[first_symbol + i % symbols]);
    }
    for (size_t id = 0; id < tokens.size(); ++id) {
      tokens[id] = fmt::format("{}:{}", json_string(tokens[id]), id);
    }
    return fmt::format(
        R"({{"normalizer": {{"type": "Sequence", "normalizers": [{0}]}},
        "pre_tokenizer": {{"type": "Sequence", "pretokenizers": [{1}]}},
        "added_tokens": [{{"id": 0, "content": "<s>", "special": true, {2}}},
                         {{"id": 1, "content": "<m>", "special": false, {2}}}],
        "model": {{{3}, "vocab": {{{4}}}, "merges": [{5}]}}}})",
        join(normalizers), join(splits), flags, options, join(tokens), join(merges));
  }
};

inline std::string split_by(std::string_view kind, std::string_view pattern, std::string_view behavior,
                            bool invert = false) {
  return fmt::format(R"({{"type": "Split", "pattern": {{"{}": {}}}, "behavior": "{}", "invert": {}}})", kind,
                     json_string(pattern), behavior, invert);
}

inline std::string replace(std::string_view pattern, std::string_view content) {
  return fmt::format(R"({{"type": "Replace", "pattern": {{"String": "{}"}}, "content": "{}"}})", pattern, content);
}

inline std::string byte_level(bool use_regex, bool prefix = false) {
  return fmt::format(R"({{"type": "ByteLevel", "add_prefix_space": {}, "use_regex": {}}})", prefix, use_regex);
}

inline std::string metaspace(std::string_view scheme, bool split) {
  return fmt::format(R"({{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "{}", "split": {}}})", scheme,
                     split);
}

inline std::string word_piece(std::string_view unknown, int most_characters) {
  return fmt::format(R"("type": "WordPiece", "unk_token": "{}", "continuing_subword_prefix": "",
                        "max_input_chars_per_word": {})",
                     unknown, most_characters);
}

inline std::string bert_normalizer(bool clean, bool lower_case) {
  return fmt::format(R"({{"type": "BertNormalizer", "clean_text": {}, "handle_chinese_chars": true, "lowercase": {}}})",
                     clean, lower_case);
}

inline constexpr const char* kBertSplit = R"({"type": "BertPreTokenizer"})";
inline constexpr const char* kNfc = R"({"type": "NFC"})";
inline constexpr const char* kPrepend = R"({"type": "Prepend", "prepend": "▁"})";
inline constexpr const char* kDigits = R"({"type": "Digits", "individual_digits": true})";
inline constexpr const char* kFallback = R"("unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true)";
inline constexpr const char* kIgnoreMerges = R"("unk_token": "<unk>", "ignore_merges": true)";

class TokenizerTest : public ::testing::Test {
 protected:
  std::unique_ptr<Tokenizer> load(const std::string& json) const {
    OutputFile(folder / "tokenizer.json").write(json);
    return load_tokenizer(folder.path());
  }

  const TemporaryFolder folder;
};

}  // namespace stoker
