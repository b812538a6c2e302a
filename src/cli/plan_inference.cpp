#include "cli/plan_inference.h"

#include <algorithm>

#include "base/error.h"
#include "cli/model_settings.h"
#include "cli/plan_machine.h"
#include "cli/plan_subject.h"
#include "cli/setting_values.h"
#include "report/plan_output.h"

namespace stoker {
namespace {

// A run file may be one for training, so of its keys only those of `plan` itself are held against it.
void refuse_what_has_no_effect(const Request& request) {
  constexpr std::string_view kRead[] = {"inference", "model", "tokenizer", "seq-len",      "batch-size", "precision",
                                        "gpu",       "gpus",  "catalogue", "memory-limit", "device",     "json"};
  for (const Setting& setting : setting_table()) {
    const bool is_given = is_set(setting, (setting.commands & kTrain) != 0 ? request.flags : request.settings);
    if (is_given && std::ranges::count(kRead, setting.name) == 0) {
      refuse("--{} has no effect with --inference.", setting.name);
    }
  }
  const Settings& given = request.settings;
  if (!given.gpu && !given.device && (given.gpus || request.flags.memory_limit)) {
    refuse("--{} needs a --gpu or a --device with --inference.", given.gpus ? "gpus" : "memory-limit");
  }
}

size_t format_for(Precision precision) {
  if (is_scaled(precision)) {
    return precision == Precision::nvfp4 ? 3 : 2;
  }
  return dtype_of(precision) == DType::f32 ? 0 : 1;
}

}  // namespace

void plan_inference(const Request& request, const Settings& settings) {
  constexpr int64_t kUsualLength = 8192;
  refuse_what_has_no_effect(request);
  Settings without_data = settings;
  without_data.data.reset();
  without_data.val_data.reset();
  without_data.epochs.reset();
  require_model(settings);
  const Subject subject = read_subject(without_data).given;
  const Architecture& architecture = *subject.architecture;
  if (architecture.is_encoder()) {
    refuse("--inference sizes a decoder and its cache, and {} is an encoder.", subject.name);
  }
  const int64_t length = settings.seq_len.value_or(std::min(architecture.context_length(), kUsualLength));
  check_length(architecture, length, "--seq-len");

  const auto build = [&](const Shape& shape) { return architecture.build(shape); };
  Served served = {subject.name, architecture.parameter_count(), architecture.active_parameter_count(),
                   size_serving(build, settings.batch_size.value_or(1), length),
                   format_for(precision_named(settings.precision.value_or("bf16")))};
  if (settings.gpu || settings.device) {
    const Catalogue catalogue = catalogue_for(settings);
    const Machine machine = (settings.gpu ? hardware_of_card(catalogue.find(*settings.gpu), catalogue, settings)
                                          : hardware_here(catalogue, settings))
                                .machine;
    const Room room = machine.room(1);
    served.gpu = machine.name;
    served.gpu_bytes = room.bytes - room.reserve_for(0);
    if (served.gpu_bytes <= 0) {
      refuse("{}, which the reserve for libraries alone would fill.", room.description);
    }
    served.is_slice = machine.card && machine.card->is_slice;
    served.gpus = settings.gpus;
  }
  print_result(*settings.json ? serving_json(served) : serving_text(served));
}

}  // namespace stoker
