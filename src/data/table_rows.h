#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/sources.h"

// The rows and cells of CSV and TSV, as RFC 4180 has them, and how a file's way of writing them is told.

namespace stoker {

struct TableRow {
  std::vector<std::string> cells;
  size_t bytes = 0;  // with its line end
  bool has_stray_quote = false;

  // Spreadsheets write an empty row as its separators.
  bool is_blank() const;
};

// The row at the start of a text with LF line ends. False if the text ends inside it, which where the text `is_all` of
// the file means that a quote is never closed.
bool parse_row(std::string_view text, bool is_all, const TableDialect& dialect, TableRow& row);

struct TableHeader {
  TableDialect dialect;
  std::vector<RecordField> fields;
  size_t width = 0;              // in cells, to the last that has a name
  bool is_known = false;         // its names fit a shape
  bool rows_agree = false;       // nearly all of those below have as many cells
  bool names_separator = false;  // in a first line such as "sep=;"
  int64_t title_rows = 0;
};

// The likeliest separator and header of the first part of a file. `usual` is the separator that wins a tie.
std::optional<TableHeader> find_header(std::string_view sample, bool is_all, char usual, const ColumnChoice& choice);

}  // namespace stoker
