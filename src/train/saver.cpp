#include "train/saver.h"

#include <cmath>

#include "base/console.h"
#include "base/error.h"
#include "base/units.h"
#include "io/disk.h"

namespace stoker {
namespace {

// On top of the `held` checkpoints that are there. An old one goes only once a new one is durable.
double peak_bytes(const DiskUse& use, double keep, double held, double saves) {
  const double all = held + saves;
  const double at_once = keep > 0 ? std::min(all, std::max(held, keep) + 1) : all;
  const double at_end = keep > 0 && saves > 0 ? std::min(all, keep) : all;
  const auto each = static_cast<double>(use.checkpoint_bytes);
  return std::max((at_once - held) * each, (at_end - held) * each + static_cast<double>(use.model_bytes));
}

// Of saves and exports, each of which first clears away what the last has left.
int64_t bytes_left_by_kills(const Path& folder) {
  std::error_code absent;
  int64_t bytes = 0;
  for (const Path& entry : std::filesystem::directory_iterator(folder, absent)) {
    const std::string name = entry.filename().string();
    bytes += name.starts_with('.') && name.find(".partial") != std::string::npos ? bytes_under(entry) : 0;
  }
  return bytes;
}

}  // namespace

Saver::Saver(SaveTarget target, const SavePace& pace, Runner& runner, int64_t last_step, RunLog* log)
    : pace_(pace),
      job_(runner.job()),
      log_(log),
      writer_(std::move(target), runner, last_step),
      saved_step_(last_step) {}

bool Saver::clock_is_due() const {
  if (writer_.is_under_way()) {
    return false;
  }
  if (failing_) {
    return since_begun_.seconds() >= pace_.retry_seconds;
  }
  return !pace_.every && since_begun_.seconds() >= seconds_between_saves(waited_seconds_, pace_.least_seconds);
}

void Saver::begin(const Progress& progress) {
  const Stopwatch waiting;
  settle();
  if (log_ == nullptr) {
    writer_.begin(progress);
  } else {
    // So that the log lacks no step that a checkpoint has.
    log_->flush();
    writer_.begin(progress, [log = log_] { log->sync(); });
  }
  waited_seconds_ = waiting.seconds();
  since_begun_ = {};
}

void Saver::settle() {
  if (writer_.is_under_way()) {
    conclude(writer_.wait(), false);
  }
}

void Saver::save_last(const Progress& progress) {
  begin(progress);
  conclude(writer_.wait(), true);
}

void Saver::conclude(const std::optional<SaveOutcome>& outcome, bool is_last) {
  if (!outcome) {
    return;
  }
  if (outcome->failure.empty()) {
    if (std::exchange(failing_, std::nullopt)) {
      notice("step {} is saved, so checkpoints work again.", outcome->step);
    }
    saved_step_ = outcome->step;
    if (log_ != nullptr) {
      log_->add(
          RunLog::entry("save", saved_step_).number("seconds", waited_seconds_).integer("bytes", writer_.bytes()));
    }
    return;
  }
  failing_ = failing_.value_or(Stopwatch());
  const std::string problem = fmt::format("step {} was not saved: {}", outcome->step, outcome->failure);
  if (log_ != nullptr) {
    log_->add_advice(outcome->step, "save", problem);
  }
  if (job_.maximum(is_last || failing_->seconds() >= pace_.patience_seconds ? 1 : 0) == 1) {
    job_.together([&] {
      fail("{} Once that is mended, the same command {}.", problem,
           saved_step_ > 0 ? fmt::format("goes on from step {}, which is whole", saved_step_) : "starts again");
    });
  }
  warn("{} Steps go on, and saving is tried again for {}.", problem,
       format_duration(pace_.patience_seconds - failing_->seconds()));
}

void check_disk(const SaveTarget& target, const SavePace& pace, const DiskUse& use) {
  constexpr double kErrorOfGuess = 4;
  constexpr double kLogBytesOfStep = 700;
  const Path out = target.checkpoints.parent_path();
  std::optional<int64_t> free = free_disk_bytes(out);
  if (!free) {
    return;
  }
  *free += bytes_left_by_kills(out) + bytes_left_by_kills(target.checkpoints);
  const auto steps = static_cast<double>(use.steps.count);
  const auto need = [&](double step_seconds, int64_t keep) {
    double saves = steps > 0 ? 1 : 0;
    if (!pace.every) {
      saves += std::floor(steps * step_seconds / pace.least_seconds);
    } else if (*pace.every > 0 && steps > 0) {
      const int64_t before_last = (use.steps.end() - 1) / *pace.every - use.steps.first / *pace.every;
      saves += static_cast<double>(before_last);
    }
    const auto held = static_cast<double>(list_checkpoints(target.checkpoints).size());
    return std::min(peak_bytes(use, static_cast<double>(keep), held, saves), 1e18);
  };
  const bool gains_by_keeping_one = need(use.step_seconds, 1) < need(use.step_seconds, target.keep);
  const std::string advice =
      fmt::format("A checkpoint takes {}, and the model {}. Make room, {}or take another --out.",
                  format_bytes(static_cast<double>(use.checkpoint_bytes)),
                  format_bytes(static_cast<double>(use.model_bytes)), gains_by_keeping_one ? "set --keep 1, " : "");
  if (const auto least = static_cast<int64_t>(need(use.step_seconds / kErrorOfGuess, target.keep)); least > *free) {
    refuse("this run {}. {}", describe_need(least, out), advice);
  }
  const double most = need(use.step_seconds * kErrorOfGuess, target.keep) + std::min(kLogBytesOfStep * steps, 1e18);
  if (most > static_cast<double>(*free)) {
    warn("at worst, with its logs, this run {}. {}", describe_need(static_cast<int64_t>(most), out), advice);
  }
}

}  // namespace stoker
