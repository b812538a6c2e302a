#include "data/shard_writer.h"

#include <limits>
#include <utility>

#include "base/error.h"
#include "base/portable.h"

namespace stoker {
namespace {

constexpr size_t kBlockBytes = size_t{1} << 20;

template <typename T>
std::string_view bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string words(const std::vector<int64_t>& values) {
  return std::string(bytes_of(values));
}

}  // namespace

ShardWriter::ShardWriter(OpenFile& file, const std::string& key, int64_t largest_id) : file_(file) {
  kShardMagic.copy(header_.magic.data(), header_.magic.size());
  key.copy(header_.key.data(), header_.key.size());
  header_.id_bytes = largest_id <= std::numeric_limits<uint16_t>::max() ? 2 : 4;
}

void ShardWriter::add(const EncodedChunk& chunk) {
  if (header_.id_bytes == 2) {
    narrow_ids_.assign(chunk.ids.begin(), chunk.ids.end());
    append(bytes_of(narrow_ids_));
  } else {
    append(bytes_of(chunk.ids));
  }
  for (const int64_t end : chunk.document_ends) {
    push(document_ends_, header_.tokens + end);
  }
  add_marks(chunk.scored);
  header_.tokens += std::ssize(chunk.ids);
  header_.documents += std::ssize(chunk.document_ends);
  header_.special_tokens += chunk.special_tokens;
  if (chunk.last) {
    add_tally(chunk.tally);
  }
}

void ShardWriter::add_marks(const std::vector<bool>& scored) {
  for (const bool mark : scored) {
    open_marks_ |= uint64_t{mark} << marked_ % 64;
    if (++marked_ % 64 == 0) {
      push(marks_, static_cast<int64_t>(std::exchange(open_marks_, 0)));
    }
  }
}

void ShardWriter::add_tally(const Tally& tally) {
  source_rows_ += words({tally.documents, tally.skipped, tally.incomplete});
  for (const SkippedRecord& record : tally.first_skipped) {
    skip_rows_ += words({header_.sources, std::ssize(record.place)}) + record.place;
    skip_rows_ += words({std::ssize(record.reason)}) + record.reason;
    ++header_.listed_skips;
  }
  ++header_.sources;
}

void ShardWriter::finish() {
  require(marked_ == 0 || marked_ == header_.tokens, "a shard cannot hold both documents and examples");
  if (marked_ % 64 != 0) {
    push(marks_, static_cast<int64_t>(open_marks_));
  }
  append(std::string(round_up(written_, sizeof(int64_t)) - written_, '\0'));
  append(document_ends_);
  append(words({ceil_div(marked_, 64)}));
  append(marks_);
  append(source_rows_);
  append(skip_rows_);
  checksum_after(hasher_, header_).copy(header_.checksum.data(), header_.checksum.size());
  file_.write_at(0, {reinterpret_cast<const char*>(&header_), sizeof(header_)});
}

void ShardWriter::append(std::string_view bytes) {
  hasher_.add(bytes);
  file_.write_at(written_, bytes);
  written_ += std::ssize(bytes);
}

void ShardWriter::append(const Section& section) {
  std::vector<char> buffer(section.spill ? kBlockBytes : 0);
  for (int64_t offset = 0; offset < section.spilled_bytes; offset += kBlockBytes) {
    append(section.spill->read_at(offset, buffer));
  }
  append(bytes_of(section.words));
}

void ShardWriter::push(Section& section, int64_t word) {
  section.words.push_back(word);
  const std::string_view bytes = bytes_of(section.words);
  if (bytes.size() < kBlockBytes) {
    return;
  }
  if (!section.spill) {
    section.spill.emplace(OpenFile::unnamed_beside(file_.path()));
  }
  section.spill->write_at(section.spilled_bytes, bytes);
  section.spilled_bytes += std::ssize(bytes);
  section.words.clear();
}

}  // namespace stoker
