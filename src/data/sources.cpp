#include "data/sources.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "base/console.h"
#include "base/error.h"
#include "base/units.h"
#include "data/format.h"
#include "data/token_file.h"
#include "io/disk.h"
#include "io/findings.h"
#include "io/hash.h"

namespace stoker {
namespace {

namespace fs = std::filesystem;

bool is_folder(const Path& path) {
  std::error_code ignored;
  return fs::is_directory(path.empty() ? "." : path, ignored);
}

// Were the cache inside a folder of data, a second run would find the first one's shards and read all text twice.
bool is_cache_folder(const Path& folder) {
  std::error_code ignored;
  return (is_folder(folder / "shards") || is_folder(folder / "matmuls")) &&
         fs::equivalent(folder, cache_folder(), ignored);
}

bool has_wildcard(const std::string& text) {
  return text.find_first_of("*?[") != std::string::npos;
}

std::vector<std::string> names_in(const Path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  if (error) {
    refuse("cannot read the folder {}: {}.", folder.string(), error.message());
  }
  std::sort(names.begin(), names.end());
  return names;
}

// As in a shell, where "**" is any number of folders and a wildcard does not match a leading dot.
void match_glob(const Path& base, Path::const_iterator part, const Path::const_iterator& end,
                std::set<std::string>& matches) {
  if (part == end) {
    if (is_present(base)) {
      matches.insert(base.string());
    }
    return;
  }
  const std::string pattern = part->string();
  if (!has_wildcard(pattern) || is_present(base / pattern)) {
    match_glob(base / pattern, std::next(part), end, matches);
    return;
  }
  if (!is_folder(base)) {
    return;
  }
  const bool any_depth = pattern == "**" && std::next(part) != end;
  if (any_depth) {
    match_glob(base, std::next(part), end, matches);
  }
  for (const std::string& name : names_in(base)) {
    if (::fnmatch(pattern.c_str(), name.c_str(), FNM_PERIOD) == 0) {
      // A link may lead round in a circle, so "**" goes only one step past it.
      std::error_code ignored;
      const bool deeper = any_depth && !fs::is_symlink(base / name, ignored);
      match_glob(base / name, deeper ? part : std::next(part), end, matches);
    }
  }
}

// The files of one entry.
class FileFinder {
 public:
  void add(const Path& path) {
    if (!is_folder(path)) {
      files_.insert(with_megatron_pair_as_one(path).string());
      return;
    }
    if (is_cache_folder(path)) {
      notice("{} is Stoker's own cache, and is left out of the data.", path.string());
      return;
    }
    // Links may lead to a folder twice, or round in a circle.
    std::error_code error;
    const Path real = fs::canonical(path, error);
    if (!error && !folders_.insert(real).second) {
      return;
    }
    for (const std::string& name : names_in(path)) {
      if (name.starts_with('.')) {
        hidden_.push_back(path / name);
      } else {
        add(path / name);
      }
    }
  }

  const std::set<std::string>& files() const { return files_; }
  const std::vector<Path>& hidden() const { return hidden_; }

 private:
  static Path with_megatron_pair_as_one(const Path& path) {
    if (path.extension() != ".idx") {
      return path;
    }
    Path ids = Path(path).replace_extension(".bin");
    if (!is_present(ids)) {
      refuse("{} is the index of a token file, but {} is missing.", path.string(), ids.string());
    }
    return ids;
  }

  std::set<std::string> files_;
  std::set<Path> folders_;
  std::vector<Path> hidden_;
};

std::set<std::string> paths_named_by(const std::string& entry) {
  if (is_present(entry)) {
    return {entry};
  }
  // Megatron's users name the pair by what its two names share.
  if (is_present(entry + ".idx")) {
    return {entry + ".idx"};
  }
  std::set<std::string> matches;
  if (has_wildcard(entry)) {
    const Path pattern = entry;
    match_glob({}, pattern.begin(), pattern.end(), matches);
  }
  if (!matches.empty()) {
    return matches;
  }
  if (has_wildcard(entry)) {
    refuse("no file matches {}. Check the pattern.", entry);
  }
  return {entry};  // opening it will tell why it cannot be read
}

Source inspect(const Path& path, const ColumnChoice& choice) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) {
    refuse("cannot read the data file {}: {}. Check the path.", path.string(), error.message());
  }
  if (!fs::is_regular_file(status)) {
    refuse("{} is a pipe or a device, and data is read more than once. Save it to a file first.", path.string());
  }
  const auto bytes = static_cast<int64_t>(fs::file_size(path, error));
  if (bytes <= 0) {
    refuse("{} is empty. Leave it out, or give a file that holds data.", path.string());
  }
  Source source{.path = path, .bytes = bytes};
  detect_format(source, choice);
  if (source.holds_records()) {
    detect_columns(source, choice);
  }
  return source;
}

