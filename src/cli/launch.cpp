#include "cli/launch.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <cstring>
#include <fstream>
#include <utility>

#include "base/console.h"
#include "base/error.h"
#include "base/host.h"
#include "base/mute.h"
#include "cli/launch_link.h"
#include "cli/mpirun.h"
#include "cli/packed_settings.h"
#include "cli/setting_values.h"

namespace stoker {
namespace {

constexpr double kPollSeconds = 0.25;
constexpr double kSecondsToCleanUp = 5;

// Signals that the launcher reads in its own time. One that is ignored, as SIGHUP is under nohup, stays so.
OwnedDescriptor take_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGHUP, SIGTSTP, SIGCHLD}) {
    struct sigaction action = {};
    ::sigaction(signal, nullptr, &action);
    if (signal != SIGHUP || action.sa_handler != SIG_IGN) {
      ::sigaddset(&signals, signal);
    }
  }
  ::signal(SIGCHLD, SIG_DFL);
  ::signal(SIGPIPE, SIG_IGN);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  OwnedDescriptor descriptor(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  require(descriptor.get() >= 0, "cannot watch for signals: {}.", std::strerror(errno));
  return descriptor;
}

// The ranks get the descriptors 0 to 2, so none of those may come to stand for something else.
void open_closed_streams() {
  for (int stream = 0; stream <= STDERR_FILENO; ++stream) {
    if (::fcntl(stream, F_GETFD) < 0) {
      ::open("/dev/null", O_RDONLY);
    }
  }
}

bool is_stopped(pid_t process) {
  std::ifstream file(fmt::format("/proc/{}/status", process));
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("State:")) {
      return line.find("stop") != std::string::npos;
    }
  }
  return false;
}

// mpirun exits with 128 + the signal that killed the first rank. If that rank was just then connecting to it, it may
// fail or hang over the broken connection instead, and only its output tells the signal.
int exit_of_ranks(int mpirun_status, std::string output) {
  // Open MPI 5 breaks the line among these words.
  std::ranges::replace(output, '\n', ' ');
  constexpr std::string_view kWords = "exited on signal ";
  const int code = WIFEXITED(mpirun_status) ? WEXITSTATUS(mpirun_status) : 0;
  const size_t at = output.find(kWords);
  int signal = 0;
  if (code <= 128 && at != std::string::npos) {
    std::from_chars(output.data() + at + kWords.size(), output.data() + output.size(), signal);
  }
  return signal > 0 ? 128 + signal : code;
}

struct Rank {
  RankLink link;
  std::optional<int> number;
  std::optional<int> status;
  bool gone = false;

  bool is_lost() const { return gone && !status; }
  std::string name() const {
    return fmt::format("{} on {} (process {})", number ? fmt::format("rank {}", *number) : "a rank", host_name(),
                       link.process);
  }
};

class Launcher {
 public:
  Launcher(const Command& command, const Request& request)
      : count_(static_cast<size_t>(*request.settings.ranks)),
        timeout_(*with_defaults(request.settings).timeout),
        listener_(std::in_place, pack_request(request)),
        mpirun_(start_mpirun(static_cast<int>(count_), {command.name}, listener_->variable(), log_.get())) {}

  int run() {
    while (!mpirun_status_) {
      const Stopwatch watch;
      const bool rank_has_come = wait_for_news();
      read_reports();
      if (rank_has_come && listener_) {
        accept();
      }
      read_signals();
      // The time for which the job was suspended does not count.
      check_patience(std::min(watch.seconds(), 2 * kPollSeconds));
    }
    read_reports();
    return conclude();
  }

 private:
  bool wait_for_news() const {
    std::vector<pollfd> sources = {{listener_ ? listener_->descriptor() : -1, POLLIN}, {signals_.get(), POLLIN}};
    for (const Rank& rank : ranks_) {
      sources.push_back({rank.gone ? -1 : rank.link.socket.get(), POLLIN});
    }
    ::poll(sources.data(), sources.size(), static_cast<int>(1000 * kPollSeconds));
    return sources[0].revents != 0;
  }

