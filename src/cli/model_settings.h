#pragma once

#include <string>
#include <string_view>

#include "cli/settings.h"
#include "io/files.h"
#include "models/architecture.h"

// What the `model` setting names, and which other settings that model can take.

namespace stoker {

void require_model(const Settings& settings);

// A run's folder stands for the model that it made. Refuses a checkpoint, and a run that has not finished.
std::string model_named(const std::string& name);
// Warns of a run's model or adapter if that run has gone on since it wrote them.
void warn_if_outdated(const Path& model);

// From the config alone.
Architecture architecture_of(const Settings& settings);

// Refuses a length past the positions that a model has learned, and warns of one past what it has seen.
void check_length(const Architecture& architecture, int64_t length, std::string_view what);
// Holds the length, the settings of experts and the `recompute-blocks` that are given against the model.
void check_model_settings(const Architecture& architecture, const Settings& settings);

}  // namespace stoker
