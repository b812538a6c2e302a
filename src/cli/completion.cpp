#include "cli/completion.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/names.h"
#include "cli/commands.h"
#include "cli/setting_table.h"
#include "cli/shell_quoting.h"
#include "models/presets.h"
#include "plan/catalogue.h"

namespace stoker {
namespace {

using Words = std::vector<std::string>;
using S = Settings;

// What may be typed at some place. The words are plain, so no shell needs them quoted.
struct Offers {
  Words words;
  Paths paths = Paths::none;
};

struct Flag {
  std::string name;
  std::string help;
  std::optional<Offers> values;  // nothing for a switch
};

Words gpu_names() {
  Words names;
  const Catalogue catalogue;
  for (const Card& card : catalogue.cards) {
    Words own = card.aliases;
    own.push_back(card.slug);
    names.insert(names.end(), own.begin(), own.end());
    const std::string shortest = std::ranges::min(own, {}, &std::string::size);
    for (const std::string& profile : card.mig_profiles) {
      names.push_back(fmt::format("{}-{}", shortest, profile));
    }
  }
  return names;
}

// Text without choices is a path, unless it is named here.
Offers values_of_text(const Field& field) {
  const std::pair<Field, Offers> known[] = {
      {&S::model, {preset_names(), Paths::files}},
      {&S::tokenizer, {{"bytes", "chars"}, Paths::files}},
      {&S::chat_template, {{"none"}, Paths::files}},
      {&S::adapter, {{}, Paths::folders}},
      {&S::lora_targets, {{"all-linear"}}},
      {&S::text_column, {}},
      {&S::label_column, {}},
      {&S::messages_column, {}},
      {&S::prompt_column, {}},
      {&S::completion_column, {}},
      {&S::template_date, {}},
      {&S::prompt, {}},
      {&S::system, {}},
      {&S::op, {}},
  };
  if (field == Field(&S::gpu)) {
    return {gpu_names()};
  }
  const auto* found = std::ranges::find(known, field, &std::pair<Field, Offers>::first);
  return found == std::end(known) ? Offers{{}, Paths::files} : found->second;
}

Offers values_of(const Setting& setting) {
  Offers values = {setting.choice_list()};
  const bool is_text =
      std::holds_alternative<Text S::*>(setting.field) || std::holds_alternative<Texts S::*>(setting.field);
  if (is_text && values.words.empty()) {
    return values_of_text(setting.field);
  }
  // Alone, it would be filled in where a number is wanted.
  if (!values.words.empty() && std::string_view(setting.initial) == "auto") {
    values.words.emplace_back("auto");
  }
  return values;
}

// A menu has one short line for each.
std::string first_sentence(std::string_view help) {
  std::string sentence(help.substr(0, std::min(help.find(". "), help.size() - 1)));
  std::erase(sentence, '`');
  return sentence;
}

std::vector<Flag> flags_of(const Command& command) {
  std::vector<Flag> flags = {{"help", "List these settings, with examples"}};
  for (const Setting& setting : setting_table()) {
    if ((setting.commands & command.bit) == 0) {
      continue;
    }
    if (std::holds_alternative<Switch S::*>(setting.field)) {
      flags.push_back({setting.name, first_sentence(setting.help)});
      flags.push_back({fmt::format("no-{}", setting.name), fmt::format("Turn --{} off", setting.name)});
    } else {
      flags.push_back({setting.name, first_sentence(setting.help), values_of(setting)});
    }
  }
  return flags;
}

// Those that stand in place of a command.
std::vector<Flag> program_flags() {
  std::vector<Flag> flags;
  for (const ProgramFlag& flag : kProgramFlags) {
    flags.push_back({flag.name, first_sentence(flag.summary)});
    if (flags.back().name == "completion") {
      flags.back().values = {{"bash", "zsh", "fish"}};
    }
  }
  return flags;
}

// --data takes several words, so where it applies, a word that follows no flag may be a file.
Paths loose_paths(const Command& command) {
  return (find_setting("data")->commands & command.bit) != 0 ? Paths::files : command.positional.paths;
}

std::string escaped(std::string_view text, std::string_view special) {
  std::string result;
  for (const char letter : text) {
    result += special.find(letter) == std::string_view::npos ? "" : "\\";
    result += letter;
  }
  return result;
}

// Needs nothing of the package bash-completion.
constexpr std::string_view kBash = R"(# Written by `stoker --completion bash`.

_stoker() {{
  local word=$2 previous=$3 command=${{COMP_WORDS[1]}} flags='' words='' paths=''
  # Bash makes three words of --flag=value.
  if [[ ${{COMP_WORDS[COMP_CWORD]}} == = ]]; then
    previous=${{COMP_WORDS[COMP_CWORD - 1]}}
  elif [[ $previous == = ]]; then
    previous=${{COMP_WORDS[COMP_CWORD - 2]}}
  fi
  if [[ $command == --parse ]]; then
    command=${{COMP_WORDS[2]}}
  fi
  if ((COMP_CWORD == 1)) || [[ $previous == --parse ]]; then
    command=''
  fi
  case $command in
{commands}  esac
  case $previous in
{values}  esac
  if [[ -n $flags && ($word == -* || -z $words$paths) ]]; then
    words=$flags paths=''
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
  if [[ -n $paths ]]; then
    # Bash finds paths that are quoted in any way by itself, but only if there is nothing else to offer.
    if ((${{#COMPREPLY[@]}})); then
      compopt -o filenames
      mapfile -t -O "${{#COMPREPLY[@]}}" COMPREPLY < <(compgen -f -- "$word")
    else
      compopt -o "$paths"
    fi
  fi
}}

complete -F _stoker stoker
)";

std::string bash_case(std::string_view pattern, const std::vector<Flag>& flags, const Offers& values) {
  constexpr std::string_view kOptions[] = {"", "default", "dirnames"};
  Words names;
  for (const Flag& flag : flags) {
    names.push_back("--" + flag.name);
  }
  return fmt::format("    {}) flags='{}' words='{}' paths='{}' ;;\n", pattern, fmt::join(names, " "),
                     fmt::join(values.words, " "), kOptions[static_cast<int>(values.paths)]);
}

std::string bash_script() {
  std::string command_cases;
  Words names;
  for (const Command& command : commands()) {
    command_cases += bash_case(command.name, flags_of(command), {{}, loose_paths(command)});
    names.emplace_back(command.name);
  }
  command_cases += bash_case("''", program_flags(), {names});

  std::string value_cases;
  for (const Flag& flag : program_flags()) {
    value_cases += flag.values ? bash_case("--" + flag.name, {}, *flag.values) : "";
  }
  for (const Setting& setting : setting_table()) {
    if (!std::holds_alternative<Switch S::*>(setting.field)) {
      value_cases += bash_case(fmt::format("--{}", setting.name), {}, values_of(setting));
    }
  }
  return fmt::format(kBash, fmt::arg("commands", command_cases), fmt::arg("values", value_cases));
}

constexpr std::string_view kZsh = R"(#compdef stoker
# Written by `stoker --completion zsh`.

_stoker() {{
  local -a names=({names}
  )
  if [[ $words[2] == --parse ]] && ((CURRENT > 2)); then
    shift words
    ((CURRENT--))
  fi
  if ((CURRENT == 2)) || [[ $words[2] == -* ]]; then
    _arguments{flags} \
      '1:command:{{_describe command names}}'
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{commands}  esac
}}

# From fpath, this file is the body of the function. It may also be sourced.
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
  _stoker "$@"
else
  compdef _stoker stoker
fi
)";

std::string zsh_action(const Offers& values) {
  constexpr std::string_view kActions[] = {" ", "_files", "_files -/"};
  const std::string_view paths = kActions[static_cast<int>(values.paths)];
  if (values.words.empty()) {
    return std::string(paths);
  }
  return fmt::format("{{compadd -- {}; {}}}", fmt::join(values.words, " "), paths);
}

// `rule` says how often a flag may stand, and beside what.
std::string zsh_flags(const std::vector<Flag>& flags, std::string_view rule) {
  std::string text;
  for (const Flag& flag : flags) {
    const std::string value = flag.values ? fmt::format(":{}:{}", flag.name, zsh_action(*flag.values)) : "";
    text += " \\\n      " + shell_quoted(fmt::format("{}--{}{}[{}]{}", rule, flag.name, flag.values ? "=" : "",
                                                     escaped(flag.help, "[]\\"), value));
  }
  return text;
}

std::string zsh_script() {
  std::string names;
  std::string cases;
  for (const Command& command : commands()) {
    names += "\n    " + shell_quoted(fmt::format("{}:{}", command.name, first_sentence(command.summary)));
    const Paths paths = loose_paths(command);
    const std::string loose = paths == Paths::none ? "" : fmt::format(" '*:path:{}'", zsh_action({{}, paths}));
    cases += fmt::format("    {}) _arguments{}{} ;;\n", command.name, zsh_flags(flags_of(command), "*"), loose);
  }
  return fmt::format(kZsh, fmt::arg("names", names), fmt::arg("flags", zsh_flags(program_flags(), "(- 1)")),
                     fmt::arg("commands", cases));
}

constexpr std::string_view kFish = R"(# Written by `stoker --completion fish`.

# Whether the argument is the command. An empty one stands for none yet.
function __stoker_command_is
    set -l words (commandline -opc | string match -rv -- '^--(parse|completion)$')
    test "$words[2]" = "$argv[1]"
end

complete -c stoker -e
complete -c stoker -f
)";

std::string fish_values(const Offers& values) {
  const std::string words = values.paths == Paths::folders ? "(__fish_complete_directories)"
                                                           : fmt::format("{}", fmt::join(values.words, " "));
  return fmt::format("{}{}", values.paths == Paths::files ? " -F" : " -f", words.empty() ? "" : " -a '" + words + "'");
}

std::string fish_line(std::string_view command, std::string_view options, std::string_view help) {
  return fmt::format("complete -c stoker -n '__stoker_command_is {}'{}{}\n", command, options,
                     help.empty() ? "" : fmt::format(" -d '{}'", escaped(help, "'\\")));
}

std::string fish_flags(std::string_view command, const std::vector<Flag>& flags) {
  std::string text;
  for (const Flag& flag : flags) {
    const std::string values = flag.values ? " -r" + fish_values(*flag.values) : "";
    text += fish_line(command, " -l " + flag.name + values, flag.help);
  }
  return text;
}

std::string fish_script() {
  std::string text = std::string(kFish) + fish_flags("", program_flags());
  for (const Command& command : commands()) {
    text += "\n" + fish_line("", fmt::format(" -a {}", command.name), first_sentence(command.summary));
    text += fish_line(command.name, fish_values({{}, loose_paths(command)}), "");
    text += fish_flags(command.name, flags_of(command));
  }
  return text;
}

}  // namespace

std::string completion_script(const std::string& shell) {
  const std::string name = to_lower(shell);
  if (name == "bash") {
    return bash_script();
  }
  if (name == "zsh") {
    return zsh_script();
  }
  if (name == "fish") {
    return fish_script();
  }
  refuse("there is no completion for \"{}\"; --completion takes bash, zsh or fish.", shell);
}

}  // namespace stoker
