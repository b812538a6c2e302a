#include "data/record_content.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "data/labels.h"
#include "data/messages.h"
#include "text/jinja/json.h"
#include "text/jinja/strings.h"

namespace stoker {
namespace {

using jinja::Kind;
using jinja::Value;

constexpr int64_t kIgnoredLabel = -100;

void check_integers(Value list, const std::string& name, size_t size) {
  if (!std::ranges::all_of(list.items(), &Value::is_integral)) {
    refuse("its field \"{}\" is not a list of whole numbers", name);
  }
  if (list.is_given() && list.items().size() != size) {
    refuse("its field \"{}\" has {} items, and it has {} ids", name, list.items().size(), size);
  }
}

// A mask that is not there allows all.
bool allows(Value mask, size_t index) {
  return !mask.is_given() || mask.items()[index].is_true();
}

}  // namespace

Value RecordContent::required(const std::string& name) {
  const Value value = parser_.field(name, arena_);
  if (value.is(Kind::absent)) {
    refuse("it has no field \"{}\"", name);
  }
  return value;
}

Value RecordContent::list(const std::string& name) {
  Value value = parser_.field(name, arena_);
  if (!value.is_given() || (value.is(Kind::string) && value.text().empty())) {
    return {};
  }
  if (value.is(Kind::string)) {
    try {
      value = jinja::value_from_json(value.text(), arena_);
    } catch (const InputError&) {
      refuse("its field \"{}\" is neither a list nor one written as JSON, with double quotes", name);
    }
  }
  if (!value.is(Kind::list)) {
    refuse("its field \"{}\" is not a list", name);
  }
  return value;
}

Value RecordContent::required_list(const std::string& name) {
  const Value value = list(name);
  if (!value.is_true()) {
    required(name);
    refuse("its field \"{}\" is empty", name);
  }
  return value;
}

std::string_view RecordContent::words(const std::string& name) {
  const Value value = parser_.field(name, arena_);
  // The answer to a sum is often saved as a number. Only a whole one has a single spelling.
  if (value.is(Kind::integer)) {
    return arena_.string(std::to_string(value.to_integer())).text();
  }
  if (value.is_given() && !value.is(Kind::string)) {
    refuse("its field \"{}\" is not a string", name);
  }
  return value.is_given() ? value.text() : "";
}

std::string_view RecordContent::text() {
  const Value value = required(columns_.first);
  if (!value.is(Kind::string)) {
    refuse("its field \"{}\" is not a string", columns_.first);
  }
  if (columns_.shape == RecordShape::labelled && jinja::strip(value.text()).empty()) {
    refuse("its field \"{}\" is empty", columns_.first);
  }
  return value.text();
}

std::string RecordContent::label() {
  const std::string& name = columns_.second;
  const Value value = required(name);
  if (value.is(Kind::boolean)) {
    return value.is_true() ? "true" : "false";
  }
  if (value.is(Kind::real) && value.to_real() == std::floor(value.to_real())) {
    return fmt::format("{:.0f}", value.to_real());
  }
  if (value.is_given() && !value.is(Kind::string) && !value.is(Kind::integer)) {
    refuse("its field \"{}\" is neither a string nor a whole number", name);
  }
  const std::string_view text = jinja::strip(words(name));
  if (text.empty() || std::ranges::any_of(text, [](unsigned char letter) { return letter < 0x20; })) {
    refuse("its field \"{}\" {}", name, text.empty() ? "is empty" : "holds a line end or another control character");
  }
  return std::string(plain_label(text));
}

void RecordContent::read_tokens(std::vector<int32_t>& ids, std::vector<bool>& scored) {
  const Value inputs = required_list(columns_.first);
  const size_t size = inputs.items().size();
  check_integers(inputs, columns_.first, size);
  const auto column = [&](const std::string& name) {
    const Value values = list(name);
    check_integers(values, name, size);
    return values;
  };
  const Value attention = column("attention_mask");
  const Value labels = column("labels");
  const Value completion = column("completion_mask");
  const Value assistant = column("assistant_masks");
  const bool is_masked = labels.is_given() || completion.is_given() || assistant.is_given();
  if (is_masked != columns_.are_examples()) {
    refuse("it has {}labels or masks, unlike the first records", is_masked ? "" : "no ");
  }
  ids.clear();
  scored.clear();
  for (size_t index = 0; index < size; ++index) {
    if (!allows(attention, index)) {
      continue;
    }
    const int64_t id = inputs.items()[index].to_integer();
    const int64_t label = labels.is_given() ? labels.items()[index].to_integer() : id;
    if (id < 0 || id > std::numeric_limits<int32_t>::max()) {
      refuse("it holds {}, which is no token's id", id);
    }
    if (label != id && label != kIgnoredLabel) {
      refuse("its label {} is neither -100 nor the id {} in the same place, as if labels were shifted", label, id);
    }
    ids.push_back(static_cast<int32_t>(id));
    scored.push_back(label == id && allows(completion, index) && allows(assistant, index));
  }
}

std::string_view RecordContent::system() {
  const std::string_view text = words("system");
  return text.empty() ? words("system_prompt") : text;
}

std::string_view RecordContent::prompt() {
  required(columns_.first);
  std::string text(words(columns_.first));
  if (columns_.shape == RecordShape::answer) {
    for (const char* name : {"input", "context"}) {
      const std::string_view more = columns_.first != name ? words(name) : "";
      text += more.empty() || text.empty() ? "" : "\n\n";
      text += more;
    }
  }
  // A completion may follow nothing, but an answer needs its question.
  if (columns_.shape == RecordShape::answer && jinja::strip(text).empty()) {
    refuse("its field \"{}\" is empty", columns_.first);
  }
  return arena_.string(text).text();
}

std::string_view RecordContent::answer() {
  required(columns_.second);
  const std::string_view text = words(columns_.second);
  if (jinja::strip(text).empty()) {
    refuse("its field \"{}\" is empty", columns_.second);
  }
  return text;
}

// Either side may be a list of messages, as TRL writes them. Only the second is scored.
std::vector<Value> RecordContent::messages_of_pair() {
  std::vector<Value> messages;
  for (const Value& turn : (columns_.shape == RecordShape::answer ? list("history") : Value()).items()) {
    if (!turn.is(Kind::list) || turn.items().size() != 2 || !turn.items()[0].is(Kind::string) ||
        !turn.items()[1].is(Kind::string)) {
      refuse("its field \"history\" is not a list of pairs of strings");
    }
    messages.push_back(make_message("user", turn.items()[0].text(), arena_));
    messages.push_back(make_message("assistant", turn.items()[1].text(), arena_));
  }
  if (const Value asked = as_turns(required(columns_.first), arena_); asked.is(Kind::list)) {
    for (const Value& message : standard_messages(asked.items(), arena_)) {
      const bool is_answer = has_role(message, "assistant");
      messages.push_back(is_answer ? with_field(message, "weight", Value::integer(0), arena_) : message);
    }
  } else {
    messages.push_back(make_message("user", prompt(), arena_));
  }
  if (const Value answered = as_turns(required(columns_.second), arena_); answered.is(Kind::list)) {
    std::ranges::copy(standard_messages(answered.items(), arena_), std::back_inserter(messages));
  } else {
    messages.push_back(make_message("assistant", answer(), arena_));
  }
  return messages;
}

// In KTO's data, that marks an answer that the model should not give.
void RecordContent::refuse_if_rejected() {
  const Value label = columns_.shape == RecordShape::completion ? parser_.field("label", arena_) : Value();
  if ((label.is(Kind::boolean) && !label.is_true()) ||
      (label.is(Kind::string) && is_same_name(label.text(), "false"))) {
    refuse("its \"label\" is false, which marks a rejected completion");
  }
}

Conversation RecordContent::conversation() {
  refuse_if_rejected();
  if (parser_.field("chat_template_kwargs", arena_).is_true()) {
    refuse("it has \"chat_template_kwargs\", which Stoker does not hand to templates; set them in a --chat-template");
  }
  const Value turns = columns_.shape == RecordShape::conversation ? required_list(columns_.first) : Value();
  std::vector<Value> messages = turns.is_given() ? standard_messages(turns.items(), arena_) : messages_of_pair();
  if (const std::string_view text = system(); !text.empty() && !messages.empty() && !has_role(messages[0], "system")) {
    messages.insert(messages.begin(), make_message("system", text, arena_));
  }
  const bool is_sharegpt = turns.is_given() && is_sharegpt_turn(turns.items()[0]);
  return {arena_.list(messages), standard_tools(list("tools"), is_sharegpt, arena_)};
}

ScoredText RecordContent::plain_pair() {
  refuse_if_rejected();
  const bool has_turns = as_turns(required(columns_.first), arena_).is(Kind::list) ||
                         as_turns(required(columns_.second), arena_).is(Kind::list) ||
                         (columns_.shape == RecordShape::answer && list("history").is_true());
  if (has_turns) {
    refuse("it holds a conversation, which needs a template (--chat-template)");
  }
  std::string text(system());
  text += text.empty() ? "" : "\n\n";
  text += prompt();
  // A completion goes on from its prompt's last character.
  text += columns_.shape == RecordShape::answer ? "\n" : "";
  const size_t begin = text.size();
  text += answer();
  const ByteSpan scored{begin, text.size()};
  return {std::move(text), {scored}};
}

}  // namespace stoker
