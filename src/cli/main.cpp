#include <csignal>
#include <cstdlib>

#include "backends/ranks.h"
#include "base/mute.h"
#include "cli/arguments.h"
#include "cli/failure.h"
#include "cli/launch.h"
#include "cli/layout_choice.h"
#include "cli/rank.h"
#include "cli/setting_table.h"

namespace stoker {
namespace {

int run(const std::vector<std::string>& words) {
  const std::optional<Task> task = launched_task();
  if (task && task->tasks > 1) {
    return run_as_rank(*task, words);
  }
  const Invocation invocation = parse_arguments(words);
  if (invocation.command == nullptr) {
    print_result(invocation.text);
    return 0;
  }
  if (!task && invocation.command->bit != kPlan && invocation.request.settings.ranks.value_or(1) > 1) {
    check_before_launch(invocation.request, *invocation.command);
    ::unsetenv(kAloneVariable);  // which the ranks would inherit
    return launch_ranks(*invocation.command, invocation.request);
  }
  return invocation.command->run(invocation.request);
}

}  // namespace
}  // namespace stoker

int main(int argc, char** argv) {
  // A file that grows past `ulimit -f` is then an error like a full disk, and not the end of the process.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return stoker::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    const stoker::Failure failure = stoker::failure_of(error);
    stoker::print_error(failure.message);
    return failure.status;
  }
}
