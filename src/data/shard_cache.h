#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/open_file.h"
#include "io/files.h"

namespace stoker {

// The folder of tokenized text. Unless keep() is called, the destructor takes back every file and folder that this
// object added, so that input which is refused later (too short, an id past the vocabulary) leaves nothing behind.
class ShardCache {
 public:
  explicit ShardCache(Path folder = cache_folder() / "shards");
  ShardCache(const ShardCache&) = delete;
  ShardCache& operator=(const ShardCache&) = delete;
  ~ShardCache();

  // Call it once all input has been accepted.
  void keep() { added_.clear(); }

  Path path_of(const std::string& entry) const;
  // Has `write` fill a file, which then becomes the entry at once. If another process is at work on that entry, this
  // one waits, and then writes only if `is_whole` still says no.
  void fill(const std::string& entry, const std::function<bool()>& is_whole,
            const std::function<void(OpenFile&)>& write);

 private:
  OpenFile claim(const std::string& entry);
  void create_folder(const Path& folder);
  void remove_abandoned_files() const;

  Path folder_;
  std::vector<Path> added_;
};

}  // namespace stoker
