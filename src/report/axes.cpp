#include "report/axes.h"

#include <fmt/format.h>

#include <vector>

namespace stoker {

JsonObject axes_json(const Layout& layout) {
  return JsonObject()
      .integer("ranks", layout.ranks())
      .integer("dp", layout.dp)
      .integer("tp", layout.tp)
      .integer("pp", layout.pp)
      .integer("cp", layout.cp)
      .integer("ep", layout.ep)
      .integer("virtual_stages", layout.virtual_stages)
      .integer("zero", layout.zero)
      .boolean("sequence_parallel", layout.sequence_parallel);
}

std::string axes_text(const Layout& layout) {
  std::vector<std::string> axes;
  for (const auto& [name, size] :
       {std::pair{"dp", layout.dp}, {"tp", layout.tp}, {"pp", layout.pp}, {"cp", layout.cp}}) {
    if (size > 1) {
      axes.push_back(fmt::format("{} {}", name, size));
    }
  }
  const std::string experts = layout.ep > 1 ? fmt::format(", ep {}", layout.ep) : "";
  return axes.empty() ? "1 rank" : fmt::format("{}{}", fmt::join(axes, " x "), experts);
}

}  // namespace stoker
