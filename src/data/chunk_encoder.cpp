#include "data/chunk_encoder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "data/messages.h"
#include "data/record_content.h"
#include "text/chat_template.h"

namespace stoker {
namespace {

constexpr const char* kNothingScored = "it has nothing to score, such as a turn of the assistant's";

// Not those that the template writes.
int64_t special_tokens_in(const Conversation& conversation, const SpanEncoder& encoder) {
  int64_t count = 0;
  const auto add = [&](jinja::Value text) {
    count += text.is(jinja::Kind::string) ? encoder.count_special_tokens(text.text()) : 0;
  };
  for (const jinja::Value& message : conversation.messages.items()) {
    const jinja::Value content = message.field("content");
    add(content);
    for (const jinja::Value& part : (content.is_array() ? content : jinja::Value()).items()) {
      add(part.field("text"));
    }
  }
  return count;
}

}  // namespace

ChunkEncoder::ChunkEncoder(const DocumentEncoding& encoding)
    : encoding_(encoding), encoder_(encoding.make_encoder ? encoding.make_encoder() : nullptr) {}

EncodedChunk ChunkEncoder::encode(const Source& source, const Chunk& chunk) {
  encoded_ = {.source = chunk.source, .last = chunk.last, .file_bytes = chunk.file_bytes};
  encoded_.ids.reserve(chunk.text.size() / 3);
  const RecordPlace* place = nullptr;
  try {
    if (!source.holds_records()) {
      add_text(chunk.text, chunk.first, chunk.last);
    }
    std::string_view rest = chunk.text;
    for (const ChunkRecord& record : chunk.records) {
      place = &record.place;
      const std::string fault =
          record.fault.empty() ? add_record(rest.substr(0, record.bytes), source.columns) : record.fault;
      rest.remove_prefix(record.bytes);
      if (!fault.empty()) {
        encoded_.tally.skip({place->text(), fault});
      }
    }
  } catch (const InputError& error) {
    refuse("{}{}: {}", source.path.string(), place != nullptr ? " " + place->text() : "", error.what());
  }
  return std::move(encoded_);
}

std::string ChunkEncoder::add_record(std::string_view json, const Columns& columns) {
  if (const std::string_view fault = parser_.parse(json); !fault.empty()) {
    return std::string(fault);
  }
  RecordContent content(parser_, columns);
  std::string_view document;
  std::string label;
  std::optional<Conversation> conversation;
  ScoredText text;
  try {
    if (columns.are_tokens()) {
      content.read_tokens(ids_, scored_);
    } else if (!columns.take_template()) {
      document = content.text();
      label = columns.shape == RecordShape::labelled ? content.label() : "";
    } else if (encoding_.chat != nullptr) {
      conversation = content.conversation();
      text = encoding_.chat->score(*conversation);
      check_other_roles(conversation->messages, text.text);
    } else {
      text = content.plain_pair();
    }
  } catch (const jinja::PastLimit&) {
    throw;
  } catch (const InputError& error) {
    return conversation ? fmt::format("it cannot be rendered: {}", error.what()) : error.what();
  }

  if (columns.shape == RecordShape::labelled) {
    add_labelled(document, label);
    return {};
  }
  if (columns.shape == RecordShape::masked_tokens) {
    return add_example();
  }
  if (columns.shape == RecordShape::tokens) {
    encoded_.ids.insert(encoded_.ids.end(), ids_.begin(), ids_.end());
    encoded_.tally.has_text = true;
    end_document();
    return {};
  }
  // Without a tokenizer, only the characters are wanted.
  if (columns.shape == RecordShape::text || encoding_.tokenizer == nullptr) {
    add_text(columns.take_template() ? text.text : document, true, true);
    return {};
  }
  std::string fault = add_scored_text(text, conversation.has_value());
  if (fault.empty() && conversation) {
    encoded_.special_tokens += special_tokens_in(*conversation, *span_encoder_);
    const bool lacks =
        encoding_.chat->drops_tool_calls(*conversation) || lacks_context(conversation->messages, text.text);
    encoded_.tally.incomplete += lacks ? 1 : 0;
    if (encoding_.keeps_renderings) {
      encoded_.renderings.push_back(std::move(text.text));
    }
  }
  return fault;
}

// A template writes its own BOS and end markers. Other text gets those of a document.
std::string ChunkEncoder::add_scored_text(const ScoredText& text, bool is_rendered) {
  if (!span_encoder_) {
    span_encoder_.emplace(*encoding_.tokenizer);
  }
  span_encoder_->encode(text.text, text.scored, ids_, scored_);
  if (!is_rendered) {
    encoded_.special_tokens += span_encoder_->count_special_tokens(text.text);
    // Some data sets spell the end out, and the model should not learn to write it twice.
    if (ids_.empty() || ids_.back() != encoding_.after.back()) {
      ids_.insert(ids_.end(), encoding_.after.begin(), encoding_.after.end());
      scored_.resize(ids_.size(), true);
    }
    ids_.insert(ids_.begin(), encoding_.before.begin(), encoding_.before.end());
    scored_.insert(scored_.begin(), encoding_.before.size(), false);
  }
  return add_example();
}

std::string ChunkEncoder::add_example() {
  // Nothing precedes the first token, so it is no target.
  if (scored_.empty() || std::find(scored_.begin() + 1, scored_.end(), true) == scored_.end()) {
    return kNothingScored;
  }
  scored_[0] = false;
  encoded_.ids.insert(encoded_.ids.end(), ids_.begin(), ids_.end());
  encoded_.scored.insert(encoded_.scored.end(), scored_.begin(), scored_.end());
  encoded_.tally.has_text = true;
  end_document();
  return {};
}

void ChunkEncoder::add_labelled(std::string_view text, const std::string& label) {
  encoded_.ids.push_back(encoding_.labels.id_of(label));
  encoded_.scored.push_back(true);
  add_text(text, true, true);
  encoded_.scored.resize(encoded_.ids.size(), false);
}

void ChunkEncoder::add_text(std::string_view text, bool begins, bool ends) {
  TokenIds& ids = encoded_.ids;
  if (begins) {
    ids.insert(ids.end(), encoding_.before.begin(), encoding_.before.end());
  }
  if (!text.empty()) {
    encoded_.special_tokens += encoder_->encode(text, begins ? Piece::first : Piece::later, ids);
    encoded_.tally.has_text = true;
  }
  if (ends) {
    ids.insert(ids.end(), encoding_.after.begin(), encoding_.after.end());
    end_document();
  }
}

void ChunkEncoder::end_document() {
  encoded_.document_ends.push_back(std::ssize(encoded_.ids));
  ++encoded_.tally.documents;
}

}  // namespace stoker
