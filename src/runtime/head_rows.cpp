#include "runtime/head_rows.h"

#include <algorithm>

#include "base/error.h"
#include "ops/route.h"

namespace stoker {

void place_scored_rows(const Intervals& chunks, std::span<const int32_t> targets, std::span<const float> weights,
                       const HeadRows& head) {
  int64_t later_room = count_of(chunks);
  require(std::ssize(weights) == later_room && std::ssize(targets) == later_room, "{} weights for a head of {} rows",
          weights.size(), later_room);
  std::ranges::fill(head.slots, kNoRoute);
  std::ranges::fill(head.sources, kNoRoute);
  std::ranges::fill(head.targets, 0);
  std::ranges::fill(head.weights, 0.0F);

  int64_t left = std::ssize(weights) - std::ranges::count(weights, 0.0F);
  int32_t token = 0;
  for (const Interval& chunk : chunks) {
    later_room -= chunk.count;
    const bool would_waste = left <= chunk.count - chunks.back().count;
    if (would_waste && left <= later_room) {
      continue;
    }
    for (int64_t row = chunk.first; row < chunk.end() && left > 0; ++token) {
      if (weights[token] != 0) {
        head.slots[token] = static_cast<int32_t>(row);
        head.sources[row] = token;
        head.targets[row] = targets[token];
        head.weights[row] = weights[token];
        ++row;
        --left;
      }
    }
  }
}

}  // namespace stoker
