#include "data/text_records.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "data/json_record.h"
#include "text/utf8.h"

namespace stoker {
namespace {

constexpr size_t kUnfinished = std::string_view::npos;

std::string_view without_padding(std::string_view line) {
  // Files that were joined with cat have one at the start of each.
  if (line.starts_with(kByteOrderMark)) {
    line.remove_prefix(kByteOrderMark.size());
  }
  // Old DOS programs end a file with Ctrl-Z.
  return line.substr(0, line.find_last_not_of(" \t\x1A\n") + 1);
}

class JsonLines : public RecordReader {
 public:
  explicit JsonLines(const Source& source) : unread_(source) {}

  bool next(Record& record) override {
    while (!unread_.is_all() || !unread_.text().empty()) {
      record.place = {.line = unread_.line()};
      const std::string_view text = unread_.text();
      const size_t end = std::min(text.find('\n'), text.size());
      if (end > kMaxRecordBytes) {
        refuse_large_record(unread_.path(), record.place);
      }
      if (end == text.size() && !unread_.is_all()) {
        unread_.extend();
        continue;
      }
      record.json = without_padding(unread_.take(end + 1));
      if (!record.json.empty()) {
        return true;
      }
    }
    return false;
  }

  int64_t bytes_read() const override { return unread_.bytes_read(); }

 private:
  UnreadText unread_;
};

// The items of arrays, and objects that follow each other. It finds only where each ends, and leaves the rest to the
// parser, so one bad record need not cost the others.
class JsonValues : public RecordReader {
 public:
  explicit JsonValues(const Source& source) : unread_(source) {}

  bool next(Record& record) override {
    if (!find_start()) {
      return false;
    }
    record.place = {unread_.line(), ++records_};
    size_t size = size_of_value(record.place);
    while (size == kUnfinished && !unread_.is_all() && unread_.extend()) {
      size = size_of_value(record.place);
    }
    if (std::min(size, unread_.text().size()) > kMaxRecordBytes) {
      refuse_large_record(unread_.path(), record.place);
    }
    if (size == kUnfinished) {
      refuse("{} {}: the file ends inside this record, so it is cut short or lacks a bracket. Mend it.",
             unread_.path().string(), record.place.text());
    }
    record.json = unread_.take(size);
    return true;
  }

  int64_t bytes_read() const override { return unread_.bytes_read(); }

 private:
  bool find_start() {
    while (true) {
      unread_.take(unread_.text().find_first_not_of(" \t\n,\x1A"));
      const std::string_view text = unread_.text();
      if (text.size() < kByteOrderMark.size() && !unread_.is_all()) {
        unread_.extend();
      } else if (text.starts_with(kByteOrderMark)) {
        unread_.take(kByteOrderMark.size());
      } else if (text.starts_with(in_array_ ? ']' : '[')) {
        in_array_ = !in_array_;
        unread_.take(1);
      } else if (text.empty() && in_array_) {
        refuse("{} line {}: the file ends inside its JSON array, so it is cut short. Fetch or write it again.",
               unread_.path().string(), unread_.line());
      } else {
        return !text.empty();
      }
    }
  }

  size_t size_of_value(const RecordPlace& place) const {
    const std::string_view text = unread_.text();
    if (text[0] != '{' && text[0] != '[' && text[0] != '"') {
      const size_t end = text.find_first_of(",]\n", 1);
      return end == kUnfinished && unread_.is_all() ? text.size() : end;
    }
    size_t depth = 0;
    for (size_t at = 0; at < text.size(); ++at) {
      if (text[at] == '"') {
        at = end_of_string(text, at);
      } else if (text[at] == '{' || text[at] == '[') {
        ++depth;
      } else if (text[at] == '}' || text[at] == ']') {
        --depth;
      }
      if (depth > kMaxRecordDepth) {
        refuse("{} {}: {}", unread_.path().string(), place.text(), too_deep_message());
      }
      if (depth == 0 && at < text.size()) {
        return at + 1;
      }
    }
    return kUnfinished;
  }

  // The place of the closing quote, or one past the text.
  size_t end_of_string(std::string_view text, size_t at) const {
    for (++at; at < text.size() && text[at] != '"'; at += text[at] == '\\' ? 2 : 1) {
      // From here on, what is inside strings could not be told from what is outside.
      if (text[at] == '\n') {
        refuse("{} line {}: a JSON string is not closed on its line. Write a line break as \\n, and a quote as \\\".",
               unread_.path().string(), unread_.line() + count_line_ends(text.substr(0, at)));
      }
    }
    return at;
  }

  UnreadText unread_;
  bool in_array_ = false;
  int64_t records_ = 0;
};

}  // namespace

std::string_view UnreadText::take(size_t bytes) {
  const std::string_view part = text().substr(0, bytes);
  taken_ += part.size();
  line_ += count_line_ends(part);
  return part;
}

bool UnreadText::extend() {
  buffer_.erase(0, std::exchange(taken_, 0));
  if (buffer_.size() > kMaxRecordBytes) {
    return false;
  }
  input_.append_to(buffer_, std::max(kSampleBytes, std::min(buffer_.size(), kMaxRecordBytes - buffer_.size())));
  return true;
}

std::unique_ptr<RecordReader> open_json_lines(const Source& source) {
  return std::make_unique<JsonLines>(source);
}

std::unique_ptr<RecordReader> open_json_values(const Source& source) {
  return std::make_unique<JsonValues>(source);
}

}  // namespace stoker
