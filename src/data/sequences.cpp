#include "data/sequences.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "data/permutation.h"

namespace stoker {
namespace {

constexpr int kClaimBits = 52;

// How many of the first `draws` go to a part, to the nearest. In whole numbers, so that all machines agree.
int64_t claimed(int64_t draws, uint64_t claim) {
  return static_cast<int64_t>((static_cast<__uint128_t>(draws) * claim + (1ULL << (kClaimBits - 1))) >> kClaimBits);
}

}  // namespace

Sequences::Sequences(Mixture data, int64_t seq_len, bool pack, Objective objective)
    : data_(std::move(data)), seq_len_(seq_len), objective_(objective) {
  require(seq_len > 0 && !data_.parts.empty(), "{} parts cannot be cut to length {}", data_.parts.size(), seq_len);
  if (stride_of(objective, seq_len) < 1) {
    refuse("--seq-len {} leaves no room for a text between [CLS] and [SEP]. Raise it, or give more data.", seq_len);
  }
  int64_t end = 0;
  for (const TokenStream& part : data_.parts) {
    end += cut(part, pack);
    ends_.push_back(end);
  }
  for (auto weight = data_.weights.begin(); weight != data_.weights.end(); ++weight) {
    const double share = *weight / std::accumulate(weight, data_.weights.end(), 0.0);
    claims_.push_back(static_cast<uint64_t>(std::ldexp(share, kClaimBits)));
  }
}

int64_t Sequences::cut(const TokenStream& part, bool pack) {
  if (objective_ == Objective::masked && part.has_examples()) {
    refuse("--task masked takes documents, and {} holds examples. Give their text.", part.name());
  }
  if (pack && !part.has_examples()) {
    const int64_t needed = objective_ == Objective::causal ? seq_len_ + 1 : seq_len_;
    if (part.size() < needed) {
      refuse(
          "{} is too short: it has {} tokens, and one sequence of --seq-len {} needs {}. Lower it, or give more data.",
          part.name(), part.size(), seq_len_, needed);
    }
    const int64_t count = 1 + (part.size() - needed) / stride_of(objective_, seq_len_);
    packings_.emplace_back();
    counts_.rows += count * seq_len_;
    counts_.pairs += static_cast<double>(count) * attended_pairs(objective_, seq_len_);
    return count;
  }
  const Packing& packing = *packings_.emplace_back(std::make_shared<const Packing>(part, seq_len_, pack, objective_));
  if (packing.sequences() == 0) {
    refuse("{} has nothing to score{}", part.name(),
           packing.counts().dropped == 0
               ? ". Give more data."
               : fmt::format(": each of its {} examples is cut before its first scored token. Raise --seq-len from {}.",
                             packing.counts().dropped, seq_len_));
  }
  counts_ += packing.counts();
  most_examples_ = pack || objective_ != Objective::causal ? std::max(most_examples_, packing.most_examples()) : 0;
  return packing.sequences();
}

bool Sequences::has_unscored_rows() const {
  return std::ranges::any_of(packings_, [](const auto& packing) { return packing != nullptr; });
}

double Sequences::attended() const {
  // A kernel that is not told where examples end goes through the padding too.
  if (most_examples_ == 0) {
    return 1;
  }
  return counts_.pairs / (static_cast<double>(count()) * attended_pairs(objective_, seq_len_));
}

double Sequences::attended_by_tokens() const {
  const double full_sequences = static_cast<double>(counts_.rows) / static_cast<double>(seq_len_);
  return counts_.pairs / (full_sequences * attended_pairs(objective_, seq_len_));
}

Sequences::Turn Sequences::turn_of(int64_t draws) const {
  if (claims_.empty()) {
    return {0, draws, {0, count()}};
  }
  // The last part claims all that is left.
  size_t part = 0;
  while (claimed(draws + 1, claims_[part]) == claimed(draws, claims_[part])) {
    draws -= claimed(draws, claims_[part++]);
  }
  return {part, claimed(draws, claims_[part]), {ends_[part] - count_in(part), count_in(part)}};
}

int64_t Sequences::drawn(int64_t draws, std::optional<uint64_t> seed) const {
  const Turn turn = turn_of(draws);
  const auto [first, count] = turn.sequences;
  return first + (seed ? permuted(turn.draws % count, count, *seed, turn.epoch()) : turn.draws % count);
}

int64_t Sequences::epoch_of(int64_t draws) const {
  return turn_of(draws).epoch();
}

SequenceContent Sequences::content_of(int64_t sequence) const {
  const size_t part = std::ranges::upper_bound(ends_, sequence) - ends_.begin();
  require(sequence >= 0 && part < ends_.size(), "there is no sequence {} of {}", sequence, count());
  const int64_t own = sequence - (ends_[part] - count_in(part));
  return {&data_.parts[part], packings_[part]
                                  ? packings_[part]->examples_of(own)
                                  : std::vector<Interval>{{own * stride_of(objective_, seq_len_), seq_len_}}};
}

}  // namespace stoker