  void accept() {
    if (std::optional<RankLink> link = listener_->accept()) {
      epoll_event event = {.events = EPOLLRDHUP, .data = {.u64 = ranks_.size()}};
      require(::epoll_ctl(departures_.get(), EPOLL_CTL_ADD, link->socket.get(), &event) == 0,
              "cannot watch a rank: {}.", std::strerror(errno));
      ranks_.push_back({std::move(*link)});
    }
    if (ranks_.size() == count_) {
      listener_.reset();
      waited_ = 0;
    }
  }

  void read_reports() {
    for (Rank& rank : ranks_) {
      for (pollfd source = {rank.link.socket.get(), POLLIN}; !rank.gone && ::poll(&source, 1, 0) > 0;) {
        note(rank, rank.link.read());
      }
    }
    if (!verdict_ && std::ranges::any_of(ranks_, &Rank::is_lost)) {
      find_first_loss();
    }
  }

  // mpirun answers a loss by killing the rest, so several may be gone by now; but epoll lists them in order.
  void find_first_loss() {
    std::vector<epoll_event> events(count_);
    events.resize(std::max(0, ::epoll_wait(departures_.get(), events.data(), static_cast<int>(count_), 0)));
    const auto first = std::ranges::find_if(events, [&](const epoll_event& e) { return !ranks_[e.data.u64].status; });
    lost_ = first == events.end() ? "a rank" : ranks_[first->data.u64].name();
    // The rest are left to mpirun, whose exit status then tells what killed the first. So a rank that starts late
    // is still let in: turned away, it could exit before mpirun has seen the loss, and give mpirun its own status.
    decide(1);
  }

  void note(Rank& rank, const std::optional<RankReport>& report) {
    if (!report) {
      rank.gone = true;
    } else if (report->event == RankReport::Event::started) {
      rank.number = report->rank;
    } else if (report->event == RankReport::Event::finished) {
      rank.status = report->status;
    } else if (!verdict_) {
      name_stopped_ranks();
      end_job(report->status);
    }
  }

  void read_signals() {
    for (signalfd_siginfo info{}; ::read(signals_.get(), &info, sizeof info) == sizeof info;) {
      const auto signal = static_cast<int>(info.ssi_signo);
      if (signal == SIGTSTP) {
        suspend();
      } else if (signal != SIGCHLD) {
        ask_to_stop(signal);
      } else if (int status = 0; ::waitpid(mpirun_, &status, WNOHANG) == mpirun_) {
        mpirun_status_ = status;
      }
    }
  }

  void suspend() const {
    signal_ranks(SIGSTOP);
    ::raise(SIGSTOP);
    signal_ranks(SIGCONT);
  }

  void ask_to_stop(int signal) {
    const bool insists = std::exchange(signal_, signal) == SIGINT && signal == SIGINT;
    if (insists || listener_) {
      end_job(128 + signal);
    } else {
      // Never as SIGINT, which a rank may have got directly too, and would take for a second one.
      signal_ranks(SIGTERM);
    }
  }

  void signal_ranks(int signal) const {
    for (const Rank& rank : ranks_) {
      if (!rank.gone) {
        ::kill(rank.link.process, signal);
      }
    }
  }

  // The ranks watch each other, but only between MPI's start and its end, and while one of them runs. Null if they do.
  const char* unwatched_problem() const {
    if (listener_) {
      return "not all ranks have started";
    }
    if (std::ranges::any_of(ranks_, &Rank::gone)) {
      return "not all ranks have ended";
    }
    const bool all_stopped =
        std::ranges::all_of(ranks_, [](const Rank& rank) { return is_stopped(rank.link.process); });
    return all_stopped ? "no rank has run" : nullptr;
  }

