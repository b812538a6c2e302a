#include "train/determinism.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "train/turns.h"

namespace stoker {
namespace {

// A vendor's deterministic attention can need memory that grows with the square of the length.
int64_t largest_workspace(const Program& program) {
  int64_t largest = 0;
  for (const Segment& segment : program.segments) {
    for (const Routine& routine : segment.routines) {
      for (const Instruction& instruction : routine.instructions) {
        largest = std::max(largest, instruction.workspace.type.bytes());
      }
    }
  }
  return largest;
}

std::string obstacle_in(const Fitted& fitted, const std::string& slow_op, const Room& room) {
  if (!slow_op.empty()) {
    return fmt::format("{} would run on a much slower kernel", slow_op);
  }
  if (!fitted.fits()) {
    // If determinism is not the cause, the run is refused without it.
    return "the run would not fit in memory";
  }
  const int64_t cost = largest_workspace(fitted.program);
  if (cost > room.bytes / kDeterminismMayTakeOneIn) {
    return fmt::format("attention would take up to {}", format_bytes(static_cast<double>(cost)));
  }
  return "";
}

}  // namespace

DeterministicFit fit_deterministic(Backend& backend, CompileOptions options, const FitGoal& goal,
                                   const Target& target) {
  std::string slow_op;
  options.workspace_bytes = [&](const Op& op, const Signature& signature) -> int64_t {
    // Asked first, or the back end would warn of a kernel that the run will not use.
    if (slow_op.empty() && backend.slowed_by_determinism(op, signature)) {
      slow_op = op.name();
    }
    return slow_op.empty() ? backend.workspace_bytes(op, signature) : 0;
  };
  Fitted fitted = try_to_fit(options, goal, target, backend.job());
  if (std::string obstacle = first_of_ranks(backend.job(), obstacle_in(fitted, slow_op, target.room));
      !obstacle.empty()) {
    return {.obstacle = std::move(obstacle)};
  }
  return {.fitted = std::move(fitted)};
}

}  // namespace stoker
