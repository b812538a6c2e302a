#include "data/prepare.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/console.h"
#include "base/error.h"
#include "data/pipeline.h"
#include "data/shard_writer.h"
#include "io/hash.h"
#include "text/chat_template.h"

namespace stoker {
namespace {

using SourceSpan = std::span<const Source>;

// Neighbouring files share a shard up to this much text: a million small files do not become a million mappings, and a
// change to one file does not cost all the others.
constexpr int64_t kTextBytesPerShard = int64_t{256} << 20;

bool can_share_shard(const Source& a, const Source& b) {
  return a.holds_text() && b.holds_text() && a.columns.shape == b.columns.shape && a.part == b.part;
}

// Each group is one token file, or the text sources of one shard.
std::vector<SourceSpan> group_sources(const Sources& sources) {
  std::vector<SourceSpan> groups;
  for (size_t first = 0; first < sources.size(); first += groups.back().size()) {
    size_t end = first + 1;
    int64_t bytes = sources[first].bytes;
    while (end < sources.size() && can_share_shard(sources[first], sources[end]) &&
           bytes + sources[end].bytes <= kTextBytesPerShard) {
      bytes += sources[end++].bytes;
    }
    groups.push_back(SourceSpan(sources).subspan(first, end - first));
  }
  return groups;
}

[[noreturn]] void refuse_as_changed(const std::string& name) {
  refuse("{} changed while it was being read. Run again once it is whole.", name);
}

std::string soundness_key(const std::string& stamp) {
  return "sound: " + stamp;
}

Scrutiny scrutiny_for(const Findings& findings, const std::string& stamp) {
  return findings.knows(soundness_key(stamp)) ? Scrutiny::header : Scrutiny::whole;
}

std::shared_ptr<const TokenFile> open_once(SourceSpan group, Findings& findings) {
  const std::string stamp = stamp_of(group);
  std::shared_ptr<const TokenFile> file = open_token_file(group.front(), scrutiny_for(findings, stamp));
  if (file->holds_examples() && file->size() > 0 && file->is_scored(0)) {
    refuse("{} is a shard of labelled texts, which lacks the names of its labels. Give the table that it was made of.",
           group.front().path.string());
  }
  findings.note(soundness_key(stamp));
  return file;
}

// All but the sources that decides the ids.
std::string recipe_of(const DocumentEncoding& encoding) {
  if (encoding.tokenizer == nullptr) {
    return fmt::format("{}\n", kIdsVersion);
  }
  return fmt::format("{} {} {}{}\n", kIdsVersion, encoding.tokenizer->fingerprint(),
                     encoding.chat != nullptr ? encoding.chat->fingerprint() : std::to_string(encoding.after.back()),
                     encoding.labels.fingerprint());
}

// A shard's key and what else decides its records. That stays out of the key, which the shard's checksum covers: runs
// know large data by its checksums, and must still resume when a shard is made again with the same ids.
std::string name_of_shard(const std::string& key, SourceSpan group) {
  // Raise it with any change to the conversation that a record gives. Shards of documents then stay in use.
  constexpr int kConversationsVersion = 2;
  std::string reading;
  for (const Source& source : group) {
    if (source.format == Format::table) {
      const TableDialect& dialect = source.dialect;
      reading += fmt::format(" {} {} {}", dialect.separator, dialect.pads_cells, dialect.header_line);
    }
    if (source.columns.take_template()) {
      reading += fmt::format(" {}", kConversationsVersion);
    }
  }
  return reading.empty() ? key : hash_of(key + reading);
}

int64_t largest_id_of(const DocumentEncoding& encoding) {
  if (encoding.tokenizer == nullptr) {
    return std::numeric_limits<int32_t>::max();
  }
  return std::max<int64_t>(encoding.tokenizer->vocabulary_size() - 1,
                           encoding.after.empty() ? 0 : encoding.after.back());
}

Mixture mixture_of(const TokenStream& stream, const std::vector<SourceSpan>& groups,
                   const std::vector<std::shared_ptr<const TokenFile>>& files) {
  if (!groups.front().front().weight) {
    return Mixture::of(stream);
  }
  Mixture mixture{.name = stream.name()};
  for (size_t group = 0; group < groups.size();) {
    const Source& first = groups[group].front();
    Sources sources;
    std::vector<std::shared_ptr<const TokenFile>> own;
    for (; group < groups.size() && groups[group].front().part == first.part; ++group) {
      sources.insert(sources.end(), groups[group].begin(), groups[group].end());
      own.push_back(files[group]);
    }
    mixture.parts.emplace_back(std::move(own), describe(sources));
    mixture.weights.push_back(*first.weight);
  }
  return mixture;
}

// Tokenizes one group after another, unless the cache has it.
class ShardMaker {
 public:
  ShardMaker(const Sources& sources, const DataOptions& options, ShardCache& cache, Findings& findings)
      : options_(options), cache_(cache), findings_(findings), progress_("Preparing", text_bytes(sources)) {}

  bool tokenized_any() const { return tokenized_any_; }

