#pragma once

#include "cli/commands.h"
#include "ir/mesh.h"
#include "models/architecture.h"

namespace stoker {

// For the process that is about to start `ranks` others: refuses a layout that cannot work, as far as that can be known
// without the weights and without tokenizing. The ranks check again, and all that is left.
void check_before_launch(const Request& request, const Command& command);

// The settings as given, with the ranks of the request's job, once they have passed the same checks. All ranks call it.
Settings settings_on_job(const Request& request, unsigned command);

// Raises a derived batch-size to the next that the layout can share. `settings` must have their defaults and seq-len.
void round_batch(Settings& settings);

// The layout of settings whose sizes are all known. One that cannot work is refused, with the nearest that can.
Layout choose_layout(const Settings& settings, const Architecture& architecture, bool resumed);

}  // namespace stoker