// What is legal, but may not be what the user meant.
void remark_on(const std::string& entry, const Sources& sources, const ColumnChoice& choice) {
  const auto examples = std::ranges::find_if(sources, [](const Source& each) { return each.columns.are_examples(); });
  if (examples == sources.end()) {
    return;
  }
  if (const auto prose = std::ranges::find(sources, Format::plain_text, &Source::format); prose != sources.end()) {
    warn("{} holds plain text beside its examples, such as {}, which is read as data too.", entry,
         prose->path.string());
  }
  const auto is_text = [](const RecordField& field) { return is_same_name(field.name, "text"); };
  if (choice.candidates().empty() && std::ranges::any_of(examples->fields, is_text)) {
    notice("{} is read by its field \"{}\". To train on its \"text\" instead, give --text-column text.",
           examples->path.string(), examples->columns.first);
  }
}

Sources sources_of(const std::string& entry, const ColumnChoice& choice) {
  if (entry.empty()) {
    refuse("the name of a data file is empty. Name a file, a folder or a glob.");
  }
  FileFinder finder;
  for (const std::string& path : paths_named_by(entry)) {
    finder.add(path);
  }
  if (!finder.hidden().empty()) {
    notice("Hidden files and folders in {} are left out: {} in all, such as {}.", entry, finder.hidden().size(),
           finder.hidden().front().string());
  }
  if (finder.files().empty()) {
    refuse("the folder {} is empty of data files. Check the path.", entry);
  }
  Sources sources;
  for (const std::string& file : finder.files()) {
    sources.push_back(inspect(file, choice));
  }
  remark_on(entry, sources, choice);
  return sources;
}

}  // namespace

DataEntry split_weight(const std::string& entry) {
  const size_t colon = entry.rfind(':');
  const std::optional<double> weight =
      colon == std::string::npos || is_present(entry) ? std::nullopt : parse_number(entry.substr(colon + 1));
  if (!weight) {
    return {entry};
  }
  if (*weight <= 0 || *weight > 1e18) {
    refuse("the weight of {} must be above 0, and at most 1e18. Change it, or leave that data out.", entry);
  }
  return {entry.substr(0, colon), weight};
}

Sources find_sources(const std::vector<std::string>& entries, const ColumnChoice& choice) {
  if (entries.empty()) {
    refuse("no data was given. Name a file, a folder or a glob with --data.");
  }
  const auto has_weight = [](const std::string& entry) { return split_weight(entry).weight.has_value(); };
  const bool is_mixed = entries.size() > 1 && std::ranges::any_of(entries, has_weight);
  Sources sources;
  for (size_t part = 0; part < entries.size(); ++part) {
    const DataEntry entry = split_weight(entries[part]);
    for (Source& source : sources_of(entry.name, choice)) {
      if (is_mixed) {
        source.part = part;
        source.weight = entry.weight.value_or(1);
      }
      sources.push_back(std::move(source));
    }
  }
  return sources;
}

bool needs_tokenizer(const Sources& sources) {
  return std::ranges::any_of(sources, &Source::needs_tokenizer);
}

int64_t text_bytes(std::span<const Source> sources) {
  int64_t bytes = 0;
  for (const Source& source : sources) {
    bytes += source.holds_text() ? source.bytes : 0;
  }
  return bytes;
}

std::string stamp_of(std::span<const Source> sources) {
  Hasher hasher;
  for (const Source& source : sources) {
    hasher.add(fmt::format("{} {} {}\n", static_cast<int>(source.format), fingerprint_of(source.columns),
                           stamp_of(source.path)));
    if (source.format == Format::megatron_tokens) {
      hasher.add(stamp_of(megatron_index_of(source.path)));
    }
  }
  return hasher.digest();
}

std::string fingerprint_of(const Columns& columns) {
  const std::string first = hash_of(columns.first);
  // Shards of version 1 have text alone, under this key.
  return columns.shape == RecordShape::text
             ? first
             : fmt::format("{} {} {}", static_cast<int>(columns.shape), first, hash_of(columns.second));
}

std::string describe(const Sources& sources) {
  require(!sources.empty(), "there are no sources to describe");
  const std::string first = sources.front().path.string();
  const size_t more = sources.size() - 1;
  return more == 0 ? first : fmt::format("{} and {} more file{}", first, more, more == 1 ? "" : "s");
}

}  // namespace stoker
