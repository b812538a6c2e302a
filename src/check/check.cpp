#include "check/check.h"

#include <algorithm>

#include "base/console.h"
#include "base/error.h"
#include "base/names.h"
#include "check/trial.h"

namespace stoker {
namespace {

std::vector<checking::Case> choose_cases(const DeviceInfo& device, const CheckOptions& options) {
  if (options.model_shapes && device.kind == "cuda-host") {
    refuse("model shapes would take hours on cuda-host, and its times say nothing of a GPU; use cuda or cpu");
  }
  // Models are timed in the type that they would train in, with a micro-batch that fills the device.
  const int64_t tokens = !options.model_shapes ? 0 : (device.kind == "cpu" ? 1024 : 8192);
  std::vector<checking::Case> cases;
  for (const Precision precision : {Precision::fp32, Precision::bf16, Precision::fp16}) {
    for (checking::Case& test : checking::all_cases(dtype_of(precision), device.automatic == precision ? tokens : 0)) {
      if (device.has(precision) && device.has(test.needs)) {
        cases.push_back(std::move(test));
      }
    }
  }
  const std::string wanted = to_lower(options.op);
  std::erase_if(cases,
                [&](const checking::Case& test) { return test.op->name().find(wanted) == std::string_view::npos; });
  if (cases.empty()) {
    const std::vector<std::string> ops = checked_ops();
    if (std::ranges::any_of(ops, [&](const std::string& op) { return op.find(wanted) != std::string::npos; })) {
      refuse("{} has no format that needs an op with \"{}\" in its name", device.name, options.op);
    }
    refuse("no op has \"{}\" in its name; did you mean {}?", options.op, nearest_name(options.op, ops));
  }
  std::erase_if(cases, [&](const checking::Case& test) { return test.model_shape != options.model_shapes; });
  if (cases.empty()) {
    refuse("no op with \"{}\" in its name has a case at a model's shape; leave out --model-shapes", options.op);
  }
  std::vector<checking::Case> own;
  for (size_t index = options.part; index < cases.size(); index += options.parts) {
    own.push_back(std::move(cases[index]));
  }
  if (own.empty()) {
    refuse("STOKER_CHECK_PART asks for part {} of only {} cases", options.part + 1, cases.size());
  }
  return own;
}

}  // namespace

int64_t CheckReport::failed_cases() const {
  return std::count_if(cases.begin(), cases.end(), [](const CaseResult& result) { return !result.passed(); });
}

std::vector<std::string> checked_ops() {
  std::vector<std::string> names;
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (const checking::Case& test : checking::all_cases(dtype)) {
      if (std::find(names.begin(), names.end(), test.op->name()) == names.end()) {
        names.emplace_back(test.op->name());
      }
    }
  }
  return names;
}

std::vector<CaseResult> check_ops(Backend& backend, const CheckOptions& options) {
  const std::vector<checking::Case> cases = choose_cases(backend.info(), options);
  std::vector<CaseResult> results;
  LiveLine progress;
  for (size_t i = 0; i < cases.size(); ++i) {
    if (progress.due()) {
      progress.show(
          fmt::format("checking {} in {}: {}%", cases[i].op->name(), name_of(cases[i].dtype), 100 * i / cases.size()));
    }
    for (CaseResult& result : checking::run_case(backend, cases[i])) {
      results.push_back(std::move(result));
    }
  }
  return results;
}

CheckReport check_device(Backend& backend, const CheckOptions& options) {
  return {backend.info(), check_ops(backend, options), measure_ceilings(backend)};
}

}  // namespace stoker
