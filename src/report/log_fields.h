#pragma once

#include <functional>
#include <string_view>

#include "io/files.h"

// The JSON that a run writes, read leniently: the run may be of another version, or have been killed as it wrote.

namespace stoker {

// One JSON object, which lasts as long as the visit that is given it. A field of the wrong type counts as missing.
class LogFields {
 public:
  struct Parsed;
  using Visit = std::function<void(const LogFields&)>;

  explicit LogFields(const Parsed& parsed) : parsed_(parsed) {}

  bool has(std::string_view name) const;
  // kUnknown if it is missing or null.
  double number(std::string_view name) const;
  bool flag(std::string_view name) const;
  std::string_view text(std::string_view name) const;
  // Visits the object of that name, or each in the list of that name.
  void within(std::string_view name, const Visit& visit) const;

 private:
  const Parsed& parsed_;
};

struct LogDamage {
  int64_t lines = 0;
  int64_t first_line = 0;
};

// Visits each line that is an object with a `step`. The others are damage, but for blank ones and an unfinished last.
LogDamage read_log(const Path& path, const LogFields::Visit& visit);
// For a small file that is one object. Returns whether it is.
bool read_object(const Path& path, const LogFields::Visit& visit);

}  // namespace stoker
