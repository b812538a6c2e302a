#include "cli/task.h"

#include <algorithm>

#include "base/console.h"
#include "base/error.h"
#include "base/names.h"
#include "cli/tokenizer_settings.h"
#include "data/labels.h"
#include "models/config.h"
#include "models/label_column.h"

namespace stoker {
namespace {

void refuse_for_encoder(const Settings& settings, Objective objective) {
  if (const std::string name = to_lower(settings.tokenizer.value_or("")); is_built_in(name)) {
    refuse("--tokenizer {} has no [CLS] and [SEP], which --task {} needs. Leave it out, or give one of BERT's.", name,
           name_of(objective));
  }
  for (const auto& [flag, is_given] : {std::pair{"lora-rank", settings.lora_rank.value_or(0) > 0},
                                       {"adapter", settings.adapter.has_value()},
                                       {"quantize-base", settings.quantize_base.value_or("none") != "none"}}) {
    if (is_given) {
      refuse("--{} is for decoders: Stoker tunes all weights of an encoder. Leave it out.", flag);
    }
  }
  for (const auto& [flag, is_given] : {std::pair{"messages-column", settings.messages_column.has_value()},
                                       {"prompt-column", settings.prompt_column.has_value()},
                                       {"chat-template", settings.chat_template.has_value()}}) {
    if (is_given) {
      refuse("--{} has no effect with --task {}, which reads no conversations.", flag, name_of(objective));
    }
  }
}

}  // namespace

Objective choose_objective(const Settings& settings, const Architecture* architecture) {
  Objective objective = architecture != nullptr ? architecture->objective() : Objective::causal;
  objective = settings.label_column ? Objective::classify : objective;
  for (const Objective each : {Objective::causal, Objective::masked, Objective::classify}) {
    objective = settings.task == name_of(each) ? each : objective;
  }
  if (settings.label_column && objective != Objective::classify) {
    refuse("--label-column has no effect with --task {}. Give --task classify, or leave it out.", name_of(objective));
  }
  if (architecture != nullptr && architecture->is_encoder() && objective == Objective::causal) {
    refuse("--task causal needs a decoder, and {} is an encoder. Take --task masked or classify.", *settings.model);
  }
  if (architecture != nullptr && !architecture->is_encoder() && objective != Objective::causal) {
    refuse("{} needs an encoder, such as google-bert/bert-base-uncased, and {} is a decoder.",
           settings.task ? "--task " + *settings.task : "--label-column", *settings.model);
  }
  if (objective != Objective::causal) {
    refuse_for_encoder(settings, objective);
  }
  return objective;
}

std::string label_column_for(const Sources& sources, const Settings& settings, const Architecture* architecture) {
  if (settings.label_column) {
    return *settings.label_column;
  }
  const std::optional<std::string> trained = architecture != nullptr ? label_column_of(*architecture) : std::nullopt;
  std::string column = choose_label_column(sources, trained);
  if (trained && !sources.empty() && !is_same_name(column, *trained)) {
    notice("the model learned the field \"{}\", which not all of the data has, so \"{}\" is read.", *trained, column);
  }
  return column;
}

void fit_sources(Objective objective, const Settings& settings, const std::string& label_column, Sources& sources) {
  for (Source& source : sources) {
    if (objective == Objective::classify) {
      read_as_labelled(source, settings.text_column, label_column);
    } else if (objective == Objective::masked && source.columns.are_examples()) {
      refuse(
          "--task masked takes documents, and {} holds examples, by its field \"{}\". Name a field of text with "
          "--text-column.",
          source.path.string(), source.columns.first);
    }
  }
}

void remark_on_labels(const Sources& sources) {
  for (const Source& source : sources) {
    if (const std::optional<std::string> column = usual_label_column(source)) {
      notice("the field \"{}\" of {} is not read, since the model's task is masked. To learn it, give --task classify.",
             *column, source.path.string());
      return;
    }
  }
}

bool keeps_labels(const Architecture& architecture, bool is_trained) {
  const std::vector<std::string>& labels = architecture.labels();
  return !labels.empty() && (is_trained || labels != unnamed_labels(std::ssize(labels)));
}

Framing framing_of(Objective objective, const Tokenizer& tokenizer, const std::string& name, int64_t vocabulary) {
  const std::optional<int32_t> mask = objective == Objective::masked ? tokenizer.mask_token() : 0;
  if (tokenizer.prefix_ids().size() != 1 || tokenizer.suffix_ids().size() != 1 || !mask) {
    refuse(
        "--task {} needs a tokenizer that {}, and {} does not. Give a --tokenizer such as "
        "google-bert/bert-base-uncased.",
        name_of(objective), mask ? "puts each text between [CLS] and [SEP]" : "has a [MASK] token", name);
  }
  Framing framing = {tokenizer.prefix_ids()[0], tokenizer.suffix_ids()[0], *mask};
  if (const int32_t id = std::max({framing.open, framing.close, framing.mask}); id >= vocabulary) {
    refuse("the tokenizer {} has the id {} for {}, outside the model's vocabulary of {}. Use one that fits the model.",
           name, id, tokenizer.decode({&id, 1}), vocabulary);
  }
  for (int32_t id = 0; id < std::min(vocabulary, tokenizer.vocabulary_size()); ++id) {
    framing.special.push_back(tokenizer.is_special(id));
  }
  return framing;
}

void require_maskable(const TokenStream& data, const Framing& framing) {
  constexpr int64_t kBlockTokens = 4096;
  TokenIds ids;
  for (int64_t first = 0; first < data.size(); first += kBlockTokens) {
    ids.resize(std::min(kBlockTokens, data.size() - first));
    data.read(first, ids);
    if (!std::ranges::all_of(ids, [&](int32_t id) { return framing.is_special(id); })) {
      return;
    }
  }
  refuse("{} has only special tokens, such as [UNK], and those are never masked. Use a tokenizer that fits it.",
         data.name());
}

std::string describe_task(const Architecture& architecture, const Sources& sources, const Sequences& training) {
  if (architecture.objective() != Objective::classify) {
    return "masked: 15% of the tokens are scored, and others in each epoch";
  }
  return fmt::format("classify: {} texts to train on, with {} labels from \"{}\"",
                     measure_examples(training.data())->count, architecture.labels().size(),
                     sources.front().columns.second);
}

}  // namespace stoker
