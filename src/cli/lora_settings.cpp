#include "cli/lora_settings.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "base/names.h"
#include "base/precision.h"
#include "base/units.h"
#include "cli/run_folder.h"
#include "text/chat_files.h"

namespace stoker {
namespace {

Path adapter_in(const Path& folder) {
  return holds_run(folder) && holds_adapter(folder / "adapter") ? folder / "adapter" : folder;
}

std::vector<std::string> split_at_commas(const std::vector<std::string>& entries) {
  std::vector<std::string> names;
  for (std::string entry : entries) {
    std::ranges::replace(entry, ',', ' ');
    std::istringstream words(entry);
    for (std::string name; words >> name;) {
      names.push_back(to_lower(name) == "all" ? "all-linear" : to_lower(name));
    }
  }
  if (names.empty()) {
    refuse("--lora-targets is empty. Leave it out for all linear layers of the blocks.");
  }
  return names;
}

WeightCode code_of(const Settings& settings) {
  const std::string name = settings.quantize_base.value_or("none");
  if (name == "none") {
    return WeightCode::none;
  }
  if (settings.precision && is_scaled(precision_named(*settings.precision))) {
    refuse("--quantize-base {} and --precision {} would round each weight twice. Take one of them.", name,
           *settings.precision);
  }
  return name == "nf4" ? WeightCode::nf4 : WeightCode::int8;
}

void check_against_adapter(const Settings& settings, const Tuning& wanted, const Tuning& stored) {
  for (const auto& [flag, differs] : {std::pair{"--lora-rank", settings.lora_rank && wanted.rank != stored.rank},
                                      {"--lora-alpha", settings.lora_alpha && wanted.alpha != stored.alpha},
                                      {"--lora-targets", settings.lora_targets && wanted.modules != stored.modules}}) {
    if (differs) {
      refuse(
          "{} is not that of the --adapter, which has rank {} and alpha {}, and cannot change. Leave it out, or if it "
          "is that of a run in --out, take another --out.",
          flag, stored.rank, stored.alpha);
    }
  }
}

}  // namespace

void settle_adapter(Settings& settings) {
  if (settings.model && holds_adapter(adapter_in(*settings.model)) &&
      !std::filesystem::exists(Path(*settings.model) / "config.json")) {
    if (settings.adapter) {
      refuse("--model {} is an adapter, and there is an --adapter too. Give the base as --model.", *settings.model);
    }
    settings.adapter = std::exchange(settings.model, std::nullopt);
  }
  if (!settings.adapter) {
    return;
  }
  const StoredAdapter adapter(adapter_in(*settings.adapter));
  settings.adapter = std::filesystem::canonical(adapter.folder()).string();
  const Path base = adapter.base_model();
  if (!settings.model && (base.empty() || (base.is_absolute() && !std::filesystem::exists(base)))) {
    refuse("the adapter {} {}. Give that as --model, and this as --adapter.", *settings.adapter,
           base.empty() ? "does not name its base" : fmt::format("has lost its base {}", base.string()));
  }
  settings.model = settings.model.value_or(adapter.base_model());
}

void adopt_files_of(const StoredAdapter& adapter, ModelSource& base) {
  const std::string own = base.tokenizer;
  base.adopt_files_of(adapter.folder());
  if (!own.empty() && !adapter.base_record() && !read_chat_files(adapter.folder()).standard) {
    base.tokenizer = own;
  }
}

void require_something_to_train(const Settings& settings) {
  if (settings.quantize_base.value_or("none") != "none" && settings.lora_rank.value_or(0) == 0 && !settings.adapter) {
    refuse("--quantize-base freezes the model, and so needs --lora-rank to have something to train.");
  }
}

Tuning tuning_of(const Settings& settings, const Architecture& base, const StoredAdapter* adapter) {
  Tuning tuning = {.rank = settings.lora_rank.value_or(0), .base = code_of(settings)};
  if (tuning.rank == 0 && adapter == nullptr) {
    if (settings.lora_alpha || settings.lora_targets) {
      refuse("--{} has no effect without --lora-rank.", settings.lora_alpha ? "lora-alpha" : "lora-targets");
    }
    return tuning;
  }
  tuning.alpha = settings.lora_alpha.value_or(2 * static_cast<double>(tuning.rank));
  const std::vector<std::string> targets =
      split_at_commas(settings.lora_targets.value_or(std::vector<std::string>{"all"}));
  tuning.modules = pick_modules(base.linear_modules(), targets, base.experts().has_value());
  if (adapter == nullptr) {
    return tuning;
  }
  Tuning stored = adapter->tuning_for(base);
  check_against_adapter(settings, tuning, stored);
  stored.base = tuning.base;
  return stored;
}

void record_tuning(const Architecture& tuned, Settings& settings) {
  const Tuning& tuning = tuned.tuning();
  settings.lora_rank = tuning.rank;
  if (tuning.rank > 0) {
    settings.lora_alpha = tuning.alpha;
    settings.lora_targets = targets_for(tuned.linear_modules(), tuning.modules);
  }
}

std::string describe_tuning(const Architecture& tuned) {
  const Tuning& tuning = tuned.tuning();
  const std::string base = tuning.base == WeightCode::nf4 ? ", on a base in nf4" : ", on a base in int8";
  return fmt::format("LoRA of rank {} and alpha {} on {}: {} parameters{}", tuning.rank, tuning.alpha,
                     list_names(targets_for(tuned.linear_modules(), tuning.modules), "and"),
                     format_count(static_cast<double>(tuned.trained_parameter_count())),
                     tuning.base == WeightCode::none ? "" : base);
}

}  // namespace stoker
