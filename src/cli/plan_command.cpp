#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>

#include "base/console.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/defaults.h"
#include "cli/device.h"
#include "cli/layout_rules.h"
#include "cli/lora_settings.h"
#include "cli/model_settings.h"
#include "cli/plan_emit.h"
#include "cli/plan_inference.h"
#include "cli/plan_machine.h"
#include "cli/setting_values.h"
#include "models/ladder.h"
#include "report/plan_output.h"

namespace stoker {
namespace {

// Without one, the most for the money would be a few GPUs for years.
constexpr double kDeadlineOfBudget = 90 * 86400;

void check_request(const Settings& settings) {
  if (settings.gpu && settings.device) {
    refuse("give either --gpu, to plan for a kind of card, or --device, to plan for this machine.");
  }
  if (settings.gpus && settings.ranks && settings.gpus != settings.ranks) {
    refuse("--gpus is {} and --ranks is {}, but each rank has one GPU. Give one of them.", *settings.gpus,
           *settings.ranks);
  }
  for (const auto& [flag, is_given] : {std::pair{"--gpus-per-node", settings.gpus_per_node.has_value()},
                                       {"--network", settings.network.has_value()},
                                       {"--host-memory", settings.host_memory.has_value()}}) {
    if (is_given && settings.device) {
      refuse("{} describes a cluster, so it needs --gpu in place of --device.", flag);
    }
  }
  if (settings.device && settings.engine == "tuned") {
    refuse("--device plans the run as Stoker would make it, so --engine tuned needs --gpu.");
  }
  if (!settings.gpu && !settings.device && (settings.price || settings.gpu_watts)) {
    refuse("--{} is that of one kind of card. Name it with --gpu.", settings.price ? "price" : "gpu-watts");
  }
  if (!settings.model && settings.budget && (settings.lora_rank > 0 || settings.lora_alpha || settings.lora_targets)) {
    refuse("--budget chooses a model to pre-train, and LoRA needs a --model.");
  }
  if (!settings.model && settings.budget && settings.has_length()) {
    refuse("--budget chooses the model and with it the length. Give a --model, or leave the length out.");
  }
}

// The axes of a layout stay open, where `train` would take 1.
Settings settings_to_plan(const Settings& given) {
  Settings settings = with_defaults(given);
  settings.tp = given.tp;
  settings.pp = given.pp;
  settings.cp = given.cp;
  settings.ep = given.ep;
  settings.virtual_stages = given.virtual_stages;
  settings.gpus = given.gpus ? given.gpus : given.ranks;
  if (settings.device && !settings.gpus) {
    settings.gpus = 1;
  }
  return settings;
}

// Why no layout at all is possible, in the words that `train` would use.
[[noreturn]] void refuse_layout(const Settings& settings, const Subject& subject, const Workload& workload) {
  Settings as_train = with_defaults(settings);
  as_train.seq_len = workload.options.shape.length;
  as_train.ranks = settings.gpus.value_or(*as_train.tp * *as_train.pp * *as_train.cp * *as_train.ep);
  const Model model = subject.architecture->build({});
  std::string obstacle = layout_obstacle(as_train, {.model = &model});
  if (const size_t at = obstacle.find("--ranks"); at != std::string::npos && !settings.device) {
    obstacle.replace(at, std::string_view("--ranks").size(), "--gpus");
  }
  refuse("no layout is possible: {}.{}",
         obstacle.empty() ? "these settings need more ranks than a job can have" : obstacle,
         settings.gpus && !settings.device ? " Without --gpus, it finds a number that will do." : "");
}

// Whoever fixes the GPUs and the micro-batch, and declines to recompute, asks whether that fits. If it does only by
// waiting for the host through much of the step, "yes" would mislead, so that is offered as a remedy.
bool would_crawl(const Planned& planned) {
  const FitGoal& goal = planned.workload.goal;
  const Plan& plan = planned.plan();
  const bool is_given = planned.question.gpus && goal.micro_batch && !goal.may_recompute &&
                        plan.choice.recompute.kind != RecomputeKind::full;
  return is_given && goal.may_offload && !planned.machine.is_here() &&
         plan.step.breakdown[Activity::offload] > plan.seconds / 3;
}

struct Found {
  Planned planned;
  Subject subject;
};

class Planner {
 public:
  explicit Planner(const Settings& settings) : settings_(settings), subjects_(read_subject(settings)) {}

