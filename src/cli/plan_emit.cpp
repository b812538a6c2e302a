#include "cli/plan_emit.h"

#include <algorithm>

#include "base/error.h"
#include "base/portable.h"
#include "cli/run_file.h"
#include "cli/run_folder.h"
#include "cli/shell_quoting.h"
#include "cli/step_options.h"
#include "data/sources.h"
#include "models/ladder.h"
#include "text/utf8.h"

namespace stoker {
namespace {

namespace fs = std::filesystem;

std::string for_shell(const std::string& path) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("/._-+").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  const std::string word = path.starts_with("-") ? "./" + path : path;
  return std::ranges::all_of(word, is_plain) ? word : shell_quoted(word);
}

void settle_choices(const Planned& planned, Settings& settings) {
  const Plan& plan = planned.plan();
  const Layout& layout = plan.layout();
  if (!settings.has_length() && !planned.workload.steps_of_epochs) {
    settings.tokens = planned.workload.tokens;
  }
  settings.seq_len = planned.workload.options.shape.length;
  settings.batch_size = plan.arrangement.batch_size;
  settings.precision = name_of(planned.workload.options.precision);
  record_choice(plan.choice, settings);
  settings.ranks = layout.ranks();
  settings.tp = layout.tp;
  settings.pp = layout.pp;
  settings.cp = layout.cp;
  settings.ep = layout.ep;
  settings.expert_capacity = layout.ep > 1 ? settings.expert_capacity : Number();
  settings.virtual_stages = layout.virtual_stages;
  settings.zero = layout.zero;
  settings.sequence_parallel = layout.sequence_parallel;
  if (planned.machine.is_here()) {
    settings.device = planned.machine.device.kind;
  } else {
    settings.save_every = plan.bill.save_every;
  }
  if (!plan.deterministic) {
    settings.deterministic = false;
  }
}

std::string launch_line(const Planned& planned, const Settings& settings) {
  const int ranks = planned.plan().gpus();
  const int node = planned.machine.gpus_per_node;
  const std::string train =
      fmt::format("stoker train {}{}", for_shell(*settings.emit), settings.data ? "" : " --data DATA");
  return ranks <= node ? train
                       : fmt::format(
                             "srun --mpi=pmix --kill-on-bad-exit=1 --nodes {0} --ntasks {1} --ntasks-per-node {2} "
                             "--gpus-per-node {2} {3}",
                             ceil_div(ranks, node), ranks, node, train);
}

void check_output(std::string_view flag, const Path& path, const std::vector<Text>& inputs) {
  std::error_code absent;
  const Path folder = fs::absolute(path).parent_path();
  if (fs::is_directory(path, absent) || !fs::is_directory(folder, absent)) {
    refuse("{} {} cannot be written: {}.", flag, path.string(),
           fs::is_directory(path, absent) ? "it is a folder" : "its folder does not exist");
  }
  for (const Text& input : inputs) {
    if (input && (fs::equivalent(*input, path, absent) ||
                  fs::weakly_canonical(*input, absent) == fs::weakly_canonical(path, absent))) {
      refuse("{} {} would replace a file that this plan reads or writes. Give another name.", flag, path.string());
    }
  }
  if (path.filename() == "run.toml" && holds_run(folder)) {
    refuse("{} {} would replace the record of the run in that folder. Give another name.", flag, path.string());
  }
}

}  // namespace

std::string emit_run_file(const Settings& given, const Subjects& subjects, const Subject& subject,
                          const Planned& planned) {
  Settings settings = given;
  settle_choices(planned, settings);
  settings.model = subject.path;
  settings.tokenizer = subjects.tokenizer.empty() ? Text() : subjects.tokenizer;
  const Path config = fs::absolute(*given.emit).replace_extension(".config.json").lexically_normal();
  if (planned.model_is_chosen) {
    settings.model = config.string();
    settings.tokenizer = settings.tokenizer.value_or(kLadderTokenizer);
  }
  make_absolute(settings.data);
  make_absolute(settings.val_data);
  make_template_absolute(settings);
  const std::string text = format_run_file(
      settings, fmt::format("Written by `stoker plan`, for {} x {}.", planned.plan().gpus(), planned.machine.name));
  if (find_invalid_utf8(text)) {
    refuse("a path of this run is not UTF-8, and so cannot stand in a run file. Rename it.");
  }
  if (planned.model_is_chosen) {
    write_file(config, subject.architecture->config_json());
  }
  write_file(*given.emit, text);
  return launch_line(planned, settings);
}

void check_outputs(const Settings& settings, const std::string& run_file) {
  std::vector<Text> inputs = {run_file.empty() ? Text() : run_file, settings.catalogue, settings.model,
                              settings.tokenizer, settings.chat_template};
  for (const Texts& files : {settings.data, settings.val_data}) {
    for (const std::string& entry : files.value_or(std::vector<std::string>())) {
      inputs.emplace_back(split_weight(entry).name);
    }
  }
  if (settings.emit) {
    check_output("--emit", *settings.emit, inputs);
    inputs.push_back(settings.emit);
  }
  if (settings.html) {
    check_output("--html", *settings.html, inputs);
  }
}

}  // namespace stoker
