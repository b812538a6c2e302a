#include "data/shard_cache.h"

#include <unistd.h>

#include <optional>
#include <utility>

#include "base/console.h"
#include "base/error.h"
#include "base/host.h"

namespace stoker {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kUnfinished = ".partial";

std::string name_of_this_process() {
  return fmt::format("{}-{}", host_name(), ::getpid());
}

}  // namespace

ShardCache::ShardCache(Path folder) : folder_(std::move(folder)) {}

ShardCache::~ShardCache() {
  // A folder that another process has put something in is not empty, and so stays.
  for (auto path = added_.rbegin(); path != added_.rend(); ++path) {
    std::error_code ignored;
    fs::remove(*path, ignored);
  }
}

Path ShardCache::path_of(const std::string& entry) const {
  return folder_ / (entry + ".shard");
}

void ShardCache::fill(const std::string& entry, const std::function<bool()>& is_whole,
                      const std::function<void(OpenFile&)>& write) {
  OpenFile file = claim(entry);
  std::error_code error;
  try {
    if (is_whole()) {
      fs::remove(file.path(), error);
      return;
    }
    file.clear();
    write(file);
    // No sync is needed: an entry that a power cut tears fails its checksum, and is rebuilt.
    fs::rename(file.path(), path_of(entry), error);
    if (error) {
      fail("cannot write {}: {}. Remove it, or set STOKER_CACHE to another folder.", path_of(entry).string(),
           error.message());
    }
  } catch (...) {
    fs::remove(file.path(), error);
    throw;
  }
  added_.push_back(path_of(entry));
  remove_abandoned_files();
}

// The unfinished file is its own lock. Only the holder renames or removes it, so that whoever gets the lock next has
// to see whether the file is still the one at that path.
OpenFile ShardCache::claim(const std::string& entry) {
  const std::string own_name = entry + "." + name_of_this_process();
  std::string name = entry;
  while (true) {
    create_folder(folder_);
    std::optional<OpenFile> file = OpenFile::to_write(folder_ / (name + std::string(kUnfinished)));
    if (!file) {
      continue;  // another process took back the folder that it had made
    }
    OpenFile::Lock lock = file->lock(FileLock::Wait::no);
    if (lock == OpenFile::Lock::busy) {
      notice("Waiting for another process that is tokenizing the same text.");
      lock = file->lock(FileLock::Wait::yes);
    }
    if (lock == OpenFile::Lock::unsupported && name != own_name) {
      // Some cluster file systems have no locks. There each process writes a file of its own.
      std::error_code ignored;
      fs::remove(file->path(), ignored);
      name = own_name;
    } else if (lock == OpenFile::Lock::unsupported || file->is_at_its_path()) {
      return std::move(*file);
    }
  }
}

void ShardCache::create_folder(const Path& folder) {
  std::error_code error;
  if (folder.empty() || fs::is_directory(folder, error)) {
    return;
  }
  create_folder(folder.parent_path());
  if (fs::create_directory(folder, error)) {
    added_.push_back(folder);
  } else if (error == std::errc::no_such_file_or_directory && folder.has_parent_path() &&
             !fs::exists(folder.parent_path())) {
    create_folder(folder);  // another process took back the parent
  } else if (error) {
    fail("cannot create {}: {}. STOKER_CACHE names another folder for tokenized text.", folder.string(),
         error.message());
  }
}

// What a killed process left.
void ShardCache::remove_abandoned_files() const {
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; !error && entry != end; entry.increment(error)) {
    if (entry->path().extension() != kUnfinished) {
      continue;
    }
    try {
      OpenFile file = OpenFile::to_read(entry->path());
      if (file.lock(FileLock::Wait::no) == OpenFile::Lock::held && file.is_at_its_path()) {
        std::error_code ignored;
        fs::remove(file.path(), ignored);
      }
    } catch (const InputError&) {
      continue;  // just finished, or another user's
    }
  }
}

}  // namespace stoker
