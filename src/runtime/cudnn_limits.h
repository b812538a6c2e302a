#pragma once

#include <cstdint>

#include "ops/attention.h"

// What the CUDA back end and a plan, which is made without CUDA, must agree on about cuDNN.

namespace stoker::gpu {

// Its kernels take this many queries or keys at a time.
inline constexpr int64_t kCudnnTile = 128;

// Before sm100, cuDNN's deterministic backward pass holds the scores of each packed example as if it filled a sequence.
// It is not used where those of one sequence would take more than this.
inline constexpr int64_t kMostPackedScoreBytes = int64_t{4} << 30;

// Cards without cuDNN's ragged form take packed sequences whole, with a bias that hides the other examples. Beyond this
// length, the plain kernel gains too much by skipping those.
inline constexpr int64_t kLongestBiased = 8192;

// On the other cards, its backward pass would size its sums as if each example filled a sequence, and is never
// deterministic.
inline bool has_ragged_form(int sm) {
  return sm >= 90 && sm < 120;
}

// Of packed sequences. The bias's rows must lie on 16 bytes, and cuDNN takes none under a mask that is aligned at the
// bottom right, as that of a run of queries is.
inline bool takes_biased_form(const AttentionSpec& spec, int sm) {
  return !has_ragged_form(sm) && spec.queries().count == spec.length && spec.length % 8 == 0 &&
         spec.length <= kLongestBiased;
}

}  // namespace stoker::gpu
