#include <algorithm>

#include "base/error.h"
#include "data/format.h"
#include "data/json_record.h"
#include "data/parquet/module.h"

namespace stoker {
namespace {

// The shape that most of the first records have, so that one odd record does not decide it.
std::optional<Columns> poll_records(Source& source, const ColumnChoice& choice) {
  constexpr int kPolledRecords = 50;
  const std::unique_ptr<RecordReader> reader = open_records(source);
  JsonRecordParser parser;
  std::vector<Columns> votes;
  Record record;
  size_t bytes = 0;
  for (int count = 0; count < kPolledRecords && bytes < kChunkBytes && reader->next(record); ++count) {
    bytes += record.json.size();
    try {
      if (!parser.parse(record.json).empty()) {
        continue;
      }
    } catch (const InputError& error) {
      refuse("{} {}: {}", source.path.string(), record.place.text(), error.what());
    }
    const std::vector<RecordField> fields = parser.fields();
    if (source.fields.empty()) {
      source.fields = fields;
    }
    if (const std::optional<Columns> columns = choose_columns(fields, choice)) {
      votes.push_back(*columns);
    }
  }
  if (votes.empty()) {
    return std::nullopt;
  }
  return std::ranges::max(votes, {}, [&](const Columns& columns) { return std::ranges::count(votes, columns); });
}

}  // namespace

void detect_columns(Source& source, const ColumnChoice& choice) {
  const std::vector<Columns> named = choice.candidates();
  if (source.format == Format::json_lines || source.format == Format::json_values) {
    // Later records may yet have the fields. If none has, the count of skipped records ends the command.
    source.columns = poll_records(source, choice).value_or(named.empty() ? Columns() : named.front());
    return;
  }
  if (source.format == Format::parquet) {
    source.fields = open_parquet(source.path, {})->fields();
  }
  const std::optional<Columns> columns = choose_columns(source.fields, choice);
  if (!columns && choice.is_for_classifier && choice.is_for_classifier()) {
    refuse("{} has no column \"{}\". {}", source.path.string(), choice.text.value_or("text"),
           advise_on_labels(source.fields));
  }
  if (!columns) {
    refuse("{} has no columns that {}. {}", source.path.string(), named.empty() ? "Stoker knows" : "the flags name",
           advise_on_fields(source.fields));
  }
  source.columns = *columns;
}

}  // namespace stoker
