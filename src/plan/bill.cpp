#include "plan/bill.h"

#include <algorithm>
#include <cmath>

#include "base/portable.h"
#include "plan/save_interval.h"

namespace stoker {
namespace {

constexpr double kHour = 3600;

// Young's interval, which loses as much to saving as to failures. It knows nothing of pre-emption, hence the cap.
double best_interval(double save_seconds, double between_failures) {
  return std::clamp(std::sqrt(2 * save_seconds * between_failures), kSecondsBetweenSaves, kHour);
}

}  // namespace

double Rates::storage_rate_for(int nodes) const {
  constexpr double kOfNode = 1e9;
  constexpr int kNodesThatFillIt = 100;
  return storage_rate.value_or(kOfNode * std::min(nodes, kNodesThatFillIt));
}

Bill::Bill(const Workload& workload, const Machine& machine, const Arrangement& arrangement, double step_seconds)
    : steps(workload.steps_at(arrangement.batch_size)) {
  const Rates& rates = machine.rates;
  const int gpus = arrangement.layout.ranks();
  const double between_failures = rates.failure_seconds / gpus;
  storage_rate = rates.storage_rate_for(static_cast<int>(ceil_div(gpus, machine.gpus_per_node)));
  const double one_save_seconds = static_cast<double>(workload.checkpoint_bytes) / storage_rate;
  const double interval =
      machine.is_here() ? seconds_between_saves(one_save_seconds) : best_interval(one_save_seconds, between_failures);
  save_every = workload.save_every.value_or(std::llround(std::ceil(interval / step_seconds)));
  const int64_t stretch = save_every > 0 ? std::min(save_every, steps) : steps;

  // A validation step is a forward pass, and so a third of a training step.
  const int64_t validating = workload.validation_steps ? workload.validation_steps(arrangement.batch_size, steps) : 0;
  training_seconds = (static_cast<double>(steps) + static_cast<double>(validating) / 3) * step_seconds;
  const auto saves = static_cast<double>(ceil_div(steps, stretch));
  saving_seconds = saves * one_save_seconds;
  // Daly's expected time to get through a stretch and its save, when failures come at random, in restarts too.
  constexpr double kHopeless = 30;
  const double planned = training_seconds + saving_seconds;
  const double expected = saves * between_failures *
                          std::exp(std::min(kHopeless, rates.restart_seconds / between_failures)) *
                          std::expm1(std::min(kHopeless, planned / saves / between_failures));
  failure_seconds = std::max(0.0, expected - planned);
  failures = seconds() / between_failures;

  gpu_hours = gpus * seconds() / kHour;
  kwh = gpu_hours * (rates.gpu_watts + rates.host_watts) * rates.pue / 1000;
  electricity = kwh * rates.kwh_price;
  if (rates.price) {
    cloud = gpu_hours * *rates.price;
  }
}

}  // namespace stoker
