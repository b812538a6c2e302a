#pragma once

#include <optional>
#include <vector>

#include "io/files.h"

namespace stoker {

struct ExpertMetrics {
  double aux_loss = 0;
  double busiest = 0;  // see busiest_expert
  int rounds = 1;      // see ExpertRounds
  int repeats = 0;
};

struct StepMetrics {
  int64_t step = 0;
  double loss = 0;
  double grad_norm = 0;
  double learning_rate = 0;
  int64_t tokens = 0;  // trained on so far, scored or not, but no padding
  int64_t step_tokens = 0;
  double step_seconds = 0;
  double data_seconds = 0;    // of those, in which this rank waited for its batch
  std::optional<double> mfu;  // empty on a device whose peak is not known
  std::optional<double> val_loss;
  std::optional<double> val_accuracy;  // of a classifier
  std::optional<double> loss_scale;
  bool skipped = false;
  std::optional<ExpertMetrics> experts;

  double tokens_per_s() const { return static_cast<double>(step_tokens) / step_seconds; }
};

// One field of a step's line.
struct Figure {
  std::string_view name;
  std::optional<double> value;
  bool is_count = false;
};

// All but `step` and `skipped`.
std::vector<Figure> figures_of(const StepMetrics& metrics);
// Its line in metrics.jsonl.
std::string line_of(const StepMetrics& metrics);
// Of that file, up to the end of the line of `last_step`, or of the last whole line before it.
size_t metrics_bytes_through(const Path& path, int64_t last_step);

struct MetricsSummary {
  int64_t last_step = 0;
  std::optional<double> loss;          // of the last step
  std::optional<double> val_loss;      // the latest
  std::optional<double> val_accuracy;  // likewise
  std::optional<double> tokens_per_s;  // of the median step
  std::optional<double> mfu;           // of the same step
};

MetricsSummary summarize_metrics(const Path& path);

}  // namespace stoker
