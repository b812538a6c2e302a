#include "base/console.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/device.h"
#include "cli/lora_settings.h"
#include "cli/resume.h"
#include "cli/run_folder.h"
#include "cli/setting_values.h"
#include "io/json_object.h"
#include "train/export.h"
#include "train/merge.h"
#include "train/model_source.h"
#include "train/parameters.h"

namespace stoker {
namespace {

Checkpoint find_checkpoint(const Path& source) {
  if (std::filesystem::exists(source / "manifest.json")) {
    return Checkpoint(source);
  }
  if (!std::filesystem::exists(source)) {
    refuse("{} does not exist.", source.string());
  }
  std::optional<Checkpoint> latest = latest_checkpoint(source / "checkpoints");
  if (!latest) {
    refuse("{} is neither a checkpoint nor a run that has one.", source.string());
  }
  return *latest;
}

struct Exportable {
  Architecture architecture;
  ParameterReader weights;  // of an adapter that is not merged, only its factors
  std::unique_ptr<Tokenizer> tokenizer;
  std::string generation_config;
  std::string base_model;
  std::string dtype = "fp32";
  std::optional<int64_t> step;
  BaseRecord base_record;
};

ParameterReader base_of(const Checkpoint& checkpoint, const Exportable& run, const Settings& settings) {
  ModelSource base = resolve_model(settings.model.value_or(run.base_model));
  base.architecture = run.architecture;
  if (checkpoint.run().model_fingerprint != base.fingerprint()) {
    refuse("{} is not the base that this adapter was trained on. Give that one as --model.", base.name);
  }
  ParameterReader weights = base.weights ? StoredWeights(*base.weights, run.architecture).reader()
                                         : fresh_weights(run.base_record.seed, thread_count(settings));
  if (signature_of(run.architecture, weights) != run.base_record.signature) {
    refuse("the fresh base of this run cannot be made again without the --adapter that it started from.");
  }
  return weights;
}

Exportable from_checkpoint(const Checkpoint& checkpoint, const Settings& settings) {
  const Settings recorded = recorded_settings(checkpoint);
  const Architecture plain(checkpoint.run().config, checkpoint.folder().string());
  Exportable run = {plain.with_tuning(tuning_of(recorded, plain, nullptr)),
                    checkpoint.weights(),
                    checkpoint.tokenizer(),
                    checkpoint.run().generation_config,
                    recorded.model.value_or(""),
                    recorded.save_dtype.value_or("fp32"),
                    checkpoint.progress().step,
                    {checkpoint.run().base_signature, static_cast<uint64_t>(recorded.seed.value_or(0))}};
  if (recorded.adapter && holds_adapter(*recorded.adapter)) {
    run.base_record.seed = StoredAdapter(*recorded.adapter).base_seed(run.base_record.seed);
  }
  if (*settings.merge && run.architecture.tuning().rank == 0) {
    refuse("--merge folds an adapter in, but this run trained all weights. Leave it out.");
  }
  if (*settings.merge) {
    run.weights = frozen_from(base_of(checkpoint, run, settings), run.weights);
  }
  return run;
}

Exportable from_adapter(const Path& folder, Settings settings) {
  if (!*settings.merge) {
    refuse("{} is an adapter's folder already. --merge folds it into its base.", folder.string());
  }
  settings.adapter = folder.string();
  settle_adapter(settings);
  ModelSource base = resolve_model(*settings.model);
  if (!base.weights) {
    refuse("the base {} has no weights to fold the adapter into. Export the run that made it.", base.name);
  }
  const StoredAdapter adapter(folder);
  adopt_files_of(adapter, base);
  const Architecture tuned = base.architecture.with_tuning(adapter.tuning_for(base.architecture));
  const ParameterReader frozen = StoredWeights(*base.weights, tuned).reader();
  if (adapter.was_trained_on_another(tuned, frozen)) {
    refuse(
        "{} is not the base that this adapter was trained on. Give that one as --model, or remove {} to merge all the "
        "same.",
        base.name, (folder / kBaseRecordFile).string());
  }
  return {tuned, frozen_from(frozen, adapter.factors(tuned, frozen)),
          base.tokenizer.empty() ? nullptr : load_tokenizer(base.tokenizer), base.generation_config, base.name};
}

}  // namespace

int export_command(const Request& request) {
  const Settings settings = with_defaults(request.settings);
  if (request.source.empty() || !settings.out) {
    refuse("`stoker export` needs a checkpoint or a run, and a folder to write: stoker export SOURCE --out FOLDER.");
  }
  const Path out = writable_folder(*settings.out);
  check_export_folder(out);
  if (holds_run(out.parent_path()) && (out.filename() == "model" || out.filename() == "adapter")) {
    refuse("{} belongs to its run, which writes it when it ends. Take another --out.", out.string());
  }
  if (std::filesystem::exists(out) && !std::filesystem::is_empty(out) && !settings.overwrite.value_or(false)) {
    refuse("{} holds a model already. Take another --out, or give --overwrite to replace it.", out.string());
  }
  if (settings.model && !*settings.merge) {
    refuse("--model says where an adapter's base is, and has no effect without --merge.");
  }
  Exportable source = holds_adapter(request.source) ? from_adapter(request.source, settings)
                                                    : from_checkpoint(find_checkpoint(request.source), settings);
  for (const std::string& input : {request.source, settings.model.value_or(source.base_model)}) {
    if (std::error_code absent;
        source.architecture.tuning().rank > 0 && std::filesystem::equivalent(out, input, absent)) {
      refuse("--out {} would replace the adapter or its base. Take another.", out.string());
    }
  }
  if (*settings.merge) {
    Merged merged = merge_adapter(source.architecture, source.weights, thread_count(settings));
    source.architecture = std::move(merged.architecture);
    source.weights = std::move(merged.weights);
  }
  const std::string dtype = settings.save_dtype.value_or(source.dtype);
  export_model(out, source.architecture, source.weights,
               {.dtype = dtype_named(dtype),
                .tokenizer = source.tokenizer.get(),
                .generation_config = source.generation_config,
                .base_model = source.base_model,
                .base_record = source.base_record});

  JsonObject json;
  json.string("out", *settings.out).string("dtype", dtype);
  if (source.step) {
    json.integer("step", *source.step);
  }
  print_result(
      *settings.json
          ? json.text() + "\n"
          : fmt::format("The {}{} is in {}, as {}.\n", source.architecture.tuning().rank > 0 ? "adapter" : "model",
                        source.step ? fmt::format(" of step {}", *source.step) : "", printable(*settings.out), dtype));
  return 0;
}

}  // namespace stoker