  std::shared_ptr<const Shard> shard_of(SourceSpan group) {
    const DocumentEncoding encoding = encoding_for(group.front(), options_);
    const std::string stamp = stamp_of(group);
    const std::string recipe = recipe_of(encoding);
    const std::string key =
        findings_.recall(fmt::format("shard: {} {}", stamp, recipe), [&] { return key_of(group, recipe); });
    const std::string name = name_of_shard(key, group);
    const Path path = cache_.path_of(name);
    std::shared_ptr<const Shard> shard;
    const auto is_whole = [&] {
      shard = find(path, key, group);
      return shard != nullptr;
    };
    if (!is_whole()) {
      cache_.fill(name, is_whole, [&](OpenFile& file) {
        if (std::error_code ignored; std::filesystem::exists(path, ignored)) {
          warn("the cached shard {} is damaged, and is being made again.", path.string());
        }
        write(file, key, group, encoding);
        // Its key would no longer match its ids.
        if (stamp_of(group) != stamp) {
          refuse_as_changed(describe({group.begin(), group.end()}));
        }
        // Mapped before it is published, it cannot be taken from under us.
        shard = std::make_shared<Shard>(file.path(), Sources(group.begin(), group.end()));
      });
    }
    findings_.note(soundness_key(stamp_of(path)));
    done_ += text_bytes(group);
    progress_.update(done_);
    paths_.push_back(path);
    return shard;
  }

  const std::vector<Path>& paths() const { return paths_; }

 private:
  std::string key_of(SourceSpan group, const std::string& recipe) const {
    Hasher key;
    key.add(recipe);
    ProgressBar progress("Reading", text_bytes(group));
    int64_t done = 0;
    std::vector<char> buffer(size_t{256} << 10);
    for (const Source& source : group) {
      const OpenFile file = OpenFile::to_read(source.path);
      Hasher content;
      for (int64_t offset = 0; offset < source.bytes; offset += std::ssize(buffer)) {
        const std::string_view block = file.read_at(offset, buffer);
        content.add(block);
        done += std::ssize(block);
        progress.update(done);
      }
      std::error_code ignored;
      if (static_cast<int64_t>(std::filesystem::file_size(source.path, ignored)) != source.bytes) {
        refuse_as_changed(source.path.string());
      }
      const std::string column = source.format == Format::plain_text ? "" : fingerprint_of(source.columns);
      key.add(fmt::format("{} {} {}\n", static_cast<int>(source.format), content.digest(), column));
    }
    return key.digest();
  }

  std::shared_ptr<const Shard> find(const Path& path, const std::string& key, SourceSpan group) const {
    try {
      auto shard = std::make_shared<const Shard>(path, Sources(group.begin(), group.end()),
                                                 scrutiny_for(findings_, stamp_of(path)));
      return shard->key() == key && shard->tallies().size() == group.size() ? shard : nullptr;
    } catch (const InputError&) {
      return nullptr;
    }
  }

  void write(OpenFile& file, const std::string& key, SourceSpan group, const DocumentEncoding& encoding) {
    ShardWriter writer(file, key, largest_id_of(encoding));
    int64_t done = done_;
    encode_sources(group, options_, encoding, [&](const EncodedChunk& chunk) {
      writer.add(chunk);
      done += chunk.file_bytes;
      progress_.update(done);
      return true;
    });
    writer.finish();
    tokenized_any_ = true;
  }

  const DataOptions& options_;
  ShardCache& cache_;
  Findings& findings_;
  ProgressBar progress_;
  int64_t done_ = 0;
  bool tokenized_any_ = false;
  std::vector<Path> paths_;
};

}  // namespace

PreparedData prepare_data(const Sources& sources, const DataOptions& options, ShardCache& cache) {
  Findings own;
  Findings& findings = options.findings != nullptr ? *options.findings : own;
  const std::vector<SourceSpan> groups = group_sources(sources);
  // A bad token file, or the lack of a template, is refused before hours go into text.
  std::vector<std::shared_ptr<const TokenFile>> files;
  files.reserve(groups.size());
  for (const SourceSpan group : groups) {
    template_for(group.front(), options);
    files.push_back(group.front().holds_text() ? nullptr : open_once(group, findings));
  }

  DataStatistics statistics;
  ShardMaker maker(sources, options, cache, findings);
  for (size_t i = 0; i < groups.size(); ++i) {
    if (!files[i]) {
      const std::shared_ptr<const Shard> shard = maker.shard_of(groups[i]);
      for (size_t source = 0; source < groups[i].size(); ++source) {
        // A cached shard may come from a run that allowed more.
        const Tally& tally = shard->tallies()[source];
        judge(groups[i][source], tally, options, true);
        warn_of_odd_records(groups[i][source], tally);
        statistics.skipped += tally.skipped;
      }
      statistics.special_tokens += shard->special_tokens();
      files[i] = shard;
    }
    statistics.documents += files[i]->documents();
    statistics.tokens += files[i]->size();
  }
  statistics.shards = maker.paths();
  statistics.cached = !statistics.shards.empty() && !maker.tokenized_any();
  const TokenStream stream(files, describe(sources));
  return {stream, mixture_of(stream, groups, files), std::move(statistics)};
}

CheckedData prepare_checked(const std::string& setting, const Sources& sources, const DataOptions& options,
                            ShardCache& cache, int64_t vocabulary_size) {
  Findings own;
  Findings& findings = options.findings != nullptr ? *options.findings : own;
  PreparedData prepared = prepare_data(sources, options, cache);
  std::string key = fmt::format("ids: {} {}", vocabulary_size, stamp_of(sources));
  for (const Path& shard : prepared.statistics.shards) {
    key += stamp_of(shard);
  }
  std::string fingerprint = findings.recall(key, [&] {
    prepared.stream.check_ids(vocabulary_size);
    return prepared.stream.fingerprint();
  });
  const Mixture& mixture = prepared.mixture;
  for (size_t part = 0; part < mixture.weights.size(); ++part) {
    fingerprint = hash_of(fmt::format("{} {} {}", fingerprint, mixture.parts[part].size(), mixture.weights[part]));
  }
  findings.agree(setting, fingerprint);
  return {std::move(prepared.stream), std::move(prepared.mixture), std::move(fingerprint)};
}

}  // namespace stoker
