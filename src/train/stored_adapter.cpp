#include "train/stored_adapter.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/error.h"
#include "io/hub.h"
#include "io/json.h"
#include "io/safetensors.h"

namespace stoker {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kPrefix = "base_model.model.";

// Those that are read, and those that change nothing once the factors exist. Dropout is ignored as a model's is.
bool is_harmless(std::string_view key) {
  constexpr std::string_view kKeys[] = {
      "peft_type",        "r",          "lora_alpha",     "use_rslora",    "target_modules",  "base_model_name_or_path",
      "revision",         "task_type",  "inference_mode", "peft_version",  "auto_mapping",    "fan_in_fan_out",
      "lora_dropout",     "eva_config", "runtime_config", "megatron_core", "exclude_modules", "qalora_group_size",
      "init_lora_weights"};
  return std::ranges::count(kKeys, key) > 0;
}

void refuse_other_options(const Json& config, const std::string& origin) {
  if (config.value("peft_type", Json()) != "LORA") {
    refuse("{}: `peft_type` is {}, and Stoker has only \"LORA\".", origin, config.value("peft_type", Json()).dump());
  }
  if (!config.value("target_parameters", Json()).empty()) {
    refuse("{}: `target_parameters` adapts experts or routers, which in Stoker take no adapter.", origin);
  }
  for (const auto& [key, value] : config.items()) {
    if (!is_harmless(key) && !value.empty() && value != false && value != "none") {
      refuse("{}: `{}` is {:.100}, an option of PEFT that Stoker lacks.", origin, key, value.dump());
    }
  }
  if (const Json task = config.value("task_type", Json()); !task.is_null() && task != "CAUSAL_LM") {
    refuse("{}: `task_type` is {:.100}, and Stoker's adapters are for \"CAUSAL_LM\".", origin, task.dump());
  }
  const Json start = config.value("init_lora_weights", Json());
  if (start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal") {
    refuse("{}: `init_lora_weights` is {:.100}, which also changes the base. Save it from PEFT as a plain LoRA.",
           origin, start.dump());
  }
}

double positive_in(const Json& config, const char* key, const std::string& origin) {
  constexpr double kDefault = 8;
  const Json value = config.value(key, Json(kDefault));
  if (!value.is_number() || !(value.get<double>() > 0 && value.get<double>() <= Tuning::kMostAlpha)) {
    refuse("{}: `{}` must be a positive number, and not {:.100}.", origin, key, value.dump());
  }
  return value.get<double>();
}

std::string text_in(const Json& config, const char* key) {
  const Json value = config.value(key, Json());
  return value.is_string() ? value.get<std::string>() : "";
}

// The base's tensor that PEFT has saved under this name, if any.
std::optional<ParameterSpec> original_of(std::string name, const Architecture& architecture) {
  if (name.find(".lora_") != std::string::npos || !name.starts_with(kPrefix)) {
    return std::nullopt;
  }
  name.erase(0, kPrefix.size());
  if (const size_t at = name.find(".base_layer"); at != std::string::npos) {
    name.erase(at, name.rfind('.') - at);
  }
  const WeightNames& names = architecture.weight_names();
  for (const StoredTensor& tensor : architecture.stored_tensors()) {
    if (tensor.name == (name == names.tied_head ? names.tied_embedding : name)) {
      return tensor.parameter;
    }
  }
  return std::nullopt;
}

void check_copy(const SafetensorsReader& file, const StoredInfo& copy, const ParameterSpec& head,
                const ParameterReader& base) {
  // A copy in 16 bits has been rounded.
  constexpr float kRounding = 0x1p-8F;
  bool is_same = copy.dtype && copy.shape == std::vector{head.rows, head.columns};
  std::vector<float> theirs;
  std::vector<float> ours;
  for (int64_t first = 0; first < head.elements() && is_same; first += kPieceElements) {
    theirs.resize(std::min(kPieceElements, head.elements() - first));
    ours.resize(theirs.size());
    file.read(copy.name, first, theirs);
    base(head, {{first, std::ssize(ours)}}, ours);
    is_same = std::ranges::equal(
        theirs, ours, [](float a, float b) { return std::fabs(a - b) <= kRounding * std::fabs(b) + 0x1p-24F; });
  }
  if (!is_same) {
    refuse("{} holds {}, which is not that of this --model. Stoker's adapters change linear layers only.",
           file.path().string(), copy.name);
  }
}

// PEFT takes a short name such as up_proj to mean the experts too, so a model with both gets every name in full.
std::vector<std::string> target_modules_of(const Architecture& tuned) {
  const std::set<std::string>& modules = tuned.tuning().modules;
  const auto is_of_mlp = [](const std::string& name) { return name.find(".mlp.") != std::string::npos; };
  if (!tuned.experts() || std::ranges::none_of(modules, is_of_mlp)) {
    return targets_for(tuned.linear_modules(), modules);
  }
  std::vector<std::string> names;
  for (const StoredTensor& tensor : tuned.adapter_tensors()) {
    if (const size_t end = tensor.name.find(".lora_A."); end != std::string::npos) {
      names.push_back(tensor.name.substr(0, end).substr(std::string_view(kPrefix).size()));
    }
  }
  return names;
}

}  // namespace

