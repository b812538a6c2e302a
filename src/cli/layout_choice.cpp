#include "cli/layout_choice.h"

#include <fmt/format.h>

#include <algorithm>

#include "backends/open.h"
#include "backends/ranks.h"
#include "base/console.h"
#include "base/error.h"
#include "base/portable.h"
#include "cli/defaults.h"
#include "cli/device.h"
#include "cli/model_settings.h"
#include "cli/nearest_layouts.h"
#include "cli/resume.h"
#include "cli/run_folder.h"
#include "cli/setting_values.h"

namespace stoker {
namespace {

void check_layout(const Settings& settings, const LayoutFacts& facts) {
  const std::string obstacle = layout_obstacle(settings, facts);
  if (obstacle.empty()) {
    return;
  }
  const std::vector<std::string> nearest = nearest_layouts(settings, facts);
  refuse("{}{}{}.", obstacle, nearest.empty() ? "" : "; use ", fmt::join(nearest, ", or "));
}

void limit_to_this_machine(const Settings& settings, LayoutFacts& facts) {
  if (const int gpus = visible_gpus(settings.device.value_or("auto")); gpus > 0) {
    facts.most_ranks = gpus;
    facts.why_no_more = fmt::format("this machine's {} GPU{}", gpus, gpus == 1 ? "" : "s");
    return;
  }
  // Ranks may outnumber the cores, as for trying out a layout, but a slip of the finger must not bring the machine
  // down.
  facts.most_ranks = std::max(64, thread_count({}));
  facts.why_no_more = fmt::format("the {} that this machine can run", *facts.most_ranks);
}

// All that the settings, the model's config and the record of an earlier run can tell.
void check_early(const Settings& given, unsigned command, bool launched) {
  Settings settings = with_defaults(given);
  check_combination(settings);
  LayoutFacts facts = {.launched = launched};
  if (const std::optional<RunRecord> run = command == kTrain ? peek_run(checkpoints_in(out_of(given))) : std::nullopt) {
    const Settings recorded = recorded_settings(*run, out_of(given));
    settings.model = settings.model ? settings.model : recorded.model;
    settings.seq_len = settings.seq_len ? settings.seq_len : recorded.seq_len;
    settings.batch_size = settings.batch_size ? settings.batch_size : recorded.batch_size;
    facts.resumed = true;
  }
  // A sound run on one rank need not wait for the config, which may be on the hub.
  if (*settings.ranks == 1 && *settings.tp == 1 && *settings.ep == 1 && layout_obstacle(settings, facts).empty()) {
    return;
  }
  if (!launched) {
    limit_to_this_machine(settings, facts);
  }
  const Model model = architecture_of(settings).build({});
  facts.model = &model;
  check_layout(settings, facts);
}

// What a run's own file says of these was worked out for the layout in it.
Settings for_its_layout(const Request& request, int64_t ranks) {
  Settings settings = request.settings;
  settings.ranks = ranks;
  if (request.own_file && !same_layout(settings, *request.own_file)) {
    for (const Setting& setting : setting_table()) {
      if (setting.on_resume == OnResume::layout) {
        copy_value(setting, request.flags, settings);
      }
    }
    settings.threads = request.flags.threads;
    if (settings.recompute_blocks && !settings.recompute) {
      settings.recompute = request.own_file->recompute;
    }
  }
  return settings;
}

}  // namespace

void check_before_launch(const Request& request, const Command& command) {
  check_early(for_its_layout(request, request.settings.ranks.value_or(1)), command.bit, false);
}

Settings settings_on_job(const Request& request, unsigned command) {
  Job& job = *request.job;
  const int ranks = job.seat().ranks;
  Settings settings = for_its_layout(request, ranks);
  job.together([&] {
    if (request.flags.ranks.value_or(ranks) != ranks) {
      refuse("--ranks is {}, but the job was started with {}. Under mpirun or srun, leave --ranks out.",
             *request.flags.ranks, ranks);
    }
    if (request.settings.ranks.value_or(ranks) != ranks) {
      notice("the run file has ranks = {}, but the job was started with {}, which counts.", *request.settings.ranks,
             ranks);
    }
    if (job.leads()) {
      check_early(settings, command, launched_task().has_value() || ranks > 1);
    }
  });
  return settings;
}

void round_batch(Settings& settings) {
  settings.batch_size = round_up(*settings.batch_size, batch_multiple(settings));
}

Layout choose_layout(const Settings& settings, const Architecture& architecture, bool resumed) {
  const Model model = architecture.build({});
  LayoutFacts facts = {.model = &model, .launched = *settings.ranks > 1, .resumed = resumed};
  if (!facts.launched) {
    facts.most_ranks = 1;
  }
  check_layout(settings, facts);
  return layout_of(settings);
}

}  // namespace stoker
