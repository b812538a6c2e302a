#include "train/loop.h"

#include <cmath>
#include <utility>

#include "base/console.h"
#include "base/error.h"
#include "base/units.h"
#include "data/prefetcher.h"
#include "train/step.h"
#include "train/stop_request.h"

namespace stoker {
namespace {

constexpr int kLongestSkipStreak = 10;
constexpr double kSecondsBetweenLooks = 10;

bool is_multiple(int64_t step, int64_t every) {
  return every > 0 && step % every == 0;
}

// What only some ranks may know after a step. The more urgent is the greater, so one maximum tells all of them.
constexpr int64_t kLook = 1;
constexpr int64_t kSaveByClock = 2;
constexpr int64_t kSignalled = 3;  // plus the signal

struct Agreement {
  bool looks = false;
  bool saves = false;
  int signal = 0;
};

class Loop {
 public:
  Loop(Runner& runner, const LoopOptions& options, const Progress& progress)
      : runner_(runner), job_(runner.job()), options_(options), progress_(progress), first_step_(progress.step + 1) {}

  StepMetrics take_step(Prefetcher& batches) {
    const Stopwatch watch;
    const Batch& batch = batches.next();
    const int64_t step = progress_.step + 1;
    const double rate = options_.rate.at(step);
    const auto updates = static_cast<double>(progress_.updates + 1);
    const std::optional<double> scale =
        options_.scales_loss ? std::optional(progress_.loss_scale.factor) : std::nullopt;
    const Status status =
        train_step(runner_, batch,
                   {.seed = options_.seed,
                    .step = static_cast<uint64_t>(step),
                    .learning_rate = static_cast<float>(rate),
                    .first_correction = static_cast<float>(1 - std::pow(options_.optimizer.beta1, updates)),
                    .second_correction = static_cast<float>(1 - std::pow(options_.optimizer.beta2, updates)),
                    .loss_scale = static_cast<float>(scale.value_or(1))},
                   rounds_);

    const bool skipped = !std::isfinite(status.squared_norm);
    progress_ = {step, progress_.updates + (skipped ? 0 : 1), progress_.tokens + batch.input_tokens,
                 progress_.loss_scale};
    StepMetrics metrics = {.step = step,
                           .loss = status.loss,
                           .grad_norm = std::sqrt(status.squared_norm),
                           .learning_rate = rate,
                           .tokens = progress_.tokens,
                           .step_tokens = batch.input_tokens,
                           .step_seconds = watch.seconds(),
                           .data_seconds = batches.waited_seconds(),
                           .loss_scale = scale,
                           .skipped = skipped};
    if (const std::optional<double> busiest = busiest_expert(runner_)) {
      metrics.experts = {status.balance_loss, *busiest, rounds_.rounds(), rounds_.repeats()};
      remark_on_rounds(step);
    }
    if (options_.peak_flops > 0) {
      const double flops = runner_.program().model_flops(batch.input_tokens, batch.scored_tokens);
      metrics.mfu = flops / metrics.step_seconds / options_.peak_flops;
    }
    return metrics;
  }

  // The kill that follows a signal may come before a long validation ends, and the save must come before either.
  void validate(const Batcher& validation, const StopRequest& stop, StepMetrics& metrics) {
    constexpr double kSecondsToSpare = 5;
    const std::optional<Evaluation> result = evaluate_unless(runner_, validation, [&](double seconds_left) {
      const bool is_urgent = stop.signal() != 0 && seconds_left > kSecondsToSpare && metrics.step < options_.steps;
      return job_.maximum(is_urgent ? 1 : 0) == 1;
    });
    if (!result) {
      notice("the validation after step {} is left out, so as to save in time.", metrics.step);
      return;
    }
    if (result->tokens == 0) {
      warn("no mask fell on any token of the validation, so it has no loss. Give more --val-data or --val-fraction.");
      return;
    }
    metrics.val_loss = result->loss;
    metrics.val_accuracy = result->accuracy;
  }

  // Unless a save is under way, this is the one time in a step that the ranks' hosts speak to each other.
  Agreement agree(const Saver& saver, int signal) {
    const bool looks = progress_.step == first_step_ || since_look_.seconds() >= kSecondsBetweenLooks;
    int64_t news = saver.clock_is_due() ? kSaveByClock : (looks ? kLook : 0);
    news = job_.maximum(signal != 0 ? kSignalled + signal : news);
    if (news >= kLook) {
      since_look_ = {};
    }
    // Never in the middle of a streak, where a save could push out the last checkpoint that still trains.
    const bool saves = skip_streak_ == 0 && (news == kSaveByClock || saver.step_is_due(progress_.step));
    return {news >= kLook, saves, news > kSignalled ? static_cast<int>(news - kSignalled) : 0};
  }

