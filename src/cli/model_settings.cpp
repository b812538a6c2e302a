#include "cli/model_settings.h"

#include "base/console.h"
#include "base/error.h"
#include "cli/run_folder.h"
#include "train/model_source.h"

namespace stoker {
namespace {

namespace fs = std::filesystem;

}  // namespace

void require_model(const Settings& settings) {
  if (!settings.model) {
    refuse("--model is missing. Give a preset such as gpt2-124m, a config.json, a Hugging Face folder or a hub id.");
  }
}

std::string model_named(const std::string& name) {
  const Path folder = name;
  if (fs::exists(folder / "manifest.json") && !fs::exists(folder / "config.json")) {
    refuse("{0} is a checkpoint. Make a model of it first: stoker export {0} --out FOLDER.", name);
  }
  const bool is_run = holds_run(folder);
  if (is_run && !fs::exists(folder / "model")) {
    refuse("the run in {0} has not finished. For its latest checkpoint: stoker export {0} --out FOLDER.", name);
  }
  return is_run ? (folder / "model").string() : name;
}

void warn_if_outdated(const Path& model) {
  const Path run = model / "..";
  std::error_code absent;
  const bool is_its_result =
      fs::equivalent(model, run / "model", absent) || fs::equivalent(model, run / "adapter", absent);
  if (holds_run(run) && !fs::exists(run / "summary.json") && is_its_result) {
    warn("this model is from an earlier end of its run, which has gone on since. `stoker export` gives the latest.");
  }
}

Architecture architecture_of(const Settings& settings) {
  require_model(settings);
  return resolve_model(model_named(*settings.model), HubParts::config).architecture;
}

void check_model_settings(const Architecture& architecture, const Settings& settings) {
  if (settings.seq_len) {
    check_length(architecture, *settings.seq_len, "--seq-len");
  }
  if ((settings.aux_loss_coef || settings.expert_capacity) && !architecture.experts()) {
    refuse("--{} has no effect, since this model has no experts.",
           settings.aux_loss_coef ? "aux-loss-coef" : "expert-capacity");
  }
  if (settings.recompute_blocks.value_or(0) > architecture.layers()) {
    refuse("--recompute-blocks is {}, but the model has {} blocks.", *settings.recompute_blocks, architecture.layers());
  }
}

void check_length(const Architecture& architecture, int64_t length, std::string_view what) {
  const int64_t context = architecture.context_length();
  if (length > context && architecture.learned_positions()) {
    refuse("{} needs {} positions, but the model has learned only {}. Make it shorter.", what, length, context);
  }
  if (length > context) {
    warn("{} needs {} positions, past the model's context of {}.", what, length, context);
  } else if (length > architecture.trained_length().value_or(context)) {
    warn("{} needs {} positions, but the model has been trained on only {}.", what, length,
         *architecture.trained_length());
  }
}

}  // namespace stoker
