#include "cli/run_data.h"

#include <algorithm>

#include "base/console.h"

namespace stoker {

std::optional<ExampleSizes> RunData::example_sizes() const {
  std::optional<ExampleSizes> sizes = measure_examples(data);
  if (const auto held_out = sizes && validation ? measure_examples(*validation) : std::nullopt) {
    sizes->longest = std::max(sizes->longest, held_out->longest);
  }
  return sizes;
}

RunSequences RunSequences::of(const RunData& data, const Settings& settings) {
  const bool classifies = data.objective == Objective::classify;
  Mixture training = data.data;
  std::optional<Mixture> validation = data.validation;
  if (const double fraction = settings.val_fraction.value_or(0); !validation && fraction > 0) {
    HeldOut split = classifies ? hold_out_evenly(training, fraction)
                               : hold_out(training, fraction, *settings.seq_len, *settings.pack);
    training = std::move(split.kept);
    validation = std::move(split.tail);
  }
  if (classifies && *settings.shuffle && *settings.pack) {
    training = shuffled(training, *settings.seed);
  }
  const auto cut = [&](const Mixture& mixture) {
    return Sequences(mixture, *settings.seq_len, *settings.pack, data.objective);
  };
  return {cut(training), validation ? std::optional(cut(*validation)) : std::nullopt};
}

int64_t RunSequences::most_examples() const {
  return std::max(training.most_examples(), validation ? validation->most_examples() : 0);
}

void RunSequences::describe_in(CompileOptions& options) const {
  options.shape.examples = most_examples();
  options.shape.attended = training.attended();
  options.shape.has_unscored_rows = training.has_unscored_rows();
  options.attended_by_tokens = training.attended_by_tokens();
}

double fill_of(const Sequences& sequences) {
  return static_cast<double>(sequences.counts().rows) / static_cast<double>(sequences.count() * sequences.seq_len());
}

void warn_of_cuts(const Sequences& sequences) {
  const PackingCounts& counts = sequences.counts();
  if (sequences.objective() == Objective::classify && counts.truncated > 0) {
    warn("{}: --seq-len {} cuts {} texts short.", sequences.data().name, sequences.seq_len(), counts.truncated);
  } else if (counts.truncated + counts.dropped > 0) {
    warn("{}: --seq-len {} cuts {} examples short, of which {} have nothing left to score and are dropped.",
         sequences.data().name, sequences.seq_len(), counts.truncated + counts.dropped, counts.dropped);
  }
}

}  // namespace stoker