  // A run that ends on weights of no use, with no finite loss or no update at all, fails however short its streak.
  void watch_for_divergence(const StepMetrics& metrics, Saver& saver) {
    skip_streak_ = metrics.skipped ? skip_streak_ + 1 : 0;
    const bool may_recover = adjust_loss_scale(metrics);
    if (may_recover) {
      notice("step {} is skipped: its gradient overflows fp16. The loss scale falls to {:.0f}.", metrics.step,
             progress_.loss_scale.factor);
    } else if (metrics.skipped) {
      warn("step {} is skipped: its gradient is not finite.", metrics.step);
    }
    may_have_diverged_ = metrics.skipped && !may_recover;
    const bool ends_in_vain =
        metrics.step == options_.steps && (!std::isfinite(metrics.loss) || progress_.updates == 0);
    if ((skip_streak_ >= kLongestSkipStreak && may_have_diverged_) || (metrics.skipped && ends_in_vain)) {
      saver.settle();
      // The status, and so this verdict, is the same on all ranks.
      job_.together([&] {
        require(!may_recover,
                "all {} steps were skipped while the loss scale fell, so nothing was trained. Take more steps.",
                metrics.step);
        fail(
            "the run has diverged: the gradient has not been finite since step {}. Checkpoints from before are "
            "untouched. Start again with a lower --lr{}.",
            metrics.step - skip_streak_ + 1,
            options_.scales_loss ? ", or in a precision with more range than fp16" : "");
      });
    }
  }

  void show(const StepMetrics& metrics) {
    const bool stays = metrics.val_loss || metrics.step == options_.steps;
    if (!stays && !line_.due() && metrics.step != first_step_) {
      return;
    }
    std::string text = fmt::format("step {}/{}  loss {:.4f}", metrics.step, options_.steps, metrics.loss);
    text += metrics.val_loss ? fmt::format("  val {:.4f}", *metrics.val_loss) : "";
    text += metrics.val_accuracy ? fmt::format("  accuracy {:.1f}%", 100 * *metrics.val_accuracy) : "";
    if (metrics.experts) {
      text += fmt::format("  aux {:.3f}  busiest expert {:.1f}x", metrics.experts->aux_loss, metrics.experts->busiest);
    }
    text += fmt::format("  {} tokens/s", format_count(metrics.tokens_per_s()));
    text += metrics.mfu ? fmt::format("  MFU {:.0f}%", 100 * *metrics.mfu) : "";
    const double seconds_per_step = running_.seconds() / static_cast<double>(metrics.step - first_step_ + 1);
    text += fmt::format("  {} left",
                        format_duration(seconds_per_step * static_cast<double>(options_.steps - metrics.step)));
    if (stays) {
      print_notice(text);
    } else {
      line_.show(text);
    }
  }

  bool may_have_diverged() const { return may_have_diverged_; }
  const Progress& progress() const { return progress_; }

 private:
  void remark_on_rounds(int64_t step) {
    if (rounds_.repeats() > 0 && !std::exchange(has_repeated_, true)) {
      notice(
          "step {} was repeated, since a rank had more tokens for another's experts than --expert-capacity allows. "
          "None is dropped, but steps are slower for as long as metrics.jsonl shows `expert_rounds`. A greater "
          "capacity avoids that, and takes more memory.",
          step);
    }
  }

  // Returns whether the scale fell. It does not for a loss that is not finite, which no scale would mend.
  bool adjust_loss_scale(const StepMetrics& metrics) {
    if (options_.scales_loss && !metrics.skipped) {
      progress_.loss_scale.count_steady_step();
    }
    return options_.scales_loss && metrics.skipped && std::isfinite(metrics.loss) && progress_.loss_scale.lower();
  }

  Runner& runner_;
  Job& job_;
  const LoopOptions& options_;
  Progress progress_;
  int64_t first_step_;
  int skip_streak_ = 0;
  bool may_have_diverged_ = false;
  ExpertRounds rounds_;
  bool has_repeated_ = false;
  Stopwatch running_;
  Stopwatch since_look_;
  LiveLine line_;
};

}  // namespace

int run_training(Runner& runner, const Batcher& data, const std::optional<Batcher>& validation,
                 const LoopOptions& options, Progress progress, const Attendants& attendants) {
  if (progress.step >= options.steps) {
    return 0;
  }
  const StopRequest stop;
  Prefetcher batches(data, progress.step + 1, options.steps);
  Loop loop(runner, options, progress);
  const auto& [log, saver, observer] = attendants;
  for (int64_t step = progress.step + 1; step <= options.steps; ++step) {
    observer.before_step(step);
    StepMetrics metrics = loop.take_step(batches);
    observer.after_step(metrics);
    const bool last = step == options.steps;
    if (validation && (last || is_multiple(step, options.eval_every))) {
      loop.validate(*validation, stop, metrics);
    }
    if (log != nullptr) {
      log->add(metrics);
    }
    loop.watch_for_divergence(metrics, saver);
    loop.show(metrics);
    saver.tend();
    const Agreement agreed = loop.agree(saver, stop.signal());
    if (!last && agreed.signal != 0 && loop.may_have_diverged()) {
      saver.settle();
      notice(
          "stopped after step {}, which was skipped and so is not saved. The same command goes on from the last "
          "checkpoint.",
          step);
      return agreed.signal;
    }
    using Occasion = Observer::Occasion;
    if (last || agreed.signal != 0) {
      saver.save_last(loop.progress());
      observer.between_steps(metrics, Occasion::end);
    } else {
      if (agreed.saves) {
        saver.begin(loop.progress());
      }
      observer.between_steps(metrics, agreed.looks ? Occasion::look : Occasion::step);
    }
    if (agreed.signal != 0) {
      notice("stopped after step {}, which is saved. The same command goes on from there.", step);
      return agreed.signal;
    }
  }
  return static_cast<int>(runner.job().maximum(stop.signal()));
}

}  // namespace stoker