  const Subjects& subjects() const { return subjects_; }

  Found plan(const Hardware& hardware, bool in_brief) const {
    return settings_.model ? plan(subjects_.given, hardware, in_brief) : largest_for_budget(hardware, in_brief);
  }

  Found plan(const Subject& subject, const Hardware& hardware, bool in_brief) const {
    const Architecture& architecture = *subject.architecture;
    auto [workload, length_origin] = workload_of(subject, hardware.machine, settings_);
    Planned planned = {subject.name,
                       !settings_.model,
                       architecture.parameter_count(),
                       architecture.active_parameter_count(),
                       architecture.trained_parameter_count(),
                       std::move(length_origin),
                       std::move(workload),
                       hardware.machine};
    planned.peak_flops = hardware.peak_flops(planned.workload.options.precision);
    planned.time_origin = hardware.time_origin;
    planned.question = {settings_.gpus, settings_.deadline, settings_.budget};
    if (settings_.budget && !planned.machine.rates.price) {
      refuse("--budget needs a price, and {} has none. Give --price.", planned.machine.name);
    }
    if (settings_.budget && !settings_.deadline && !settings_.gpus && !settings_.model) {
      planned.question.deadline = kDeadlineOfBudget;
    }
    Search search(planned.workload, planned.machine);
    std::optional<Answer> found = answer(search, planned.machine, planned.question, in_brief);
    if (!found) {
      refuse_layout(settings_, subject, planned.workload);
    }
    planned.answer = std::move(*found);
    if (would_crawl(planned)) {
      Workload as_given = planned.workload;
      as_given.goal.may_offload = false;
      Search plain(as_given, planned.machine);
      const std::optional<Plan> remedy = planned.plan().fits() ? planned.plan() : planned.answer.remedy;
      planned.answer = answer(plain, planned.machine, planned.question, true).value();
      planned.answer.remedy = remedy;
    }
    const bool shows_more_gpus = !settings_.gpus && !planned.question.deadline && !*settings_.json;
    if (!in_brief && (settings_.html || shows_more_gpus)) {
      planned.scaling =
          scaling_around(search, planned.machine, planned.plan(), settings_.html ? Interval{-3, 8} : Interval{1, 3});
    }
    return {std::move(planned), subject};
  }

 private:
  Subject subject_of(const Rung& rung) const {
    constexpr int64_t kShortestContext = 8192;
    Architecture architecture =
        rung.architecture(vocabulary(), std::max(kShortestContext, settings_.seq_len.value_or(0)));
    if (subjects_.vocabulary) {
      architecture = architecture.with_vocabulary(vocabulary(), subjects_.end_of_text);
    }
    return {.name = rung.name(),
            .architecture = std::make_shared<Architecture>(architecture),
            .data_tokens = subjects_.given.data_tokens,
            .data = subjects_.given.data};
  }

  int64_t vocabulary() const { return subjects_.vocabulary.value_or(kLadderVocabulary); }

  // Small models may be too narrow for the layout that is given, and then a larger one is the nearer to the answer.
  Found largest_for_budget(const Hardware& hardware, bool in_brief) const {
    const std::vector<Rung> rungs = ladder(vocabulary());
    const auto attempt = [&](int64_t index) -> std::optional<Found> {
      try {
        return plan(subject_of(rungs[index]), hardware, true);
      } catch (const InputError&) {
        return std::nullopt;
      }
    };
    std::optional<int64_t> best;
    std::optional<int64_t> least_failed;
    for (int64_t low = 0, high = std::ssize(rungs); low < high;) {
      const int64_t middle = (low + high) / 2;
      int64_t index = middle;
      std::optional<Found> found = attempt(index);
      while (!found && index + 1 < high) {
        found = attempt(++index);
      }
      if (found && found->planned.answer.limit == Limit::none) {
        best = index;
        low = index + 1;
      } else {
        least_failed = found ? index : least_failed;
        high = middle;
      }
    }
    return plan(subject_of(rungs[best.value_or(least_failed.value_or(0))]), hardware, in_brief);
  }

