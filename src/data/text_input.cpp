#include "data/text_input.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "data/json_record.h"
#include "text/utf8.h"

namespace stoker {
namespace {

using namespace std::string_view_literals;

constexpr size_t kLongestCharacter = 4;

uint32_t unit_at(std::string_view raw, size_t offset, const TextEncoding& encoding) {
  uint32_t unit = 0;
  for (size_t i = 0; i < encoding.unit_bytes; ++i) {
    const size_t byte = encoding.big_endian ? i : encoding.unit_bytes - 1 - i;
    unit = unit << 8 | static_cast<unsigned char>(raw[offset + byte]);
  }
  return unit;
}

bool has_enough_ascii(std::string_view sample, const TextEncoding& encoding) {
  size_t ascii = 0;
  for (size_t offset = 0; offset + 2 <= sample.size(); offset += 2) {
    const uint32_t unit = unit_at(sample, offset, encoding);
    if (unit < 0x20 && unit != '\n' && unit != '\r' && unit != '\t' && unit != '\f') {
      return false;
    }
    ascii += unit < 0x7f ? 1 : 0;
  }
  // Russian or Greek has little ASCII but its spaces and marks.
  return ascii >= 2 && ascii * 10 >= sample.size() / 2;
}

size_t valid_utf8_bytes(std::string_view raw) {
  // Only the slower check can say where a fault is.
  const std::string_view whole = raw.substr(0, whole_characters_size(raw));
  return is_valid_utf8(whole) ? whole.size() : find_invalid_utf8(whole).value();
}

size_t append_wide_text(std::string_view raw, const TextEncoding& encoding, std::string& text) {
  size_t offset = 0;
  while (offset + encoding.unit_bytes <= raw.size()) {
    uint32_t character = unit_at(raw, offset, encoding);
    size_t length = encoding.unit_bytes;
    if (length == 2 && character >> 10 == 0xD800 >> 10 && offset + 4 <= raw.size()) {
      const uint32_t low = unit_at(raw, offset + 2, encoding);
      if (low >> 10 == 0xDC00 >> 10) {
        character = 0x10000 + ((character & 0x3FF) << 10 | (low & 0x3FF));
        length = 4;
      }
    }
    if (character > 0x10FFFF || (character >= 0xD800 && character <= 0xDFFF)) {
      break;
    }
    append_utf8(text, character);
    offset += length;
  }
  return offset;
}

}  // namespace

TextEncoding detect_encoding(std::string_view sample) {
  // UTF-32's little-endian mark begins with UTF-16's.
  constexpr std::array<std::pair<std::string_view, TextEncoding>, 5> kMarks = {{{kByteOrderMark, {1, false, 3}},
                                                                                {"\xFF\xFE\0\0"sv, {4, false, 4}},
                                                                                {"\0\0\xFE\xFF"sv, {4, true, 4}},
                                                                                {"\xFF\xFE"sv, {2, false, 2}},
                                                                                {"\xFE\xFF"sv, {2, true, 2}}}};
  for (const auto& [mark, encoding] : kMarks) {
    if (sample.starts_with(mark)) {
      return encoding;
    }
  }
  if (sample.size() % 2 == 0 && sample.find('\0') != std::string_view::npos) {
    for (const TextEncoding encoding : {TextEncoding{2, false, 0}, TextEncoding{2, true, 0}}) {
      if (has_enough_ascii(sample, encoding)) {
        return encoding;
      }
    }
  }
  return {};
}

size_t append_as_utf8(std::string_view raw, const TextEncoding& encoding, std::string& text) {
  if (encoding.unit_bytes > 1) {
    return append_wide_text(raw, encoding, text);
  }
  const size_t valid = valid_utf8_bytes(raw);
  text += raw.substr(0, valid);
  return valid;
}

int64_t count_line_ends(std::string_view text) {
  int64_t count = 0;
  for (size_t at = text.find('\n'); at != std::string_view::npos; at = text.find('\n', at + 1)) {
    ++count;
  }
  return count;
}

void clean_line_ends(std::string& text, size_t from, char lone_cr) {
  size_t kept = text.find('\r', from);
  if (kept == std::string::npos) {
    return;
  }
  // Each turn begins at a CR, and moves down the text as far as the next.
  for (size_t at = kept; at < text.size();) {
    if (text[at + 1] != '\n') {
      text[kept++] = lone_cr;
    }
    const size_t next = std::min(text.find('\r', at + 1), text.size());
    std::memmove(text.data() + kept, text.data() + at + 1, next - at - 1);
    kept += next - at - 1;
    at = next;
  }
  text.resize(kept);
}

TextInput::TextInput(const Source& source)
    : input_(source.path), holds_records_(source.holds_records()), raw_(kSampleBytes, '\0') {
  raw_.resize(input_.read(raw_).size());
  encoding_ = detect_encoding(raw_);
  raw_.erase(0, encoding_.bom_bytes);
  offset_ = static_cast<int64_t>(encoding_.bom_bytes);
}

void TextInput::append_to(std::string& text, size_t bytes) {
  const size_t kept = raw_.size();
  const size_t wanted = std::max(bytes, kept + 2 * kLongestCharacter);
  raw_.resize(wanted);
  raw_.resize(kept + input_.read(std::span(raw_).subspan(kept)).size());
  at_end_ = raw_.size() < wanted;

  const size_t from = text.size();
  if (std::exchange(holds_back_cr_, false)) {
    text += '\r';
  }
  size_t taken = raw_.size();
  if (holds_records_ && encoding_.unit_bytes == 1) {
    text += raw_;
  } else {
    taken = append_as_utf8(raw_, encoding_, text);
  }
  offset_ += static_cast<int64_t>(taken);
  raw_.erase(0, taken);
  if (!at_end_ && text.size() > from && text.back() == '\r') {
    holds_back_cr_ = true;
    text.pop_back();
  }
  clean_line_ends(text, from, holds_records_ ? '\n' : '\r');
  line_ += count_line_ends(std::string_view(text).substr(from));

  // A character that the end of the read has cut waits for the next.
  if (raw_.size() >= (at_end_ ? 1 : kLongestCharacter)) {
    refuse("{} line {}: invalid UTF-{} at byte offset {} (0x{:02X}). Convert the file to UTF-8, as with iconv.",
           input_.path().string(), line_, 8 * encoding_.unit_bytes, offset_, static_cast<unsigned char>(raw_[0]));
  }
}

}  // namespace stoker
