#include "data/messages.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "base/error.h"
#include "data/columns.h"
#include "text/conversation.h"
#include "text/jinja/json.h"
#include "text/jinja/strings.h"

namespace stoker {
namespace {

using jinja::Entry;
using jinja::Kind;
using jinja::Value;

constexpr std::pair<std::string_view, std::string_view> kRoles[] = {
    {"user", "user"},         {"human", "user"},    {"assistant", "assistant"}, {"gpt", "assistant"},
    {"chatgpt", "assistant"}, {"bot", "assistant"}, {"model", "assistant"},     {"function_call", "assistant"},
    {"system", "system"},     {"tool", "tool"},     {"observation", "tool"},    {"function_response", "tool"},
};

// Empty for a name that is not known.
std::string_view role_named(std::string_view name) {
  const auto* found = std::ranges::find_if(kRoles, [&](const auto& role) { return is_same_name(role.first, name); });
  return found != std::end(kRoles) ? found->second : "";
}

// A string that holds JSON, as its value; anything else as it is.
Value unpacked(Value value, jinja::Arena& arena) {
  try {
    return value.is(Kind::string) ? jinja::value_from_json(value.text(), arena) : value;
  } catch (const InputError&) {
    return value;
  }
}

// OpenAI writes arguments as a string, which templates would put in quotes a second time.
Value with_unpacked_arguments(Value function, jinja::Arena& arena) {
  const Value arguments = unpacked(function.field("arguments"), arena);
  return arguments.is(Kind::dict) ? with_field(function, "arguments", arguments, arena) : function;
}

Value as_function(Value function, jinja::Arena& arena) {
  const Entry fields[] = {{Value::string("type"), Value::string("function")}, {Value::string("function"), function}};
  return arena.dict(fields);
}

// All of its content, or else the first part of that.
Value first_text_of(Value message) {
  const Value content = message.field("content");
  return content.is(Kind::list) && content.is_true() ? content.items()[0].field("text") : content;
}

// Of the first message with each role that `is_checked`. One search for each role keeps the work linear.
template <typename Predicate>
std::string_view role_left_out(Value messages, std::string_view rendering, const Predicate& is_checked) {
  std::vector<std::string_view> found;
  for (const Value& message : messages.items()) {
    const std::string_view role = message.field("role").text();
    const Value content = first_text_of(message);
    if (!is_checked(role) || !content.is(Kind::string) || std::ranges::count(found, role) > 0) {
      continue;
    }
    // A template may write a tool's result as JSON, with escapes, or take a switch such as /think out of a message.
    const std::string_view text = jinja::strip(content.text());
    const std::string_view start = jinja::strip(text.substr(0, text.find_first_of("\"\\\n\t/")));
    if (jinja::search(rendering, start) == std::string_view::npos) {
      return role;
    }
    found.push_back(role);
  }
  return {};
}

class MessageMaker {
 public:
  explicit MessageMaker(jinja::Arena& arena) : arena_(arena) {}

  Value message_of(Value turn) {
    ++number_;
    return with_weight_of(turn, is_sharegpt_turn(turn) ? from_sharegpt(turn) : from_openai(turn));
  }

 private:
  // OpenAI's `weight` and Axolotl's `train` both keep a turn from being scored.
  Value with_weight_of(Value turn, Value message) const {
    for (const char* name : {"weight", "train"}) {
      const Value weight = turn.field(name);
      if (!weight.is_given()) {
        continue;
      }
      if (!weight.is_number() || (weight.to_real() != 0 && weight.to_real() != 1)) {
        refuse("its message {} has a \"{}\" that is neither 0 nor 1", number_, name);
      }
      if (weight.to_real() == 0) {
        return with_field(message, "weight", Value::integer(0), arena_);
      }
    }
    return message;
  }

  Value from_openai(Value turn) {
    if (!turn.field("role").is(Kind::string)) {
      refuse("its message {} has neither a \"role\" nor a \"from\"", number_);
    }
    // A role of another name, such as "ipython", is the template's business.
    if (const std::string_view role = role_named(turn.field("role").text()); !role.empty()) {
      turn = with_field(turn, "role", Value::string(role), arena_);
    }
    // OpenAI's older form has one call, and no id.
    if (const Value call = turn.field("function_call"); call.is_true() && !turn.field("tool_calls").is_true()) {
      turn = with_field(turn, "tool_calls", calls_in(unpacked(call, arena_)), arena_);
    }
    const Value calls = unpacked(turn.field("tool_calls"), arena_);
    const Value content = turn.field("content");
    const bool has_calls = calls.is(Kind::list) && calls.is_true();
    if (!has_calls && calls.is_true()) {
      refuse("its message {} has \"tool_calls\" that are neither a list nor one written as JSON", number_);
    }
    if (!has_calls && !content.is_given()) {
      refuse("its message {} has no \"content\"", number_);
    }
    if (!has_calls) {
      // Tables give every message the field, and some templates ask only whether it is there.
      return calls.is_given() ? with_field(turn, "tool_calls", Value::none(), arena_) : turn;
    }
    std::vector<Value> standard;
    for (const Value& call : calls.items()) {
      const Value function = call.field("function");
      standard.push_back(function.is_given()
                             ? with_field(call, "function", with_unpacked_arguments(function, arena_), arena_)
                             : with_unpacked_arguments(call, arena_));
    }
    return with_field(turn, "tool_calls", arena_.list(standard), arena_);
  }

