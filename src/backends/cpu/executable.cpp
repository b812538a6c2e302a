#include "backends/cpu/executable.h"

#include <optional>

#include "backends/cpu/threads.h"
#include "base/error.h"

namespace stoker::cpu {

void CpuExecutable::append(const Call& call, Task task) {
  Step step;
  const bool on_side = side_lane_ != nullptr && task && call.lane == Lane::side;
  // The side lane keeps its own order, so a wait of one of its calls need not hold up the compute lane.
  if (side_lane_ != nullptr && call.waits_for >= 0 && !on_side) {
    require(call.waits_for < std::ssize(steps_) && steps_[call.waits_for].side_count > 0,
            "call {} waits for call {}, which is no earlier side work", steps_.size(), call.waits_for);
    step.awaited = steps_[call.waits_for].side_count;
  }
  if (on_side) {
    side_tasks_.push_back(std::move(task));
    step.side_count = side_tasks_.size();
  } else {
    step.task = std::move(task);
  }
  steps_.push_back(std::move(step));
}

void CpuExecutable::launch() {
  run(side_tasks_, {}, {});
}

std::vector<TimeSpan> CpuExecutable::launch_timed() {
  std::vector<TimeSpan> spans(steps_.size());
  std::vector<Task> timed_tasks;
  const Stopwatch clock;
  for (size_t index = 0; index < steps_.size(); ++index) {
    if (steps_[index].side_count > 0) {
      timed_tasks.emplace_back([&clock, &span = spans[index], &task = side_tasks_[timed_tasks.size()]] {
        span.start = clock.seconds();
        task();
        span.end = clock.seconds();
      });
    }
  }
  run(timed_tasks, spans, clock);
  return spans;
}

void CpuExecutable::run(std::span<const Task> side_tasks, std::span<TimeSpan> spans, const Stopwatch& clock) const {
  const ComputeScope scope(threads_);
  std::optional<SideLane::Pass> side;
  if (!side_tasks.empty()) {
    side.emplace(*side_lane_, side_tasks);
  }
  try {
    for (size_t index = 0; index < steps_.size(); ++index) {
      const Step& step = steps_[index];
      if (step.side_count > 0) {
        side->start_next();
        continue;
      }
      const double start = spans.empty() ? 0 : clock.seconds();
      if (step.awaited > 0) {
        side->wait_for(step.awaited);
      }
      if (step.task) {
        step.task();
      }
      if (!spans.empty()) {
        spans[index] = {start, clock.seconds()};
      }
    }
    if (side) {
      side->wait_for(side_tasks.size());
    }
  } catch (const std::exception& error) {
    if (side) {
      side->abandon(error);
    }
    throw;
  }
}

}  // namespace stoker::cpu
