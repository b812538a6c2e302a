#include "data/labels.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "base/console.h"
#include "base/error.h"
#include "base/names.h"
#include "base/units.h"
#include "data/record_content.h"
#include "data/records.h"
#include "io/hash.h"
#include "text/jinja/strings.h"
#include "text/unicode.h"
#include "text/utf8.h"

namespace stoker {
namespace {

bool has_field(const Source& source, const std::string& name) {
  return std::ranges::any_of(source.fields, [&](const RecordField& field) { return is_same_name(field.name, name); });
}

std::vector<std::string> label_names(const std::optional<std::string>& preferred) {
  std::vector<std::string> names = {"label", "labels", "category", "class", "sentiment", "intent"};
  if (preferred) {
    std::erase_if(names, [&](const std::string& name) { return is_same_name(name, *preferred); });
    names.insert(names.begin(), *preferred);
  }
  return names;
}

std::vector<std::string> fields_among(std::vector<std::string> names, const Source& source) {
  std::erase_if(names, [&](const std::string& name) { return !has_field(source, name); });
  return names;
}

std::optional<int64_t> whole_number_in(const std::string& label) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(label.data(), label.data() + label.size(), number);
  return error == std::errc() && end == label.data() + label.size() ? std::optional(number) : std::nullopt;
}

bool is_whole_number(const std::string& label) {
  return whole_number_in(label).has_value();
}

std::string list_some(const std::vector<std::string>& names) {
  constexpr size_t kListed = 12;
  std::vector<std::string> listed;
  for (size_t index = 0; index < std::min(names.size(), kListed); ++index) {
    listed.push_back(fmt::format("\"{:.80}\"", names[index]));
  }
  if (names.size() > kListed) {
    listed.push_back(fmt::format("{} more", names.size() - kListed));
  }
  return list_names(listed, "and");
}

// Empty for an unusable record, which tokenizing will report.
std::string label_in(const Record& record, const Columns& columns, JsonRecordParser& parser) {
  try {
    if (!record.fault.empty() || !parser.parse(record.json).empty()) {
      return {};
    }
    RecordContent content(parser, columns);
    content.text();
    return content.label();
  } catch (const InputError&) {
    return {};
  }
}

using LabelCounts = std::map<std::string, int64_t>;

LabelCounts count_labels(const Sources& sources, int64_t most) {
  LabelCounts counts;
  int64_t bytes = 0;
  JsonRecordParser parser;
  ProgressBar progress("Collecting labels", text_bytes(sources));
  int64_t done = 0;
  for (const Source& source : sources) {
    const std::unique_ptr<RecordReader> reader = open_records(source);
    for (Record record; reader->next(record); record = {}) {
      const std::string label = label_in(record, source.columns, parser);
      bytes += !label.empty() && ++counts[label] == 1 ? std::ssize(label) : 0;
      if (std::ssize(counts) > most || bytes > kMaxLabelBytes) {
        refuse(
            "{} {}: the field \"{}\" has gone past the limit of {} different labels, with {} among them. If it does "
            "not hold the labels, give --label-column.",
            source.path.string(), record.place.text(), source.columns.second, most, format_bytes(kMaxLabelBytes));
      }
      progress.update(done + reader->bytes_read());
    }
    done += source.bytes;
  }
  return counts;
}

bool has_any_label(const Sources& sources, const std::set<std::string>& wanted) {
  JsonRecordParser parser;
  for (const Source& source : sources) {
    const std::unique_ptr<RecordReader> reader = open_records(source);
    for (Record record; reader->next(record); record = {}) {
      if (wanted.contains(label_in(record, source.columns, parser))) {
        return true;
      }
    }
  }
  return false;
}

// Also with a plus, or with a decimal comma.
std::optional<double> number_in(const std::string& label) {
  std::string digits = label.substr(label.starts_with('+') ? 1 : 0);
  std::ranges::replace(digits, ',', '.');
  return parse_number(digits);
}

// What programs write into a table for a missing value, a score or several labels.
bool seems_no_label(const std::string& label) {
  constexpr std::string_view kMissing[] = {"#n/a", "n/a", "na", "<na>", "nan", "null", "none", "\\n"};
  const std::optional<double> number = number_in(label);
  return std::ranges::count(kMissing, to_lower(label)) > 0 || (number && *number != std::floor(*number)) ||
         (label.starts_with('[') && label.ends_with(']'));
}

// The same for labels that a person would take for one.
std::string likeness_of(const std::string& label) {
  if (const std::optional<double> number = number_in(label)) {
    return *number == 0 ? "0" : fmt::format("{}", *number);
  }
  std::string normal;
  NormalForm{.compose = true, .compatibility = true}.append(label, normal);
  std::string lowered;
  for (size_t at = 0; at < normal.size();) {
    append_lower_case(lowered, next_character(normal, at));
  }
  return lowered.substr(0, lowered.find_last_not_of('.') + 1);
}

// A slip in a table makes a class of its own.
void warn_of_odd_labels(const LabelCounts& counts) {
  std::map<std::string, std::string> by_likeness;
  std::vector<std::string> twins;
  std::vector<std::string> lone;
  std::vector<std::string> words;
  std::vector<std::string> unlikely;
  for (const auto& [label, count] : counts) {
    if (const auto [twin, is_new] = by_likeness.emplace(likeness_of(label), label); !is_new) {
      twins.insert(twins.end(), {twin->second, label});
    }
    if (count == 1) {
      lone.push_back(label);
    }
    if (seems_no_label(label)) {
      unlikely.push_back(label);
    } else if (!is_whole_number(label)) {
      words.push_back(label);
    }
  }
  if (!unlikely.empty()) {
    warn("some labels look like missing values, fractions or lists, and each counts as a class: {}.",
         list_some(unlikely));
  }
  if (!twins.empty()) {
    warn("the labels {} are spelt nearly alike, and each counts as its own.", list_some(twins));
  }
  if (!words.empty() && 2 * (words.size() + unlikely.size()) < counts.size()) {
    warn("most labels are whole numbers, but not {}.", list_some(words));
  }
  if (!lone.empty()) {
    warn("some labels have only one text: {}.", list_some(lone));
  }
}

// A line for each. No label holds a line end.
std::string read_labels(const Sources& sources, int64_t most) {
  const LabelCounts counts = count_labels(sources, most);
  warn_of_odd_labels(counts);
  std::string lines;
  for (const auto& [label, count] : counts) {
    lines += label + "\n";
  }
  return lines;
}

}  // namespace

