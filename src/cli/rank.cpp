#include "cli/rank.h"

#include <unistd.h>

#include <csignal>

#include "base/host.h"
#include "base/mute.h"
#include "cli/arguments.h"
#include "cli/failure.h"
#include "cli/launch_link.h"
#include "cli/packed_settings.h"
#include "cli/setting_values.h"

namespace stoker {
namespace {

const Command* command_for_ranks(const std::vector<std::string>& words) {
  for (const Command& command : commands()) {
    if (!words.empty() && words[0] == command.name && (command.bit & find_setting("ranks")->commands) != 0) {
      return &command;
    }
  }
  return nullptr;
}

// Without MPI, which the other commands do not need. Each task gives its own error, since a script may run
// the command on only one.
int answer_without_job(const Task& task, const std::vector<std::string>& words) {
  try {
    const Invocation invocation = parse_arguments(words);
    if (invocation.command != nullptr) {
      refuse(
          "`stoker {0}` runs as one process, but {1} has started {2}. Run it without {1}, or on one task with {3}=1.",
          invocation.command->name, task.launcher, task.tasks, kAloneVariable);
    }
    if (task.index == 0) {
      print_result(invocation.text);
    }
    return 0;
  } catch (const std::exception& error) {
    const Failure failure = failure_of(error);
    print_error(failure.message);
    return failure.status;
  }
}

// Tasks that were meant as separate runs would otherwise be mixed into one.
void check_same_command(Job& job, const Command& command, const Settings& own) {
  const std::string first_command = job.broadcast(command.name);
  const std::string first_settings = job.broadcast(pack_settings(own));
  job.together([&] {
    constexpr std::string_view kAdvice = "All tasks form one job, so give them the same command";
    if (first_command != command.name) {
      refuse("the command is {}, but {} on rank 0. {}.", command.name, first_command, kAdvice);
    }
    const Settings first = unpack_settings(first_settings);
    for (const Setting& setting : setting_table()) {
      if (&setting != find_setting("threads") && spell(setting, own) != spell(setting, first)) {
        refuse("{} is {}, but {} on rank 0. {}.", setting.name, spell(setting, own), spell(setting, first), kAdvice);
      }
    }
  });
}

int run_in_job(Job& job, const Command& command, Request request, const std::exception_ptr& usage_error) {
  try {
    job.together([&] {
      if (usage_error) {
        std::rethrow_exception(usage_error);
      }
    });
    check_same_command(job, command, request.settings);
    request.job = &job;
    return command.run(request);
  } catch (const std::exception& error) {
    const Failure failure = failure_of(error);
    if (!job.failed_together()) {
      print_error(fmt::format("on rank {} ({}): {}", job.seat().rank, host_name(), failure.message));
      job.abort(failure.status);
    }
    if (job.leads()) {
      print_error(failure.message);
    }
    return failure.status;
  }
}

// A launcher may pass on the mask that shields it from signals.
void unblock_signals() {
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
}

}  // namespace

int run_as_rank(const Task& task, const std::vector<std::string>& words) {
  const Command* command = command_for_ranks(words);
  if (command == nullptr) {
    return answer_without_job(task, words);
  }
  unblock_signals();
  const std::optional<LauncherLink> launcher = LauncherLink::open(task.index);
  if (task.index != 0) {
    mute_console(task.index);
  }

  // Such an error may be one rank's alone, as when its host lacks the run file, so the job must exist to report it.
  std::exception_ptr usage_error;
  Invocation invocation = {.command = command};
  try {
    if (launcher) {
      invocation.request = unpack_request(launcher->settings());
    } else {
      invocation = parse_arguments(words);
    }
  } catch (const std::exception&) {
    usage_error = std::current_exception();
  }
  if (invocation.command == nullptr) {
    return answer_without_job(task, words);
  }

  JobOptions options = {.timeout = *with_defaults(invocation.request.settings).timeout};
  if (launcher) {
    options.before_abort = [&](int status) {
      launcher->report(RankReport::Event::aborted, status);
      // The launcher kills all ranks, and does so without MPI's banner.
      ::pause();
    };
  }
  int status = 0;
  try {
    status = run_in_job(*join_job(task, options), *command, invocation.request, usage_error);
  } catch (const std::exception& error) {
    const Failure failure = failure_of(error);
    print_error(fmt::format("on {}: {}", host_name(), failure.message));
    if (launcher) {
      launcher->report(RankReport::Event::aborted, failure.status);
    }
    return failure.status;
  }
  if (!launcher) {
    return status;
  }
  // To mpirun, any other status is a reason to kill the ranks that are still on their way out.
  launcher->report(RankReport::Event::finished, status);
  return 0;
}

}  // namespace stoker