std::string BaseRecord::json() const {
  return Json({{"signature", signature}, {"seed", seed}}).dump(2) + "\n";
}

std::string signature_of(const Architecture& architecture, const ParameterReader& base) {
  constexpr int64_t kSample = 256;
  Hasher hasher;
  for (const ParameterSpec& parameter : architecture.parameters()) {
    std::vector<float> values(std::min(kSample, parameter.elements()));
    base(parameter, {{0, std::ssize(values)}}, values);
    hasher.add({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
  }
  return hasher.digest();
}

bool holds_adapter(const Path& folder) {
  std::error_code absent;
  return std::filesystem::is_regular_file(folder / kAdapterConfigFile, absent);
}

StoredAdapter::StoredAdapter(Path folder) : folder_(std::move(folder)) {
  if (!holds_adapter(folder_)) {
    refuse(
        "{} has no {}. --adapter takes a PEFT folder on this machine, and `stoker export` makes one of a checkpoint.",
        folder_.string(), kAdapterConfigFile);
  }
  if (std::error_code absent; std::filesystem::exists(folder_ / kBaseRecordFile, absent)) {
    const Json record = read_json(folder_ / kBaseRecordFile);
    if (!record.is_object() || !record.value("seed", Json()).is_number_unsigned()) {
      refuse("{} is damaged. Remove it.", (folder_ / kBaseRecordFile).string());
    }
    base_record_ = {text_in(record, "signature"), record.at("seed")};
  }
  const std::string origin = (folder_ / kAdapterConfigFile).string();
  const Json config = read_json(origin);
  if (!config.is_object()) {
    refuse("{} must hold a JSON object.", origin);
  }
  refuse_other_options(config, origin);
  const double rank = positive_in(config, "r", origin);
  if (rank != std::floor(rank) || rank > Tuning::kMostRank) {
    refuse("{}: `r` must be a whole number up to {}.", origin, Tuning::kMostRank);
  }
  rank_ = static_cast<int64_t>(rank);
  // Rank-stabilized LoRA divides by the root of the rank, which comes to another alpha.
  alpha_ =
      positive_in(config, "lora_alpha", origin) * (config.value("use_rslora", Json()) == true ? std::sqrt(rank) : 1);
  base_model_ = text_in(config, "base_model_name_or_path");
  if (!text_in(config, "revision").empty() && looks_like_hub_id(base_model_)) {
    base_model_ += "@" + text_in(config, "revision");
  }
  if (const Json targets = config.value("target_modules", Json()); targets.is_array()) {
    for (const Json& target : targets) {
      targets_.push_back(target.is_string() ? target.get<std::string>() : target.dump());
    }
  }
  if (!config.value("exclude_modules", Json()).empty()) {
    targets_.clear();
  }
  if (std::error_code absent; !std::filesystem::is_regular_file(folder_ / kAdapterWeightsFile, absent)) {
    refuse("{} has no {}. Stoker reads no pickle: save the adapter again from PEFT.", folder_.string(),
           kAdapterWeightsFile);
  }
}

bool StoredAdapter::was_trained_on_another(const Architecture& architecture, const ParameterReader& base) const {
  return base_record_ && base_record_->signature != signature_of(architecture, base);
}

Tuning StoredAdapter::tuning_for(const Architecture& base) const {
  const SafetensorsReader file(folder_ / kAdapterWeightsFile);
  Tuning tuning = {rank_, alpha_};
  for (const LinearModule& module : base.linear_modules()) {
    const auto is_target = [&](const std::string& target) { return module.is_picked_by(target); };
    // Among layers with experts, only some have a dense MLP.
    const auto has_factor = [&](int layer) {
      return file.find(fmt::format("{}{}.lora_A.weight", kPrefix, name_in_layer(module.name, layer))) != nullptr;
    };
    if (std::ranges::any_of(std::views::iota(0, base.layers()), has_factor) ||
        std::ranges::any_of(targets_, is_target)) {
      tuning.modules.insert(module.name);
    }
  }
  std::set<std::string> unused;
  for (const StoredInfo& stored : file.tensors()) {
    unused.insert(stored.name);
  }
  const std::vector<StoredTensor> tensors = base.with_tuning(tuning).adapter_tensors();
  for (const StoredTensor& tensor : tensors) {
    unused.erase(tensor.name);
  }
  std::erase_if(unused, [&](const std::string& name) { return original_of(name, base).has_value(); });
  for (const std::string& name : unused) {
    if (name.find(".lora_embedding_") != std::string::npos) {
      refuse("{} holds {}, an adapter on an embedding, which Stoker lacks.", file.path().string(), name);
    }
  }
  if (!unused.empty() || tensors.empty()) {
    refuse(
        "{} holds {}. Is the --model its base, and does it adapt the same layers in every block?", file.path().string(),
        unused.empty() ? "no factor" : fmt::format("the tensor {}, which has no place in the model", *unused.begin()));
  }
  for (const StoredTensor& tensor : tensors) {
    const StoredInfo* stored = file.find(tensor.name);
    if (stored == nullptr || stored->shape != tensor.shape) {
      refuse("{} lacks the tensor {} of the shape [{}], which this --model and its `r` call for.", file.path().string(),
             tensor.name, fmt::join(tensor.shape, ", "));
    }
  }
  return tuning;
}

ParameterReader StoredAdapter::factors(const Architecture& tuned, const ParameterReader& base) const {
  const SafetensorsReader file(folder_ / kAdapterWeightsFile);
  for (const StoredInfo& stored : file.tensors()) {
    if (const std::optional<ParameterSpec> original = original_of(stored.name, tuned)) {
      check_copy(file, stored, *original, base);
    }
  }
  return StoredWeights(file.path(), tuned.adapter_tensors()).reader();
}

std::string StoredAdapter::fingerprint() const {
  return hash_file(folder_ / kAdapterWeightsFile);
}

std::string adapter_config(const Architecture& tuned, const std::string& base_model) {
  const Tuning& tuning = tuned.tuning();
  const std::vector<LinearModule> modules = tuned.linear_modules();
  const size_t revision = looks_like_hub_id(base_model) ? base_model.find('@') : std::string::npos;
  const Json config = {
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"base_model_name_or_path", base_model.substr(0, revision)},
      {"revision", revision == std::string::npos ? Json() : Json(base_model.substr(revision + 1))},
      {"r", tuning.rank},
      {"lora_alpha", tuning.alpha == std::floor(tuning.alpha) ? Json(std::llround(tuning.alpha)) : Json(tuning.alpha)},
      {"target_modules", target_modules_of(tuned)},
      {"fan_in_fan_out", std::ranges::any_of(modules,
                                             [&](const LinearModule& module) {
                                               return module.transposed && tuning.modules.contains(module.name);
                                             })},
      {"lora_dropout", 0.0},
      {"bias", "none"},
      {"inference_mode", true}};
  return config.dump(2) + "\n";
}

}  // namespace stoker
