#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/options.h"
#include "data/sources.h"

namespace stoker {

struct SkippedRecord {
  std::string place;   // as in "line 3"
  std::string reason;  // as in "it is not valid JSON"
};

// What became of the records of one source, or of a part of it.
struct Tally {
  int64_t documents = 0;  // or examples
  int64_t skipped = 0;
  int64_t incomplete = 0;  // conversations whose system message, tool calls or results the template leaves out
  bool has_text = false;
  std::vector<SkippedRecord> first_skipped;

  void skip(const SkippedRecord& record);
  void append(const Tally& later);
};

// Refuses a source with no text, or with too many skipped records. Before its end, only a hopeless start is refused.
void judge(const Source& source, const Tally& tally, const DataOptions& options, bool at_end);
void warn_of_odd_records(const Source& source, const Tally& tally);

}  // namespace stoker
