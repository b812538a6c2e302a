#include "io/disk.h"

#include <fmt/format.h>
#include <sys/statvfs.h>

#include <algorithm>

#include "base/units.h"

namespace stoker {

bool is_present(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

Path nearest_existing(Path path) {
  while (!std::filesystem::exists(std::filesystem::symlink_status(path))) {
    path = path.parent_path();
  }
  return path;
}

std::optional<int64_t> free_disk_bytes(const Path& path) {
  struct statvfs disk = {};
  if (::statvfs(nearest_existing(std::filesystem::absolute(path)).c_str(), &disk) != 0 || disk.f_blocks == 0) {
    return std::nullopt;
  }
  return static_cast<int64_t>(std::min(static_cast<double>(disk.f_bavail) * static_cast<double>(disk.f_frsize), 1e18));
}

int64_t bytes_under(const Path& folder) {
  std::error_code absent;
  int64_t bytes = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder, absent)) {
    bytes += entry.is_regular_file() ? static_cast<int64_t>(entry.file_size()) : 0;
  }
  return bytes;
}

std::string describe_need(int64_t bytes, const Path& path) {
  std::string need = "needs " + format_bytes(static_cast<double>(bytes));
  const std::optional<int64_t> free = free_disk_bytes(path);
  if (!free) {
    return need;
  }
  return fmt::format("{}, and the disk of {} has {} free", need, path.string(),
                     format_bytes(static_cast<double>(*free)));
}

}  // namespace stoker
