#include <gtest/gtest.h>

#include "compile/toy_trainer.h"
#include "ir/verify.h"
#include "support/expect.h"

namespace stoker {
namespace {

using enum RecomputeKind;

Program compile_with(const Recompute& recompute, const Offload& offload = {}, int layers = 6) {
  CompileOptions options = toy_options({.sequences = 2, .length = 32, .dtype = DType::bf16}, layers);
  options.recompute = recompute;
  options.offload = offload;
  options.offload_chunk = 1024;
  return compile_training(options, {});
}

int64_t bytes_in(const Program& program, Region region) {
  return program.region_bytes[static_cast<int>(region)];
}

double flops_of(const Program& program, const char* schedule = kTrainStep) {
  return program.work(program.schedules.at(schedule)).flops;
}

std::vector<double> outcome_of(const ToyRun& run) {
  Trainer trainer(run);
  std::vector<double> numbers;
  for (uint64_t step = 1; step <= 2; ++step) {
    const Status status = trainer.run(kTrainStep, step);
    numbers.insert(numbers.end(), {status.loss, status.squared_norm, trainer.run(kEvaluate).loss});
  }
  for (const auto kind : {&ParameterPlace::computed, &ParameterPlace::master, &ParameterPlace::second_moment}) {
    const std::vector<float> values = trainer.read(kind);
    numbers.insert(numbers.end(), values.begin(), values.end());
  }
  return numbers;
}

// Each precision meets every recompute and every offload. Over all precisions, so do all pairs of those two, most
// of them both with shared memory and without.
TEST(Savings, ChangeNoBit) {
  constexpr Offload kOffloads[] = {{}, {.optimizer = true}, {.activations = true}, {true, true}};
  for (size_t index = 0; index < kPrecisions.size(); ++index) {
    ToyRun run = {{.sequences = 2, .dtype = dtype_of(kPrecisions[index]), .dropout = 0.2F, .head_chunk_rows = 16}};
    run.precision = kPrecisions[index];
    run.optimizer = toy_optimizers()[index % toy_optimizers().size()];
    const std::vector<double> expected = outcome_of(run);
    size_t turn = index;
    for (const Recompute& recompute : {Recompute{}, {selective, 2}, {selective}, {full, 1}, {full, 4}, {full}}) {
      run.recompute = recompute;
      run.offload = kOffloads[turn % std::size(kOffloads)];
      run.reuse = turn++ / std::size(kOffloads) % 2 == 1;
      EXPECT_TRUE(outcome_of(run) == expected)
          << name_of(run.precision) << " " << static_cast<int>(recompute.kind) << " " << recompute.blocks << " "
          << run.offload.optimizer << run.offload.activations << run.reuse;
    }
  }
}

TEST(Recompute, KeepsLessWithEachBlockAndInTheEndOnlyTheStream) {
  int64_t kept = bytes_in(compile_with({}), Region::saved);
  for (const RecomputeKind kind : {selective, full}) {
    for (int blocks = 1; blocks <= 8; ++blocks) {
      const int64_t now = bytes_in(compile_with({kind, blocks}), Region::saved);
      EXPECT_LT(now, kept) << blocks;
      kept = now;
    }
  }
  EXPECT_EQ(kept, 9 * 64 * 18 * 2);
}

TEST(Recompute, CostsNoProductIfSelectiveAndUnderAForwardPassIfFull) {
  const Program plain = compile_with({});
  EXPECT_EQ(flops_of(compile_with({selective})), flops_of(plain));
  const Program all = compile_with({full});
  EXPECT_GT(flops_of(all), flops_of(plain));
  EXPECT_LT(flops_of(all), flops_of(plain) + flops_of(plain, kEvaluate));
  EXPECT_EQ(all.flops_per_token, plain.flops_per_token);
}

TEST(Offload, LeavesOnTheDeviceNothingThatGrowsWithDepthButWeightsAndGradients) {
  const Program shallow = compile_with({}, {true, true}, 3);
  const Program deep = compile_with({}, {true, true}, 30);
  EXPECT_EQ(bytes_in(deep, Region::optimizer), 0);
  EXPECT_EQ(bytes_in(deep, Region::saved), bytes_in(shallow, Region::saved));
  EXPECT_EQ(bytes_in(deep, Region::scratch), bytes_in(shallow, Region::scratch));

  const Program plain = compile_with({}, {}, 30);
  EXPECT_EQ(deep.host_bytes - plain.host_bytes, bytes_in(plain, Region::optimizer) + bytes_in(plain, Region::saved));
}

TEST(Offload, ReachesHostMemoryOnlyByCopiesOnTheSideLane) {
  const Program program = compile_with({selective}, {true, true});
  int copies = 0;
  for (const Action& action : program.schedules.at(kTrainStep)) {
    program.segments[action.segment].unroll([&](const Instruction& work, int /*repeat*/, int /*layer*/) {
      for (const Operand& operand : work.touched()) {
        if (program.buffers[operand.buffer].space == Space::host) {
          EXPECT_TRUE(work.op->name() == "copy" && work.lane() == Lane::side) << work.op->name();
          ++copies;
        }
      }
    });
  }
  EXPECT_GT(copies, 100);
}

TEST(Offload, TheVerifierSeesAWaitOrAStoreThatIsLeftOut) {
  const auto without = [](const char* segment, bool (*is_dropped)(const Instruction&)) {
    Program program = compile_with({}, {true, true});
    for (Routine& routine : std::ranges::find(program.segments, segment, &Segment::name)->routines) {
      if (routine.name == "block") {
        std::erase_if(routine.instructions, is_dropped);
      }
    }
    verify(program);
  };
  for (const char* segment : {"forward", "backward", "update"}) {
    EXPECT_TRUE(throws<Error>([&] { without(segment, [](const Instruction& work) { return !work.op; }); }, "races"))
        << segment;
  }
  EXPECT_TRUE(throws<Error>(
      [&] { without("forward", [](const Instruction& work) { return work.lane() == Lane::side; }); }, "never written"));
}

}  // namespace
}  // namespace stoker
