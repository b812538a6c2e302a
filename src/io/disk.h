#pragma once

#include <cstdint>
#include <optional>

#include "io/files.h"

namespace stoker {

// True of a broken link too, which must be reported and not passed over.
bool is_present(const Path& path);

// The nearest of `path`, which is absolute, and the folders above it that exists.
Path nearest_existing(Path path);

// What this user may still write on the disk that `path` is or would be on. Empty if the file system does not say, as
// those over object stores do not.
std::optional<int64_t> free_disk_bytes(const Path& path);

// Of all files under it; 0 if it is not there.
int64_t bytes_under(const Path& folder);

// As in "needs 3 GiB, and the disk of /runs/a has 1 GiB free".
std::string describe_need(int64_t bytes, const Path& path);

}  // namespace stoker
