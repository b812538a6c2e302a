#pragma once

#include <algorithm>
#include <map>
#include <numeric>

#include "backends/cpu/cpu_backend.h"
#include "base/random.h"
#include "compile/toy_model.h"
#include "ir/records.h"
#include "runtime/runner.h"

namespace stoker {

// A step that stops before its update, and so leaves the gradients to be read.
inline constexpr const char* kGradients = "gradients";

// One of those that fill the batch's sequences, in order. Its tokens follow from its name alone.
struct ToyExample {
  uint64_t name = 0;
  int64_t length = 0;
  bool scored = true;
};

struct ToyRun {
  Shape shape;  // of a micro-batch, less its length
  bool reuse = true;
  int64_t batch_size = 4;
  Heads heads = kToyHeads;
  Layout layout;
  Recompute recompute;
  Offload offload;
  Precision precision = Precision::fp32;
  OptimizerPlan optimizer;
  float loss_scale = 1;
  std::vector<ToyExample> examples;  // if there are none, the batch differs from step to step
  bool causal = true;
  // If not empty, how many rows the micro-batches of all data ranks score, each step starting one entry further on.
  std::vector<int64_t> scored_rows;
};

// For each element of a slice, its index in the whole parameter.
inline std::vector<int64_t> indices_of(const ParameterPlace& place) {
  std::vector<int64_t> indices;
  for (const Interval& rows : place.slice.rows) {
    for (int64_t row = rows.first; row < rows.end(); ++row) {
      for (const Interval& columns : place.slice.columns) {
        for (int64_t column = columns.first; column < columns.end(); ++column) {
          indices.push_back(row * place.spec.columns + column);
        }
      }
    }
  }
  return indices;
}

// One rank of the toy model on the CPU, with the same weights and batch however it is compiled.
class Trainer {
 public:
  static constexpr int64_t kLength = 24;

  explicit Trainer(const ToyRun& run, Job& job = solo_job())
      : run_(run),
        mesh_{run.layout, job.seat().rank},
        backend_(make_cpu_backend({.threads = 1, .job = &job})),
        micro_batches_(static_cast<int>(run.batch_size / run.layout.dp / run.shape.sequences)),
        runner_(*backend_, compile()) {
    for (const ParameterPlace& place : parameters()) {
      std::vector<float> whole(place.spec.elements());
      fill_normal(1, stream_named(place.spec.name), 0, 0.2F, whole);
      std::vector<float> values;
      for (const int64_t index : held_indices(place)) {
        values.push_back(whole[index] + place.spec.init.mean);
      }
      runner_.write(place.computed, 0, values);
      runner_.write(place.master, 0, values);
    }
  }

  const std::vector<ParameterPlace>& parameters() const { return runner_.program().parameters; }
  Runner& runner() { return runner_; }

  // In the whole parameter, of the elements of a place's operands that are not padding.
  static std::vector<int64_t> held_indices(const ParameterPlace& place) {
    const std::vector<int64_t> all = indices_of(place);
    const Interval run = overlap({place.first_element, place.master.type.elements()}, {0, std::ssize(all)});
    return run.count == 0 ? std::vector<int64_t>() : std::vector(all.begin() + run.first, all.begin() + run.end());
  }

  Status run(const char* schedule, uint64_t step = 1) {
    for (int micro_batch = 0; micro_batch < micro_batches_; ++micro_batch) {
      stage(micro_batch, step);
    }
    runner_.run(schedule, micro_batches_);
    return *runner_.result().as<Status>();
  }

  // Of all parameters, with their padding rows.
  std::vector<float> read(Operand ParameterPlace::* kind) {
    std::vector<float> all;
    for (const ParameterPlace& place : parameters()) {
      const int64_t count = (place.*kind).type.elements();
      all.resize(all.size() + count);
      if (count > 0) {
        runner_.read(place.*kind, 0, std::span(all).last(count));
      }
    }
    return all;
  }

