#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/objective.h"
#include "ir/model.h"

namespace stoker {

class Config;

struct ModelSizes {
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int layers = 0;
  int64_t context_length = 0;
  bool learned_positions = false;
};

// A module of Transformers, and how many of a fused layer's output features it holds; 0 for all.
struct StoredModule {
  std::string name;
  int64_t features = 0;
};

// Where the parameters of one of our layers are stored. "{}" stands for the number of the block.
struct LayerNames {
  std::string layer;  // a scope, whose `weight` and `bias` keep those names, or else one parameter
  std::vector<StoredModule> modules;
  bool transposed = false;  // its weight is stored as [in, out]
};

struct WeightNames {
  std::vector<LayerNames> layers;
  std::string optional_prefix;  // a base model is saved without it
  // With a tied head, the two names of the one table; else empty.
  std::string tied_head;
  std::string tied_embedding;
  // Endings of the names of buffers that old checkpoints hold, and that follow from the config.
  std::vector<std::string> buffers;
  // Under which a vector may be stored too, or only.
  std::map<std::string, std::string> second_names;
  // Modules that a folder may have or lack, whatever its config says. Their names lack the optional prefix.
  std::vector<std::string> heads;
  std::string classifier;  // the one of those whose rows are labels
};

// What a family's file makes of a config.
struct Family {
  ModelSizes sizes;
  WeightNames names;
  std::function<Model(const Shape&)> build;
  // For a config that names none.
  std::optional<int32_t> default_begin_id;
  std::optional<int32_t> default_end_id;
  Objective objective = Objective::causal;
  std::vector<std::string> labels;  // of a classifier
};

Family read_bert(Config& config);
Family read_gpt2(Config& config);
Family read_llama(Config& config);
Family read_mistral(Config& config);
Family read_mixtral(Config& config);
Family read_qwen2(Config& config);
Family read_qwen3(Config& config);
Family read_qwen3_moe(Config& config);

}  // namespace stoker
