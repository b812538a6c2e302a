#pragma once

#include "cli/settings.h"
#include "train/model_source.h"
#include "train/stored_adapter.h"

namespace stoker {

// A `model` that is an adapter, or a run that made one, stands for that adapter and its base. An `adapter` without a
// `model` brings its base too.
void settle_adapter(Settings& settings);

// Its tokenizer and generation config go before the base's, unless another program saved them without a template.
void adopt_files_of(const StoredAdapter& adapter, ModelSource& base);

// Refuses a quantized base without an adapter, which can only be scored.
void require_something_to_train(const Settings& settings);

// What the settings ask of this model. With an adapter, they must not ask for anything that it is not.
Tuning tuning_of(const Settings& settings, const Architecture& base, const StoredAdapter* adapter);

// Fills in what was left to `tuning_of`, for the record of a run.
void record_tuning(const Architecture& tuned, Settings& settings);

// As in "LoRA of rank 8 and alpha 16 on q_proj and v_proj: 3.4M parameters, on a base in nf4".
std::string describe_tuning(const Architecture& tuned);

}  // namespace stoker
