#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <mutex>

#include "compile/toy_trainer.h"
#include "support/thread_job.h"

namespace stoker {
namespace {

// The second works on what the first has updated.
constexpr int kSteps = 2;
constexpr int64_t kBatchSize = 12;

struct Outcome {
  std::vector<double> losses;
  std::vector<double> norms;
  double evaluation = 0;
  std::map<std::string, std::vector<float>> weights;  // whole, put together from the ranks
  std::string drifted;  // the parameters whose copies differ, or whose padding is not zero

  bool operator==(const Outcome&) const = default;
};

// Puts parameters together. Of the copies of an element, exactly one must be the primary.
class Collector {
 public:
  void add(Trainer& trainer) {
    const std::lock_guard lock(mutex_);
    for (const ParameterSpec& spec : trainer.runner().program().model_parameters) {
      weights_.try_emplace(spec.name, spec.elements(), NAN);
      primaries_.try_emplace(spec.name, spec.elements(), 0);
    }
    for (const ParameterPlace& place : trainer.parameters()) {
      const std::vector<int64_t> held = Trainer::held_indices(place);
      std::vector<float> values(place.master.type.elements());
      trainer.runner().read(place.master, 0, values);
      std::vector<float>& whole = weights_.at(place.spec.name);
      int64_t wrong = 0;
      for (size_t index = 0; index < values.size(); ++index) {
        float padding = 0;
        float& known = index < held.size() ? whole[held[index]] : padding;
        wrong += !std::isnan(known) && known != values[index] ? 1 : 0;
        known = values[index];
      }
      drifted_ += wrong > 0 ? place.spec.name + " " : "";
      for (const Interval& primary : place.primary) {
        for (int64_t element = primary.first; element < primary.end(); ++element) {
          ++primaries_.at(place.spec.name)[held.at(element - place.first_element)];
        }
      }
    }
  }

  std::map<std::string, std::vector<float>> weights() const {
    for (const auto& [name, counts] : primaries_) {
      EXPECT_EQ(std::ranges::count(counts, 1), std::ssize(counts)) << name;
    }
    return weights_;
  }

  const std::string& drifted() const { return drifted_; }

