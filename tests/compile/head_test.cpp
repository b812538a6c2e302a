// A head that gathers the scored rows, and leaves out the chunks that get none.
#include <gtest/gtest.h>

#include <cmath>

#include "compile/toy_trainer.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "ops/collective.h"
#include "ops/memory.h"
#include "support/expect.h"
#include "support/thread_job.h"

namespace stoker {
namespace {

// Its 96 rows make chunks of 48, 32 and 16.
constexpr Shape kGathering = {.sequences = 4, .length = 24, .head_chunk_rows = 64, .has_unscored_rows = true};

ToyRun scoring(const std::vector<int64_t>& counts, const Layout& layout = {}) {
  return {.shape = kGathering, .batch_size = 4 * std::ssize(counts), .layout = layout, .scored_rows = counts};
}

ToyRun over_all_rows(ToyRun run) {
  run.shape.has_unscored_rows = false;
  run.layout = {};
  return run;
}

void fill_scratch_with_nan(Runner& runner) {
  const std::vector<Buffer>& buffers = runner.program().buffers;
  for (int index = 0; index < std::ssize(buffers); ++index) {
    if (buffers[index].region == Region::scratch) {
      const std::vector<float> nans(buffers[index].bytes / sizeof(float), NAN);
      runner.write({{DType::f32, 1, std::ssize(nans)}, index}, 0, nans);
    }
  }
}

Program gathering_program(const Layout& layout = {}) {
  CompileOptions options = toy_options(kGathering, 1);
  options.mesh = {layout};
  return compile_training(options, {});
}

std::vector<Instruction>& backward_head_of(Program& program) {
  std::vector<Routine>& routines = std::ranges::find(program.segments, "backward", &Segment::name)->routines;
  return std::ranges::find(routines, "head", &Routine::name)->instructions;
}

TEST(Head, RunsOnlyTheChunksThatItsScoredRowsNeed) {
  const std::vector<int64_t> counts = {0, 1, 16, 17, 32, 33, 48, 49, 80, 81, 96};
  const std::vector<Intervals> expected = {{},
                                           {{80, 16}},
                                           {{80, 16}},
                                           {{48, 32}},
                                           {{48, 32}},
                                           {{0, 48}},
                                           {{0, 48}},
                                           {{0, 48}, {80, 16}},
                                           {{0, 48}, {48, 32}},
                                           {{0, 48}, {48, 32}, {80, 16}},
                                           {{0, 48}, {48, 32}, {80, 16}}};
  Trainer trainer(scoring(counts));
  for (const char* schedule : {kTrainStep, kEvaluate}) {
    std::vector<Intervals> ran(counts.size());
    trainer.runner().set_listener([&](const TimedCall& call) {
      if (call.work->op && call.work->op->name() == SoftmaxStatistics::kName) {
        ran[call.micro_batch].push_back(call.work->chunk);
      }
    });
    trainer.run(schedule);
    EXPECT_EQ(ran, expected) << schedule;
  }
}

// Without reuse, no other op covers the NaN before a chunk that is left out would have.
TEST(Head, GivesTheGradientsOfAllRowsWhateverItsMemoryHeld) {
  for (const std::vector<int64_t>& counts : {std::vector<int64_t>{0}, {96}, {48}, {49, 0, 16}}) {
    Trainer plain(over_all_rows(scoring(counts)));
    const Status expected = plain.run(kGradients);
    const std::vector<float> gradients = plain.read(&ParameterPlace::gradient);
    for (const bool reuse : {true, false}) {
      ToyRun run = scoring(counts);
      run.reuse = reuse;
      Trainer trainer(run);
      fill_scratch_with_nan(trainer.runner());
      EXPECT_NEAR(trainer.run(kGradients).loss, expected.loss, 1e-6 * expected.loss);
      const std::vector<float> actual = trainer.read(&ParameterPlace::gradient);
      double squares = 0;
      for (size_t index = 0; index < actual.size(); ++index) {
        squares += std::pow(actual[index] - gradients[index], 2);
      }
      EXPECT_LE(std::sqrt(squares), 1e-6 * std::sqrt(expected.squared_norm)) << counts[0];
    }
  }
}

TEST(Head, TrainsAsOneRankDoesWhereRanksLeaveOutDifferentChunks) {
  const auto figures_of = [](const ToyRun& run) {
    std::vector<double> figures;
    run_ranks(run.layout.ranks(), [&](Job& job) {
      Trainer trainer(run, job);
      const Status first = trainer.run(kTrainStep, 1);
      const Status second = trainer.run(kTrainStep, 2);
      const double evaluation = trainer.run(kEvaluate, 3).loss;
      if (job.leads()) {
        figures = {first.loss, std::sqrt(first.squared_norm), second.loss, std::sqrt(second.squared_norm), evaluation};
      }
    });
    return figures;
  };
  const std::vector<int64_t> counts = {0, 1, 96, 33};
  const std::vector<double> expected = figures_of(over_all_rows(scoring(counts)));
  for (const Layout& layout : {Layout{.dp = 2, .tp = 2, .zero = 3},
                               {.tp = 2, .cp = 2, .zero = 2, .sequence_parallel = true},
                               {.dp = 2, .pp = 2, .virtual_stages = 2, .zero = 1}}) {
    ToyRun run = scoring(counts, layout);
    run.offload.activations = layout.zero != 2;
    const std::vector<double> actual = figures_of(run);
    for (size_t index = 0; index < expected.size(); ++index) {
      EXPECT_NEAR(actual[index] / expected[index], 1, 2e-6) << "figure " << index << " under ZeRO " << layout.zero;
    }
  }
}

TEST(Head, IsPricedAsIfAllRowsWereScoredAndGathersNoneOfPlainText) {
  const Program program = gathering_program();
  const Program plain = compile_training(toy_options(over_all_rows({kGathering}).shape, 1), {});
  EXPECT_EQ(program.work(program.schedules.at(kTrainStep)).flops, plain.work(plain.schedules.at(kTrainStep)).flops);
  EXPECT_EQ(program.flops_only_if_scored, 6 * 64 * 18);
  EXPECT_EQ(plain.flops_only_if_scored, 0);
  EXPECT_NE(to_string(program).find("if any of the rows 48 to 79 is scored"), std::string::npos);
  EXPECT_TRUE(plain.head_chunks.empty() && !plain.inputs.contains(Input::head_sources));
}

TEST(Head, TheVerifierSeesWhatCountsOnAChunkHavingRun) {
  Program uncleared = gathering_program();
  std::erase_if(backward_head_of(uncleared), [](const Instruction& work) { return work.op->name() == Clear::kName; });
  EXPECT_TRUE(throws<Error>([&] { verify(uncleared); }, "combine reads"));

  Program always = gathering_program();
  for (Instruction& work : backward_head_of(always)) {
    work.chunk = work.op->name() == SumLoss::kName ? Interval{} : work.chunk;
  }
  EXPECT_TRUE(throws<Error>([&] { verify(always); }, "sum_loss reads"));
}

TEST(Head, TheVerifierSeesAChunkThatOtherWorkOrOtherRanksCouldWaitFor) {
  Program unjoined = gathering_program({.dp = 2, .zero = 3});
  std::vector<Instruction>& head = backward_head_of(unjoined);
  head.erase(std::ranges::find_if(head, [](const Instruction& work) { return work.chunk.count > 0; }) - 1);
  EXPECT_TRUE(throws<Error>([&] { verify(unjoined); }, "has side work beside it"));

  Program among_replicas = gathering_program({.dp = 2, .tp = 2});
  for (Instruction& work : backward_head_of(among_replicas)) {
    if (work.chunk.count > 0 && work.op->among() != nullptr) {
      work.op = std::make_shared<const Collective>(CollectiveKind::all_gather, among_replicas.mesh.data());
    }
  }
  EXPECT_TRUE(throws<Error>([&] { verify(among_replicas); }, "only some of its ranks"));
}

}  // namespace
}  // namespace stoker
