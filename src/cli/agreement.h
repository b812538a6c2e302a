#pragma once

#include <string>

#include "runtime/job.h"

// Keeps the ranks of a command in step, and all of them make these calls. Ranks that differed in what they run would
// hang, or train something that nobody asked for.

namespace stoker {

// Refuses a rank whose lines are not those of rank 0, and names the first that differs.
void check_same_lines(Job& job, const std::string& lines);

// Refuses a rank that runs another build of the program.
void check_same_build(Job& job);

}  // namespace stoker
