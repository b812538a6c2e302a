#pragma once

#include <optional>

#include "plan/machine.h"
#include "plan/workload.h"

namespace stoker {

// A whole run's time, energy and money.
struct Bill {
  Bill() = default;
  Bill(const Workload& workload, const Machine& machine, const Arrangement& arrangement, double step_seconds);

  int64_t steps = 0;
  int64_t save_every = 0;  // in steps
  double storage_rate = 0;
  double training_seconds = 0;
  double saving_seconds = 0;
  double failure_seconds = 0;  // of restarts, and of work that is done again
  double failures = 0;         // that are to be expected
  double gpu_hours = 0;
  double kwh = 0;
  std::optional<double> cloud;
  double electricity = 0;

  double seconds() const { return training_seconds + saving_seconds + failure_seconds; }
  double days() const { return seconds() / 86400; }
};

}  // namespace stoker
