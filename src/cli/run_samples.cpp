#include "cli/run_samples.h"

#include "base/console.h"
#include "base/error.h"
#include "train/target.h"

namespace stoker {
namespace {

constexpr int64_t kDefaultTokens = 32;
constexpr double kTemperature = 0.8;
constexpr int64_t kTopTokens = 50;
constexpr double kLeastSecondsBetween = 60;
constexpr double kStepsOverSamples = 200;  // in time

std::string obstacle_in(const RunSetup& run) {
  const Layout& layout = run.layout;
  if (run.settings.task != "causal") {
    return "only a causal model writes text";
  }
  if (!run.inputs.tokenizer) {
    return "this run has no tokenizer";
  }
  const bool is_cut = layout.tp > 1 || layout.pp > 1 || layout.ep > 1 || layout.zero == 3;
  return is_cut ? "no rank of this layout holds all weights" : "";
}

}  // namespace

RunSamples::RunSamples(RunSetup& run, double memory_rate) : run_(run) {
  // The stand-in takes longer over a sample than over a short run.
  const int64_t tokens = run.settings.sample_tokens.value_or(run.settings.device == "cuda-host" ? 0 : kDefaultTokens);
  if (tokens == 0) {
    return;
  }
  const std::string obstacle = prepare();
  run.job.together([&] {
    if (!obstacle.empty() && run.settings.sample_tokens) {
      refuse("--sample-tokens can have no effect, since {}. Leave it out, and try `stoker generate` afterwards.",
             obstacle);
    }
  });
  // Each token reads all weights.
  const int64_t weights = run.fitted.program.region_bytes[static_cast<int>(Region::weights)];
  cost_seconds_ = static_cast<double>(tokens * weights) / memory_rate;
}

std::string RunSamples::prepare() {
  if (std::string obstacle = obstacle_in(run_); !obstacle.empty()) {
    return obstacle;
  }
  const Settings& settings = run_.settings;
  const Architecture& architecture = run_.inputs.architecture();
  // Scaled formats gain nothing on one row.
  const Precision of_steps = precision_named(*settings.precision);
  const Precision precision = is_scaled(of_steps) ? precision_named(name_of(dtype_of(of_steps))) : of_steps;
  CompileOptions options = compile_options(architecture, *run_.backend, precision, {});
  options.recompute = run_.fitted.choice.recompute;
  run_.job.together([&] {
    if (!run_.job.leads()) {
      return;
    }
    Batch batch;
    run_.validation_batches().value_or(run_.training_batches()).fill(1, batch);
    const std::vector<int32_t> prompt = prompt_from(batch, *settings.seq_len);
    const GenerateOptions generation = {
        .precision = precision,
        .max_tokens =
            std::min(settings.sample_tokens.value_or(kDefaultTokens), *settings.seq_len - std::ssize(prompt) + 1),
        .stop_ids = run_.inputs.stop_ids(),
        .sampling = {.temperature = kTemperature, .top_k = kTopTokens, .seed = static_cast<uint64_t>(*settings.seed)}};
    sampler_ = Sampler::lodged_in(run_.fitted.program, options, prompt, generation);
  });
  return run_.job.leads() && !sampler_ ? "the memory of this run's activations is too small to write in" : "";
}

void RunSamples::take_if_due(Runner& runner, int64_t step, bool is_last, RunLog* log) {
  const bool is_due =
      is_last || since_taken_.seconds() >= std::max(kLeastSecondsBetween, kStepsOverSamples * cost_seconds_);
  if (run_.job.maximum(sampler_ && is_due ? 1 : 0) == 0) {
    return;
  }
  const Stopwatch cost;
  // Under ZeRO, a rank gets the others' new weights only as a pass begins.
  if (const Program& program = runner.program(); program.mesh.layout.zero > 0) {
    runner.run(kEvaluate, static_cast<int>(program.buffers[program.staging.buffer].copies));
  }
  if (!sampler_) {
    return;
  }
  try {
    const TextWritten sample = sampler_->write(runner, *run_.inputs.tokenizer, run_.inputs.architecture().vocabulary());
    log->add(RunLog::entry("sample", step).string("prompt", sample.prompt).string("text", sample.text));
    log->events().add_text("samples", step, sample.prompt + sample.text);
  } catch (const Error& error) {
    warn("this run goes on without samples: {}", error.what());
    sampler_.reset();
  }
  cost_seconds_ = cost.seconds();
  since_taken_ = {};
}

}  // namespace stoker