// pandas and spreadsheets write whole numbers as 1.0 and 1.00, and truth as True and TRUE.
std::string_view plain_label(std::string_view text) {
  for (const std::string_view truth : {"true", "false"}) {
    if (is_same_name(text, truth)) {
      return truth;
    }
  }
  const size_t sign = text.starts_with('-') ? 1 : 0;
  const size_t point = text.find_first_not_of("0123456789", sign);
  // "1.000" may be a thousand.
  const std::string_view fraction = text.substr(std::min(point, text.size()));
  const bool is_whole = point > sign && (fraction == ".0" || fraction == ".00");
  return is_whole ? text.substr(0, point) : text;
}

std::optional<std::string> usual_label_column(const Source& source) {
  const std::vector<std::string> names = fields_among(label_names(std::nullopt), source);
  return names.empty() ? std::nullopt : std::optional(names.front());
}

std::string choose_label_column(const Sources& sources, const std::optional<std::string>& preferred) {
  const std::vector<std::string> names = label_names(preferred);
  std::vector<std::string> shared = names;
  const Source* ambiguous = nullptr;
  bool has_any = false;
  for (const Source& source : sources) {
    const std::vector<std::string> own = fields_among(names, source);
    // Such a table is refused later. Of JSON only the first record's fields are known, and it may be an odd one.
    if (own.empty()) {
      continue;
    }
    if (fields_among(shared, source).empty()) {
      refuse(
          "{} has its labels in {}, but the files before it in {}. All must have them in one field: rename it, or "
          "give --label-column.",
          source.path.string(), list_some(own), list_some(shared));
    }
    shared = fields_among(shared, source);
    ambiguous = ambiguous == nullptr && own.size() > 1 ? &source : ambiguous;
    has_any = true;
  }
  if (ambiguous != nullptr) {
    notice("{} has the fields {}, and the labels are read from \"{}\". --label-column picks another.",
           ambiguous->path.string(), list_some(fields_among(names, *ambiguous)), shared.front());
  }
  return has_any ? shared.front() : "label";
}