  Value from_sharegpt(Value turn) {
    const std::string_view speaker = turn.field("from").text();
    const std::string_view role = role_named(speaker);
    const Value value = turn.field("value");
    if (role.empty()) {
      refuse("its message {} is from \"{:.40}\", which is not human, gpt, system, function_call or observation",
             number_, speaker);
    }
    if (!value.is(Kind::string)) {
      refuse("its message {} has no string as its \"value\"", number_);
    }
    const bool is_call = is_same_name(speaker, "function_call");
    Value message = make_message(role, is_call ? "" : value.text(), arena_);
    if (is_call) {
      message = with_field(message, "tool_calls", calls_in(unpacked(value, arena_)), arena_);
    } else if (role == "tool" && !open_calls_.empty()) {
      message = with_field(message, "tool_call_id", open_calls_.front(), arena_);
      open_calls_.pop_front();
    }
    for (const char* name : {"tool_calls", "tool_call_id", "reasoning_content", "thinking"}) {
      message = turn.field(name).is_true() ? with_field(message, name, turn.field(name), arena_) : message;
    }
    return from_openai(message);
  }

  Value calls_in(Value value) {
    std::vector<Value> calls;
    open_calls_.clear();
    for (const Value& function : value.is(Kind::list) ? value.items() : std::span<const Value>(&value, 1)) {
      if (!function.field("name").is(Kind::string)) {
        refuse("its message {} is a function call, but not JSON with a \"name\" and \"arguments\"", number_);
      }
      // Mistral's templates insist on an id of nine letters and digits.
      open_calls_.push_back(arena_.string(fmt::format("call{:05}", ++calls_)));
      const Value call = as_function(with_unpacked_arguments(function, arena_), arena_);
      calls.push_back(with_field(call, "id", open_calls_.back(), arena_));
    }
    return arena_.list(calls);
  }

  jinja::Arena& arena_;
  int64_t number_ = 0;
  int64_t calls_ = 0;
  std::deque<Value> open_calls_;  // the ids of those that have no result yet
};

}  // namespace

Value make_message(std::string_view role, std::string_view content, jinja::Arena& arena) {
  const Entry fields[] = {{Value::string("role"), Value::string(role)},
                          {Value::string("content"), Value::string(content)}};
  return arena.dict(fields);
}

bool is_sharegpt_turn(Value turn) {
  return !turn.field("role").is_given() && turn.field("from").is(Kind::string);
}

std::vector<Value> standard_messages(std::span<const Value> turns, jinja::Arena& arena) {
  MessageMaker maker(arena);
  std::vector<Value> messages;
  for (const Value& turn : turns) {
    messages.push_back(maker.message_of(turn));
  }
  return messages;
}

void check_other_roles(Value messages, std::string_view rendering) {
  const auto is_unknown = [](std::string_view role) { return role_named(role).empty(); };
  if (const std::string_view role = role_left_out(messages, rendering, is_unknown); !role.empty()) {
    refuse("the template leaves out the message with the role \"{:.40}\"", role);
  }
}

bool lacks_context(Value messages, std::string_view rendering) {
  const auto is_context = [](std::string_view role) { return role == "system" || role == "tool"; };
  return !role_left_out(messages, rendering, is_context).empty();
}

Value as_turns(Value value, jinja::Arena& arena) {
  const Value list = value.is(Kind::string) && value.text().starts_with("[") ? unpacked(value, arena) : value;
  const bool has_turns = list.is(Kind::list) && list.is_true() &&
                         (list.items()[0].field("role").is_given() || is_sharegpt_turn(list.items()[0]));
  return has_turns ? list : value;
}

Value standard_tools(Value tools, bool is_sharegpt, jinja::Arena& arena) {
  std::vector<Value> standard;
  for (const Value& item : tools.items()) {
    const Value tool = unpacked(item, arena);
    standard.push_back(is_sharegpt && !tool.field("function").is_given() ? as_function(tool, arena) : tool);
  }
  return standard.empty() ? Value() : arena.list(standard);
}

}  // namespace stoker