  const Settings& settings_;
  Subjects subjects_;
};

// Those that meet the request and that `train` runs on come first.
bool is_better(const Found& left, const Found& right) {
  const auto rank = [](const Planned& planned) {
    const bool misses = planned.answer.limit != Limit::none;
    const bool too_slow = misses && planned.answer.limit != Limit::budget;
    return std::tuple(!planned.plan().fits(), misses, !planned.trains(),
                      planned.model_is_chosen && !misses ? -planned.parameters : 0, too_slow,
                      too_slow ? planned.plan().bill.seconds() : planned.plan().bill.cloud.value_or(INFINITY));
  };
  return rank(left.planned) < rank(right.planned);
}

std::vector<Found> plan_all_cards(const Planner& planner, const Catalogue& catalogue, const Settings& settings) {
  std::vector<Hardware> cards;
  for (const Card& card : catalogue.cards) {
    const bool has_format = !settings.precision || card.device().has(precision_named(*settings.precision));
    if (settings.budget && !card.price) {
      notice("{} has no price, and is left out.", card.slug);
    } else if (has_format && !(card.is_slice && settings.gpus > 1)) {
      cards.push_back(hardware_of_card(card, catalogue, settings));
    }
  }
  std::vector<std::optional<Found>> results(cards.size());
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> workers(std::min<size_t>(thread_count(settings), cards.size()));
  for (std::future<void>& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      for (size_t index = next++; index < cards.size(); index = next++) {
        results[index] = planner.plan(cards[index], true);
      }
    });
  }
  std::ranges::for_each(workers, &std::future<void>::get);
  std::vector<Found> found;
  found.reserve(results.size());
  for (std::optional<Found>& result : results) {
    found.push_back(std::move(*result));
  }
  std::ranges::stable_sort(found, is_better);
  if (settings.html) {
    const Hardware& best = *std::ranges::find(cards, found[0].planned.machine.name,
                                              [](const Hardware& each) { return each.machine.name; });
    found[0].planned.scaling = planner.plan(found[0].subject, best, false).planned.scaling;
  }
  return found;
}

}  // namespace

int plan_command(const Request& request) {
  check_request(request.settings);
  const Settings settings = settings_to_plan(request.settings);
  if (*settings.inference) {
    plan_inference(request, settings);
    return 0;
  }
  if (!settings.budget) {
    require_model(settings);
  }
  check_combination(settings);
  require_something_to_train(settings);
  check_outputs(settings, request.source);
  const Catalogue catalogue = catalogue_for(settings);
  const std::optional<Card> card = settings.gpu ? std::optional(catalogue.find(*settings.gpu)) : std::nullopt;
  const Planner planner(settings);
  if (const Subject& subject = planner.subjects().given; subject.architecture) {
    check_model_settings(*subject.architecture, settings);
  }

  std::vector<Found> found;
  if (card || settings.device) {
    found.push_back(
        planner.plan(card ? hardware_of_card(*card, catalogue, settings) : hardware_here(catalogue, settings), false));
  } else {
    found = plan_all_cards(planner, catalogue, settings);
  }
  std::vector<Planned> cards;
  cards.reserve(found.size());
  std::ranges::transform(found, std::back_inserter(cards), &Found::planned);
  if (settings.memory_limit && !cards[0].plan().room.is_limit && cards.size() == 1) {
    notice("--memory-limit changes nothing, since {}.", cards[0].plan().room.description);
  }
  if (!*settings.graphs) {
    notice("a plan does not price --no-graphs, under which a GPU may wait for its host.");
  }
  print_result(*settings.json ? plan_json(cards) : plan_text(cards));
  if (settings.html) {
    write_file(*settings.html, plan_page(cards));
  }
  if (settings.emit) {
    if (!cards[0].plan().fits()) {
      refuse("--emit has written nothing, since the run does not fit.");
    }
    const std::string launch = emit_run_file(request.settings, planner.subjects(), found[0].subject, cards[0]);
    if (*settings.json) {
      notice("launch: {}", launch);
    } else {
      print_result(printable(fmt::format("Launch   {}\n", launch)));
    }
  }
  return 0;
}

}  // namespace stoker
