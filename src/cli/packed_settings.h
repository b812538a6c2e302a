#pragma once

#include <string>
#include <string_view>

#include "cli/commands.h"

// Settings as bytes, exactly, for another process of the same program.

namespace stoker {

std::string pack_settings(const Settings& settings);
Settings unpack_settings(std::string_view bytes);

// Its settings, and which of them came from flags and from a run's own file.
std::string pack_request(const Request& request);
Request unpack_request(std::string_view bytes);

}  // namespace stoker
