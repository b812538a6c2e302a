#include <gtest/gtest.h>

#include <cmath>

#include "compile/toy_trainer.h"
#include "ops/state_format.h"

namespace stoker {
namespace {

TEST(CompactState, AThousandUpdatesTooSmallToRoundToAddUp) {
  constexpr int kWeights = 512;
  for (const auto round : {round_to_bf16, round_to_f16}) {
    std::vector<float> weights(kWeights, 1);
    for (uint64_t step = 1; step <= 1000; ++step) {
      for (int64_t i = 0; i < kWeights; ++i) {
        const uint32_t word = RoundingNoise{}.block({.step = step}, i).word[i % 4];
        weights[i] = round(weights[i] - 1e-4F, chance_of(word, Kept::weight));
      }
    }
    EXPECT_NEAR(std::accumulate(weights.begin(), weights.end(), 0.0) / kWeights, 0.9, 3e-3);
  }
}

TEST(CompactState, SubnormalFp16WeightsGoToANeighbour) {
  EXPECT_EQ(round_to_f16(-2.25F * 0x1p-24F, 0.74F), -2 * 0x1p-24F);
  EXPECT_EQ(round_to_f16(-2.25F * 0x1p-24F, 0.76F), -3 * 0x1p-24F);
  EXPECT_EQ(round_to_f16(0, 0.999F), 0);
}

TEST(CompactState, TakesTheBytesThatTheManualGives) {
  const auto bytes_each = [](const OptimizerPlan& optimizer) {
    CompileOptions options = toy_options({.dtype = DType::bf16});
    options.optimizer = optimizer;
    const Program program = compile_training(options, {});
    const auto bytes_in = [&](Region region) {
      return static_cast<double>(program.region_bytes[static_cast<int>(region)]);
    };
    return 4 * bytes_in(Region::optimizer) / bytes_in(Region::gradients);
  };
  EXPECT_EQ(bytes_each({}), 12);
  EXPECT_EQ(bytes_each({StateType::bf16}), 4);
  // Each buffer of scales is rounded up to its alignment, which shows in a model this small.
  EXPECT_NEAR(bytes_each({StateType::int8}), 2.2, 0.15);
  EXPECT_LT(bytes_each({StateType::fp32, toy_muon()}), 9.5);
}

TEST(Optimizers, LeaveAllStateAloneInAStepThatIsNotFinite) {
  for (const OptimizerPlan& optimizer : toy_optimizers()) {
    for (const Precision precision : {Precision::bf16, Precision::fp16}) {
      ToyRun run = {.shape = {.dtype = dtype_of(precision)}, .batch_size = 1};
      run.optimizer = optimizer;
      Trainer sound(run);
      Trainer hit(run);
      for (Trainer* trainer : {&sound, &hit}) {
        trainer->run(kTrainStep, 1);
      }
      const Operand weight = hit.parameters().front().computed;
      float original = 0;
      const float poison = NAN;
      hit.runner().read(weight, 0, {&original, 1});
      hit.runner().write(weight, 0, {&poison, 1});
      EXPECT_FALSE(std::isfinite(hit.run(kTrainStep, 2).squared_norm));
      hit.runner().write(weight, 0, {&original, 1});

      EXPECT_EQ(hit.run(kTrainStep, 2).squared_norm, sound.run(kTrainStep, 2).squared_norm);
      for (const auto kind :
           {&ParameterPlace::computed, &ParameterPlace::first_moment, &ParameterPlace::second_moment}) {
        EXPECT_EQ(hit.read(kind), sound.read(kind));
      }
    }
  }
}

}  // namespace
}  // namespace stoker
