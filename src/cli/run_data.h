#pragma once

#include <optional>

#include "cli/settings.h"
#include "compile/compile.h"
#include "data/sequences.h"

// How `train` and `plan` both come from data to sequences.

namespace stoker {

struct RunData {
  Mixture data;
  std::optional<Mixture> validation;  // of --val-data
  Objective objective = Objective::causal;

  // Those of the data, but the longest of both.
  std::optional<ExampleSizes> example_sizes() const;
};

struct RunSequences {
  // `settings` must have their sizes.
  static RunSequences of(const RunData& data, const Settings& settings);

  // For Shape::examples: training and validation are one program.
  int64_t most_examples() const;
  // Sets what the program depends on: how they are packed, and whether all their rows are scored.
  void describe_in(CompileOptions& options) const;

  Sequences training;
  std::optional<Sequences> validation;
};

// The share of the rows that are not padding.
double fill_of(const Sequences& sequences);

void warn_of_cuts(const Sequences& sequences);

}  // namespace stoker