 private:
  Program compile() const {
    Shape shape = run_.shape;
    shape.length = kLength;
    CompileOptions options = toy_options(shape, 3, run_.heads, run_.causal);
    options.micro_batches = micro_batches_;
    options.reuse = run_.reuse;
    options.mesh = mesh_;
    options.recompute = run_.recompute;
    options.offload = run_.offload;
    options.precision = run_.precision;
    options.optimizer = run_.optimizer;
    options.offload_chunk = 1024;
    options.workspace_bytes = [&](const Op& op, const Signature& types) {
      return backend_->workspace_bytes(op, types);
    };
    Program program = compile_training(options, {.eps = 1e-5F});
    Schedule schedule = program.schedules[kTrainStep];
    schedule.back() = program.schedules[kEvaluate].back();
    program.schedules[kGradients] = schedule;
    return program;
  }

  struct Row {
    RandomBlock random;
    int64_t position;
    bool scored;
  };

  Row row_at(int64_t row, uint64_t step) const {
    for (const ToyExample& example : run_.examples) {
      if (row < example.length) {
        return {random_block(3, example.name, row), row, example.scored};
      }
      row -= example.length;
    }
    if (!run_.scored_rows.empty()) {
      constexpr int64_t kScattering = 29;
      const int64_t rows = run_.shape.sequences * kLength;
      const int64_t count = run_.scored_rows[(row / rows + step - 1) % run_.scored_rows.size()];
      return {random_block(2, step, row), row % kLength, (row + 1) * kScattering % rows < count};
    }
    // Sequences have 1, 8, 15 and 22 scored tokens, in turn.
    return {random_block(2, step, row), row % kLength, row % kLength <= 7 * (row / kLength % 4)};
  }

  std::vector<int32_t> example_starts(Interval rows) const {
    std::vector<int32_t> starts;
    int64_t row = 0;
    for (const ToyExample& example : run_.examples) {
      if (row >= rows.first && row < rows.end()) {
        starts.push_back(static_cast<int32_t>(row - rows.first));
      }
      row += example.length;
    }
    starts.resize(run_.shape.sequences * run_.shape.examples + 1, static_cast<int32_t>(rows.count));
    return starts;
  }

  void stage(int micro_batch, uint64_t step) {
    const int64_t all_rows = run_.shape.sequences * kLength;
    const Interval rows = share_of(all_rows, mesh_.layout.cp, mesh_.context().index);
    const int64_t first_row = (mesh_.data().index * micro_batches_ + micro_batch) * all_rows + rows.first;
    const Controls controls = {
        .seed = 5, .step = step, .first_row = first_row, .learning_rate = 1e-3F, .loss_scale = run_.loss_scale};
    std::map<Input, std::vector<int32_t>> ids;
    std::vector<int32_t> targets;
    std::vector<float> weights;
    for (int64_t row = first_row; row < first_row + rows.count; ++row) {
      const Row content = row_at(row, step);
      ids[Input::tokens].push_back(static_cast<int32_t>(content.random.word[0] % kToyVocabulary));
      targets.push_back(static_cast<int32_t>(content.random.word[1] % kToyVocabulary));
      ids[Input::positions].push_back(static_cast<int32_t>(content.position));
      const float weight = run_.loss_scale * 4.0F / 46 / static_cast<float>(run_.batch_size);
      weights.push_back(content.scored ? weight : 0.0F);
    }
    ids[Input::example_starts] = example_starts({first_row - rows.first, all_rows});
    ids[Input::token_order] = order_of(ids[Input::tokens]);
    ids[Input::position_order] = order_of(ids[Input::positions]);
    for (const auto& [input, values] : ids) {
      runner_.stage<int32_t>(micro_batch, input, values);
    }
    runner_.stage_targets(micro_batch, targets, weights);
    runner_.stage<Controls>(micro_batch, Input::controls, {&controls, 1});
  }

  static std::vector<int32_t> order_of(const std::vector<int32_t>& ids) {
    std::vector<int32_t> order(ids.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int32_t a, int32_t b) { return ids[a] < ids[b]; });
    return order;
  }

  ToyRun run_;
  Mesh mesh_;
  std::unique_ptr<Backend> backend_;
  int micro_batches_;
  Runner runner_;
};

}  // namespace stoker
