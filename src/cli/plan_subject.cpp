#include "cli/plan_subject.h"

#include <cmath>

#include "base/error.h"
#include "base/portable.h"
#include "base/units.h"
#include "cli/defaults.h"
#include "cli/device.h"
#include "cli/inputs.h"
#include "cli/step_options.h"
#include "models/ladder.h"
#include "train/checkpoint.h"

namespace stoker {
namespace {

std::optional<int> narrowed(const Count& count) {
  return count ? std::optional(static_cast<int>(*count)) : std::nullopt;
}

// It does not depend on the layout, so no program need be compiled for it.
int64_t checkpoint_bytes(const Architecture& architecture, bool uses_muon) {
  return state_bytes_of({.model_parameters = architecture.build({}).trained_parameters(), .uses_muon = uses_muon});
}

std::string origin_of_length(const Subject& subject, const Settings& given, const Settings& derived) {
  const std::string data = subject.data_tokens ? format_count(static_cast<double>(*subject.data_tokens)) : "";
  if (derived.epochs) {
    return fmt::format("{} epoch{} of the data's {}", *derived.epochs, *derived.epochs == 1 ? "" : "s", data);
  }
  std::string counted = data.empty() ? "" : "the data has " + data;
  if (given.has_length()) {
    return counted;
  }
  if (subject.architecture->tuning().rank > 0) {
    return "a guess for tuning; give --data or --tokens";
  }
  return fmt::format("the compute-optimal {} {} parameter{}{}", kTokensPerParameter,
                     subject.architecture->experts() ? "an active" : "a", counted.empty() ? "" : "; ", counted);
}

void count_epochs_of(int64_t sequences, const Settings& settings, Workload& workload) {
  if (settings.epochs) {
    workload.tokens = std::llround(*settings.epochs * static_cast<double>(sequences * *settings.seq_len));
    workload.steps_of_epochs = [settings, sequences](int64_t batch_size) {
      return count_steps(settings, (sequences + batch_size - 1) / batch_size);
    };
  }
}

// As often as `train` would validate.
void count_validation(int64_t sequences, const Settings& settings, Workload& workload) {
  workload.validation_steps = [sequences, settings](int64_t batch_size, int64_t steps) {
    const int64_t each = ceil_div(sequences, batch_size);
    const int64_t every = settings.eval_every.value_or(default_eval_every(steps, each));
    return each * (every > 0 ? ceil_div(steps, every) : 1);
  };
}

// Examples and weights make the sequences, and the program, depend on more than the count of tokens.
void pack_data(const RunData& data, const Settings& settings, Workload& workload) {
  const RunSequences sequences = RunSequences::of(data, settings);
  sequences.describe_in(workload.options);
  count_epochs_of(sequences.training.count(), settings, workload);
  count_validation(sequences.validation ? sequences.validation->count() : 0, settings, workload);
}

bool is_plain_stream(const RunData& data, const Settings& settings) {
  return data.objective == Objective::causal && *settings.pack && data.data.weights.empty() &&
         !data.data.has_examples() && !(data.validation && data.validation->has_examples());
}

// Settles the epochs as `train` counts them.
void count_epochs(const Subject& subject, const Settings& settings, Workload& workload) {
  const int64_t kept = tokens_to_train_on(*subject.data_tokens, settings);
  const int64_t sequences = (kept - 1) / *settings.seq_len;
  if (sequences < 1) {
    refuse("the data has {} tokens to train on, and one sequence needs {}. Lower --seq-len.", kept,
           *settings.seq_len + 1);
  }
  count_epochs_of(sequences, settings, workload);
  const std::optional<Mixture>& validation = subject.data->validation;
  const int64_t held_out = validation ? validation->size() : *subject.data_tokens - kept;
  count_validation(std::max<int64_t>(held_out - 1, 0) / *settings.seq_len, settings, workload);
}

}  // namespace

Subjects read_subject(const Settings& given) {
  if (given.epochs && !given.data) {
    refuse("--epochs needs --data to count. Give that, or --tokens.");
  }
  if (!given.model && (given.task.value_or("causal") != "causal" || given.label_column)) {
    refuse("a --budget chooses among decoders, so --task masked and classify need a --model.");
  }
  Settings settings = given;
  // A chosen model's own tokenizer is fetched only for text.
  const bool has_text = settings.data && needs_tokenizer(sources_of(*settings.data, settings));
  if (!settings.model && !settings.tokenizer && has_text) {
    settings.tokenizer = kLadderTokenizer;
  }
  const Inputs inputs(settings, Inputs::Use::plan);
  Subjects subjects = {.tokenizer = settings.tokenizer ? inputs.tokenizer_name : ""};
  if (inputs.model) {
    subjects.given = {*settings.model, inputs.model->name, std::make_shared<Architecture>(inputs.architecture()),
                      inputs.is_trained || inputs.architecture().tuning().rank > 0};
  }
  if (inputs.tokenizer) {
    subjects.vocabulary = inputs.tokenizer->vocabulary_size();
    subjects.end_of_text = inputs.tokenizer->end_of_text(std::nullopt);
  }
  if (settings.data) {
    // The shards stay, so that `train` need not tokenize again.
    ShardCache cache;
    RunData data = {inputs.prepare(inputs.data, cache).mixture, {}, inputs.objective};
    if (settings.val_data) {
      data.validation = inputs.prepare(inputs.validation, cache).mixture;
    }
    subjects.given.data_tokens = data.data.size();
    subjects.given.data = std::make_shared<const RunData>(std::move(data));
    cache.keep();
  }
  return subjects;
}

SizedWorkload workload_of(const Subject& subject, const Machine& machine, Settings settings) {
  const Architecture& architecture = *subject.architecture;
  const Settings given = settings;
  const int64_t optimal = kTokensPerParameter * architecture.active_parameter_count();
  if (!subject.data_tokens && !settings.has_length()) {
    constexpr int64_t kUsualTuning = 100'000'000;
    settings.tokens = architecture.tuning().rank > 0 ? kUsualTuning : optimal;
  }
  // Without data, there is taken to be enough.
  constexpr int64_t kPlenty = int64_t{1} << 30;
  derive_sizes({architecture, subject.pretrained, subject.data_tokens.value_or(std::max(optimal, kPlenty)),
                machine.device.kind == "cuda", subject.data ? subject.data->example_sizes() : std::nullopt},
               settings);
  settings.val_fraction = subject.data_tokens ? settings.val_fraction : given.val_fraction;
  check_combination(settings);
  settings.muon_momentum = settings.muon_momentum.value_or(kMuonMomentum);

  const Precision precision = choose_precision(settings, machine.device);
  Workload workload = {
      .options = {.build = [&architecture](const Shape& shape) { return architecture.build(shape); },
                  .shape = {.length = *settings.seq_len,
                            .dtype = dtype_of(precision),
                            .dropout = static_cast<float>(*settings.dropout),
                            .head_chunk_rows = machine.device.head_chunk_rows,
                            .expert_capacity = settings.expert_capacity.value_or(Shape{}.expert_capacity)},
                  .precision = precision},
      .goal = fit_goal_of(settings, settings, {}),
      // With a length in steps, a smaller batch would pass for a faster layout.
      .batch_is_fixed = given.batch_size || (given.steps && !given.gpus),
      .fixed = {narrowed(settings.tp), narrowed(settings.pp), narrowed(settings.cp), narrowed(settings.virtual_stages),
                narrowed(settings.zero), settings.sequence_parallel, narrowed(settings.ep)},
      .deterministic = settings.deterministic,
      .steps = settings.steps,
      .tokens = settings.tokens.value_or(0),
      .save_every = settings.save_every,
      .checkpoint_bytes = checkpoint_bytes(architecture, settings.optimizer == "muon")};
  add_optimizer_and_savings(workload.options, architecture, settings, settings);
  if (subject.data && !is_plain_stream(*subject.data, settings)) {
    pack_data(*subject.data, settings, workload);
  } else if (subject.data_tokens) {
    count_epochs(subject, settings, workload);
  }
  if (settings.steps &&
      static_cast<double>(*settings.steps) * static_cast<double>(*settings.batch_size * *settings.seq_len) > 0x1p56) {
    refuse("--steps {} of this batch are more tokens than can be counted. Take fewer.", *settings.steps);
  }
  return {std::move(workload), origin_of_length(subject, given, settings)};
}

}  // namespace stoker
