#pragma once

#include <vector>

#include "ir/program.h"

// What the passes that use the side lane have in common.

namespace stoker {

// The events of the side lane.
inline constexpr int kGathered = 0;  // weights, from other ranks
inline constexpr int kReduced = 1;   // gradients, among ranks
inline constexpr int kFetched = 2;   // from host memory
inline constexpr int kStored = 3;    // into host memory
inline constexpr int kReported = 4;  // the status, to the host

Instruction on_side(Instruction work, int event);

// The instructions that bring in what a routine's repeat 0 needs.
using Fetches = std::vector<Instruction>;

// Each layer waits for its own fetches, and then starts those of the next. There is an entry for each routine.
std::vector<Routine> prefetch(std::vector<Routine> routines, std::vector<Fetches> fetches, int event);

// A segment is launched in pieces where it has chunks, and a piece, like a CUDA graph, must end its own side work.
void wait_before_chunks(Segment& segment);

}  // namespace stoker
