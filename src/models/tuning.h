#pragma once

#include <set>
#include <string>
#include <vector>

#include "models/family.h"

// LoRA (Hu et al., 2021) and QLoRA (Dettmers et al., 2023), for any family: its weights are frozen, those of the
// blocks' linear layers may be kept in codes, and some modules gain an adapter.

namespace stoker {

struct Tuning {
  static constexpr int64_t kMostRank = 4096;
  static constexpr double kMostAlpha = 1e9;

  int64_t rank = 0;  // 0 for no adapter
  double alpha = 0;
  std::set<std::string> modules;  // the names of some LinearModules
  WeightCode base = WeightCode::none;

  bool freezes() const { return rank > 0 || base != WeightCode::none; }
  float scale() const { return static_cast<float>(alpha / static_cast<double>(rank)); }
};

// A linear module of Transformers.
struct LinearModule {
  std::string name;   // "{}" stands for the number of the block
  std::string layer;  // of ours, which holds it
  Interval rows;      // of that layer's weight
  bool transposed = false;

  bool is_in_block() const { return layer.starts_with("blocks."); }
  // As PEFT picks: by the whole name or by its last parts. "all-linear" picks those of the blocks.
  bool is_picked_by(const std::string& target) const;
};

// In the order of the model, each once.
std::vector<LinearModule> linear_modules(const Model& model, const WeightNames& names);

// Marks the model's parameters. The compiler does the rest.
void apply_tuning(Model& model, const Tuning& tuning, const WeightNames& names);

// The modules that these names pick. A name that picks none is refused.
std::set<std::string> pick_modules(const std::vector<LinearModule>& modules, const std::vector<std::string>& targets,
                                   bool has_experts);
// The shortest names that pick just these.
std::vector<std::string> targets_for(const std::vector<LinearModule>& modules, const std::set<std::string>& picked);

}  // namespace stoker
