#pragma once

#include <optional>
#include <string>

#include "train/stored_weights.h"

// A PEFT folder with a LoRA adapter.

namespace stoker {

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";
// Ours, and passed over by PEFT.
inline constexpr const char* kBaseRecordFile = "stoker_base.json";

// Which base an adapter was trained on.
struct BaseRecord {
  std::string signature;
  uint64_t seed = 0;  // of fresh weights

  std::string json() const;
};

// Of a few weights of each parameter. Any training changes it, and the way in which they are stored does not.
std::string signature_of(const Architecture& architecture, const ParameterReader& base);

bool holds_adapter(const Path& folder);

class StoredAdapter {
 public:
  // Reads its config, and refuses by name any option with which PEFT would compute something else.
  explicit StoredAdapter(Path folder);

  const Path& folder() const { return folder_; }
  // As a `model` setting; empty if the config names none.
  const std::string& base_model() const { return base_model_; }
  // If Stoker trained it.
  const std::optional<BaseRecord>& base_record() const { return base_record_; }
  // That of the fresh weights that it was trained on, if it has a record of its base.
  uint64_t base_seed(uint64_t otherwise) const { return base_record_ ? base_record_->seed : otherwise; }
  bool was_trained_on_another(const Architecture& architecture, const ParameterReader& base) const;
  // The modules are those that its tensors are for. A tensor that the model has no place for is refused.
  Tuning tuning_for(const Architecture& base) const;
  // Of the factors. Copies of the embedding or the head that PEFT has saved with them must be the base's.
  ParameterReader factors(const Architecture& tuned, const ParameterReader& base) const;
  std::string fingerprint() const;

 private:
  Path folder_;
  std::string base_model_;
  std::optional<BaseRecord> base_record_;
  int64_t rank_ = 0;
  double alpha_ = 0;
  std::vector<std::string> targets_;  // empty if a pattern picks them
};

// The text of kAdapterConfigFile.
std::string adapter_config(const Architecture& tuned, const std::string& base_model);

}  // namespace stoker
