#include "data/format.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <vector>

#include "base/console.h"
#include "base/error.h"
#include "base/names.h"
#include "data/byte_input.h"
#include "data/shard.h"
#include "data/table_rows.h"
#include "data/text_input.h"
#include "data/token_file.h"
#include "io/disk.h"

namespace stoker {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kBlank = " \t\r\n";
constexpr std::string_view kConvert = "Save it as Parquet or JSON Lines.";
constexpr std::string_view kUnpack = "Unpack it first.";

struct Unreadable {
  std::string_view sign;
  std::string_view kind;
  std::string_view advice;
};

constexpr std::array kByFirstBytes = {
    Unreadable{"\x1F\x8B\x08"sv, "compressed twice", kUnpack},
    Unreadable{"\x28\xB5\x2F\xFD"sv, "compressed twice", kUnpack},
    Unreadable{"\xFD\x37zXZ\0"sv, "compressed with xz", kUnpack},
    Unreadable{"BZh91AY&SY"sv, "compressed with bzip2", kUnpack},
    Unreadable{"PK\x03\x04"sv, "a zip archive (as are .docx, .xlsx and PyTorch files)", "Give its text, or CSV."},
    Unreadable{"ARROW1\0\0"sv, "an Arrow file", kConvert},
    Unreadable{"\x93NUMPY"sv, "a NumPy file", "Write its ids to a .bin file with astype('uint16').tofile()."},
    Unreadable{"%PDF-"sv, "a PDF file", "Give its text instead."},
    Unreadable{"version https://git-lfs"sv, "a Git LFS pointer", "Fetch the file itself with `git lfs pull`."},
};

constexpr Unreadable kArrowStream = {"", "an Arrow file", kConvert};
constexpr Unreadable kTar = {"ustar", "a tar archive", kUnpack};
constexpr size_t kTarSignOffset = 257;

[[noreturn]] void refuse_format(const Path& path, const Unreadable& format) {
  refuse("{} is {}, which Stoker cannot read as data. {}", path.string(), format.kind, format.advice);
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlank), text.size()));
  return text.substr(0, text.find_last_not_of(kBlank) + 1);
}

// Whether `text` begins with these marks, with any white space around them.
bool begins_with_marks(std::string_view text, std::string_view marks) {
  for (const char mark : marks) {
    text = trimmed(text);
    if (!text.starts_with(mark)) {
      return false;
    }
    text.remove_prefix(1);
  }
  return true;
}

bool is_control(char letter) {
  return static_cast<unsigned char>(letter) < 0x20 && kBlank.find(letter) == std::string_view::npos;
}

// Ids all but always have control codes among their high bytes, or are no valid text.
bool is_surely_text(std::string_view sample) {
  std::string text;
  const size_t valid = append_as_utf8(sample, TextEncoding{}, text);
  std::bitset<256> bytes;
  for (const char letter : text) {
    bytes.set(static_cast<unsigned char>(letter));
  }
  return valid >= 64 && valid + 4 > sample.size() && bytes.count() >= 8 &&
         text.find_first_of(kBlank) != std::string::npos && std::none_of(text.begin(), text.end(), is_control);
}

bool is_binary(std::string_view sample, const std::string& extension) {
  if (detect_encoding(sample).unit_bytes > 1) {
    return false;
  }
  // A stray control code or a byte of Latin-1 does not make a text binary.
  const auto controls = static_cast<size_t>(std::count_if(sample.begin(), sample.end(), is_control));
  std::string text;
  const bool valid = append_as_utf8(sample, TextEncoding{}, text) + 4 > sample.size();
  return controls >= 8 && controls * 20 > sample.size() && (!valid || extension != ".txt");
}

// `whole` tells whether the text is all of the file.
bool is_mostly_json_objects(std::string_view text, bool whole) {
  int64_t lead = 0;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view line = trimmed(text.substr(0, end));
    const bool cut = !whole && end == text.size();
    if (!line.empty()) {
      // With commas between them, records should be reported as wrong, and not pass for prose.
      const bool closed = line.ends_with('}') || line.ends_with("},");
      lead += begins_with_marks(line, "{\"") && (cut || closed) ? 1 : -1;
    }
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return lead > 0;
}

// What is known of a file before it is read.
struct Sample {
  std::string bytes;      // unpacked
  std::string extension;  // in lower case, and under any ".gz"
  bool is_compressed = false;

  bool is_all() const { return bytes.size() < kSampleBytes; }
};

Sample sample_of(const Path& path) {
  ByteInput input(path);
  Sample sample{std::string(kSampleBytes, '\0'), to_lower(path.extension().string()), input.is_compressed()};
  sample.bytes.resize(input.read(sample.bytes).size());
  if (sample.extension == ".gz" || sample.extension == ".zst" || sample.extension == ".zstd") {
    sample.extension = to_lower(path.stem().extension().string());
  }
  return sample;
}

// As a reader of records will see it.
std::string text_of(const Sample& sample) {
  const TextEncoding encoding = detect_encoding(sample.bytes);
  std::string text;
  if (encoding.unit_bytes == 1) {
    text = sample.bytes.substr(encoding.bom_bytes);
  } else {
    append_as_utf8(std::string_view(sample.bytes).substr(encoding.bom_bytes), encoding, text);
  }
  clean_line_ends(text, 0, '\n');
  return text;
}

