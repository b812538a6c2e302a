#include "cli/inputs.h"

#include <algorithm>

#include "base/console.h"
#include "base/error.h"
#include "base/names.h"
#include "cli/chat_settings.h"
#include "cli/device.h"
#include "cli/lora_settings.h"
#include "cli/model_settings.h"
#include "cli/task.h"
#include "cli/tokenizer_settings.h"
#include "data/class_names.h"
#include "data/labels.h"
#include "io/hash.h"
#include "io/hub.h"
#include "train/parameters.h"
#include "train/turns.h"

namespace stoker {
namespace {

namespace fs = std::filesystem;

std::vector<char32_t> characters_of(const Sources& sources, const DataOptions& options) {
  if (!needs_tokenizer(sources)) {
    refuse(
        "--tokenizer chars is made from the characters of text data, and there is none here. A model that was "
        "trained with it has it in its folder: leave --tokenizer out.");
  }
  return collect_characters(sources, options);
}

ColumnChoice column_choice_of(const Settings& settings) {
  return {settings.text_column, settings.messages_column, settings.prompt_column, settings.completion_column};
}

// Not `text-column`, which older run files hold whatever their data is.
void refuse_unused_columns(const Settings& settings, const Sources& sources) {
  for (const Columns& named : column_choice_of(settings).candidates()) {
    if (named.shape != RecordShape::text && std::ranges::count(sources, named, &Source::columns) == 0) {
      refuse("--{}-column \"{}\" picks a field of none of the data's files. Correct it, or leave it out.",
             named.shape == RecordShape::conversation ? "messages" : "prompt", named.first);
    }
  }
}

bool takes_template(const Source& source) {
  return source.columns.take_template();
}

// Says what the data's shapes do with the template, or without one.
void remark_on_template(const Settings& settings, const Sources& sources, const Inputs& inputs, bool saves) {
  const auto first = std::ranges::find_if(sources, takes_template);
  if (settings.chat_template && first == sources.end() && !settings.chat.value_or(false)) {
    warn("--chat-template has no conversations to render here{}.", saves ? ", and is at most saved with a model" : "");
  }
  if (settings.template_date && !inputs.template_date) {
    warn("--template-date has no effect, since no chat template reads the date here.");
  }
  if (first != sources.end() && first->columns.shape != RecordShape::conversation && !inputs.chat &&
      !settings.chat_template) {
    notice("there is no chat template, so \"{}\" and \"{}\" of {} are joined as plain text, and the second is scored.",
           first->columns.first, first->columns.second, first->path.string());
  }
}

}  // namespace

Sources sources_of(const std::vector<std::string>& entries, const Settings& settings) {
  ColumnChoice choice = column_choice_of(settings);
  choice.is_for_classifier = [&] {
    if (settings.task) {
      return settings.task == name_of(Objective::classify);
    }
    return settings.label_column || (settings.model && architecture_of(settings).objective() == Objective::classify);
  };
  return find_sources(entries, choice);
}

void refuse_weights(const Texts& entries, std::string_view what) {
  for (const std::string& entry : entries.value_or(std::vector<std::string>())) {
    if (split_weight(entry).weight) {
      refuse("{} scores every sequence once, so the weight of {} would have no effect. Leave it out.", what, entry);
    }
  }
}

Inputs::Inputs(const Settings& settings, Use use, Findings* findings) {
  const bool runs_model = use == Use::score || use == Use::generate;
  if (runs_model) {
    require_model(settings);
  }
  if (use == Use::plan ? settings.data.has_value() : use != Use::generate) {
    if (!settings.data) {
      refuse("--data is missing. Give files of text, of records or of tokens.");
    }
    refuse_weights(settings.val_data, "--val-data");
    data = sources_of(*settings.data, settings);
    validation = settings.val_data ? sources_of(*settings.val_data, settings) : Sources{};
  }
  tokenizer_name = settings.tokenizer ? canonical_tokenizer(*settings.tokenizer) : "";
  Sources all = all_sources();
  if (!all.empty()) {
    refuse_unused_columns(settings, all);
  }
  bool needed = use == Use::generate || needs_tokenizer(all);
  const bool config_will_do = use == Use::plan && !needed;
  if (settings.model) {
    const std::string name = model_named(*settings.model);
    warn_if_outdated(name);
    model = resolve_model(
        name, runs_model ? HubParts::weights : (config_will_do ? HubParts::config : HubParts::tokenizer), findings);
  }
  settle_task(settings, use);
  if (objective != Objective::causal) {
    all.clear();  // none of them takes a template, whatever its other fields are
    needed = use != Use::plan || needs_tokenizer(all_sources());
  }
  if (settings.adapter) {
    open_adapter(*settings.adapter);
  }
  data_options = {.allow_skipped = *settings.allow_skipped, .threads = thread_count(settings)};
  data_options.findings = findings;

  // A folder's tokenizer goes with its weights into an export. A preset's is fetched only if there is text.
  if (!settings.tokenizer && model && !config_will_do && (needed || fs::exists(model->tokenizer))) {
    tokenizer_name = model->tokenizer;
  }
  if (!tokenizer_name.empty()) {
    open_tokenizer(settings, all, settings.chat.value_or(false) || std::ranges::any_of(all, takes_template));
  } else if (needed) {
    refuse("{} needs a tokenizer{}. Give --tokenizer a folder, a tokenizer.json, a hub id, bytes or chars.",
           objective == Objective::causal ? "text" : "an encoder",
           model ? fmt::format(", and {} has no tokenizer.json or vocab.txt", model->name) : "");
  }

  remark_on_template(settings, all, *this, tokenizer && use != Use::tokenize);

  // Only to tokenize, a folder's weights are not looked for, but it must give the ids that training would.
  is_trained = model && (model->weights || fs::is_directory(model->name) || looks_like_hub_id(model->name));
  if (settings.tokenizer && is_trained) {
    check_against_own_tokenizer(*model, *tokenizer, tokenizer_name);
  } else if (tokenizer && model && !is_trained) {
    adopt_tokenizer(*model, *tokenizer, is_built_in(tokenizer_name));
  }
  if (tokenizer && model) {
    warn_of_mismatch(architecture(), *tokenizer);
  }
  if (model) {
    model->architecture =
        architecture().with_tuning(tuning_of(settings, architecture(), adapter ? &*adapter : nullptr));
  }
  if (model && settings.aux_loss_coef && architecture().experts()) {
    model->architecture = architecture().with_balance_weight(*settings.aux_loss_coef);
  }
  data_options.tokenizer = tokenizer.get();
  if (objective == Objective::causal) {
    data_options.model_end_of_text = model ? architecture().end_of_text() : std::nullopt;
  } else {
    settle_head();
  }
}

Sources Inputs::all_sources() const {
  Sources all = data;
  all.insert(all.end(), validation.begin(), validation.end());
  return all;
}

void Inputs::settle_task(const Settings& settings, Use use) {
  if (use == Use::generate && architecture().is_encoder()) {
    refuse("{} is an encoder, which cannot generate text. `stoker eval` scores it on --data.", model->name);
  }
  const Architecture* known = model ? &architecture() : nullptr;
  objective = choose_objective(settings, known);
  const std::string labels = objective == Objective::classify ? label_column_for(all_sources(), settings, known) : "";
  fit_sources(objective, settings, labels, data);
  fit_sources(objective, settings, labels, validation);
  if (objective == Objective::masked && !settings.task) {
    remark_on_labels(data);
  }
}

// Gives an encoder the head for its task.
void Inputs::settle_head() {
  const int64_t vocabulary = model ? architecture().vocabulary() : tokenizer->vocabulary_size();
  if (tokenizer) {
    framing = framing_of(objective, *tokenizer, tokenizer_name, vocabulary);
  }
  std::vector<std::string>& labels = data_options.labels;
  has_new_labels_ = objective == Objective::classify && !(model && keeps_labels(architecture(), is_trained));
  if (has_new_labels_ && !data.empty()) {
    // A label's id is kept among the tokens.
    const int64_t most = std::min(kMaxLabels, vocabulary);
    labels = collect_labels(data, data_options, most);
    if (labels.size() == 1) {
      refuse("every record of {} has the label \"{:.80}\", and a classifier needs two or more. Check --label-column.",
             describe(data), labels[0]);
    }
    if (std::vector<std::string> names = class_names_of(data, most); !names.empty()) {
      labels = std::move(names);
    }
  } else if (objective == Objective::classify) {
    labels = architecture().labels();
  }
  if (objective == Objective::classify) {
    const Sources all = all_sources();
    check_class_names(all, labels);
    remark_on_ids(all, data_options);
  }
  if (model) {
    model->architecture = architecture().with_objective(objective, labels);
  }
}

// Its tokenizer has the chat template that it was trained with.
void Inputs::open_adapter(const Path& folder) {
  warn_if_outdated(folder);
  adapter.emplace(folder);
  adopt_files_of(*adapter, *model);
}

// The model's own template is read only if it `renders`, so that one which Stoker cannot run costs no other run.
void Inputs::open_tokenizer(const Settings& settings, const Sources& sources, bool renders) {
  const ChatSettings chat_settings(settings, data_options.findings);
  if (is_built_in(tokenizer_name)) {
    chat = renders ? chat_settings.open({}, "<|endoftext|>") : nullptr;
    data_options.chat = chat.get();
    tokenizer = tokenizer_name == "bytes"
                    ? make_bytes_tokenizer(chat_settings.text())
                    : make_chars_tokenizer(characters_of(sources, data_options), chat_settings.text());
  } else {
    const Path path = fs::exists(tokenizer_name)
                          ? Path(tokenizer_name)
                          : fetch_from_hub(tokenizer_name, HubParts::tokenizer, {}, data_options.findings);
    tokenizer = load_tokenizer(path, chat_settings.text());
    if (renders) {
      const std::optional<int32_t> end = tokenizer->end_of_text(model ? architecture().end_of_text() : std::nullopt);
      chat = chat_settings.open(path, end ? tokenizer->decode({&*end, 1}) : "");
      data_options.chat = chat.get();
    }
  }
  template_date = chat && chat->reads_date() ? Text(chat_settings.date()) : std::nullopt;
}

Inputs Inputs::on_job(const Settings& settings, Job& job, Findings& findings) {
  std::optional<Inputs> inputs;
  take_turns(job, findings, [&] {
    inputs.emplace(settings, Use::score, &findings);
    findings.agree("the --tokenizer", inputs->tokenizer ? inputs->tokenizer->fingerprint() : "");
    findings.agree("the config of the --model", inputs->architecture().config_json());
  });
  return std::move(*inputs);
}

ParameterReader Inputs::stored_weights(ParameterReader fresh, bool resumes) const {
  const StoredWeights stored(*model->weights, architecture(), data_options.findings,
                             {std::move(fresh), has_new_labels_});
  if (!resumes && !stored.unused_heads().empty()) {
    notice("--task {} leaves out the {} of {}.", name_of(objective), list_names(stored.unused_heads(), "and"),
           model->name);
  }
  if (!resumes && !stored.new_heads().empty()) {
    notice("fresh weights stand in for the {}, which {} lacks for this task.", list_names(stored.new_heads(), "and"),
           model->name);
  }
  return stored.reader();
}

ParameterReader Inputs::weights(uint64_t seed, int threads, bool resumes) const {
  ParameterReader base = fresh_weights(base_seed(seed), threads);
  if (model->weights) {
    base = stored_weights(base, resumes);
  }
  if (architecture().tuning().rank == 0) {
    return base;
  }
  if (adapter && adapter->was_trained_on_another(architecture(), base)) {
    warn("the adapter {} was trained on other weights than those of {}.", adapter->folder().string(), model->name);
  }
  return frozen_from(base, adapter ? adapter->factors(architecture(), base) : fresh_weights(seed, threads));
}

uint64_t Inputs::base_seed(uint64_t seed) const {
  return adapter ? adapter->base_seed(seed) : seed;
}

TokenIds Inputs::stop_ids() const {
  TokenIds ids = model->stop_ids();
  if (const std::optional<int32_t> end = tokenizer->end_of_text(architecture().end_of_text()); ids.empty() && end) {
    ids.push_back(*end);
  }
  if (chat) {
    std::ranges::copy(chat->end_of_turn_ids(*tokenizer), std::back_inserter(ids));
  }
  return ids;
}

std::string Inputs::fingerprint(Findings* findings) const {
  if (findings != nullptr) {
    findings->agree("--adapter", adapter ? adapter->fingerprint() : "");
  }
  return model->fingerprint(findings);
}

PreparedData Inputs::prepare(const Sources& sources, ShardCache& cache) const {
  PreparedData prepared = prepare_data(sources, data_options, cache);
  if (model) {
    prepared.stream.check_ids(architecture().vocabulary());
  }
  return prepared;
}

CheckedData Inputs::prepare_checked(const std::string& setting, const Sources& sources, ShardCache& cache) const {
  CheckedData checked = stoker::prepare_checked(setting, sources, data_options, cache, architecture().vocabulary());
  // These names go from the data into the config, and a change to them must not be blamed on the model.
  if (objective == Objective::classify) {
    checked.fingerprint = hash_of(fmt::format("{} {} {}", checked.fingerprint, sources.front().columns.second,
                                              has_new_labels_ ? LabelIds(data_options.labels).fingerprint() : ""));
  }
  return checked;
}

}  // namespace stoker
