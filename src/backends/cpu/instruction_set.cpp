#include "backends/cpu/instruction_set.h"

#include <hwy/targets.h>

#include "backends/cpu/amx.h"

namespace stoker::cpu {
namespace {

std::string vector_instructions() {
  const int64_t best = hwy::SupportedAndGeneratedTargets().front();
  if (best == HWY_AVX3) {
    return "AVX-512";
  }
  return best == HWY_SCALAR || best == HWY_EMU128 ? "scalar code" : hwy::TargetName(best);
}

}  // namespace

std::string instruction_set() {
  return vector_instructions() + (amx::is_usable() ? " and AMX" : "");
}

}  // namespace stoker::cpu