std::optional<Format> find_json(std::string_view text, const Sample& sample) {
  const std::string& extension = sample.extension;
  const bool is_named_so = extension == ".json" || extension == ".jsonl" || extension == ".ndjson";
  const std::string_view content = trimmed(text);
  const std::string_view first_line = trimmed(content.substr(0, content.find('\n')));
  const bool spreads_object = first_line.starts_with('{') && first_line.size() < kSampleBytes / 8 &&
                              !first_line.ends_with("},") && "{[,"sv.find(first_line.back()) != std::string_view::npos;
  if (begins_with_marks(text, "[{\"") || (extension == ".json" && content.starts_with('[')) ||
      (spreads_object && (is_named_so || (extension.empty() && begins_with_marks(text, "{\""))))) {
    return Format::json_values;
  }
  if (is_named_so || is_mostly_json_objects(text, sample.is_all())) {
    return Format::json_lines;
  }
  return std::nullopt;
}

// It spares a folder of a million small texts the search for a header in each.
bool may_begin_table(std::string_view first_line, const ColumnChoice& choice) {
  constexpr size_t kLongestHeader = 4096;
  if (first_line.size() > kLongestHeader || first_line.find_first_of(",;\t|") == std::string_view::npos) {
    return false;
  }
  const std::optional<TableHeader> header = find_header(first_line, true, ',', choice);
  return !header || header->is_known;
}

// Under another name, only a table that could not be prose counts.
bool find_table(std::string_view text, const Sample& sample, const ColumnChoice& choice, Source& source) {
  const bool has_tabs = sample.extension == ".tsv" || sample.extension == ".tab";
  const bool is_named_so = has_tabs || sample.extension == ".csv";
  if (!is_named_so && !may_begin_table(text.substr(0, text.find('\n')), choice)) {
    return false;
  }
  const std::optional<TableHeader> header = find_header(text, sample.is_all(), has_tabs ? '\t' : ',', choice);
  if (!header) {
    if (is_named_so) {
      refuse("{} is empty of rows, or a quote in its first is never closed. Give a table with a header.",
             source.path.string());
    }
    return false;
  }
  const bool has_columns = header->rows_agree && header->fields.size() > 1 && !header->dialect.pads_cells;
  const bool is_plainly_so = header->is_known && (header->names_separator || has_columns);
  if (!is_named_so && !is_plainly_so) {
    return false;
  }
  if (header->is_known && header->title_rows > 0) {
    notice("{}: the header is on line {}, and what stands above it is left out.", source.path.string(),
           header->dialect.header_line);
  }
  source.dialect = header->dialect;
  source.fields = header->fields;
  return true;
}

// Of a file that is mapped, or read out of order.
std::optional<Format> find_binary_format(const Path& path, const Sample& sample) {
  const std::string_view bytes = sample.bytes;
  if (sample.extension == ".bin" && is_present(megatron_index_of(path))) {
    return Format::megatron_tokens;
  }
  if (has_llmc_magic(bytes)) {
    return Format::llmc_tokens;
  }
  if (bytes.starts_with(kShardMagic)) {
    return Format::shard;
  }
  for (const Unreadable& format : kByFirstBytes) {
    if (bytes.starts_with(format.sign)) {
      refuse_format(path, format);
    }
  }
  if (bytes.starts_with("PAR1\x15")) {
    return Format::parquet;
  }
  if (sample.extension == ".bin" && !is_surely_text(bytes)) {
    return Format::bare_tokens;
  }
  if (sample.extension == ".arrow") {
    refuse_format(path, kArrowStream);
  }
  if (bytes.substr(std::min(kTarSignOffset, bytes.size())).starts_with(kTar.sign) && bytes[kTarSignOffset - 1] == 0) {
    refuse_format(path, kTar);
  }
  return std::nullopt;
}

}  // namespace

void detect_format(Source& source, const ColumnChoice& choice) {
  const Path& path = source.path;
  const Sample sample = sample_of(path);
  if (const std::optional<Format> format = find_binary_format(path, sample)) {
    if (sample.is_compressed) {
      refuse("{} is a compressed {} file, which cannot be read in place. {}", path.string(),
             format == Format::parquet ? "Parquet" : "token", kUnpack);
    }
    source.format = *format;
    return;
  }
  const std::string text = text_of(sample);
  // Arrow says best what is wrong with a file that is named so and is nothing else.
  if (sample.extension == ".parquet" && !is_mostly_json_objects(text, sample.is_all())) {
    source.format = Format::parquet;
    return;
  }
  if (is_binary(sample.bytes, sample.extension)) {
    refuse(
        "{} is neither text in UTF-8 or UTF-16 nor a token file that Stoker knows. "
        "If it holds bare 16-bit ids, its name must end in .bin.",
        path.string());
  }
  if (const std::optional<Format> format = find_json(text, sample)) {
    source.format = *format;
  } else {
    source.format = find_table(text, sample, choice, source) ? Format::table : Format::plain_text;
  }
}

}  // namespace stoker
