#include "cli/step_options.h"

#include <map>

#include "train/target.h"

namespace stoker {

void add_optimizer_and_savings(CompileOptions& options, const Architecture& architecture, const Settings& settings,
                               const Settings& fixed) {
  const std::map<std::string, StateType> states = {
      {"fp32", StateType::fp32}, {"bf16", StateType::bf16}, {"int8", StateType::int8}};
  options.optimizer.state = states.at(*settings.optimizer_state);
  if (settings.optimizer == "muon") {
    options.optimizer.muon = muon_for(architecture, *settings.muon_momentum);
  }
  options.recompute = {recompute_named(fixed.recompute.value_or("none")),
                       static_cast<int>(fixed.recompute_blocks.value_or(Recompute::kAllBlocks))};
  options.offload = offload_named(fixed.offload.value_or("none"));
}

FitGoal fit_goal_of(const Settings& settings, const Settings& fixed, const AdamWSettings& optimizer) {
  return {.compile = [optimizer](const CompileOptions& options) { return compile_training(options, optimizer); },
          .batch_size = *settings.batch_size,
          .micro_batch = fixed.micro_batch,
          .may_raise_zero = !fixed.zero,
          .may_recompute = !fixed.recompute,
          .may_offload = !fixed.offload};
}

void record_choice(const FitChoice& choice, Settings& settings) {
  settings.micro_batch = choice.micro_batch;
  settings.recompute = name_of(choice.recompute.kind);
  settings.recompute_blocks = choice.recompute.blocks == Recompute::kAllBlocks ? Count() : choice.recompute.blocks;
  settings.offload = name_of(choice.offload);
}

}  // namespace stoker
