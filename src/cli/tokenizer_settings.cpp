#include "cli/tokenizer_settings.h"

#include <algorithm>

#include "base/console.h"
#include "base/error.h"
#include "base/names.h"
#include "io/hub.h"
#include "models/presets.h"

namespace stoker {

bool is_built_in(const std::string& tokenizer) {
  return tokenizer == "bytes" || tokenizer == "chars";
}

std::string canonical_tokenizer(const std::string& name) {
  if (is_built_in(to_lower(name))) {
    return to_lower(name);
  }
  if (std::filesystem::exists(name)) {
    return std::filesystem::absolute(name).lexically_normal().string();
  }
  if (!looks_like_hub_id(name) || name.ends_with(".json") || name.ends_with(".txt") ||
      std::filesystem::exists(Path(name).parent_path())) {
    refuse(
        "the tokenizer \"{}\" does not exist. --tokenizer takes a folder, a tokenizer.json, BERT's vocab.txt, "
        "a hub id such as openai-community/gpt2, bytes or chars.",
        name);
  }
  return name;
}

void adopt_tokenizer(ModelSource& model, const Tokenizer& tokenizer, bool built_in) {
  Architecture& architecture = model.architecture;
  const int64_t configured = architecture.vocabulary();
  const int64_t needed = tokenizer.vocabulary_size();
  int64_t vocabulary = built_in ? std::max(needed, configured) : configured;
  // Some presets have a few more rows than their own tokenizer has tokens.
  if (find_preset(model.name) && (needed > configured || needed < configured - configured / 100)) {
    vocabulary = needed;
  }
  if (vocabulary != configured) {
    notice("the vocabulary is the tokenizer's {}, in place of the {} of {}.", vocabulary, configured, model.name);
  }
  // An encoder ends no text by itself.
  const std::optional<int32_t> end_of_text =
      architecture.is_encoder() ? std::nullopt : tokenizer.end_of_text(std::nullopt);
  const bool guessed_wrong = !architecture.states_end_ids() && end_of_text != architecture.end_of_text();
  if (vocabulary != configured || built_in || guessed_wrong) {
    architecture = architecture.with_vocabulary(vocabulary, end_of_text);
  }
}

void warn_of_mismatch(const Architecture& architecture, const Tokenizer& tokenizer) {
  const std::optional<int32_t> end = tokenizer.end_of_text(architecture.end_of_text());
  if (end && end != tokenizer.end_of_text(std::nullopt) && !tokenizer.decode({&*end, 1}, true).empty()) {
    warn("the config's `eos_token_id` is {}, which this tokenizer reads as the ordinary text \"{}\".", *end,
         tokenizer.decode({&*end, 1}));
  }
  if (tokenizer.vocabulary_size() > architecture.vocabulary()) {
    warn("the tokenizer has {} ids, and the model only {}.", tokenizer.vocabulary_size(), architecture.vocabulary());
  }
}

void check_against_own_tokenizer(const ModelSource& model, const Tokenizer& tokenizer, const std::string& name) {
  if (model.tokenizer.empty() || model.tokenizer == name ||
      load_tokenizer(model.tokenizer)->fingerprint() == tokenizer.fingerprint()) {
    return;
  }
  if (name == "chars") {
    refuse(
        "--tokenizer chars would number the characters of this data differently from the tokenizer of {}. Leave "
        "--tokenizer out to use the model's own.",
        model.name);
  }
  warn("the tokenizer {} is not the one that {} comes with.", name, model.name);
}

}  // namespace stoker
