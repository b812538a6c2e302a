#include "cli/run_setup.h"

#include <algorithm>
#include <cmath>

#include "base/console.h"
#include "base/error.h"
#include "base/names.h"
#include "base/units.h"
#include "cli/agreement.h"
#include "cli/defaults.h"
#include "cli/device.h"
#include "cli/layout_choice.h"
#include "cli/lora_settings.h"
#include "cli/model_settings.h"
#include "cli/resume.h"
#include "cli/run_file.h"
#include "cli/setting_values.h"
#include "cli/step_options.h"
#include "cli/task.h"
#include "models/label_column.h"
#include "text/utf8.h"
#include "train/determinism.h"
#include "train/fit_report.h"
#include "train/step.h"
#include "train/turns.h"
#include "train/untrained_tokens.h"

namespace stoker {
namespace {

namespace fs = std::filesystem;

// That of rank 0, so that all ranks resume alike.
std::string machine_of(const Backend& backend) {
  return backend.job().broadcast(backend.info().kind + ": " + backend.info().name);
}

Settings settings_for(Settings given, const RunFolder& folder, const Backend& backend) {
  const std::string machine = machine_of(backend);
  backend.job().together([&] {
    if (folder.checkpoint()) {
      given = resumed_settings(given, *folder.checkpoint(), machine);
    }
  });
  return with_defaults(given);
}

// Otherwise a resume would find the run's own files among its data.
void check_apart(const Path& out, const Texts& entries) {
  for (const std::string& entry : entries.value_or(std::vector<std::string>())) {
    const std::string name = split_weight(entry).name;
    if (fs::is_directory(name) && *out.lexically_relative(fs::canonical(name)).begin() != "..") {
      refuse("--out {} lies within the data folder {}. Take an --out elsewhere.", out.string(), name);
    }
  }
}

}  // namespace

RunSetup::RunSetup(const Settings& given, const Settings& typed, Job& ranks)
    : job(ranks),
      folder(out_of(given), job),
      backend(open_device(given, job)),
      settings(settings_for(given, folder, *backend)),
      inputs(Inputs::on_job(settings, job, findings)) {
  const DeviceInfo device = agreed_device(*backend);
  const int threads = thread_count(settings, job);
  take_turns(job, findings, [&] {
    require_something_to_train(settings);
    initial_weights = inputs.weights(*settings.seed, threads, folder.checkpoint().has_value());
    check_apart(folder.path(), settings.data);
    check_apart(folder.path(), settings.val_data);
    settings.precision = name_of(choose_precision(settings, device));
    check_model_settings(inputs.architecture(), settings);
    if (job.leads()) {
      warn_of_frozen_base();
    }
  });
  take_turns(job, findings, [&] { read_data(); });
  job.together([&] { settle_sizes(); });
  settle_program(folder.checkpoint() ? without_inherited_choices(given, typed, *folder.checkpoint()) : given);
  settings.threads = threads;
  take_turns(job, findings, [&] { record.model_fingerprint = inputs.fingerprint(&findings); });
  job.together([&] { settle_record(given); });
  agree_on_record();
  if (folder.checkpoint()) {
    job.together([&] { check_resumable(*folder.checkpoint(), record, layout); });
  }
}

void RunSetup::warn_of_frozen_base() const {
  if (inputs.architecture().tuning().rank == 0) {
    return;
  }
  if (!inputs.model->weights) {
    warn("{} has fresh weights, and LoRA leaves them as they are.", inputs.model->name);
  } else if (inputs.chat) {
    std::vector<std::string> names;
    const TokenIds added = inputs.chat->added_token_ids(*inputs.tokenizer);
    for (const int32_t id : untrained_among(added, inputs.architecture(), initial_weights)) {
      names.push_back(inputs.tokenizer->decode({&id, 1}));
    }
    if (!names.empty()) {
      warn(
          "the chat template writes {}, which this model seems never to have been trained on. LoRA leaves embeddings "
          "frozen, so it may not learn to read or write that. Take the model's instruct version, a --chat-template "
          "without such tokens, or train all weights.",
          list_names(names, "and"));
    }
  }
}

void RunSetup::read_data() {
  const CheckedData given = inputs.prepare_checked("--data", inputs.data, cache);
  data.data = given.mixture;
  data.objective = inputs.objective;
  if (inputs.objective == Objective::masked) {
    require_maskable(given.stream, inputs.framing);
  }
  record.data_fingerprint = given.fingerprint;
  if (settings.val_data) {
    const CheckedData held_out = inputs.prepare_checked("--val-data", inputs.validation, cache);
    data.validation = held_out.mixture;
    record.validation_fingerprint = held_out.fingerprint;
  }
}

void RunSetup::settle_sizes() {
  const bool tunes = inputs.model->weights || inputs.architecture().tuning().rank > 0;
  const RunFacts facts = {inputs.architecture(), tunes, data.data.size(), backend->info().kind == "cuda",
                          data.example_sizes()};
  const bool batch_is_derived = !settings.batch_size;
  derive_sizes(facts, settings);
  if (const int64_t derived = *settings.batch_size; batch_is_derived) {
    round_batch(settings);
    if (*settings.batch_size != derived) {
      notice("batch-size is {} and not {}, which this layout cannot share. Give it, for the same run on any layout.",
             *settings.batch_size, derived);
    }
  }
  check_combination(settings);
  layout = choose_layout(settings, inputs.architecture(), folder.checkpoint().has_value());
  // Past the length that it was trained at, a model gives noise. Its config tells later commands where that is.
  Architecture& architecture = inputs.model->architecture;
  if (!facts.pretrained || architecture.trained_length()) {
    architecture =
        architecture.with_trained_length(std::max(*settings.seq_len, architecture.trained_length().value_or(0)));
  }
  if (inputs.objective == Objective::classify) {
    architecture = with_label_column(architecture, inputs.data.front().columns.second);
  }

  sequences = RunSequences::of(data, settings);
  warn_of_cuts(sequences->training);
  if (sequences->validation) {
    warn_of_cuts(*sequences->validation);
  }

  record.steps = count_steps(settings, training_batches().steps_per_epoch());
  derive_pace(facts, record.steps, sequences->validation ? validation_batches()->steps_per_epoch() : 0, settings);
  check_combination(settings);
  if (*settings.warmup_steps >= record.steps) {
    warn("--warmup-steps {} covers all {} steps, so the rate never reaches --lr.", *settings.warmup_steps,
         record.steps);
  }
}

CompileOptions RunSetup::options_for(const Settings& fixed) const {
  const Shape shape = {.length = *settings.seq_len,
                       .dropout = static_cast<float>(*settings.dropout),
                       .expert_capacity = settings.expert_capacity.value_or(Shape{}.expert_capacity)};
  CompileOptions options =
      compile_options(inputs.architecture(), *backend, precision_named(*settings.precision), shape, layout);
  sequences->describe_in(options);
  add_optimizer_and_savings(options, inputs.architecture(), settings, fixed);
  return options;
}

FitGoal RunSetup::goal_for(const Settings& fixed) const {
  FitGoal goal = fit_goal_of(settings, fixed, optimizer());
  goal.resumes = folder.checkpoint().has_value();
  return goal;
}

void RunSetup::fit(const Settings& insisted) {
  const Target target = target_of(settings, *backend);
  room = target.room;
  fitted = try_to_fit(options_for(settings), goal_for(settings), target, job);
  // What an earlier start chose gives way if there is less memory now.
  if (!fitted.fits() && folder.checkpoint()) {
    fitted = try_to_fit(options_for(insisted), goal_for(insisted), target, job);
    settings.zero = insisted.zero;
  }
  require_fit(fitted, options_for(insisted), goal_for(insisted), target, job);
}

void RunSetup::settle_program(const Settings& insisted) {
  DeterministicFit choice;
  if (!settings.deterministic && backend->info().kind == "cuda") {
    const Target target = target_of(settings, *backend);
    room = target.room;
    choice = fit_deterministic(*backend, options_for(settings), goal_for(settings), target);
    settings.deterministic = choice.fitted.has_value();
  }
  settings.deterministic = settings.deterministic.value_or(true);
  if (!*settings.deterministic) {
    backend.reset();
    backend = open_device(settings, job);
  }

  if (choice.fitted) {
    fitted = std::move(*choice.fitted);
  } else {
    fit(insisted);
  }
  if (!choice.obstacle.empty()) {
    notice("determinism is off, since with it {}. --deterministic insists on it.", choice.obstacle);
  }
  layout = fitted.program.mesh.layout;
  if (!settings.zero && layout.zero > 1 && layout.pp > 1) {
    warn(
        "memory is short, so this takes zero {}, under which a pipeline waits for its replicas in every pass. More "
        "--pp or --tp may be faster.",
        layout.zero);
  }
  record_choice(fitted.choice, settings);
  settings.zero = settings.zero.value_or(layout.zero);
  settings.sequence_parallel = layout.sequence_parallel;
}

void RunSetup::settle_record(const Settings& given) {
  settings.model = inputs.model->name;
  settings.task = name_of(inputs.objective);
  record_tuning(inputs.architecture(), settings);
  if (settings.tokenizer) {
    settings.tokenizer = inputs.tokenizer_name;
  }
  make_absolute(settings.data);
  make_absolute(settings.val_data);
  make_template_absolute(settings);
  settings.template_date = settings.template_date ? settings.template_date : inputs.template_date;
  settings.out = folder.path().string();
  settings.device = backend->info().kind;
  settings.save_dtype = settings.save_dtype.value_or(settings.precision == "fp32" ? "fp32" : "bf16");

  record.settings = format_run_file(settings);
  if (find_invalid_utf8(record.settings)) {
    refuse("a path of this run is not UTF-8, and so cannot be recorded in run.toml. Rename it.");
  }
  for (const Setting& setting : setting_table()) {
    if (std::string_view(setting.initial) == "auto" && !is_set(setting, given) && is_set(setting, settings)) {
      record.derived.emplace_back(setting.name);
    }
  }
  record.first_steps = record.steps;
  if (folder.checkpoint()) {
    record.derived = folder.checkpoint()->run().derived;
    record.first_steps = folder.checkpoint()->run().first_steps;
  }
  record.tokenizer_fingerprint = inputs.tokenizer ? inputs.tokenizer->fingerprint() : "";
  record.base_signature = *settings.lora_rank > 0 ? signature_of(inputs.architecture(), initial_weights) : "";
  record.config = inputs.architecture().config_json();
  record.generation_config = inputs.model->generation_config;
}

void RunSetup::agree_on_record() {
  // Machines may differ in these, and in where they keep the same files.
  Settings shared = settings;
  for (const Setting& setting : setting_table()) {
    if (setting.on_resume == OnResume::content) {
      copy_value(setting, {}, shared);
    }
  }
  shared.threads.reset();
  shared.out.reset();
  check_same_lines(job, format_run_file(shared));
  record.settings = job.broadcast(record.settings);
  record.machine = machine_of(*backend);
}

Model RunSetup::model() const {
  return inputs.architecture().build({.length = *settings.seq_len});
}

BatchOptions RunSetup::batch_options() const {
  return {.seq_len = *settings.seq_len,
          .batch_size = *settings.batch_size,
          .micro_batch = settings.micro_batch.value_or(*settings.batch_size / layout.dp),
          .shuffle = *settings.shuffle,
          .seed = static_cast<uint64_t>(*settings.seed),
          .epoch_end = settings.epochs ? EpochEnd::pad : EpochEnd::run_on,
          .share = share_of_batches({layout, job.seat().rank}),
          .examples = sequences->most_examples(),
          .framing = inputs.framing,
          .redraws_masks = inputs.objective == Objective::masked};
}

Batcher RunSetup::training_batches() const {
  return {sequences->training, batch_options()};
}

std::optional<Batcher> RunSetup::validation_batches() const {
  BatchOptions options = batch_options();
  options.shuffle = false;
  // The masks of `stoker eval`, so that any two runs can be compared.
  options.seed = 0;
  options.redraws_masks = false;
  options.epoch_end = EpochEnd::pad;
  return sequences->validation ? std::optional(Batcher(*sequences->validation, options)) : std::nullopt;
}

AdamWSettings RunSetup::optimizer() const {
  return {.beta1 = *settings.beta1,
          .beta2 = *settings.beta2,
          .eps = static_cast<float>(*settings.eps),
          .weight_decay = static_cast<float>(*settings.weight_decay),
          .max_norm = static_cast<float>(*settings.grad_clip)};
}

}  // namespace stoker
