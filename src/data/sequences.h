#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "data/mixture.h"
#include "data/packing.h"

namespace stoker {

// What fills one sequence, from its first row. The rest is padding.
struct SequenceContent {
  const TokenStream* stream = nullptr;
  // The tokens that are the inputs of each example. A decoder's target is the token after each, and a classifier's the
  // one before them all.
  std::vector<Interval> examples;
  int64_t epoch = 0;  // which keys its masks
};

// Data as sequences of one length. A stream of documents alone is cut every `seq_len` tokens; one with examples is
// packed. Without `pack`, every example and document has sequences of its own. Copies are cheap.
class Sequences {
 public:
  // Refuses a part that gives no sequence.
  Sequences(Mixture data, int64_t seq_len, bool pack, Objective objective = Objective::causal);

  const Mixture& data() const { return data_; }
  Objective objective() const { return objective_; }
  int64_t seq_len() const { return seq_len_; }
  // Of all parts, numbered through. An epoch takes this many.
  int64_t count() const { return ends_.back(); }
  int64_t count_in(size_t part) const { return ends_[part] - (part > 0 ? ends_[part - 1] : 0); }
  // What Shape::examples must be at least. It is 0 if attention alone keeps examples and padding apart.
  int64_t most_examples() const { return most_examples_; }
  // Padding, or the prompts of examples.
  bool has_unscored_rows() const;
  // For Shape::attended.
  double attended() const;
  // For CompileOptions::attended_by_tokens.
  double attended_by_tokens() const;
  const PackingCounts& counts() const { return counts_; }

  // The sequence that a run takes after `draws` others, through all epochs. Without a seed they come in order. Under
  // weights, each part has its share of any stretch of draws, and goes round its own sequences at its own pace.
  int64_t drawn(int64_t draws, std::optional<uint64_t> seed) const;
  // A number for the pass over its part in which that draw is made. It is 0 for the first pass over the first.
  int64_t epoch_of(int64_t draws) const;
  SequenceContent content_of(int64_t sequence) const;

 private:
  // The draw after `draws` others from the sequences of one part or, without weights, from all.
  struct Turn {
    size_t part = 0;
    int64_t draws = 0;
    Interval sequences;

    // Parts of one size would otherwise share their order.
    int64_t epoch() const { return draws / sequences.count + (static_cast<int64_t>(part) << 40); }
  };

  int64_t cut(const TokenStream& part, bool pack);
  Turn turn_of(int64_t draws) const;

  Mixture data_;
  int64_t seq_len_;
  Objective objective_;
  std::vector<std::shared_ptr<const Packing>> packings_;  // null for a part that is simply cut
  std::vector<int64_t> ends_;
  std::vector<uint64_t> claims_;  // of each part on the draws that those before it leave, in 2^-52
  int64_t most_examples_ = 0;
  PackingCounts counts_;
};

}  // namespace stoker
