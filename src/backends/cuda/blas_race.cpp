#include "backends/cuda/blas_race.h"

#include <algorithm>
#include <vector>

#include "backends/cuda/blas.h"
#include "backends/cuda/events.h"
#include "backends/cuda/trial.h"
#include "base/error.h"
#include "base/mute.h"
#include "base/random.h"

namespace stoker::cuda {
namespace {

// A later candidate must take less than this share of the time, so that noise seldom decides.
constexpr double kClearWin = 0.97;
// One run shows that a candidate which is so much slower cannot win.
constexpr double kHopeless = 1.5;
constexpr int kRounds = 6;
// Short matmuls are repeated for about this long, since the time of one would be mostly that of its launch.
constexpr double kSampleSeconds = 1e-3;
constexpr double kMostRepeats = 16;
constexpr int64_t kComparedElements = 1 << 17;
// Long sums differ with their order by more than a trial's do, but a part that is lost shows well above this.
constexpr double kTolerance = 0x1p-6;

// Zeros would not do: a GPU draws less power on them, and so runs at a clock that training never sees.
void fill_factor(Trial& trial, Tensor& codes, CodedFactor& coded) {
  if (codes.dtype != DType::u8) {
    codes = trial.random(codes);
    return;
  }
  const Coding coding = coded.coding;
  const SmallFloat element = coding.element();
  std::vector<float> values(std::min(codes.bytes(), Trial::kPeriod) * 8 / element.bits);
  fill_normal(0, coding.of_gradient ? 1 : 0, codes.rows, 1.0F, values);
  std::vector<std::byte> bytes(values.size() * element.bits / 8);
  for (size_t index = 0; index < values.size(); ++index) {
    const size_t bit = index * element.bits;
    bytes[bit / 8] |= static_cast<std::byte>(element.nearest(values[index]) << bit % 8);
  }
  codes = trial.repeated(codes, bytes);
  coded.codes = codes.as<uint8_t>();

  const float one = 1;
  if (coding.scales_tensor()) {
    coded.tensor_scale = trial.repeated(coding.tensor_scale_type(), std::as_bytes(std::span(&one, 1))).as<float>();
  }
  if (coding.block() == 0) {
    return;
  }
  const TensorType type = coding.block_scales_type(codes.rows, coded.depth);
  const auto scale = static_cast<std::byte>(coding.scales_tensor() ? e4m3().nearest(one) : e8m0_above(one));
  std::vector<std::byte> scales(type.bytes());
  for (int64_t row = 0; row < codes.rows; ++row) {
    for (int64_t block = 0; block < coding.block_of(coded.depth); ++block) {
      scales[block_scale_offset(row, block, type.columns)] = scale;
    }
  }
  coded.block_scales = trial.repeated(type, scales).as<uint8_t>();
}

Matmul random_matmul(Trial& trial, const Matmul& like) {
  Matmul matmul = like;
  fill_factor(trial, matmul.left, matmul.left_coded);
  fill_factor(trial, matmul.right, matmul.right_coded);
  matmul.result = trial.random(like.result);
  if (like.bias.present()) {
    matmul.bias = trial.random(like.bias);
  }
  if (like.addend.present()) {
    matmul.addend = like.accumulates ? matmul.result : trial.random(like.addend);
  }
  return matmul;
}

struct Entrant {
  size_t place;                 // among the candidates
  std::vector<double> samples;  // of the seconds that one matmul takes

  double seconds() const {
    std::vector<double> sorted = samples;
    std::ranges::sort(sorted);
    return sorted[(sorted.size() - 1) / 2];
  }
};

class Race {
 public:
  Race(Device& device, const Matmul& like, std::span<const BlasAlgorithm> candidates)
      : device_(device),
        candidates_(candidates),
        trial_(device),
        matmul_(random_matmul(trial_, like)),
        descriptors_(matmul_, device.blas().workspace_bytes()),
        workspace_(trial_.workspace(device.blas().workspace_bytes())),
        untouched_(trial_.copy_of(last_rows())) {}

