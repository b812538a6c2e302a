#include "compile/side_work.h"

#include <set>
#include <utility>

namespace stoker {
namespace {

// Adds fetches that reach `distance` repeats ahead of the repeat in which they run.
void add_fetches(std::vector<Instruction>& instructions, const Fetches& fetches, int64_t distance, Turns turns,
                 int event) {
  for (Instruction fetch : fetches) {
    fetch.operands = fetch.operands.map([&](Operand operand) {
      operand.first_copy += distance;
      return operand;
    });
    fetch.turns = turns;
    instructions.push_back(on_side(std::move(fetch), event));
  }
}

}  // namespace

Instruction on_side(Instruction work, int event) {
  work.event = event;
  return work;
}

std::vector<Routine> prefetch(std::vector<Routine> routines, std::vector<Fetches> fetches, int event) {
  routines.insert(routines.begin(), {"prefetch"});
  fetches.insert(fetches.begin(), Fetches{});
  for (size_t index = 0; index < routines.size(); ++index) {
    Routine& routine = routines[index];
    std::vector<Instruction> opening;
    if (!fetches[index].empty()) {
      opening.push_back({.event = event});
    }
    if (routine.repeats > 1) {
      add_fetches(opening, fetches[index], routine.last_first ? -1 : 1, Turns::all_but_last, event);
    }
    if (index + 1 < routines.size()) {
      const int distance = routines[index + 1].repeat_in(0) - routine.repeat_in(routine.repeats - 1);
      add_fetches(opening, fetches[index + 1], distance, Turns::last, event);
    }
    routine.instructions.insert(routine.instructions.begin(), opening.begin(), opening.end());
  }
  std::erase_if(routines, [](const Routine& routine) { return routine.instructions.empty(); });
  return routines;
}

void wait_before_chunks(Segment& segment) {
  std::set<int> under_way;
  for (Routine& routine : segment.routines) {
    for (Instruction& work : std::exchange(routine.instructions, {})) {
      if (work.chunk.count > 0) {
        for (const int event : std::exchange(under_way, {})) {
          routine.instructions.push_back({.event = event});
        }
      } else if (work.lane() == Lane::side) {
        under_way.insert(work.event);
      } else if (!work.op) {
        under_way.erase(work.event);
      }
      routine.instructions.push_back(std::move(work));
    }
  }
}

}  // namespace stoker
