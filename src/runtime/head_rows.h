#pragma once

#include <cstdint>
#include <span>

#include "base/interval.h"

namespace stoker {

// The inputs of a head that gathers the scored rows of a micro-batch. See Input.
struct HeadRows {
  std::span<int32_t> slots;
  std::span<int32_t> sources;
  std::span<int32_t> targets;
  std::span<float> weights;
};

// Puts the tokens whose weight is not 0, in their order, into a few of the chunks that they nearly fill. The chunks
// cover all rows, and the last is the smallest.
void place_scored_rows(const Intervals& chunks, std::span<const int32_t> targets, std::span<const float> weights,
                       const HeadRows& head);

}  // namespace stoker
