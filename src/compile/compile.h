#pragma once

#include <functional>

#include "base/precision.h"
#include "compile/optimizer.h"
#include "compile/savings.h"
#include "ir/model.h"
#include "ir/program.h"
#include "ops/adamw.h"

namespace stoker {

// The names of the schedules.
inline constexpr const char* kTrainStep = "step";     // one optimizer step; the result is its Status
inline constexpr const char* kEvaluate = "evaluate";  // the loss of one batch, without dropout; the result is a Status
inline constexpr const char* kPrefill = "prefill";    // puts shape.length tokens into the cache
inline constexpr const char* kDecode = "decode";      // puts one more in; the result is its logits

struct CompileOptions {
  std::function<Model(const Shape&)> build;
  Shape shape;
  int micro_batches = 1;
  // Like Shape::attended, for sequences with no padding. It gives the FLOPs of the data's tokens, which MFU counts.
  double attended_by_tokens = 1;
  // The scratch memory that the back end needs for an op.
  std::function<int64_t(const Op&, const Signature&)> workspace_bytes;
  // Off, no two values share a byte. The results must be the same bits, which is how tests check the packing.
  bool reuse = true;
  // The rank to compile for. `shape` is a whole micro-batch, and `micro_batches` are those of one data rank.
  Mesh mesh;
  // Of the products. Where it is not fp32, the shape must have its type.
  Precision precision = Precision::fp32;
  OptimizerPlan optimizer;
  Recompute recompute;
  Offload offload;
  // The most elements of offloaded optimizer state that are updated at a time. A multiple of kAlignment.
  int64_t offload_chunk = int64_t{1} << 23;
  // Off for a program that is only priced: verifying walks every micro-batch, and takes most of the time.
  bool verified = true;
  // Off for a program that is only sketched. It then has only the first two of Program::expert_rounds.
  bool all_rounds = true;
};

// Has the schedules kTrainStep and kEvaluate.
Program compile_training(const CompileOptions& options, const AdamWSettings& optimizer);
// Has the schedule kEvaluate.
Program compile_evaluation(const CompileOptions& options);
// Has the schedules kPrefill and kDecode. The shape needs a cache_length.
Program compile_generation(const CompileOptions& options);

}  // namespace stoker
