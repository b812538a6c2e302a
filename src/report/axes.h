#pragma once

#include <string>

#include "io/json_object.h"
#include "ir/mesh.h"

namespace stoker {

// What a plan's `layout` and a summary's both begin with.
JsonObject axes_json(const Layout& layout);

// As in "dp 2 x tp 4, ep 2", or "1 rank".
std::string axes_text(const Layout& layout);

}  // namespace stoker
