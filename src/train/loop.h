#pragma once

#include <functional>
#include <optional>

#include "data/batches.h"
#include "ops/adamw.h"
#include "runtime/runner.h"
#include "train/checkpoint.h"
#include "train/learning_rate.h"
#include "train/metrics.h"
#include "train/saver.h"

namespace stoker {

struct LoopOptions {
  int64_t steps = 0;
  LearningRate rate;
  AdamWSettings optimizer;
  uint64_t seed = 0;
  int64_t eval_every = 0;  // 0: only after the last step
  double peak_flops = 0;   // of all ranks; 0 if it is not known
  bool scales_loss = false;
};

// Watches a run. All ranks make each call, with the same step and occasion, so it may speak to other ranks.
class Observer {
 public:
  // A look comes after the first step, and then by the clock.
  enum class Occasion { step, look, end };

  virtual ~Observer() = default;

  virtual void before_step(int64_t step) = 0;
  // Before any validation, whose calls are none of the step's.
  virtual void after_step(const StepMetrics& metrics) = 0;
  // The program's transient memory is free until the next step.
  virtual void between_steps(const StepMetrics& metrics, Occasion occasion) = 0;
};

struct Attendants {
  RunLog* log;  // on rank 0 alone
  Saver& saver;
  Observer& observer;
};

// Runs the steps after `progress`, and saves after the last. Returns 0, or the signal on which it saved and stopped.
// A step whose gradient is not finite is skipped; a streak of them fails the run.
// All ranks call it, and all return or throw alike.
int run_training(Runner& runner, const Batcher& data, const std::optional<Batcher>& validation,
                 const LoopOptions& options, Progress progress, const Attendants& attendants);

}  // namespace stoker
