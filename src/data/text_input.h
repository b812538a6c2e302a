#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/byte_input.h"
#include "data/sources.h"

namespace stoker {

// How many of a file's first bytes decide its encoding and its format.
inline constexpr size_t kSampleBytes = size_t{64} << 10;

struct TextEncoding {
  size_t unit_bytes = 1;  // UTF-8, UTF-16 or UTF-32
  bool big_endian = false;
  size_t bom_bytes = 0;
};

// By the BOM; without one, UTF-16 with a tenth or more of ASCII is told by its zero bytes.
TextEncoding detect_encoding(std::string_view sample);
// Appends as UTF-8 the characters of `raw` before the first that is invalid or cut, and returns the bytes they took.
size_t append_as_utf8(std::string_view raw, const TextEncoding& encoding, std::string& text);
int64_t count_line_ends(std::string_view text);
// From `from` on, CRLF becomes LF, and any other CR becomes `lone_cr`.
void clean_line_ends(std::string& text, size_t from, char lone_cr);

// A source's text in pieces: unpacked, as UTF-8, without its BOM, and with LF for CRLF.
// Invalid text is refused with its place, except that a file of records is left to check its UTF-8 record by record.
// In a file of records a lone CR also ends a line.
class TextInput {
 public:
  explicit TextInput(const Source& source);

  // Appends the whole characters of about `bytes` more bytes of the file.
  void append_to(std::string& text, size_t bytes);
  bool at_end() const { return at_end_; }
  int64_t bytes_read() const { return input_.bytes_read(); }
  // The number of the line in which the text so far ends.
  int64_t line() const { return line_; }

 private:
  ByteInput input_;
  bool holds_records_;
  TextEncoding encoding_;
  std::string raw_;     // read, and not yet turned into text
  int64_t offset_ = 0;  // of that, in the unpacked file
  int64_t line_ = 1;
  bool holds_back_cr_ = false;
  bool at_end_ = false;
};

}  // namespace stoker
