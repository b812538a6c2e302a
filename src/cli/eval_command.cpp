#include <algorithm>
#include <cmath>

#include "base/console.h"
#include "base/error.h"
#include "base/portable.h"
#include "cli/agreement.h"
#include "cli/commands.h"
#include "cli/defaults.h"
#include "cli/device.h"
#include "cli/inputs.h"
#include "cli/layout_choice.h"
#include "cli/layout_report.h"
#include "cli/layout_rules.h"
#include "cli/model_settings.h"
#include "cli/run_data.h"
#include "cli/setting_values.h"
#include "cli/task.h"
#include "plan/micro_batches.h"
#include "train/fit_report.h"
#include "train/parameters.h"
#include "train/step.h"
#include "train/turns.h"

namespace stoker {
namespace {

Sequences cut_for_eval(const Architecture& architecture, const Mixture& data, Settings& settings) {
  if (!settings.seq_len) {
    const std::optional<ExampleSizes> examples = measure_examples(data);
    settings.seq_len = examples ? default_seq_len(architecture, data.size(), *examples, *settings.pack)
                                : default_seq_len(architecture, data.size());
  }
  check_length(architecture, *settings.seq_len, "--seq-len");
  return {data, *settings.seq_len, *settings.pack, architecture.objective()};
}

// Here the batch changes nothing but rounding, so a derived one simply follows the layout.
void derive_eval_batch(const Sequences& sequences, const DeviceInfo& device, Settings& settings) {
  if (!settings.batch_size) {
    const Layout layout = layout_of(settings);
    const int64_t at_once = layout.dp * micro_batches_to_fill(layout);
    const int64_t ample = at_once * settings.micro_batch.value_or(ample_micro_batch(device, sequences.seq_len()));
    settings.batch_size = std::clamp<int64_t>(sequences.count(), 1, ample);
    round_batch(settings);
  }
}

// The accuracy of a fresh head says nothing of the trained weights below it.
void require_trained_head(const Inputs& inputs, const Settings& settings, Findings& findings) {
  if (inputs.objective != Objective::classify || !inputs.model->weights) {
    return;
  }
  const bool has_head =
      keeps_labels(architecture_of(settings), true) &&
      StoredWeights(*inputs.model->weights, inputs.architecture(), &findings, {fresh_weights(0, 1), false})
          .new_heads()
          .empty();
  if (!has_head) {
    refuse("{} has no trained classifier to score. Make one with `stoker train --task classify`.", inputs.model->name);
  }
}

void print_evaluation(const Evaluation& result, const Settings& settings) {
  if (result.tokens == 0) {
    refuse("no mask fell on any token of the --data, so there is nothing to score. Give more.");
  }
  if (!std::isfinite(result.loss)) {
    fail("the loss is not finite: this model overflows in {}.", *settings.precision);
  }
  const double perplexity = std::exp(result.loss);
  JsonObject json;
  json.number("loss", result.loss).number("perplexity", perplexity).integer("tokens", result.tokens);
  std::string text =
      fmt::format("loss {:.4f}, perplexity {:.2f}, over {} tokens", result.loss, perplexity, result.tokens);
  if (result.accuracy) {
    json.number("accuracy", result.accuracy).integer("examples", result.tokens);
    text =
        fmt::format("accuracy {:.2f}%, loss {:.4f}, over {} texts", 100 * *result.accuracy, result.loss, result.tokens);
  }
  print_result((*settings.json ? json.text() : text) + "\n");
}

}  // namespace

int eval_command(const Request& request) {
  Job& job = *request.job;
  check_same_build(job);
  Settings settings = with_defaults(settings_on_job(request, kEval));
  settings.zero = 0;  // there is no state to share
  const std::unique_ptr<Backend> backend = open_device(settings, job);
  const DeviceInfo device = agreed_device(*backend);
  const int threads = thread_count(settings, job);
  job.together([&] {
    refuse_weights(settings.data, "`stoker eval`");
    settings.precision = name_of(choose_precision(settings, device));
  });
  Findings findings;
  const Inputs inputs = Inputs::on_job(settings, job, findings);
  const Architecture& architecture = inputs.architecture();
  on_leader(job, [&] { require_trained_head(inputs, settings, findings); });
  ParameterReader weights;
  take_turns(job, findings, [&] { weights = inputs.weights(*settings.seed, threads); });

  ShardCache cache;
  Mixture data;
  take_turns(job, findings, [&] {
    data = inputs.prepare_checked("--data", inputs.data, cache).mixture;
    if (job.seat().ranks > 1) {
      inputs.fingerprint(&findings);  // refuses weights that are not those of rank 0
    }
  });
  Layout layout;
  std::optional<Sequences> sequences;
  job.together([&] {
    sequences = cut_for_eval(architecture, data, settings);
    warn_of_cuts(*sequences);
    derive_eval_batch(*sequences, device, settings);
    layout = choose_layout(settings, architecture, false);
  });

  const CompileOptions options =
      compile_options(architecture, *backend, precision_named(*settings.precision),
                      {.length = *settings.seq_len,
                       .examples = sequences->most_examples(),
                       .has_unscored_rows = sequences->has_unscored_rows(),
                       .expert_capacity = settings.expert_capacity.value_or(Shape{}.expert_capacity)},
                      layout);
  const Shape& shape = options.shape;
  const FitGoal goal = {compile_evaluation, *settings.batch_size, settings.micro_batch};
  const Target target = target_of(settings, *backend);
  Fitted fitted = try_to_fit(options, goal, target, job);
  require_fit(fitted, options, goal, target, job);
  settings.micro_batch = fitted.choice.micro_batch;
  std::optional<Batcher> batches;
  job.together([&] {
    batches.emplace(*sequences,
                    BatchOptions{shape.length, *settings.batch_size, *settings.micro_batch, false, 0, EpochEnd::pad,
                                 share_of_batches(fitted.program.mesh), shape.examples, inputs.framing});
  });
  on_leader(job, [&] {
    if (inputs.objective == Objective::classify) {
      notice("the labels are those of the field \"{}\".", inputs.data.front().columns.second);
    }
    notice("scoring {} sequences of {} tokens on {} in {}, with {} weights{}.", batches->sequences(), shape.length,
           device.kind, *settings.precision, inputs.model->weights ? "trained" : "fresh",
           layout.ranks() > 1 ? ", on " + describe(layout) : "");
    notice_waste(settings, layout, architecture.build(shape), *backend);
  });
  Runner runner(*backend, std::move(fitted.program));
  job.together([&] { load_weights(runner, weights); });
  cache.keep();

  const Evaluation result = evaluate(runner, *batches);
  on_leader(job, [&] { print_evaluation(result, settings); });
  return 0;
}

}  // namespace stoker