  std::optional<size_t> run(double seconds) {
    std::vector<Entrant> entrants = try_each_once(seconds / 2);
    if (entrants.empty()) {
      return std::nullopt;
    }
    const size_t first = entrants.front().place;
    const double least = std::ranges::min(entrants, {}, &Entrant::seconds).seconds();
    // The first stays, as the one to fall back on.
    std::erase_if(entrants,
                  [&](const Entrant& each) { return each.place != first && each.seconds() > kHopeless * least; });
    const auto repeats = static_cast<int>(std::clamp(kSampleSeconds / std::max(least, 1e-6), 1.0, kMostRepeats));
    // They take turns, since the clock falls as the card warms.
    for (int round = 0; round < kRounds && entrants.size() > 1 && spent_ < seconds; ++round) {
      for (Entrant& entrant : entrants) {
        entrant.samples.push_back(seconds_of(entrant.place, repeats));
      }
    }
    while (true) {
      auto best = entrants.begin();
      for (auto other = best; other != entrants.end(); ++other) {
        best = other->seconds() < kClearWin * best->seconds() ? other : best;
      }
      if (best->place == first || can_replace(best->place, first)) {
        return best->place;
      }
      entrants.erase(best);
    }
  }

 private:
  bool queue(size_t place) {
    return device_.blas().queue_with(candidates_[place], trial_.queue(), matmul_, descriptors_, workspace_.data());
  }

  double seconds_of(size_t place, int repeats) {
    record(start_, device_.stream());
    for (int repeat = 0; repeat < repeats; ++repeat) {
      queue(place);
    }
    record(end_, device_.stream());
    device_.synchronize();
    const double seconds = seconds_between(start_, end_);
    spent_ += seconds;
    return seconds / repeats;
  }

  std::vector<Entrant> try_each_once(double seconds) {
    std::vector<Entrant> entrants;
    for (size_t place = 0; place < candidates_.size() && spent_ < seconds; ++place) {
      // The first run loads the kernel, and is not timed.
      if (queue(place)) {
        entrants.push_back({place, {seconds_of(place, 1)}});
        spent_ += entrants.back().seconds();
      }
    }
    return entrants;
  }

  // Where tiles are cut short.
  Tensor last_rows() const {
    Tensor rows = matmul_.result;
    rows.rows = std::clamp<int64_t>(kComparedElements / rows.columns, 1, rows.rows);
    rows.data += matmul_.result.bytes() - rows.bytes();
    return rows;
  }

  Tensor last_rows_by(size_t place) {
    device_.copy(last_rows().data, untouched_.data, untouched_.bytes());
    queue(place);
    return last_rows();
  }

  // The trial of the kind has met only the first candidate, and fewer people run the later ones.
  bool can_replace(size_t place, size_t first) {
    Trial copies(device_);
    const Tensor expected = copies.copy_of(last_rows_by(first));
    const Tensor actual = copies.copy_of(last_rows_by(place));
    const auto fault = copies.fault_of([&] {
      copies.expect_close("product", actual, expected, kTolerance);
      require(copies.same_bits(actual, last_rows_by(place)), "in a trial, it did not repeat its bits");
    });
    if (fault) {
      warn_of_own_rank(fmt::format("cuBLASLt's fastest algorithm is not used for {}: {}. A slower one is.",
                                   problem_of(matmul_), *fault));
    }
    return !fault;
  }

  Device& device_;
  std::span<const BlasAlgorithm> candidates_;
  Trial trial_;
  Matmul matmul_;
  BlasDescriptors descriptors_;
  std::span<std::byte> workspace_;
  Tensor untouched_;  // the last rows of the result, before any sum into it
  Event start_ = create_timed_event();
  Event end_ = create_timed_event();
  double spent_ = 0;
};

}  // namespace

std::optional<size_t> race(Device& device, const Matmul& like, std::span<const BlasAlgorithm> candidates,
                           double seconds) {
  try {
    return Race(device, like, candidates).run(seconds);
  } catch (const InputError&) {
    // Only an allocation throws that. If the program's own fails too, it says how much is lacking.
    return std::nullopt;
  }
}

}  // namespace stoker::cuda
