#include "cli/mpirun.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "backends/ranks.h"
#include "base/error.h"
#include "base/host.h"

namespace stoker {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

bool is_open_mpi(const MpiLibrary& library, std::string_view release = "") {
  return std::string_view(library.version).starts_with(fmt::format("Open MPI v{}", release));
}

// The library's own comes first: the one on PATH may belong to another MPI.
fs::path find_mpirun(const MpiLibrary& library) {
  std::error_code absent;
  const fs::path libraries = fs::weakly_canonical(library.path, absent).parent_path();
  std::vector<fs::path> folders = {libraries.parent_path() / "bin", libraries.parent_path().parent_path() / "bin"};
  const char* path = std::getenv("PATH");
  for (std::string_view rest = path == nullptr ? "" : path; !rest.empty();) {
    const std::string_view folder = rest.substr(0, rest.find(':'));
    if (folder.starts_with('/')) {
      folders.emplace_back(folder);
    }
    rest.remove_prefix(std::min(rest.size(), folder.size() + 1));
  }
  for (const fs::path& folder : folders) {
    for (const char* name : {is_open_mpi(library) ? "mpirun.openmpi" : "mpirun.mpich", "mpirun"}) {
      if (::access((folder / name).c_str(), X_OK) == 0) {
        return folder / name;
      }
    }
  }
  refuse("--ranks needs the mpirun of {}, which is not on PATH. Install it (apt-get install openmpi-bin).",
         library.version);
}

// Older container runtimes forbid it, and Open MPI then complains about every message.
bool may_read_other_processes() {
  char source = 0;
  char destination = 0;
  const iovec from = {&source, 1};
  const iovec to = {&destination, 1};
  return ::process_vm_readv(::getpid(), &to, 1, &from, 1, 0) == 1;
}

// Open MPI does not clear away a folder whose path is relative.
std::string temporary_folder() {
  std::error_code absent;
  const fs::path folder = fs::absolute(fs::temp_directory_path(absent), absent);
  return absent ? "/tmp" : folder.string();
}

// The user's own values win over these, unless they describe another job.
Words open_mpi_defaults(const MpiLibrary& library) {
  // Release 5 has renamed the transport through shared memory, and given its single copies a framework of their own.
  const bool is_old = is_open_mpi(library, "3.") || is_open_mpi(library, "4.");
  Words defaults = {
      // Looking for networks, displays and cards that ranks on one machine do not need takes most of the start-up.
      "OMPI_MCA_pml=ob1",
      is_old ? "OMPI_MCA_btl=self,vader" : "OMPI_MCA_btl=self,sm",
      "HWLOC_COMPONENTS=-gl,-opencl,-cuda,-nvml,-levelzero,-rsmi,-pci",
  };
  if (!may_read_other_processes()) {
    defaults.emplace_back(is_old ? "OMPI_MCA_btl_vader_single_copy_mechanism=none" : "OMPI_MCA_smsc=^cma");
  }
  // A site's files may name other machines too.
  for (const char* hosts : {"hostfile", "dash_host"}) {
    defaults.push_back(fmt::format("{}_default_{}=none", is_old ? "OMPI_MCA_orte" : "PRTE_MCA_prte", hosts));
  }
  if (is_old) {
    // Otherwise it wants ssh, pauses for seconds before it ends a job, and shares a folder with other jobs, one of
    // which may be removing it.
    defaults.emplace_back("OMPI_MCA_plm=isolated");
    defaults.emplace_back("OMPI_MCA_odls_base_sigkill_timeout=0");
    defaults.push_back(fmt::format("OMPI_MCA_orte_top_session_dir={}/stoker-ranks.{}.{}.{}", temporary_folder(),
                                   host_name(), ::geteuid(), ::getpid()));
  }
  return defaults;
}

// These would make mpirun spread the ranks over other machines, or the ranks look for a scheduler's launcher. Open MPI
// and MPICH's Hydra each know a scheduler by other variables.
bool describes_another_job(std::string_view entry) {
  constexpr std::string_view kPrefixes[] = {"SLURM_",
                                            "PMI_",
                                            "PMIX_",
                                            "PBS_JOBID=",
                                            "PBS_NODEFILE=",
                                            "PE_HOSTFILE=",
                                            "LSB_JOBID=",
                                            "LSB_MCPU_HOSTS=",
                                            "COBALT_",
                                            "LOADL_HOSTFILE=",
                                            "HYDRA_HOST_FILE=",
                                            "OMPI_MCA_orte_default_",
                                            "PRTE_MCA_prte_default_"};
  return !entry.starts_with("PMIX_MCA_") && !entry.starts_with("PMIX_INSTALL_PREFIX=") &&
         std::ranges::any_of(kPrefixes, [&](std::string_view prefix) { return entry.starts_with(prefix); });
}

Words environment_with(const Words& defaults) {
  Words entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with("TMPDIR=")) {
      entries.push_back("TMPDIR=" + temporary_folder());
    } else if (!describes_another_job(*entry)) {
      entries.emplace_back(*entry);
    }
  }
  for (const std::string& entry : defaults) {
    if (describes_another_job(entry) || std::getenv(entry.substr(0, entry.find('=')).c_str()) == nullptr) {
      entries.push_back(entry);
    }
  }
  return entries;
}

std::vector<char*> pointers_to(Words& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) {
    pointers.push_back(word.data());
  }
  pointers.push_back(nullptr);
  return pointers;
}

pid_t spawn(Words command, Words environment, int log) {
  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_adddup2(&files, log, STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&files, log, STDERR_FILENO);

  // A session of its own hides it from the terminal, and the mask from a scheduler that signals every process.
  sigset_t blocked;
  ::sigemptyset(&blocked);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGUSR1}) {
    ::sigaddset(&blocked, signal);
  }
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &blocked);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

  pid_t process = 0;
  const int error = ::posix_spawn(&process, command[0].c_str(), &files, &attributes, pointers_to(command).data(),
                                  pointers_to(environment).data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  if (error != 0) {
    fail("cannot start {}: {}.", command[0], std::strerror(error));
  }
  return process;
}

}  // namespace

pid_t start_mpirun(int ranks, const Words& words, const std::string& variable, int log) {
  const MpiLibrary library = mpi_library();
  Words command = {find_mpirun(library).string(), "-n", std::to_string(ranks)};
  if (is_open_mpi(library)) {
    command.insert(command.end(), {"--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--stdin", "none"});
  }
  command.push_back(fs::read_symlink("/proc/self/exe").string());
  command.insert(command.end(), words.begin(), words.end());

  Words environment = environment_with(is_open_mpi(library) ? open_mpi_defaults(library) : Words{});
  environment.push_back(variable);
  return spawn(std::move(command), std::move(environment), log);
}

}  // namespace stoker
