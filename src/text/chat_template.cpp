#include "text/chat_template.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "io/hash.h"
#include "text/jinja/strings.h"
#include "text/pipeline.h"
#include "text/span_encoder.h"

namespace stoker {
namespace {

const TemplateSource& standard_source(const ChatFiles& files) {
  if (!files.standard) {
    refuse("the tokenizer has no default chat template; give one with --chat-template");
  }
  return *files.standard;
}

bool mentions_date(const std::optional<TemplateSource>& source) {
  return source && source->text.find("strftime_now") != std::string::npos;
}

// The token that ends a scored span. A template with no end marker relies on the one that opens the next turn.
std::optional<int32_t> closing_token(const Tokenizer& tokenizer, SpanEncoder& encoder, std::string_view text,
                                     ByteSpan span) {
  span.end = span.begin + jinja::strip(span.in(text), jinja::Side::right).size();
  if (span.size() == 0) {
    return std::nullopt;
  }
  TokenIds ids;
  std::vector<bool> inside;
  encoder.encode(text, std::span(&span, 1), ids, inside);
  const size_t end = inside.rend() - std::find(inside.rbegin(), inside.rend(), true);
  for (size_t at = end - 1; at <= end && at < ids.size(); ++at) {
    const bool is_special = tokenizer.decode(std::span(&ids[at], 1), true) != tokenizer.decode(std::span(&ids[at], 1));
    if (is_special) {
      return ids[at];
    }
  }
  return std::nullopt;
}

void add_closing_tokens(const TurnFinder& finder, const Tokenizer& tokenizer, TokenIds& ids) {
  SpanEncoder encoder(tokenizer);
  for (const ScoredText& sample : finder.samples()) {
    for (const ByteSpan span : sample.scored) {
      const std::optional<int32_t> id = closing_token(tokenizer, encoder, sample.text, span);
      if (id && std::find(ids.begin(), ids.end(), *id) == ids.end()) {
        ids.push_back(*id);
      }
    }
  }
}

}  // namespace

ChatTemplate::ChatTemplate(const ChatFiles& files, int64_t now)
    : standard_(ChatRenderer(standard_source(files), files.special_tokens, now), TurnFinder::Tools::optional) {
  if (files.with_tools) {
    with_tools_.emplace(ChatRenderer(*files.with_tools, files.special_tokens, now), TurnFinder::Tools::always);
  }
  // Raise it with any change to the text of a conversation, or to what is scored in it.
  constexpr int kRenderingVersion = 1;
  std::string all = hash_of(files.standard->text) + (files.with_tools ? hash_of(files.with_tools->text) : "");
  for (const auto& [name, spelling] : files.special_tokens) {
    all += fmt::format(" {} {}", name, hash_of(spelling));
  }
  reads_date_ = mentions_date(files.standard) || mentions_date(files.with_tools);
  fingerprint_ = hash_of(fmt::format("{} {} {}", kRenderingVersion, all, reads_date_ ? now : 0));
}

const TurnFinder& ChatTemplate::finder_for(const Conversation& conversation) const {
  return with_tools_ && conversation.tools.is_given() ? *with_tools_ : standard_;
}

std::string ChatTemplate::render(const Conversation& conversation, Ending ending) const {
  jinja::Arena arena;
  const TurnFinder& finder = finder_for(conversation);
  const std::vector<jinja::Value> messages = normalize_messages(conversation, arena, finder.content_form());
  return finder.renderer().render(messages, conversation.tools, ending).text;
}

ScoredText ChatTemplate::score(const Conversation& conversation) const {
  jinja::Arena arena;
  const TurnFinder& finder = finder_for(conversation);
  return finder.find(normalize_messages(conversation, arena, finder.content_form()), conversation.tools);
}

bool ChatTemplate::drops_tool_calls(const Conversation& conversation) const {
  const auto has_calls = [](jinja::Value message) {
    const jinja::Value calls = message.field("tool_calls");
    return calls.is_array() && !calls.items().empty();
  };
  return !finder_for(conversation).writes_tool_calls() && std::ranges::any_of(conversation.messages.items(), has_calls);
}

TokenIds ChatTemplate::added_token_ids(const Tokenizer& tokenizer) const {
  TokenIds written;
  if (!standard_.samples().empty()) {
    tokenizer.make_encoder()->encode(standard_.samples()[0].text, Piece::first, written);
  }
  TokenIds ids;
  for (const AddedToken& token : tokenizer.pipeline()->added_tokens) {
    if (std::ranges::count(written, token.id) > 0) {
      ids.push_back(token.id);
    }
  }
  std::ranges::sort(ids);
  return ids;
}

TokenIds ChatTemplate::end_of_turn_ids(const Tokenizer& tokenizer) const {
  TokenIds ids;
  add_closing_tokens(standard_, tokenizer, ids);
  if (with_tools_) {
    add_closing_tokens(*with_tools_, tokenizer, ids);
  }
  return ids;
}

}  // namespace stoker
