#include "data/tally.h"

#include <algorithm>

#include "base/console.h"
#include "base/error.h"
#include "text/utf8.h"

namespace stoker {
namespace {

constexpr size_t kListedRecords = 20;
constexpr int64_t kHopelessRecords = 1000;

std::string list_first_faults(const Tally& tally) {
  constexpr size_t kListedInError = 5;
  std::string list;
  for (size_t i = 0; i < std::min(tally.first_skipped.size(), kListedInError); ++i) {
    const SkippedRecord& record = tally.first_skipped[i];
    const bool repeats = i > 0 && record.reason == tally.first_skipped[i - 1].reason;
    list += fmt::format("{}{}: {}", i > 0 ? "; " : "", record.place, repeats ? "the same" : record.reason);
  }
  return list;
}

[[noreturn]] void refuse_without_documents(const Source& source, const Tally& tally, bool at_end) {
  const std::string records = at_end ? "no record" : fmt::format("none of the first {} records", kHopelessRecords);
  if (choose_columns(source.fields, {}) == source.columns && source.columns.take_template()) {
    refuse("{} of {} is usable ({}).", records, source.path.string(), list_first_faults(tally));
  }
  const auto advise = source.columns.shape == RecordShape::labelled ? advise_on_labels : advise_on_fields;
  refuse("{} of {} is usable ({}). {}", records, source.path.string(), list_first_faults(tally),
         source.fields.empty() ? "A record is an object, such as {\"text\": \"...\"} or {\"messages\": [...]}, and "
                                 "JSON Lines has one a line."
                               : advise(source.fields));
}

}  // namespace

void Tally::skip(const SkippedRecord& record) {
  ++skipped;
  if (first_skipped.size() < kListedRecords) {
    // A template may put a whole message into its complaint.
    constexpr size_t kLongestReason = 500;
    const std::string_view reason = std::string_view(record.reason).substr(0, kLongestReason);
    first_skipped.push_back({record.place, std::string(reason.substr(0, whole_characters_size(reason)))});
  }
}

void Tally::append(const Tally& later) {
  documents += later.documents;
  skipped += later.skipped;
  incomplete += later.incomplete;
  has_text = has_text || later.has_text;
  first_skipped.insert(first_skipped.end(), later.first_skipped.begin(), later.first_skipped.end());
  first_skipped.resize(std::min(first_skipped.size(), kListedRecords));
}

void judge(const Source& source, const Tally& tally, const DataOptions& options, bool at_end) {
  const bool hopeless = at_end ? tally.skipped > 0 : tally.skipped >= kHopelessRecords && !options.allow_skipped;
  if (tally.documents == 0 && hopeless) {
    refuse_without_documents(source, tally, at_end);
  }
  if (!at_end) {
    return;
  }
  if (!tally.has_text) {
    refuse("{} is empty of text. Leave it out, or give a file that holds some.", source.path.string());
  }
  const int64_t records = tally.documents + tally.skipped;
  if (tally.skipped > 1 && tally.skipped * 100 > records && !options.allow_skipped) {
    refuse("{} of the {} records of {} are unusable, which is over 1% ({}). Mend them, or pass --allow-skipped.",
           tally.skipped, records, source.path.string(), list_first_faults(tally));
  }
}

void warn_of_odd_records(const Source& source, const Tally& tally) {
  for (const SkippedRecord& record : tally.first_skipped) {
    warn("{} {}: skipped a record, since {}{}", source.path.string(), record.place, record.reason,
         record.reason.ends_with('.') ? "" : ".");
  }
  if (tally.incomplete > 0) {
    warn(
        "{}: the chat template leaves out the system message, tool results or the tool calls of {} conversations. Give "
        "a --chat-template that has them.",
        source.path.string(), tally.incomplete);
  }
  if (tally.skipped > 0) {
    notice("{}: {} records read, {} used, {} skipped.", source.path.string(), tally.documents + tally.skipped,
           tally.documents, tally.skipped);
  }
}

}  // namespace stoker