void read_as_labelled(Source& source, const std::optional<std::string>& text_column, const std::string& label_column) {
  if (!source.holds_records()) {
    refuse("{} has no labels, since it holds {}. --task classify takes a table or JSON Lines with a text and a label.",
           source.path.string(), source.holds_text() ? "plain text" : "token ids");
  }
  source.columns = {RecordShape::labelled, text_column.value_or("text"), label_column};
  if (is_same_name(source.columns.first, source.columns.second)) {
    refuse("the field \"{}\" cannot be both the text and the label. Change --text-column or --label-column.",
           source.columns.first);
  }
  // Of JSON only the first record's fields are known, and it may be an odd one.
  if (source.format == Format::json_lines || source.format == Format::json_values) {
    return;
  }
  for (const std::string& name : source.columns.names()) {
    if (!has_field(source, name)) {
      refuse("{} has no column \"{}\". {}", source.path.string(), name, advise_on_labels(source.fields));
    }
  }
}

std::vector<std::string> collect_labels(const Sources& sources, const DataOptions& options, int64_t most) {
  const auto read = [&] { return read_labels(sources, most); };
  const std::string lines =
      options.findings != nullptr ? options.findings->recall("labels: " + stamp_of(sources), read) : read();
  std::vector<std::string> labels;
  for (size_t start = 0; start < lines.size(); start += labels.back().size() + 1) {
    labels.push_back(lines.substr(start, lines.find('\n', start) - start));
  }
  if (std::ranges::all_of(labels, is_whole_number)) {
    std::ranges::stable_sort(labels, {}, whole_number_in);
  }
  return labels;
}

void remark_on_ids(const Sources& sources, const DataOptions& options) {
  const std::vector<std::string>& names = options.labels;
  if (names.empty() || std::ranges::any_of(names, is_whole_number)) {
    return;
  }
  constexpr size_t kListed = 12;
  std::set<std::string> ids;
  std::vector<std::string> meanings;
  for (size_t id = 0; id < names.size(); ++id) {
    ids.insert(std::to_string(id));
    if (id < kListed) {
      meanings.push_back(fmt::format("{} is \"{:.80}\"", id, names[id]));
    }
  }
  if (names.size() > kListed) {
    meanings.emplace_back("so on");
  }
  const auto look = [&] { return std::string(has_any_label(sources, ids) ? "some" : "none"); };
  if ((options.findings != nullptr ? options.findings->recall("label ids: " + stamp_of(sources), look) : look()) ==
      "some") {
    notice("labels that are numbers are taken as the classifier's ids: {}.", list_names(meanings, "and"));
  }
}

LabelIds::LabelIds(const std::vector<std::string>& names) : names_(names) {
  const bool takes_ids = std::ranges::none_of(names, is_whole_number);
  for (int32_t id = 0; id < std::ssize(names); ++id) {
    ids_.emplace(plain_label(jinja::strip(names[id])), id);
    if (takes_ids) {
      ids_.emplace(std::to_string(id), id);
    }
  }
}

int32_t LabelIds::id_of(const std::string& label) const {
  const auto found = ids_.find(label);
  if (found == ids_.end()) {
    refuse(
        "the label \"{:.80}\" is none of the classifier's, which are {}. Correct it, or train a classifier from a base "
        "model on --data that has all labels.",
        label, list_some(names_));
  }
  return found->second;
}

std::string LabelIds::fingerprint() const {
  // It is part of a shard's key, and so names the rule by which records are skipped.
  std::string digests = "no blank texts";
  for (const std::string& name : names_) {
    digests += hash_of(name);
  }
  return names_.empty() ? "" : hash_of(digests);
}

}  // namespace stoker
