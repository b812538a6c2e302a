#include "report/planned.h"

#include <fmt/format.h>

#include <cmath>

#include "base/units.h"
#include "report/axes.h"
#include "report/figures.h"

namespace stoker {
namespace {

std::string size_text(int64_t bytes) {
  return format_bytes(static_cast<double>(bytes));
}

std::string count_text(int64_t count) {
  return format_count(static_cast<double>(count));
}

std::string layout_in_full(const Plan& plan) {
  const Layout& layout = plan.layout();
  const Recompute& recompute = plan.choice.recompute;
  std::string text = axes_text(layout);
  text += layout.virtual_stages > 1 ? fmt::format(", virtual-stages {}", layout.virtual_stages) : "";
  text += layout.tp > 1 && !layout.sequence_parallel ? ", no-sequence-parallel" : "";
  text += layout.replicas() > 1 ? fmt::format(", zero {}", layout.zero) : "";
  text += fmt::format(", micro-batch {}, recompute {}", plan.choice.micro_batch, name_of(recompute.kind));
  text += recompute.blocks != Recompute::kAllBlocks ? fmt::format(", recompute-blocks {}", recompute.blocks) : "";
  return text + fmt::format(", offload {}", name_of(plan.choice.offload));
}

std::string layout_in_brief(const Plan& plan) {
  const Layout& layout = plan.layout();
  std::string text = axes_text(layout);
  text += layout.zero > 1 ? fmt::format(", zero {}", layout.zero) : "";
  text += plan.choice.recompute.kind != RecomputeKind::none ? ", recompute" : "";
  return text + (plan.choice.offload != Offload{} ? ", offload" : "");
}

std::string devices_of(const Planned& planned, const Plan& plan) {
  if (!planned.machine.is_here()) {
    return fmt::format("{} x {}", format_whole(plan.gpus()), planned.machine.device.name);
  }
  const DeviceInfo& device = planned.machine.device;
  const std::string threads =
      device.threads > 0 ? fmt::format(" of {} thread{}", device.threads, device.threads == 1 ? "" : "s") : "";
  return fmt::format("{} rank{}{} on this {}", plan.gpus(), plan.gpus() == 1 ? "" : "s", threads, device.name);
}

std::string time_and_money(const Plan& plan) {
  return format_span(plan.bill.seconds()) + (plan.bill.cloud ? " and " + format_money(plan.bill.cloud) : "");
}

std::string what_was_asked(const Planned& planned) {
  const Question& question = planned.question;
  const std::string deadline = question.deadline ? format_span(*question.deadline) : "";
  if (question.budget) {
    return fmt::format("It is {} a budget of {}{}.",
                       planned.model_is_chosen ? "the largest compute-optimal model for" : "within",
                       format_money(question.budget), question.deadline ? " and " + deadline : "");
  }
  if (question.gpus) {
    return question.deadline ? fmt::format("That meets the deadline of {}.", deadline) : "";
  }
  return question.deadline ? fmt::format("These are the fewest GPUs that finish in {}.", deadline)
                           : "These are the fewest GPUs that it fits on.";
}

std::string limit_that_binds(const Planned& planned) {
  const Plan& plan = planned.plan();
  switch (planned.answer.limit) {
    case Limit::memory:
      return fmt::format("Memory binds: a rank needs {}, and {}.", size_text(plan.needed), plan.room.description);
    case Limit::host_memory:
      return fmt::format("Host memory binds: a rank would pin {}, and can pin {}{}.", size_text(plan.most_on_host),
                         size_text(plan.room.host_bytes), planned.machine.is_here() ? "" : " (see --host-memory)");
    case Limit::gpus:
      return planned.machine.is_here() ? "This machine's speed binds." : "The number of GPUs binds.";
    case Limit::batch:
      return fmt::format("The batch binds: {} sequences keep no more GPUs busy. Raise --batch-size.",
                         format_whole(plan.arrangement.batch_size));
    case Limit::scale:
      return fmt::format("Scale binds: more GPUs would fail too often, or be more than a job's {}.",
                         format_whole(planned.machine.most_gpus));
    default:
      return fmt::format(
          "The budget binds: it buys about {} tokens of this model.",
          format_count(static_cast<double>(planned.tokens_of(plan)) * *planned.question.budget / *plan.bill.cloud));
  }
}

std::string refusal_of(const Planned& planned) {
  const Plan& plan = planned.plan();
  const Question& question = planned.question;
  if (!plan.fits()) {
    return fmt::format("{} does not fit on {}.", planned.model,
                       question.gpus || planned.machine.most_gpus == 1
                           ? devices_of(planned, plan)
                           : "any number of " + planned.machine.device.name);
  }
  const std::string missed = planned.answer.limit == Limit::budget
                                 ? "the budget of " + format_money(question.budget)
                                 : "the deadline of " + format_span(*question.deadline);
  return fmt::format("{} misses {}: at best it takes {}, on {}.", planned.model, missed, time_and_money(plan),
                     devices_of(planned, plan));
}

// The share by which its steps would be longer, if that is worth saying.
std::optional<double> loss_on_stoker(const Planned& planned) {
  constexpr double kWorthSaying = 0.02;
  const double longer = planned.plan().seconds_as_train_runs / planned.plan().seconds - 1;
  return longer >= kWorthSaying && planned.trains() ? std::optional(longer) : std::nullopt;
}

std::string caveat_of(const Planned& planned) {
  const Bill& bill = planned.plan().bill;
  const Question& question = planned.question;
  const double factor = 1 + loss_on_stoker(planned).value_or(0);
  if (question.deadline && factor * bill.seconds() > *question.deadline) {
    return fmt::format(" Stoker itself may need {}.", format_span(factor * bill.seconds()));
  }
  if (question.budget && factor * bill.cloud.value_or(0) > *question.budget) {
    return fmt::format(" Stoker itself may need {}.", format_money(factor * bill.cloud.value_or(0)));
  }
  return "";
}

std::string remedy_of(const Planned& planned, const Plan& remedy) {
  const bool same_gpus = remedy.gpus() == planned.plan().gpus();
  return same_gpus ? fmt::format(" It fits with --offload {}, and then takes {}.", name_of(remedy.choice.offload),
                                 time_and_money(remedy))
                   : fmt::format(" {} GPU{} would do, with {}: {}.", format_whole(remedy.gpus()),
                                 remedy.gpus() == 1 ? "" : "s", layout_in_brief(remedy), time_and_money(remedy));
}

std::string remark_on(const Planned& card) {
  constexpr const char* kLimits[] = {"",         "does not fit", "does not fit", "too slow",
                                     "too slow", "too slow",     "over budget"};
  const std::string limit = kLimits[static_cast<int>(card.answer.limit)];
  if (!limit.empty() || !card.trains()) {
    return limit.empty() ? "plan only" : limit;
  }
  return loss_on_stoker(card) ? "+" + format_percent(loss_on_stoker(card)) : "";
}

}  // namespace

int64_t Planned::tokens_of(const Plan& some) const {
  return workload.steps ? *workload.steps * some.arrangement.batch_size * workload.options.shape.length
                        : workload.tokens;
}

double Planned::tokens_per_s(const Plan& some) const {
  return static_cast<double>(some.arrangement.batch_size * workload.options.shape.length) / some.seconds;
}

std::optional<double> Planned::mfu(const Plan& some) const {
  return peak_flops > 0 ? std::optional(some.flops_per_token * tokens_per_s(some) / (peak_flops * some.gpus()))
                        : std::nullopt;
}

std::string conclusion_of(const Planned& planned) {
  const Plan& plan = planned.plan();
  std::string text;
  if (planned.answer.limit == Limit::none) {
    text = fmt::format("{} fits on {}, and takes {}. {}", planned.model, devices_of(planned, plan),
                       time_and_money(plan), what_was_asked(planned));
    text += caveat_of(planned);
  } else {
    text = refusal_of(planned) + " " + limit_that_binds(planned);
  }
  if (const std::optional<Plan>& remedy = planned.answer.remedy) {
    text += remedy_of(planned, *remedy);
  }
  text.erase(text.find_last_not_of(' ') + 1);
  if (const int64_t usual = planned.workload.goal.batch_size; plan.arrangement.batch_size >= 2 * usual) {
    text += fmt::format(" So many GPUs need a batch of {}, where {} is usual, and the model may learn less from it.",
                        format_whole(plan.arrangement.batch_size), format_whole(usual));
  }
  return planned.trains() ? text : text + " `stoker train` cannot run on this card: it needs CUDA capability 7.5.";
}

std::string conclusion_of(const std::vector<Planned>& cards) {
  const Planned& best = cards.front();
  if (best.answer.limit != Limit::none) {
    return "No card meets this request. " + conclusion_of(best);
  }
  if (best.model_is_chosen) {
    return conclusion_of(best);
  }
  return fmt::format("{} is cheapest on {}, where a well-tuned engine takes {}.", best.model,
                     devices_of(best, best.plan()), time_and_money(best.plan()));
}

std::vector<Fact> run_facts(const Planned& planned) {
  const Plan& plan = planned.plan();
  const CompileOptions& options = planned.workload.options;
  const int64_t tokens = planned.tokens_of(plan);
  const std::string active = planned.active_parameters == planned.parameters
                                 ? ""
                                 : fmt::format(" ({} active)", count_text(planned.active_parameters));
  const std::string adapter = planned.trained_parameters == planned.parameters
                                  ? ""
                                  : fmt::format(" and an adapter of {}", count_text(planned.trained_parameters));
  return {{"Model", fmt::format("{} parameters{}, {} a token, {} in all", count_text(planned.parameters),
                                active + adapter, format_flop(plan.flops_per_token),
                                format_flop(plan.flops_per_token * static_cast<double>(tokens)))},
          {"Length", fmt::format("{} tokens{}, in {} step{} of {} x {}", count_text(tokens),
                                 planned.length_origin.empty() ? "" : " (" + planned.length_origin + ")",
                                 format_whole(plan.bill.steps), plan.bill.steps == 1 ? "" : "s",
                                 format_whole(plan.arrangement.batch_size), format_whole(options.shape.length))},
          {"Layout", fmt::format("{}, {}", layout_in_full(plan), name_of(options.precision))}};
}

std::vector<Fact> bill_facts(const Planned& planned) {
  const Plan& plan = planned.plan();
  const Bill& bill = plan.bill;
  std::string time =
      fmt::format("{} of steps, {} of saving", format_span(bill.training_seconds), format_span(bill.saving_seconds));
  time += bill.failures < 0.5 ? fmt::format(", {} risk of a failure", format_percent(-std::expm1(-bill.failures)))
                              : fmt::format(", {} lost to about {} failure{}", format_span(bill.failure_seconds),
                                            format_count(bill.failures), bill.failures < 1.5 ? "" : "s");
  const std::string hours = bill.gpu_hours < 100 ? fmt::format("{:.3g}", bill.gpu_hours) : format_count(bill.gpu_hours);
  const std::string rent = bill.cloud ? fmt::format(", {} to rent", format_money(bill.cloud)) : "";
  return {{"Time", time},
          {"Cost", fmt::format("{} {}-hours{}; {}, {} of electricity", hours,
                               planned.machine.device.kind == "cpu" ? "rank" : "GPU", rent, format_energy(bill.kwh),
                               format_money(bill.electricity))}};
}

std::string error_of(const Planned& planned) {
  const std::optional<double> longer = loss_on_stoker(planned);
  std::string text = planned.time_origin;
  if (planned.active_parameters < planned.parameters && planned.machine.card) {
    text +=
        " With experts, predictions are 21% off on average, and take the routing to be even. Under --ep, routing past "
        "--expert-capacity about triples the experts' traffic.";
  }
  if (longer) {
    text +=
        fmt::format(" Expect Stoker's steps to be {} longer; --engine stoker plans for that.", format_percent(longer));
  }
  return text;
}

std::vector<std::string> assumptions_of(const Planned& planned) {
  const Machine& machine = planned.machine;
  const Rates& rates = machine.rates;
  const Plan& plan = planned.plan();
  std::vector<std::string> flags;
  if (rates.price) {
    flags.push_back(fmt::format("--price {:.3g}{}", *rates.price,
                                rates.price_origin.empty() ? "" : " (" + rates.price_origin + ")"));
  }
  flags.push_back(fmt::format("--kwh-price {}", rates.kwh_price));
  flags.push_back(fmt::format("--gpu-watts {:.0f}", rates.gpu_watts));
  flags.push_back(fmt::format("--host-watts {:.0f}", rates.host_watts));
  flags.push_back(fmt::format("--pue {}", rates.pue));
  if (!machine.is_here()) {
    flags.push_back(fmt::format("--gpus-per-node {}", machine.gpus_per_node));
    flags.push_back(fmt::format("--network {:g}", machine.card->network_rate * 8e-9));
    flags.push_back(fmt::format("--host-memory {:.0f}GB", 1e-9 * static_cast<double>(machine.card->host_bytes)));
  }
  flags.push_back(fmt::format("--save-every {}", plan.bill.save_every));
  flags.push_back(fmt::format("--storage-speed {:g}GB", 1e-9 * plan.bill.storage_rate));
  flags.push_back(fmt::format("--failure-time {:g}h", rates.failure_seconds / 3600));
  flags.push_back(fmt::format("--restart-time {:g}m", rates.restart_seconds / 60));
  return flags;
}

Table table_of(const Planned& planned, const std::vector<Plan>& plans) {
  Table table = {{planned.machine.is_here() ? "ranks" : "GPUs", "layout", "memory", "MFU", "time", "cost"},
                 {},
                 {true, false, true, true, true, true}};
  for (const Plan& plan : plans) {
    table.rows.push_back({format_whole(plan.gpus()), layout_in_brief(plan), size_text(plan.needed),
                          format_percent(planned.mfu(plan)), format_span(plan.bill.seconds()),
                          format_money(plan.bill.cloud)});
  }
  return table;
}

Table table_of(const std::vector<Planned>& cards) {
  const bool sizes = cards.front().model_is_chosen;
  Table table = {{"gpu", "GPUs", sizes ? "parameters" : "layout", "time", "cost", "$/h", "as of", "Stoker"},
                 {},
                 {false, true, sizes, true, true, true, false, false}};
  for (const Planned& card : cards) {
    const Plan& plan = card.plan();
    const std::string& date = card.machine.card->price_date;
    const std::optional<double> price = card.machine.rates.price;
    table.rows.push_back({card.machine.name, format_whole(plan.gpus()),
                          sizes ? count_text(card.parameters) : layout_in_brief(plan), format_span(plan.bill.seconds()),
                          format_money(plan.bill.cloud), price ? fmt::format("{:.2f}", *price) : "-",
                          date.empty() ? "undated" : date.substr(0, 7), remark_on(card)});
  }
  return table;
}

std::vector<Portion> memory_portions(const Plan& plan) {
  const MemoryUse& use = plan.memory;
  std::vector<Portion> portions;
  for (const auto& [name, bytes] : {std::pair{"weights", use.weights},
                                    {"gradients", use.gradients},
                                    {"optimizer", use.optimizer},
                                    {"activations", use.activations},
                                    {"workspace", use.workspace},
                                    {"reserve", use.reserve}}) {
    portions.push_back({name, static_cast<double>(bytes)});
  }
  return portions;
}

std::vector<Portion> time_portions(const Plan& plan) {
  constexpr std::string_view kNames[] = {"matmul", "attention", "memory-bound", "communication",
                                         "bubble", "optimizer", "offload"};
  static_assert(std::size(kNames) == kActivities.size());
  std::vector<Portion> portions;
  portions.reserve(kActivities.size());
  for (const Activity activity : kActivities) {
    portions.push_back({kNames[static_cast<int>(activity)], plan.step.breakdown[activity]});
  }
  return portions;
}

}  // namespace stoker