  void check_patience(double seconds) {
    const char* problem = unwatched_problem();
    waited_ = verdict_ || problem != nullptr ? waited_ + seconds : 0;
    if (verdict_) {
      if (waited_ > kSecondsToCleanUp && !mpirun_status_) {
        ::kill(mpirun_, SIGKILL);
      }
    } else if (std::ranges::count(ranks_, true, &Rank::gone) == static_cast<int64_t>(count_)) {
      end_job(worst_status());
    } else if (waited_ > timeout_) {
      print_error(fmt::format("{} within {:g} s (--timeout), so the job is ended.", problem, timeout_));
      name_stopped_ranks();
      end_job(1);
    }
  }

  void name_stopped_ranks() const {
    for (const Rank& rank : ranks_) {
      if (!rank.gone && is_stopped(rank.link.process)) {
        notice("{} had been stopped by a signal.", rank.name());
      }
    }
  }

  int worst_status() const {
    int worst = 0;
    for (const Rank& rank : ranks_) {
      worst = std::max(worst, rank.status.value_or(1));
    }
    return worst;
  }

  void decide(int status) {
    if (!verdict_) {
      verdict_ = status;
      waited_ = 0;
    }
  }

  // mpirun is left to notice, and to clear away its files.
  void end_job(int status) {
    decide(status);
    listener_.reset();
    for (Rank& rank : ranks_) {
      rank.link.lifeline = OwnedDescriptor();
    }
  }

  int conclude() {
    const int mpirun_exit = exit_of_ranks(*mpirun_status_, content_of(log_));
    const bool all_finished = ranks_.size() == count_ &&
                              std::ranges::all_of(ranks_, [](const Rank& rank) { return rank.status.has_value(); });
    if (!verdict_ && !all_finished) {
      if (WIFSIGNALED(*mpirun_status_)) {
        const int signal = WTERMSIG(*mpirun_status_);
        fail("mpirun, which runs the ranks, was killed by signal {} ({}), so the job is ended.", signal,
             ::strsignal(signal));
      }
      fail("mpirun has ended before the ranks. Its output was:\n{}", content_of(log_));
    }
    const int status = verdict_.value_or(worst_status());
    // Outside the training loop, a rank has nothing to save and dies of the signal.
    const bool died_as_asked = lost_ && (mpirun_exit == 128 + SIGTERM || mpirun_exit == 128 + signal_);
    if (signal_ != 0 && (status > 128 || died_as_asked)) {
      return 128 + signal_;
    }
    // The reader has seen enough, which one process would not remark on either.
    if (lost_ && mpirun_exit == 128 + SIGPIPE) {
      return mpirun_exit;
    }
    if (lost_ && mpirun_exit > 128) {
      const int signal = mpirun_exit - 128;
      print_error(fmt::format("{} was killed by signal {} ({}), so the job is ended.{}", *lost_, signal,
                              ::strsignal(signal), signal == SIGKILL ? " Its machine may be out of memory." : ""));
      return mpirun_exit;
    }
    if (lost_) {
      fail("{} has died, so the job is ended. The output of mpirun was:\n{}", *lost_, content_of(log_));
    }
    return status;
  }

  size_t count_;
  double timeout_;
  OwnedDescriptor signals_ = take_signals();
  OwnedDescriptor departures_{::epoll_create1(EPOLL_CLOEXEC)};
  OwnedDescriptor log_ = memory_file("");
  std::optional<LinkListener> listener_;  // until all ranks have started
  pid_t mpirun_;
  std::vector<Rank> ranks_;
  int signal_ = 0;                    // the last that asked the job to stop
  std::optional<std::string> lost_;   // the first rank that went without a word
  std::optional<int> verdict_;        // the exit status, once the job is over
  std::optional<int> mpirun_status_;  // as waitpid gives it
  double waited_ = 0;
};

}  // namespace

int launch_ranks(const Command& command, const Request& request) {
  open_closed_streams();
  return Launcher(command, request).run();
}

}  // namespace stoker
