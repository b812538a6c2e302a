// Which of cuBLASLt's algorithms the back end takes.

#include <cublasLt.h>

#include <vector>

#include "backends/cuda/blas.h"
#include "backends/cuda/quantize.h"
#include "backends/cuda/trial.h"
#include "cuda_host/fixture.h"

namespace stoker::cuda_host {
namespace {

using cuda::Matmul;
using cuda::Trial;
using Flaw = Offer::Flaw;

constexpr Offer kSplitsInThree = {.splits = 3, .family = 66, .stages = CUBLASLT_MATMUL_STAGES_64xAUTO};

Matmul dense(Trial& trial, int64_t depth) {
  return {.left = trial.random({DType::f32, depth, 8}),
          .left_transposed = true,
          .right = trial.random({DType::f32, depth, 12}),
          .result = trial.random({DType::f32, 8, 12})};
}

Matmul in_nvfp4(Trial& trial, int64_t columns) {
  const cuda::ScaledFactor left = random_factor(trial, {Precision::nvfp4}, 8, 64);
  const cuda::ScaledFactor right = random_factor(trial, {Precision::nvfp4}, columns, 64);
  return {.left = left.codes,
          .right = right.codes,
          .right_transposed = true,
          .result = trial.random({DType::bf16, 8, columns}),
          .left_coded = left.coded,
          .right_coded = right.coded};
}

class Algorithms : public OnStandIn {
 protected:
  // The product must be right either way.
  template <typename Make>
  static bool library_computes(Make make, int64_t size) {
    cuda::Device device(false, true);
    Trial trial(device);
    const Matmul matmul = make(trial, size);
    Matmul expected = matmul;
    expected.result = trial.copy_of(matmul.result);
    plain_matmul(trial.queue(), expected);
    const std::span<std::byte> workspace = trial.workspace(device.blas().prepare(matmul));
    counts = {};
    device.blas().run(trial.queue(), matmul, workspace);
    EXPECT_NO_THROW(trial.expect_close("product", matmul.result, expected.result, 0x1p-6));
    return counts.matmuls == 1;
  }
};

TEST_F(Algorithms, OneThatIsRefusedGivesWayToTheNext) {
  settings().offers = {{.flaw = Flaw::refused}, {.flaw = Flaw::for_another_card}, {}};
  EXPECT_TRUE(library_computes(dense, 16));
}

TEST_F(Algorithms, TheyHaveTheWholeWorkspaceThatNvidiaAdvises) {
  settings().offers = {{.least_workspace_bytes = 32 << 20}};
  EXPECT_TRUE(library_computes(dense, 16));
}

TEST_F(Algorithms, ASplitThatIsKnownToBeWrongIsPassedOver) {
  settings().offers = {kSplitsInThree};
  EXPECT_TRUE(library_computes(dense, int64_t{3} * 64));
  EXPECT_TRUE(library_computes(dense, 3 * 32 + 2));
  EXPECT_FALSE(library_computes(dense, 3 * 64 + 2));

  // A second search, for those that do not split, finds the last.
  settings().offers.assign(20, kSplitsInThree);
  settings().offers.emplace_back();
  EXPECT_TRUE(library_computes(dense, 3 * 64 + 2));
}

TEST_F(Algorithms, Nvfp4OnAB300AvoidsWhatEachVersionGetsWrong) {
  settings().card = card_named("sm100");
  settings().card.capability = 103;
  EXPECT_TRUE(library_computes(in_nvfp4, 64));
  EXPECT_FALSE(library_computes(in_nvfp4, 96));
  settings().blas_version = 130501;
  settings().offers = {{.family = 66, .stages = 38}, {.family = 66, .stages = 37}};
  EXPECT_TRUE(library_computes(in_nvfp4, 96));
}

TEST_F(Algorithms, OperandsMayBeDroppedWhileTheirProductIsQueued) {
  cuda::Device device(false, true);
  {
    Trial trial(device);
    plain_matmul(trial.queue(), dense(trial, 16));
  }
  EXPECT_NO_THROW(device.synchronize());
}

TEST_F(Algorithms, ASumIntoTheResultIsTriedInPlace) {
  settings().offers = {{.flaw = Flaw::only_in_place}};
  cuda::Device device(false, true);
  Trial trial(device);
  Matmul matmul = dense(trial, 16);
  matmul.addend = matmul.result;
  matmul.accumulates = true;
  EXPECT_GT(device.blas().prepare(matmul), 0);
}

TEST_F(Algorithms, AnAddendGivesTheSameBitsWhereverItLies) {
  settings().offers = {{.flaw = Flaw::only_in_place}, {.splits = 5}};
  cuda::Device device(false, true);
  Trial trial(device);
  Matmul apart = dense(trial, 100);
  apart.addend = trial.random(apart.result);
  Matmul in_place = apart;
  in_place.result = trial.copy_of(apart.addend);
  in_place.addend = in_place.result;
  const std::span<std::byte> workspace = trial.workspace(device.blas().prepare(apart));
  device.blas().run(trial.queue(), apart, workspace);
  device.blas().run(trial.queue(), in_place, workspace);
  EXPECT_TRUE(trial.same_bits(apart.result, in_place.result));
}

}  // namespace
}  // namespace stoker::cuda_host
