#pragma once

#include <map>
#include <string>
#include <vector>

#include "report/log_fields.h"
#include "report/run_curve.h"

// What a run's monitor.jsonl comes to. Runs that have none leave all of it unknown.
//
// The file is only ever added to, also across a resume. Every line has `kind`, `step` (the last that was taken) and
// `time` (Unix seconds). A field that is missing or null is unknown, and other kinds and fields are passed over.
//
// start     Once for each call of `train`, before its other lines. `step` is where it goes on from, or 0.
//   steps, parameters, ranks        of the whole run
//   device                          one rank's kind and name, as in a summary: "cpu: ...", "cuda: ..."
//   layout, memory, host_bytes      as in a plan's JSON: planned, for the fullest rank
//   planned_step_seconds            with `plan_is_guess` true if the device's speed was not measured
//   assumed_device_watts            of one rank's device, used where a reading has no `watts`
//   host_watts                      one rank's share of its host
//   pue, kwh_price                  the building's overhead as a factor, and dollars a kWh
//   price                           dollars an hour for one rank's device
// reading   Now and then, and after the last step: time, energy and cost count up to the latest.
//   seconds                         since this start, with validating and saving
//   resident_bytes, device_bytes    in use on the fullest rank
//   watts                           of all cards together. It is taken to hold since the reading before.
//   celsius, clock_share            of the hottest card; of the slowest, as a share of its greatest clock
//   throttled                       true if any card is
// profile   A step of one rank, or the mean of a few. The latest is shown.
//   step_seconds                    of that step
//   flops_ceiling, bytes_ceiling    a second, of one device
//   ops                             a list of objects, each for all calls of one op in that step: `op`, `calls`,
//                                   `seconds`, `planned_seconds`, `flops`, `bytes`, and `beside`, which is true for
//                                   work on the side lane. Such work is left out of the shares.
// sample    `prompt`, and the model's `text` after it.
// advice    `text`, and its `cause`, of which each shows its latest. "spike" and "save" are shown as warnings.
// save      A checkpoint of `step` is durable: its `bytes`, and the `seconds` that steps waited for it.
// stop      The run has saved, and exits on the `signal` of that number. Without one, it ends with an `error`.

namespace stoker {

struct MemoryRegion {
  std::string name;
  double bytes = 0;
};

// What a `start` line and a summary both tell.
struct RunShape {
  double steps = kUnknown;
  double parameters = kUnknown;
  double ranks = kUnknown;
  std::string device;
  std::string layout;
  std::vector<MemoryRegion> memory;
  double host_bytes = kUnknown;

  static RunShape of(const LogFields& fields);
};

// One call of `stoker train`.
struct Stint {
  double after_step = 0;
  double planned_step_seconds = kUnknown;
  bool plan_is_guess = false;
  double assumed_device_watts = kUnknown;  // of one rank, as are the next and the price
  double host_watts = kUnknown;
  double price = kUnknown;
  double pue = kUnknown;
  double kwh_price = kUnknown;

  Moment first_reading;
  Moment last_reading;
  double watts = kUnknown;  // at the last reading
  double most_resident_bytes = kUnknown;
  double most_device_bytes = kUnknown;
  double signal = kUnknown;
  bool has_stopped = false;
  std::string error;
};

// All stints count in full, since steps that were taken twice were paid for twice.
struct Spending {
  double seconds = 0;
  double measured_seconds = 0;  // those in which the devices' power was read
  double device_hours = 0;
  double device_kwh = 0;
  double host_kwh = 0;
  double kwh = 0;  // with the building's overhead
  double electricity = 0;
  double rent = 0;

  // `watts` is that of all devices, if it was measured.
  void add(double more_seconds, double watts, double ranks, const Stint& stint);
};

struct OpTime {
  std::string name;
  double calls = kUnknown;
  double seconds = kUnknown;
  double planned_seconds = kUnknown;
  double flops = kUnknown;
  double bytes = kUnknown;
  bool beside = false;
};

struct StepProfile {
  double step = kUnknown;
  double step_seconds = kUnknown;
  double flops_ceiling = kUnknown;
  double bytes_ceiling = kUnknown;
  std::vector<OpTime> ops;  // the longest first
};

struct TextSample {
  double step = 0;
  std::string prompt;
  std::string text;
};

// All that was said of one cause.
struct AdviceGiven {
  std::string text;           // the latest
  std::vector<double> steps;  // the latest few, in the order in which it was given
  bool has_more = false;
  int stint = 0;  // of the latest, from 1
};

struct MonitorLog {
  RunShape shape;
  int stints = 0;
  double first_step = 0;  // above 0 if the run began without this log
  Stint stint;            // the latest
  Spending spending;
  double last_time = kUnknown;

  // Against the seconds of all stints, end to end.
  Curve resident_bytes;
  Curve device_bytes;
  Curve watts;
  Curve celsius;
  Curve clock_share;
  int64_t readings = 0;
  int64_t throttled_readings = 0;

  int64_t saves = 0;
  double save_seconds = 0;
  Observation last_save;  // its bytes

  StepProfile profile;              // the latest
  std::vector<TextSample> samples;  // the first, and the latest few
  std::map<std::string, AdviceGiven> advice;

  void add(const LogFields& line);
};

// The start of a long text, cut between characters.
std::string clipped(std::string_view text, size_t most_bytes);

}  // namespace stoker
