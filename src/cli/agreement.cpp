#include "cli/agreement.h"

#include <sstream>

#include "base/error.h"
#include "io/files.h"
#include "io/hash.h"

namespace stoker {

void check_same_lines(Job& job, const std::string& lines) {
  std::istringstream firsts(job.broadcast(lines));
  job.together([&] {
    std::istringstream owns(lines);
    while (firsts || owns) {
      std::string first;
      std::string own;
      std::getline(firsts, first);
      std::getline(owns, own);
      if (own != first) {
        refuse("`{}` stands where rank 0 has `{}`. All ranks must find the same model, data and kind of device.", own,
               first);
      }
    }
  });
}

void check_same_build(Job& job) {
  if (job.seat().ranks == 1) {
    return;
  }
  std::string own;
  job.together([&] { own = hash_of(MappedFile("/proc/self/exe").bytes()); });
  const std::string first = job.broadcast(own);
  job.together([&] {
    if (own != first) {
      refuse("{} is another build of Stoker than rank 0 runs. Copy one build to all machines.",
             std::filesystem::read_symlink("/proc/self/exe").string());
    }
  });
}

}  // namespace stoker
