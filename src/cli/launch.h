#pragma once

#include "cli/commands.h"

namespace stoker {

// Runs the command as `ranks` processes on this machine, and stands in for them: it passes signals on, and returns
// their exit status. None of them outlives it.
int launch_ranks(const Command& command, const Request& request);

}  // namespace stoker
