#pragma once

#include <memory>
#include <string>
#include <vector>

#include "text/byte_span.h"
#include "text/jinja/value.h"

// Jinja, as Transformers sets it up for chat templates: the immutable sandbox, trim_blocks and lstrip_blocks, `break`
// and `continue`, `{% generation %}`, and its own `tojson`, `raise_exception` and `strftime_now`.
//
// The tags are if, for, set, macro, with, filter and raw. The tables at the ends of filters.cpp, sequence_filters.cpp,
// predicates.cpp, string_methods.cpp and functions.cpp list what can be called. All else is refused by name, with its
// line: a tag when the template is parsed, and so a filter or a test unless it is inside an `if`; the rest when it is
// reached. A template has no way to reach a file, the environment or the clock, and limits.h bounds its work.
//
// Known differences from Python: classes of characters (`isdigit`, `islower`) follow Unicode's general categories
// alone; `map` and its kin run at once, not as they are read, and `in` or a loop uses up all that they give; only `+`
// and `escape` heed the mark of `safe`; `int` and `float` read no underscores; a search for '' past the end of a
// string finds it; a macro's default sees only the parameters before it; a loop or a macro sees a given variable that
// the template sets only later, which Jinja hides; and a few calls with arguments of the wrong type, which Python
// refuses, are let through.

namespace stoker::jinja {

struct Syntax;

struct Variable {
  std::string_view name;
  Value value;
};

struct Request {
  // Of two with one name, the later counts.
  std::span<const Variable> variables;
  // What `strftime_now` shows: seconds since 1970, in UTC.
  int64_t now = 0;
  // Dicts among the variables, whose places in the output are wanted.
  std::span<const Value> watched;
};

struct Rendering {
  std::string text;
  // What the `generation` blocks wrote, in order.
  std::vector<ByteSpan> generated;
  // For each watched dict, the longest output of a loop's pass over it. It is empty if there was none, or if the
  // template held that output in a variable.
  std::vector<ByteSpan> passes;
};

// Immutable, and safe to share between threads.
class Template {
 public:
  // `name` is for messages, which read "NAME, line N: ...".
  Template(std::string_view source, std::string name);

  const std::string& name() const { return name_; }
  bool marks_generation() const;
  Rendering render(const Request& request) const;

 private:
  std::string name_;
  std::shared_ptr<const Syntax> syntax_;
};

}  // namespace stoker::jinja
