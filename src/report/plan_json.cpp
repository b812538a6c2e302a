#include <algorithm>

#include "report/axes.h"
#include "report/plan_output.h"

namespace stoker {
namespace {

JsonObject layout_json(const Planned& planned, const Plan& plan) {
  const Recompute& recompute = plan.choice.recompute;
  return axes_json(plan.layout())
      .integer("micro_batch", plan.choice.micro_batch)
      .string("recompute", name_of(recompute.kind))
      .number("recompute_blocks",
              recompute.blocks == Recompute::kAllBlocks ? std::optional<double>() : recompute.blocks)
      .string("offload", name_of(plan.choice.offload))
      .string("precision", name_of(planned.workload.options.precision));
}

JsonObject breakdown_json(const Plan& plan) {
  JsonObject json;
  for (const Portion& portion : time_portions(plan)) {
    std::string name(portion.name);
    std::ranges::replace(name, '-', '_');
    json.number(name, portion.amount);
  }
  return json;
}

JsonObject assumptions_json(const Machine& machine, const Bill& bill) {
  const Rates& rates = machine.rates;
  JsonObject json;
  json.number("price", rates.price)
      .string("price_origin", rates.price_origin)
      .number("kwh_price", rates.kwh_price)
      .number("gpu_watts", rates.gpu_watts)
      .number("host_watts", rates.host_watts)
      .number("pue", rates.pue)
      .integer("save_every", bill.save_every)
      .number("storage_speed", bill.storage_rate)
      .number("failure_time", rates.failure_seconds)
      .number("restart_time", rates.restart_seconds);
  if (!machine.is_here()) {
    json.integer("gpus_per_node", machine.gpus_per_node)
        .number("network", machine.card->network_rate * 8 / 1e9)
        .integer("host_memory", machine.card->host_bytes);
  }
  return json;
}

JsonObject json_of(const Planned& planned, const Plan& plan) {
  constexpr double kDay = 86400;
  const Bill& bill = plan.bill;
  return JsonObject()
      .string("model", planned.model)
      .integer("parameters", planned.parameters)
      .integer("active_parameters", planned.active_parameters)
      .integer("trained_parameters", planned.trained_parameters)
      .number("flops_per_token", plan.flops_per_token)
      .integer("tokens", planned.tokens_of(plan))
      .integer("steps", bill.steps)
      .integer("seq_len", planned.workload.options.shape.length)
      .integer("batch_size", plan.arrangement.batch_size)
      .string("gpu", planned.machine.name)
      .integer("gpus", plan.gpus())
      .boolean("fits", plan.fits())
      .boolean("trains", planned.trains())
      .object("layout", layout_json(planned, plan))
      .object("memory", plan.memory.json())
      .integer("device_bytes", plan.room.bytes)
      .integer("host_bytes", plan.memory.host)
      .integer("checkpoint_bytes", planned.workload.checkpoint_bytes)
      .number("step_seconds", plan.seconds)
      .number("step_seconds_untuned", plan.seconds_as_train_runs)
      .object("step_breakdown", breakdown_json(plan))
      .number("tokens_per_s", planned.tokens_per_s(plan))
      .number("mfu", planned.mfu(plan))
      .number("days", bill.days())
      .object("days_breakdown", JsonObject()
                                    .number("steps", bill.training_seconds / kDay)
                                    .number("saves", bill.saving_seconds / kDay)
                                    .number("failures", bill.failure_seconds / kDay))
      .number("gpu_hours", bill.gpu_hours)
      .number("kwh", bill.kwh)
      .object("cost", JsonObject().number("cloud", bill.cloud).number("electricity", bill.electricity));
}

JsonObject json_of(const Planned& planned) {
  constexpr const char* kLimits[] = {"none", "memory", "host_memory", "gpus", "batch", "scale", "budget"};
  return json_of(planned, planned.plan())
      .string("limit", kLimits[static_cast<int>(planned.answer.limit)])
      .string("conclusion", conclusion_of(planned))
      .object("assumptions", assumptions_json(planned.machine, planned.plan().bill));
}

}  // namespace

std::string plan_json(const std::vector<Planned>& cards) {
  const Planned& best = cards.front();
  std::vector<JsonObject> alternatives;
  for (const Planned& card : std::span(cards).subspan(1)) {
    alternatives.push_back(json_of(card));
  }
  for (const Plan& plan : best.answer.runners_up) {
    alternatives.push_back(json_of(best, plan));
  }
  if (best.answer.remedy) {
    alternatives.push_back(json_of(best, *best.answer.remedy));
  }
  return json_of(best).objects("alternatives", alternatives).text() + "\n";
}

std::string serving_json(const Served& served) {
  JsonObject formats;
  for (const ServingFormat& format : served.serving.formats) {
    JsonObject json;
    json.integer("weights", format.weights)
        .integer("kv_cache", format.cache)
        .integer("total", format.total())
        .integer("rule_of_thumb", format.rule_of_thumb);
    if (!served.gpu.empty()) {
      json.integer("gpus", served.gpus_for(format));
    }
    formats.object(format.name, json);
  }
  JsonObject json;
  json.string("model", served.model)
      .integer("parameters", served.parameters)
      .integer("active_parameters", served.active_parameters)
      .integer("batch_size", served.serving.sequences)
      .integer("seq_len", served.serving.length);
  if (!served.gpu.empty()) {
    const int64_t needed = served.gpus_for(served.serving.formats[served.chosen]);
    json.string("gpu", served.gpu)
        .integer("gpus", served.gpus.value_or(needed))
        .boolean("fits", needed <= (served.is_slice ? 1 : served.gpus.value_or(needed)));
  }
  return json.object("inference", formats).text() + "\n";
}

}  // namespace stoker
