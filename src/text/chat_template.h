#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/chat_files.h"
#include "text/conversation.h"
#include "text/tokenizer.h"
#include "text/turn_finder.h"

namespace stoker {

// A model's chat template. Immutable, and safe to share between threads. text/jinja/template.h says what a template
// may hold, and text/jinja/limits.h what it may cost. Refusals name the template's line, but not the conversation.
//
// What is scored is what a model writes after the generation prompt: the assistant's text and tool calls, whatever the
// template wraps them in (Qwen3's empty <think> block, for one), and the end marker. Role headers are not, nor is the
// white space after a marker. A template with {% generation %} blocks has exactly those scored.
class ChatTemplate {
 public:
  // `now` is the time that templates read, in seconds since 1970, shown in UTC. A run pins it, so that a resume sees
  // the same ids. Refuses files with no template, and a template that does not parse.
  ChatTemplate(const ChatFiles& files, int64_t now);

  std::string render(const Conversation& conversation, Ending ending) const;
  // A conversation with no assistant's message has nothing scored.
  ScoredText score(const Conversation& conversation) const;

  // Refuses a template in which no conversation can be scored. It may still serve for prompts.
  void require_turns() const { standard_.require_turns(); }
  // Whether the conversation has tool calls that the template leaves out.
  bool drops_tool_calls(const Conversation& conversation) const;
  bool reads_date() const { return reads_date_; }
  // Changes whenever the text of any conversation could.
  const std::string& fingerprint() const { return fingerprint_; }

  // The tokenizer's added tokens, special or not, that the template writes around plain turns, in rising order.
  TokenIds added_token_ids(const Tokenizer& tokenizer) const;
  // The tokens that end the assistant's turns, for a generation config. It may be empty: a marker that the tokenizer
  // spells in several pieces has no id. The end-of-text token is among them only if it ends turns.
  TokenIds end_of_turn_ids(const Tokenizer& tokenizer) const;

 private:
  const TurnFinder& finder_for(const Conversation& conversation) const;

  TurnFinder standard_;
  std::optional<TurnFinder> with_tools_;
  bool reads_date_ = false;
  std::string fingerprint_;
};

}  // namespace stoker
