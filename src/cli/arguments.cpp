#include "cli/arguments.h"

#include <algorithm>

#include <CLI/CLI.hpp>

#include "base/error.h"
#include "base/names.h"
#include "cli/completion.h"
#include "cli/lora_settings.h"
#include "cli/manual.h"
#include "cli/run_file.h"
#include "cli/run_folder.h"
#include "cli/setting_values.h"
#include "cli/version.h"
#include "io/files.h"

namespace stoker {
namespace {

constexpr size_t kLargestRunFile = 16 << 20;

std::string overview() {
  std::string text = "Stoker trains language models.\n\nUsage: stoker COMMAND [SETTINGS]\n\n";
  for (const Command& command : commands()) {
    text += fmt::format("  {:<10}{}\n", command.name, command.summary);
  }
  text += "\nIn place of a command:\n\n";
  for (const ProgramFlag& flag : kProgramFlags) {
    text += fmt::format("  {:<20}{}\n", fmt::format("--{} {}", flag.name, flag.operand), flag.summary);
  }
  return text;
}

std::string examples_of(const Command& command) {
  std::string text = "Examples:\n  ";
  for (const char letter : std::string_view(command.examples)) {
    text += letter;
    text += letter == '\n' ? "  " : "";
  }
  return text + "\n";
}

const Command& find_command(const std::string& name) {
  std::vector<std::string> names;
  for (const Command& command : commands()) {
    if (name == command.name) {
      return command;
    }
    names.emplace_back(command.name);
  }
  refuse("there is no command \"{}\"; the nearest is {}. The commands are {}.", name, nearest_name(name, names),
         list_names(names, "and"));
}

// Values stay text here: `assign` parses them, for flags and run files alike.
CLI::Option* add_flag(CLI::App& app, const Setting& setting) {
  const std::string initial = setting.initial[0] != '\0' ? fmt::format(" [{}]", setting.initial) : "";
  const std::string help = describe(setting) + initial;
  if (std::holds_alternative<Switch Settings::*>(setting.field)) {
    return app.add_flag(fmt::format("--{0},!--no-{0}", setting.name))->description(help)->option_text(" ");
  }
  CLI::Option* option = app.add_option(fmt::format("--{}", setting.name))->description(help)->option_text("VALUE");
  if (std::holds_alternative<Texts Settings::*>(setting.field)) {
    // Several words after one flag, as a shell's glob gives them.
    return option->expected(1, -1)->allow_extra_args()->take_all();
  }
  return option->take_last();
}

// CLI11 writes a negated flag as "--no-shuffle{false}".
std::string help_of(const CLI::App& app) {
  constexpr std::string_view kMark = "{false}";
  std::string help = app.help();
  for (size_t at = help.find(kMark); at != std::string::npos; at = help.find(kMark, at)) {
    help.replace(at, kMark.size(), kMark.size(), ' ');
  }
  return help;
}

[[noreturn]] void refuse_word(const std::string& word, const Command& command) {
  if (!word.starts_with("-")) {
    refuse("`stoker {}` did not expect \"{}\". Settings are given as --name value.", command.name, word);
  }
  const std::string flag = word.substr(0, word.find('='));
  const std::string name = flag.substr(std::min(flag.find_first_not_of('-'), flag.size()));
  const Setting* setting = find_setting(name.substr(name.starts_with("no-") ? 3 : 0));
  if (setting != nullptr && (setting->commands & command.bit) == 0) {
    refuse("{} does not apply to `stoker {}`.", flag, command.name);
  }
  const bool negated = name.starts_with("no-");
  const std::string nearest = nearest_setting(name.substr(negated ? 3 : 0), command.bit);
  const bool is_switch = std::holds_alternative<Switch Settings::*>(find_setting(nearest)->field);
  refuse("there is no setting {}; the nearest is --{}{}.", flag, negated && is_switch ? "no-" : "", nearest);
}

std::vector<std::string> words_of(const Setting& setting, const CLI::Option& option) {
  const std::vector<std::string>& words = option.results();
  const bool is_prose = setting.field == Field(&Settings::prompt) || setting.field == Field(&Settings::system);
  if (words.back().starts_with("--") && !is_prose) {
    refuse("--{} needs a value, but {} follows it.", setting.name, words.back());
  }
  if (!std::holds_alternative<Texts Settings::*>(setting.field)) {
    return {words.back()};
  }
  for (const std::string& word : words) {
    if (word.ends_with(".toml")) {
      refuse("{} would be read as data. Put the run file before --{}.", word, setting.name);
    }
  }
  return words;
}

using Flags = std::vector<std::pair<const Setting*, const CLI::Option*>>;

// A flag also replaces the run file's other ways of saying the same thing.
void apply_flags(const Flags& flags, Request& request) {
  Settings& settings = request.settings;
  Settings& typed = request.flags;
  for (const auto& [setting, option] : flags) {
    if (option->count() > 0) {
      assign(*setting, words_of(*setting, *option), fmt::format("--{}", setting->name), typed);
      copy_value(*setting, typed, settings);
    }
  }
  if (typed.recompute) {
    settings.recompute_blocks = typed.recompute_blocks;
  }
  if (typed.has_length()) {
    settings.steps = typed.steps;
    settings.tokens = typed.tokens;
    settings.epochs = typed.epochs;
  }
  if (typed.val_data || typed.val_fraction) {
    settings.val_data = typed.val_data;
    settings.val_fraction = typed.val_fraction;
  }
}

// What a plan is for replaces what its run file was for. To a plan, `--device auto` is not the same as no device.
void apply_target_flags(bool names_device, Request& request) {
  Settings& settings = request.settings;
  const Settings& typed = request.flags;
  if (names_device || typed.gpu) {
    settings.device = names_device ? typed.device.value_or("auto") : Text();
    settings.gpu = typed.gpu;
  }
  if (typed.gpus || typed.ranks) {
    settings.gpus = typed.gpus;
    settings.ranks = typed.ranks;
  }
}

void read_run_file(const Command& command, Request& request) {
  const Path path = request.source;
  request.settings = parse_run_file(read_file(path, kLargestRunFile), path.string(), command.bit);
  // A run's own file means that run, also after its folder has been moved or copied.
  const Path folder = std::filesystem::absolute(path).parent_path();
  if (path.filename() == "run.toml" && holds_run(folder)) {
    request.settings.out = folder.string();
    request.own_file = request.settings;
  }
}

Invocation parse_command(const Command& command, std::vector<std::string> reversed_words) {
  CLI::App app(command.summary, fmt::format("stoker {}", command.name));
  app.allow_extras();
  Invocation invocation = {.command = &command};
  const bool takes_run_file = command.bit == kTrain || command.bit == kPlan;
  if (command.bit == kReport) {
    app.add_option(command.positional.name, invocation.request.runs, command.positional.help);
  } else if (command.positional.paths != Paths::none) {
    app.add_option(command.positional.name, invocation.request.source, command.positional.help);
  }
  Flags flags;
  for (const Setting& setting : setting_table()) {
    if ((setting.commands & command.bit) != 0) {
      flags.emplace_back(&setting, add_flag(app, setting)->group(setting.group));
    }
  }

  try {
    app.parse(reversed_words);
  } catch (const CLI::CallForHelp&) {
    // Not as CLI11's footer, whose lines its later versions break.
    return {.text = help_of(app) + examples_of(command)};
  } catch (const CLI::ParseError& error) {
    refuse("{}. See `stoker {} --help`.", error.what(), command.name);
  }
  for (const std::string& word : app.remaining()) {
    refuse_word(word, command);
  }
  if (takes_run_file && !invocation.request.source.empty()) {
    read_run_file(command, invocation.request);
  }
  apply_flags(flags, invocation.request);
  if (command.bit == kPlan) {
    apply_target_flags(app.count("--device") > 0, invocation.request);
  }
  return invocation;
}

// As a run file spells them.
std::string given_settings(const Settings& settings) {
  std::string text;
  for (const Setting& setting : setting_table()) {
    if (is_set(setting, settings)) {
      text += fmt::format("{} = {}\n", setting.name, spell(setting, settings));
    }
  }
  return text;
}

std::string answer_program_flag(const std::string& flag, const std::vector<std::string>& rest) {
  if (flag == "--help" || flag == "-h" || flag == "help") {
    const bool names_command = !rest.empty() && !rest[0].starts_with("-");
    return names_command ? parse_command(find_command(rest[0]), {"--help"}).text : overview();
  }
  if (flag == "--version") {
    return version_text();
  }
  if (flag == "--manual") {
    return settings_manual();
  }
  if (flag == "--completion" && rest.size() == 1) {
    return completion_script(rest[0]);
  }
  if (flag.starts_with("--completion=") && rest.empty()) {
    return completion_script(flag.substr(flag.find('=') + 1));
  }
  if (flag == "--parse" && !rest.empty()) {
    const Invocation invocation = parse_command(find_command(rest[0]), {rest.rbegin(), rest.rend() - 1});
    return invocation.text + given_settings(invocation.request.settings);
  }
  refuse("the command line does not start with a command, or with one of these flags as it is shown.\n\n{}",
         overview());
}

}  // namespace

Invocation parse_arguments(const std::vector<std::string>& words) {
  if (words.empty()) {
    refuse("no command was given.\n\n{}", overview());
  }
  if (words[0].starts_with("-") || words[0] == "help") {
    return {.text = answer_program_flag(words[0], {words.begin() + 1, words.end()})};
  }
  Invocation invocation = parse_command(find_command(words[0]), {words.rbegin(), words.rend() - 1});
  if (invocation.command != nullptr && invocation.command->bit != kExport) {
    settle_adapter(invocation.request.settings);
  }
  return invocation;
}

}  // namespace stoker
