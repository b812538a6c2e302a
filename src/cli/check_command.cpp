#include <sstream>

#include "base/console.h"
#include "base/error.h"
#include "check/check.h"
#include "cli/commands.h"
#include "cli/device.h"
#include "cli/setting_values.h"
#include "train/probe.h"

namespace stoker {
namespace {

void store_for_plans(Backend& backend, const CheckReport& report) {
  Measurements measurements = {.threads = report.device.threads, .copy_rate = report.ceilings.copy_bytes_per_second};
  for (const MatmulCeiling& matmul : report.ceilings.matmuls) {
    measurements.products[precision_named(name_of(matmul.dtype))] = matmul.flops_per_second;
  }
  // On a GPU, waiting for each op would take longer than many of them do.
  if (report.device.kind == "cpu") {
    measurements.timings = time_ops_in_steps(backend);
  }
  try {
    notice("the measurements are in {}, for `stoker plan --device {}`.",
           store_measurements(report.device, measurements).string(), report.device.kind);
  } catch (const Error& error) {
    warn("the measurements are not stored: {}", error.what());
  }
}

void choose_part(CheckOptions& options) {
  const std::string value = environment("STOKER_CHECK_PART");
  if (value.empty()) {
    return;
  }
  std::istringstream words(value);
  int part = 0;
  char slash = 0;
  words >> part >> slash >> options.parts;
  if (words.fail() || !words.eof() || slash != '/' || part < 1 || part > options.parts) {
    refuse("STOKER_CHECK_PART is \"{}\"; write it as in 2/4, for the second of four parts.", value);
  }
  options.part = part - 1;
}

}  // namespace

int check_command(const Request& request) {
  const Settings settings = with_defaults(request.settings);
  CheckOptions options = {.op = settings.op.value_or(""), .model_shapes = *settings.model_shapes};
  choose_part(options);
  const std::unique_ptr<Backend> backend = open_device(settings);
  const CheckReport report = check_device(*backend, options);
  print_result(*settings.json ? render_json(report) : render_table(report));
  if (report.passed() && !settings.op && options.parts == 1 && !report.ceilings.stand_in) {
    store_for_plans(*backend, report);
  }
  return report.passed() ? 0 : 1;
}

}  // namespace stoker
