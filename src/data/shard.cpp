#include "data/shard.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <utility>

#include "base/error.h"
#include "base/portable.h"

namespace stoker {
namespace {

static_assert(sizeof(ShardHeader) == 128);

constexpr int64_t kWord = sizeof(int64_t);
constexpr size_t kBlockBytes = size_t{1} << 20;
// Of a count that the size of the file does not bound. Sums of them cannot overflow.
constexpr int64_t kMostCounted = int64_t{1} << 40;

bool is_within(int64_t count, int64_t most) {
  return count >= 0 && count <= most;
}

// Takes one part after another. Past the end it gives nothing, and remembers that.
class BodyReader {
 public:
  explicit BodyReader(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }
  bool has_ended_exactly() const { return rest_.empty() && !overrun_; }

  std::string_view take(int64_t bytes) {
    overrun_ = overrun_ || bytes < 0 || bytes > std::ssize(rest_);
    const std::string_view part = rest_.substr(0, overrun_ ? 0 : bytes);
    rest_.remove_prefix(part.size());
    return part;
  }

  int64_t word() {
    const std::string_view bytes = take(kWord);
    return bytes.empty() ? 0 : element_of<int64_t>(bytes, 0);
  }

  std::string text() { return std::string(take(word())); }

 private:
  std::string_view rest_;
  bool overrun_ = false;
};

// Version 1 has a line and the number of a reason.
SkippedRecord read_numbered_skip(BodyReader& body, const std::string& column) {
  const std::string reasons[] = {"it is not valid JSON",
                                 "it holds invalid UTF-8",
                                 "a string in it has a wrong escape or half of a surrogate pair",
                                 "it is not a JSON object",
                                 fmt::format("it has no field \"{}\"", column),
                                 fmt::format("its field \"{}\" is not a string", column)};
  const int64_t line = body.word();
  const auto reason = static_cast<size_t>(body.word());
  return {fmt::format("line {}", line), reasons[reason < std::size(reasons) ? reason : 0]};
}

}  // namespace

std::string checksum_after(Hasher& body, const ShardHeader& header) {
  body.add({reinterpret_cast<const char*>(&header), offsetof(ShardHeader, checksum)});
  return body.digest();
}

Shard::Shard(const Path& path, Sources origin, Scrutiny scrutiny) : TokenFile(path), origin_(std::move(origin)) {
  const std::string_view bytes = file().bytes();
  bool sound = bytes.size() >= sizeof(ShardHeader) && bytes.starts_with(kShardMagic);
  if (sound) {
    header_ = element_of<ShardHeader>(bytes, 0);
    if (header_.version < 1 || header_.version > kShardVersion) {
      refuse("{} is a shard of version {}, and this Stoker reads those up to {}. Prepare its text again.",
             path.string(), header_.version, kShardVersion);
    }
    const bool is_trusted = scrutiny == Scrutiny::header;
    sound =
        has_its_counts() && (is_trusted || has_its_checksum()) && read_body() && (is_trusted || has_sound_documents());
  }
  if (!sound) {
    refuse("the shard {} is cut short or damaged. Prepare its text again.", path.string());
  }
}

bool Shard::has_its_counts() const {
  const auto is_possible = [&](int64_t count) { return is_within(count, std::ssize(file().bytes())); };
  return (header_.id_bytes == 2 || header_.id_bytes == 4) && is_within(header_.special_tokens, kMostCounted) &&
         std::ranges::all_of(std::array{header_.tokens, header_.documents, header_.sources, header_.listed_skips},
                             is_possible);
}

bool Shard::has_its_checksum() const {
  Hasher hasher;
  const std::string_view bytes = file().bytes();
  for (size_t offset = sizeof(ShardHeader); offset < bytes.size(); offset += kBlockBytes) {
    const std::string_view block = bytes.substr(offset, kBlockBytes);
    hasher.add(block);
    file().release(block);
  }
  return checksum_after(hasher, header_) == Shard::checksum();
}

bool Shard::read_body() {
  const bool is_old = header_.version == 1;
  BodyReader body(file().bytes().substr(sizeof(ShardHeader)));
  const int64_t id_bytes = header_.tokens * header_.id_bytes;
  locate_ids(body.take(round_up(id_bytes, kWord)).substr(0, id_bytes), header_.id_bytes);
  document_ends_ = body.rest();
  body.take(header_.documents * kWord);
  const int64_t mark_words = is_old ? 0 : body.word();
  if (mark_words != 0 && mark_words != ceil_div(header_.tokens, 64)) {
    return false;
  }
  marks_ = body.take(mark_words * kWord);
  tallies_.resize(header_.sources);
  int64_t untallied = header_.documents;
  for (Tally& tally : tallies_) {
    tally.documents = body.word();
    tally.skipped = body.word();
    tally.incomplete = is_old ? 0 : body.word();
    tally.has_text = true;
    if (!is_within(tally.documents, untallied) || !is_within(tally.skipped, kMostCounted) ||
        !is_within(tally.incomplete, tally.documents)) {
      return false;
    }
    untallied -= tally.documents;
  }
  for (int64_t skip = 0; skip < header_.listed_skips; ++skip) {
    const auto source = static_cast<size_t>(body.word());
    if (source >= tallies_.size()) {
      return false;
    }
    const std::string column = source < origin_.size() ? origin_[source].columns.first : "text";
    tallies_[source].first_skipped.push_back(is_old ? read_numbered_skip(body, column)
                                                    : SkippedRecord{body.text(), body.text()});
  }
  return untallied == 0 && body.has_ended_exactly();
}

// A checksum shows only that the file is as it was written, and another program may have written it.
bool Shard::has_sound_documents() const {
  constexpr int64_t kDocumentsInBlock = kBlockBytes / kWord;
  int64_t end = 0;
  for (int64_t document = 0; document < documents(); ++document) {
    if (document_end(document) < end) {
      return false;
    }
    end = document_end(document);
    if (document % kDocumentsInBlock == 0) {
      release_index();
    }
  }
  release_index();
  return end == size();
}

bool Shard::is_scored(int64_t token) const {
  return marks_.empty() || (element_of<uint64_t>(marks_, token / 64) >> token % 64 & 1) != 0;
}

int64_t Shard::count_scored(Interval tokens) const {
  if (marks_.empty()) {
    return tokens.count;
  }
  int64_t scored = 0;
  for (int64_t token = tokens.first; token < tokens.end();) {
    const int64_t bits = std::min(64 - token % 64, tokens.end() - token);
    scored += std::popcount(element_of<uint64_t>(marks_, token / 64) >> token % 64 << (64 - bits));
    token += bits;
  }
  return scored;
}

std::string Shard::place_of(int64_t token) const {
  int64_t document = 0;
  for (size_t source = 0; source < origin_.size(); ++source) {
    for (int64_t own = 0; own < tallies_[source].documents; ++own, ++document) {
      if (token < document_end(document)) {
        const int64_t start = document == 0 ? 0 : document_end(document - 1);
        return fmt::format("{}, document {}, token {}", origin_[source].path.string(), own + 1, token - start);
      }
    }
  }
  return TokenFile::place_of(token);
}

}  // namespace stoker
