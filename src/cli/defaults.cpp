#include "cli/defaults.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/portable.h"
#include "base/units.h"

namespace stoker {
namespace {

constexpr double kUsefulEpochs = 4;  // repeated data is nearly as good as new up to here (Muennighoff et al., 2023)
constexpr double kUsefulMaskedEpochs = 40;  // each scores other tokens, and BERT took so many

// So that a derived rate reads as one that a person would type.
Number round_to_digits(double value, int digits) {
  return parse_number(fmt::format("{:.{}e}", value, digits - 1));
}

// A new classifier takes some hundreds of steps to settle, so a small data set gets more than BERT's three epochs.
double epochs_to_classify(const ExampleSizes& examples) {
  constexpr double kExamplesToSee = 24'000;
  return std::clamp(std::ceil(kExamplesToSee / static_cast<double>(examples.count)), 3.0, 10.0);
}

void derive_length(const RunFacts& facts, Settings& settings) {
  const int64_t optimal = kTokensPerParameter * facts.architecture.active_parameter_count();
  const double useful = facts.architecture.is_encoder() ? kUsefulMaskedEpochs : kUsefulEpochs;
  if (facts.architecture.objective() == Objective::classify && facts.examples) {
    settings.epochs = epochs_to_classify(*facts.examples);
  } else if (facts.pretrained) {
    settings.epochs = facts.data_tokens < 10'000'000 ? 3 : 1;
  } else if (static_cast<double>(optimal) < useful * static_cast<double>(facts.data_tokens)) {
    settings.tokens = optimal;
  } else {
    settings.epochs = useful;
  }
}

// The best batch of a pre-training run grows with its FLOPs as the DeepSeek LLM paper (2024) found it to.
double largest_batch_from_scratch(const RunFacts& facts, double run_tokens) {
  const double flops = 6 * static_cast<double>(facts.architecture.active_parameter_count()) * run_tokens;
  return std::clamp(0.292 * std::pow(flops, 0.3271), 0x1p19, 0x1p26);
}

bool is_mostly_examples(const RunFacts& facts) {
  return facts.examples && 2 * facts.examples->tokens > facts.data_tokens;
}

// Tuning learns by the step more than by the token: about 500 steps, of 8 examples or more.
int64_t sequences_for_examples(const RunFacts& facts, const Settings& settings) {
  const ExampleSizes& sizes = *facts.examples;
  const auto count = static_cast<double>(sizes.count);
  const double wanted = std::clamp(settings.epochs.value_or(1) * count / 500, 8.0, facts.on_gpu ? 128.0 : 32.0);
  const double length = static_cast<double>(sizes.tokens) / count;
  const double in_sequence = *settings.pack ? std::max(1.0, static_cast<double>(*settings.seq_len) / length) : 1;
  const auto sequences = static_cast<uint64_t>(std::ceil(std::min(wanted, count) / in_sequence));
  return static_cast<int64_t>(std::bit_floor(sequences));
}

// About a thousand steps, within the batches that such runs are known to do well with.
int64_t default_batch_size(const RunFacts& facts, const Settings& settings) {
  if (is_mostly_examples(facts)) {
    return round_up(sequences_for_examples(facts, settings), settings.micro_batch.value_or(1));
  }
  const double passes = settings.epochs.value_or(1);
  const double run_tokens =
      settings.tokens ? static_cast<double>(*settings.tokens) : passes * static_cast<double>(facts.data_tokens);
  const double most =
      !facts.on_gpu ? 1 << 13 : (facts.pretrained ? 1 << 16 : largest_batch_from_scratch(facts, run_tokens));
  const auto tokens = std::bit_floor(static_cast<uint64_t>(std::clamp(run_tokens / 1000, 2048.0, most)));
  const int64_t sequences = std::min(static_cast<int64_t>(tokens), facts.data_tokens - 1) / *settings.seq_len;
  return round_up(std::max<int64_t>(1, sequences), settings.micro_batch.value_or(1));
}

// A hundredth of the data, but at most eight batches; nothing if the data is too small to spare a sequence.
double default_val_fraction(const RunFacts& facts, const Settings& settings) {
  if (is_mostly_examples(facts)) {
    // Examples are short, so it takes a twentieth of a few hundred to give a steady loss.
    const int64_t count = facts.examples->count;
    return count < 20 ? 0 : *round_to_digits(std::min(0.05, 500 / static_cast<double>(count)), 2);
  }
  const int64_t sequences = (facts.data_tokens - 1) / *settings.seq_len;
  if (sequences < 20) {
    return 0;
  }
  const int64_t held_out = std::clamp<int64_t>(sequences / 100, 1, 8 * *settings.batch_size);
  // The half makes the tail one token longer, which is the last sequence's last target.
  return (static_cast<double>(held_out * *settings.seq_len) + 0.5) / static_cast<double>(facts.data_tokens);
}

}  // namespace

int64_t default_seq_len(const Architecture& architecture, int64_t data_tokens) {
  const int64_t length = architecture.trained_length().value_or(std::min<int64_t>(architecture.context_length(), 1024));
  return std::clamp<int64_t>(data_tokens - 1, 1, length);
}

int64_t default_seq_len(const Architecture& architecture, int64_t data_tokens, const ExampleSizes& examples,
                        bool pack) {
  // One stray giant should not set the memory of the whole run.
  constexpr int64_t kLongestDefault = 4096;
  // A cut example loses its end marker, so all should fit. With room for four, packing leaves little padding.
  const int64_t rows = std::max<int64_t>(examples.longest - 1, 1);
  const auto roomy =
      static_cast<uint64_t>(std::max(rows, std::min<int64_t>(4 * examples.tokens / examples.count, 1024)));
  int64_t length = pack ? static_cast<int64_t>(std::bit_ceil(roomy)) : round_up(rows, 64);
  if (2 * examples.tokens <= data_tokens) {
    length = std::max(length, default_seq_len(architecture, data_tokens));
  }
  return std::min({length, kLongestDefault, architecture.trained_length().value_or(architecture.context_length())});
}

void derive_sizes(const RunFacts& facts, Settings& settings) {
  if (!settings.has_length()) {
    derive_length(facts, settings);
  }
  if (!settings.seq_len && facts.examples) {
    settings.seq_len = default_seq_len(facts.architecture, facts.data_tokens, *facts.examples, *settings.pack);
  } else if (!settings.seq_len) {
    // Small data gets shorter sequences, so that there are a few dozen to shuffle and to validate on.
    const auto share = std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(facts.data_tokens / 32, 16)));
    settings.seq_len = std::min(default_seq_len(facts.architecture, facts.data_tokens), static_cast<int64_t>(share));
  }
  if (!settings.batch_size) {
    settings.batch_size = default_batch_size(facts, settings);
  }
  if (!settings.val_fraction && !settings.val_data) {
    settings.val_fraction = default_val_fraction(facts, settings);
  }
}

