#include "data/table_rows.h"

#include <algorithm>
#include <tuple>

#include "base/names.h"
#include "data/text_input.h"
#include "text/utf8.h"

namespace stoker {
namespace {

constexpr size_t kUnfinished = std::string_view::npos;
constexpr size_t kMostTitleRows = 20;
constexpr size_t kSampledRows = 100;

size_t skip_spaces(std::string_view text, size_t at) {
  return std::min(text.find_first_not_of(' ', at), text.size());
}

size_t end_of_plain_cell(std::string_view text, size_t at, char separator) {
  while (at < text.size() && text[at] != separator && text[at] != '\n') {
    ++at;
  }
  return at;
}

// Returns the place after the closing quote.
size_t read_quoted(std::string_view text, size_t opening, std::string& cell) {
  for (size_t at = opening + 1;;) {
    const size_t quote = text.find('"', at);
    if (quote == kUnfinished) {
      return kUnfinished;
    }
    cell += text.substr(at, quote - at);
    if (!text.substr(quote + 1).starts_with('"')) {
      return quote + 1;
    }
    cell += '"';
    at = quote + 2;
  }
}

// Returns the place of the separator or line end after the cell.
size_t read_cell(std::string_view text, size_t at, bool is_all, char separator, TableRow& row) {
  std::string& cell = row.cells.emplace_back();
  if (text.substr(at).starts_with('"')) {
    const size_t closed = read_quoted(text, at, cell);
    // Many programs write TSV with no quoting at all, and then a quote is text.
    const bool may_be_text = separator == '\t';
    if (closed == kUnfinished && !(is_all && may_be_text)) {
      return kUnfinished;
    }
    const size_t end = skip_spaces(text, closed);
    if (closed != kUnfinished && end_of_plain_cell(text, end, separator) == end) {
      return end;
    }
    row.has_stray_quote = row.has_stray_quote || !may_be_text;
  }
  const size_t end = end_of_plain_cell(text, at, separator);
  cell = text.substr(at, end - at);
  return end;
}

bool is_blank_cell(const std::string& cell) {
  return cell.find_first_not_of(" \t\x1A") == std::string::npos;
}

struct SampledRow {
  TableRow row;
  int64_t line = 0;
};

std::vector<SampledRow> sample_rows(std::string_view text, bool is_all, int64_t line, const TableDialect& dialect) {
  std::vector<SampledRow> rows;
  TableRow row;
  while (!text.empty() && rows.size() < kSampledRows && parse_row(text, is_all, dialect, row)) {
    if (!row.is_blank()) {
      rows.push_back({row, line});
    }
    line += count_line_ends(text.substr(0, row.bytes));
    text.remove_prefix(row.bytes);
  }
  return rows;
}

// To its last name. pandas gives the first column none, and that header must not lose to a row which is full.
size_t width_of(const std::vector<std::string>& names) {
  return names.rend() - std::find_if_not(names.rbegin(), names.rend(), is_blank_cell);
}

TableHeader as_header(std::span<const SampledRow> rows, size_t index, TableDialect dialect,
                      const ColumnChoice& choice) {
  const std::vector<std::string>& names = rows[index].row.cells;
  const std::span<const SampledRow> below = rows.subspan(index + 1);
  dialect.header_line = rows[index].line;
  TableHeader header{.dialect = dialect, .width = width_of(names), .title_rows = static_cast<int64_t>(index)};
  for (size_t column = 0; column < names.size(); ++column) {
    // A first row that is too long for the sample may well hold a list.
    const bool is_seen = !below.empty() && column < below[0].row.cells.size();
    if (!is_blank_cell(names[column])) {
      header.fields.push_back({names[column], !is_seen || below[0].row.cells[column].starts_with('[')});
    }
  }
  const auto agreeing = std::ranges::count_if(below, [&](const SampledRow& each) {
    return each.row.cells.size() == names.size() && !each.row.has_stray_quote;
  });
  header.is_known = choose_columns(header.fields, choice).has_value();
  header.rows_agree = !below.empty() && agreeing * 10 >= std::ssize(below) * 9;
  return header;
}

// As in "prompt, completion".
bool is_padded(const std::vector<std::string>& names) {
  return names.size() > 1 &&
         std::all_of(names.begin() + 1, names.end(), [](const std::string& name) { return name.starts_with(' '); });
}

}  // namespace

bool TableRow::is_blank() const {
  return std::ranges::all_of(cells, is_blank_cell);
}

bool parse_row(std::string_view text, bool is_all, const TableDialect& dialect, TableRow& row) {
  row.cells.clear();
  row.has_stray_quote = false;
  // Files that were joined with cat have a BOM at the start of each.
  size_t at = text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0;
  while (true) {
    at = read_cell(text, at, is_all, dialect.separator, row);
    if (at == kUnfinished || (at == text.size() && !is_all)) {
      return false;
    }
    if (at == text.size() || text[at] == '\n') {
      row.bytes = std::min(at + 1, text.size());
      return true;
    }
    at = dialect.pads_cells ? skip_spaces(text, at + 1) : at + 1;
  }
}

std::optional<TableHeader> find_header(std::string_view sample, bool is_all, char usual, const ColumnChoice& choice) {
  std::string separators = usual + std::string(",;\t|");
  std::string first_line = to_lower(sample.substr(0, sample.find('\n')));
  std::erase(first_line, '"');
  const bool names_separator = first_line.size() == 5 && first_line.starts_with("sep=");
  if (names_separator) {
    separators = first_line.substr(4);
    sample.remove_prefix(std::min(sample.find('\n'), sample.size()));
  }

  const auto merit = [](const TableHeader& header) {
    return std::tuple(header.is_known, header.rows_agree, header.width);
  };
  std::optional<TableHeader> best;
  for (const char separator : separators) {
    const std::vector<SampledRow> plain = sample_rows(sample, is_all, 1, {separator, false});
    const std::vector<SampledRow> padded = sample_rows(sample, is_all, 1, {separator, true});
    for (size_t index = 0; index < std::min(plain.size(), kMostTitleRows + 1); ++index) {
      const bool pads_cells = index < padded.size() && is_padded(plain[index].row.cells);
      TableHeader header = as_header(pads_cells ? padded : plain, index, {separator, pads_cells}, choice);
      header.names_separator = names_separator;
      if (!best || merit(header) > merit(*best)) {
        best = std::move(header);
      }
    }
  }
  return best;
}

}  // namespace stoker