 private:
  std::mutex mutex_;
  std::string drifted_;
  std::map<std::string, std::vector<float>> weights_;
  std::map<std::string, std::vector<int>> primaries_;
};

Outcome train(const ToyRun& run, int steps = kSteps) {
  std::vector<Outcome> outcomes(run.layout.ranks());
  Collector collector;
  run_ranks(run.layout.ranks(), [&](Job& job) {
    Trainer trainer(run, job);
    Outcome& outcome = outcomes[job.seat().rank];
    for (int step = 1; step <= steps; ++step) {
      const Status status = trainer.run(kTrainStep, step);
      outcome.losses.push_back(status.loss);
      outcome.norms.push_back(std::sqrt(status.squared_norm));
    }
    outcome.evaluation = trainer.run(kEvaluate).loss;
    collector.add(trainer);
  });
  EXPECT_EQ(std::ranges::count(outcomes, outcomes[0]), std::ssize(outcomes)) << "the status differs by rank";
  outcomes[0].weights = collector.weights();
  outcomes[0].drifted = collector.drifted();
  return outcomes[0];
}

ToyRun toy_run(const Layout& layout, int64_t micro_batch = 1, Heads heads = kToyHeads) {
  return {{.sequences = micro_batch, .dropout = 0.2F, .head_chunk_rows = 16}, true, kBatchSize, heads, layout};
}

// What one rank makes of the model, the formats and the optimizer of a run. Many layouts share each.
const Outcome& on_one_rank(ToyRun run) {
  static std::map<std::string, Outcome> known;
  const std::string key = fmt::format("{} {} {} {} {}", run.heads.queries, run.heads.key_values, name_of(run.precision),
                                      static_cast<int>(run.optimizer.state), run.optimizer.muon.has_value());
  if (!known.contains(key)) {
    run.layout = {};
    run.shape.sequences = 4;
    known[key] = train(run);
  }
  return known[key];
}

// An update is about 1e-3.
void expect_close(const Outcome& actual, const Outcome& expected, double tolerance, double weight_tolerance) {
  EXPECT_EQ(actual.drifted, "");
  ASSERT_EQ(actual.losses.size(), expected.losses.size());
  for (size_t step = 0; step < expected.losses.size(); ++step) {
    EXPECT_NEAR(actual.losses[step] / expected.losses[step], 1, tolerance) << "step " << step;
    EXPECT_NEAR(actual.norms[step] / expected.norms[step], 1, tolerance) << "step " << step;
  }
  EXPECT_NEAR(actual.evaluation / expected.evaluation, 1, tolerance);
  for (const auto& [name, values] : expected.weights) {
    double sum = 0;
    for (size_t index = 0; index < values.size(); ++index) {
      sum += std::pow(actual.weights.at(name)[index] - values[index], 2);
    }
    EXPECT_LT(std::sqrt(sum / static_cast<double>(values.size())), weight_tolerance) << name;
  }
}

struct Case {
  Layout layout;
  int64_t micro_batch = 1;
  Heads heads = kToyHeads;
};

std::string name_of(const Case& test) {
  const Layout& layout = test.layout;
  return fmt::format("dp{}_tp{}{}_pp{}x{}_cp{}_zero{}_micro{}_heads{}on{}", layout.dp, layout.tp,
                     layout.sequence_parallel ? "s" : "", layout.pp, layout.virtual_stages, layout.cp, layout.zero,
                     test.micro_batch, test.heads.queries, test.heads.key_values);
}

std::vector<Case> cases() {
  std::vector<Case> all = {
      {{.tp = 2}},
      {{.tp = 2, .sequence_parallel = true}, 3},
      {{.tp = 4}, 2},
      {{.tp = 4, .sequence_parallel = true}},
      {{.tp = 3, .sequence_parallel = true}, 2, {6, 3, 6}},
      {{.tp = 3}, 12, {6, 1, 6}},
      {{.cp = 2}},
      {{.cp = 3}, 2},
      {{.cp = 4}, 3},
      {{.cp = 2}, 1, {9, 3, 6}},
      {{.cp = 4}, 1, {14, 2, 6}},
      {{.cp = 8}, 2, {9, 3, 6}},
      {{.cp = 6}, 3, {2, 1, 6}},
      {{.tp = 2, .cp = 4}, 2},
      {{.dp = 3, .tp = 2, .zero = 1, .sequence_parallel = true}, 2, {2, 1, 6}},
      {{.pp = 2}},
      {{.pp = 3}, 2},
      {{.pp = 4}, 6},
      {{.pp = 7}},
      {{.pp = 2}, 12},
      {{.pp = 2, .virtual_stages = 2}},
      {{.pp = 2, .virtual_stages = 3}, 4},
      {{.pp = 3, .virtual_stages = 2}, 3},
      {{.pp = 3, .virtual_stages = 3}, 6},
      {{.tp = 2, .pp = 2, .cp = 2, .zero = 1, .sequence_parallel = true}},
      {{.dp = 2, .tp = 4, .zero = 2, .sequence_parallel = true}, 2},
  };
  for (int zero = 0; zero <= 3; ++zero) {
    all.push_back({{.dp = 2, .zero = zero}, 6});
    all.push_back({{.dp = 3, .zero = zero}, 2});
    all.push_back({{.dp = 2, .tp = 2, .pp = 2, .zero = zero, .sequence_parallel = zero % 2 == 1}, 2});
    all.push_back({{.dp = 2, .tp = 2, .cp = 2, .zero = zero, .sequence_parallel = zero >= 2}, 3});
    all.push_back({{.dp = 2, .pp = 2, .virtual_stages = 2, .zero = zero}, 2});
  }
  return all;
}

// Each kind of layout is still among them, and each ZeRO stage.
std::vector<Case> every_other_case() {
  const std::vector<Case> all = cases();
  std::vector<Case> some;
  for (size_t index = 0; index < all.size(); index += 2) {
    some.push_back(all[index]);
  }
  return some;
}

class Layouts : public testing::TestWithParam<Case> {};
class SomeLayouts : public Layouts {};

TEST_P(Layouts, TrainAsOneRankDoesHoweverMemoryIsSaved) {
  const Case& test = GetParam();
  ToyRun run = toy_run(test.layout, test.micro_batch, test.heads);
  const Outcome packed = train(run);
  expect_close(packed, on_one_rank(run), 2e-6, 1e-6);
  run.reuse = false;
  run.recompute = {RecomputeKind::selective, 1};
  EXPECT_TRUE(train(run) == packed) << "with no bytes shared";

  run.reuse = true;
  run.recompute = {RecomputeKind::full, 1};
  run.offload = {true, true};
  EXPECT_TRUE(train(run) == packed) << "with recompute and offload";
}

TEST_P(Layouts, StepMuonAsOneRankDoes) {
  const Case& test = GetParam();
  ToyRun run = toy_run(test.layout, test.micro_batch, test.heads);
  run.optimizer.muon = toy_muon(test.heads);
  expect_close(train(run), on_one_rank(run), 4e-6, 1e-6);
}

// Rounding depends on the layout here, so a step is only held to what the formats allow. Copies must still be alike.
TEST_P(SomeLayouts, TrainInNarrowFormatsWithoutDrift) {
  const Case& test = GetParam();
  constexpr std::array kNarrow = {Precision::fp16, Precision::fp8, Precision::mxfp8, Precision::nvfp4};
  const uint64_t choice = stream_named(name_of(test));
  ToyRun run = toy_run(test.layout, test.micro_batch, test.heads);
  run.precision = kNarrow[choice % kNarrow.size()];
  run.shape.dtype = dtype_of(run.precision);
  run.optimizer.state = choice / 4 % 2 == 0 ? StateType::bf16 : StateType::int8;
  run.optimizer.muon = choice / 8 % 2 == 0 ? std::optional(toy_muon(test.heads)) : std::nullopt;
  const Outcome outcome = train(run);
  const double tolerance = run.precision == Precision::fp16 ? 0.01 : (run.precision == Precision::nvfp4 ? 0.4 : 0.15);
  expect_close(outcome, on_one_rank(run), tolerance, 1e-2);
  run.recompute = {RecomputeKind::full, 1};
  run.offload = {true, true};
  EXPECT_TRUE(train(run) == outcome) << "with recompute and offload";
}

INSTANTIATE_TEST_SUITE_P(Ranks, Layouts, testing::ValuesIn(cases()),
                         [](const auto& test) { return name_of(test.param); });
INSTANTIATE_TEST_SUITE_P(Ranks, SomeLayouts, testing::ValuesIn(every_other_case()),
                         [](const auto& test) { return name_of(test.param); });

TEST(Ranks, Bf16FollowsOneRank) {
  const auto in_bf16 = [](const Layout& layout) {
    ToyRun run = toy_run(layout, 2);
    run.shape.dtype = DType::bf16;
    return train(run);
  };
  const Outcome expected = in_bf16({});
  for (int zero = 0; zero <= 3; ++zero) {
    // Without tensor ranks, no sum is rounded in another place.
    expect_close(in_bf16({.dp = 2, .pp = 2, .zero = zero}), expected, 1e-4, 1e-5);
    expect_close(in_bf16({.tp = 2, .cp = 2, .zero = zero, .sequence_parallel = true}), expected, 2e-2, 5e-4);
  }
}

TEST(Ranks, CopiesOfAWeightDoNotDrift) {
  EXPECT_EQ(train(toy_run({.tp = 4, .pp = 2}, 6), 20).drifted, "");
  // From three terms on, the order of a sum matters, and each group has its own.
  for (int zero = 0; zero <= 3; ++zero) {
    constexpr Heads kHeads = {3, 1, 6};
    ToyRun run = toy_run({.dp = 3, .tp = 3, .zero = zero, .sequence_parallel = zero < 2}, 4, kHeads);
    EXPECT_EQ(train(run, 5).drifted, "") << zero;
    run.optimizer.muon = toy_muon(kHeads);
    EXPECT_EQ(train(run, 3).drifted, "") << zero << " under Muon";
  }
}

TEST(Ranks, AnOverflowOnOneRankMakesAllSkipTheStep) {
  for (int zero = 0; zero <= 3; ++zero) {
    const ToyRun run = toy_run({.dp = 2, .pp = 2, .zero = zero}, 3);
    run_ranks(4, [&](Job& job) {
      Trainer sound(run, job);
      Trainer hit(run, job);
      const Operand weight = hit.parameters().front().computed;
      float original = 0;
      hit.runner().read(weight, 0, {&original, 1});
      const float poison = job.seat().rank == 3 ? INFINITY : original;
      hit.runner().write(weight, 0, {&poison, 1});
      EXPECT_FALSE(std::isfinite(hit.run(kTrainStep).squared_norm));
      hit.runner().write(weight, 0, {&original, 1});

      EXPECT_EQ(hit.run(kTrainStep).squared_norm, sound.run(kTrainStep).squared_norm);
      EXPECT_EQ(hit.read(&ParameterPlace::master), sound.read(&ParameterPlace::master));
      EXPECT_EQ(hit.read(&ParameterPlace::second_moment), sound.read(&ParameterPlace::second_moment));
    });
  }
}

}  // namespace
}  // namespace stoker