int64_t tokens_to_train_on(int64_t data_tokens, const Settings& settings) {
  const double held_out = settings.val_data ? 0 : settings.val_fraction.value_or(0);
  return static_cast<int64_t>(static_cast<double>(data_tokens) * (1 - held_out));
}

int64_t count_steps(const Settings& settings, int64_t steps_per_epoch) {
  if (settings.epochs) {
    // 0.1 x 30 is a hair above 3 in binary, and must not become 4.
    return static_cast<int64_t>(std::ceil(*settings.epochs * static_cast<double>(steps_per_epoch) * (1 - 1e-14)));
  }
  return settings.steps ? *settings.steps : ceil_div(*settings.tokens, *settings.batch_size * *settings.seq_len);
}

// A validation step costs a third of a training step, so this spends at most 5% of the time on them.
int64_t default_eval_every(int64_t steps, int64_t validation_steps) {
  return std::max(ceil_div(steps, 20), 7 * validation_steps);
}

void derive_pace(const RunFacts& facts, int64_t steps, int64_t validation_steps, Settings& settings) {
  if (!settings.lr) {
    // From GPT-3 Small's 6e-4 at width 768, this gives 2.6e-4 at 4096, where Llama 2 7B took 3e-4.
    // An adapter takes ten times the rate of tuning all weights.
    // With its norms after the residual sums, a fresh encoder bears less, and BERT took 1e-4.
    const double fresh = facts.architecture.is_encoder() ? 1e-4 : 6e-4;
    const double at_768 = facts.architecture.tuning().rank > 0 ? 5e-4 : (facts.pretrained ? 5e-5 : fresh);
    settings.lr = round_to_digits(at_768 * std::sqrt(768 / static_cast<double>(facts.architecture.hidden())), 2);
  }
  if (!settings.min_lr && settings.schedule != "constant") {
    settings.min_lr = round_to_digits(*settings.lr / 10, 12);
  }
  if (!settings.muon_momentum && settings.optimizer == "muon") {
    settings.muon_momentum = kMuonMomentum;
  }
  if (!settings.warmup_steps) {
    settings.warmup_steps =
        facts.architecture.is_encoder() ? std::min<int64_t>(steps / 10, 10'000) : std::min<int64_t>(steps / 20, 2000);
  }
  if (!settings.eval_every && validation_steps > 0) {
    settings.eval_every = default_eval_every(steps, validation_steps);
  }
}

void check_combination(const Settings& settings) {
  if (int{settings.steps.has_value()} + int{settings.tokens.has_value()} + int{settings.epochs.has_value()} > 1) {
    refuse("give only one of --steps, --tokens and --epochs.");
  }
  if (settings.val_data && settings.val_fraction.value_or(0) > 0) {
    refuse("give either --val-data or --val-fraction, not both.");
  }
  if (!settings.val_data && settings.val_fraction == 0.0 && settings.eval_every.value_or(0) > 0) {
    refuse("--eval-every has nothing to validate on. Give --val-data, or a --val-fraction above 0.");
  }
  if (settings.recompute_blocks && settings.recompute.value_or("none") == "none") {
    refuse("--recompute-blocks needs --recompute selective or full.");
  }
  if (settings.expert_capacity && settings.ep == 1) {
    refuse("--expert-capacity has no effect without --ep.");
  }
  if (settings.muon_momentum && settings.optimizer != "muon") {
    refuse("--muon-momentum has no effect without --optimizer muon.");
  }
  if (settings.lr && settings.min_lr) {
    if (settings.schedule == "constant" && *settings.min_lr != *settings.lr) {
      refuse("--min-lr has no effect under --schedule constant. Leave it out, or take a schedule that decays.");
    }
    if (*settings.min_lr > *settings.lr) {
      refuse("--min-lr {} is above --lr {}. Lower it.", *settings.min_lr, *settings.lr);
    }
  }
  // A whole step's inputs wait in host memory, and each of its micro-batches is an entry of the schedule.
  constexpr int64_t kMostTokensInStep = int64_t{1} << 28;
  if (settings.batch_size.value_or(1) * settings.seq_len.value_or(1) > kMostTokensInStep) {
    refuse("--batch-size {} x --seq-len {} is past the limit of {} tokens a step.", *settings.batch_size,
           *settings.seq_len, kMostTokensInStep);
  }
}

}  // namespace stoker
