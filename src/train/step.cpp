#include "train/step.h"

#include <cmath>
#include <numeric>

#include "base/console.h"
#include "base/error.h"
#include "base/units.h"
#include "compile/compile.h"
#include "data/prefetcher.h"

namespace stoker {
namespace {

Status run_batch(Runner& runner, const char* schedule, const Batch& batch, Controls controls, ExpertRounds& rounds) {
  const Mesh& mesh = runner.program().mesh;
  require(batch.share == share_of_batches(mesh), "rank {} was given another rank's share of a batch", mesh.rank);
  const int64_t rows = std::ssize(batch.tokens) / batch.micro_batches;
  const int64_t starts = std::ssize(batch.example_starts) / batch.micro_batches;
  const auto& inputs = runner.program().inputs;
  if (const auto input = inputs.find(Input::example_starts); input != inputs.end()) {
    require(input->second.type.elements() == starts, "a batch was packed for another program");
  }
  // Other ranks wait for this one also in a micro-batch that holds only padding.
  const auto count = static_cast<int>(mesh.layout.ranks() > 1 ? batch.micro_batches : batch.filled_micro_batches);
  // Every gradient is a multiple of these weights, so they carry the loss scale.
  const auto scaled = [&](std::vector<float> weights) {
    for (float& weight : weights) {
      weight *= controls.loss_scale;
    }
    return weights;
  };
  const bool scales = controls.loss_scale != 1;
  const std::vector<float> scaled_weights = scales ? scaled(batch.loss_weights) : std::vector<float>();
  const std::vector<float> scaled_balance = scales ? scaled(batch.balance_weights) : std::vector<float>();
  // An example is one text, so all its tokens are of the first type, and are sorted as they stand.
  const std::vector<int32_t> types(inputs.contains(Input::token_types) ? rows : 0);
  std::vector<int32_t> type_order(types.size());
  std::iota(type_order.begin(), type_order.end(), 0);
  for (int micro_batch = 0; micro_batch < count; ++micro_batch) {
    controls.first_row = batch.first_rows[micro_batch];
    const auto rows_of = [&](const auto& values) { return std::span(values).subspan(micro_batch * rows, rows); };
    const auto stage = [&](Input input, const auto& values) {
      if (inputs.contains(input)) {
        runner.stage(micro_batch, input, rows_of(values));
      }
    };
    stage(Input::tokens, batch.tokens);
    stage(Input::positions, batch.positions);
    runner.stage_targets(micro_batch, rows_of(batch.targets), rows_of(scales ? scaled_weights : batch.loss_weights));
    stage(Input::balance_weights, scales ? scaled_balance : batch.balance_weights);
    stage(Input::token_order, batch.token_order);
    stage(Input::position_order, batch.position_order);
    runner.stage(micro_batch, Input::token_types, std::span(types));
    runner.stage(micro_batch, Input::type_order, std::span<const int32_t>(type_order));
    runner.stage(micro_batch, Input::example_starts,
                 std::span(batch.example_starts).subspan(micro_batch * starts, starts));
    runner.stage(micro_batch, Input::controls, std::span<const Controls>(&controls, 1));
  }
  rounds.run(runner, schedule, count);
  Status status = *runner.result().as<Status>();
  const double scale = controls.loss_scale;
  status.loss /= scale;
  status.balance_loss /= scale;
  status.squared_norm /= scale * scale;
  return status;
}

}  // namespace

Share share_of_batches(const Mesh& mesh) {
  return {mesh.data().index, mesh.layout.dp, mesh.context().index, mesh.layout.cp};
}

Status train_step(Runner& runner, const Batch& batch, Controls controls, ExpertRounds& rounds) {
  Status status = run_batch(runner, kTrainStep, batch, controls, rounds);
  // With only special tokens there is none to mask, and a loss of 0 would pass for a good one.
  status.loss = batch.scored_tokens > 0 ? status.loss : std::nan("");
  return status;
}

Status train_step(Runner& runner, const Batch& batch, Controls controls) {
  ExpertRounds rounds;
  return train_step(runner, batch, controls, rounds);
}

Evaluation evaluate(Runner& runner, const Batcher& batcher) {
  return evaluate_unless(runner, batcher, [](double /*seconds_left*/) { return false; }).value();
}

std::optional<Evaluation> evaluate_unless(Runner& runner, const Batcher& batcher,
                                          const std::function<bool(double seconds_left)>& gives_up) {
  const int64_t steps = batcher.steps_per_epoch();
  Prefetcher batches(batcher, 1, steps);
  LiveLine line;
  const Stopwatch elapsed;
  ExpertRounds rounds;
  double sum = 0;
  double correct = 0;
  int64_t tokens = 0;
  for (int64_t step = 1; step <= steps; ++step) {
    const Batch& batch = batches.next();
    const Status status = run_batch(runner, kEvaluate, batch, {}, rounds);
    sum += status.loss * static_cast<double>(batch.scored_tokens);
    correct += std::round(status.correct * static_cast<double>(batch.scored_tokens));
    tokens += batch.scored_tokens;
    const double left = elapsed.seconds() * static_cast<double>(steps - step) / static_cast<double>(step);
    if (gives_up(left)) {
      return std::nullopt;
    }
    if (runner.job().leads() && line.due()) {
      line.show(fmt::format("evaluating {}/{}  loss {:.4f}  {} left", step, steps, sum / static_cast<double>(tokens),
                            format_duration(left)));
    }
  }
  const auto scored = static_cast<double>(tokens);
  return Evaluation{sum / scored, tokens,
                    batcher.objective() == Objective::classify ? std::optional(correct / scored) : std::nullopt};
}

}  // namespace stoker
