#pragma once

#include "cli/settings.h"
#include "models/architecture.h"
#include "plan/fit_search.h"

// How settings shape the program of a step, for `train` and `plan` alike. Of `fixed`, only what fitting could otherwise
// choose is read.

namespace stoker {

void add_optimizer_and_savings(CompileOptions& options, const Architecture& architecture, const Settings& settings,
                               const Settings& fixed);

FitGoal fit_goal_of(const Settings& settings, const Settings& fixed, const AdamWSettings& optimizer);

// Sets what fitting has chosen, but for `zero`, which belongs to the layout.
void record_choice(const FitChoice& choice, Settings& settings);

}  // namespace stoker
