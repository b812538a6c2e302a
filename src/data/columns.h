#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// What the fields of a record, or the columns of a table, mean.

namespace stoker {

// The first two are documents, which are scored throughout. The others are examples, which are never split.
enum class RecordShape {
  text,
  tokens,
  masked_tokens,
  conversation,  // `messages`, or ShareGPT's
  completion,    // of a prompt
  answer,        // to an instruction or a question
  labelled,      // a text, for a classifier
};

struct Columns {
  RecordShape shape = RecordShape::text;
  std::string first = "text";  // the text, the ids, the messages or the prompt
  std::string second;          // the completion, the answer or the label

  bool are_examples() const { return shape >= RecordShape::masked_tokens; }
  bool are_tokens() const { return shape == RecordShape::tokens || shape == RecordShape::masked_tokens; }
  bool take_template() const { return shape >= RecordShape::conversation && shape <= RecordShape::answer; }
  // With those that a record may go without.
  std::vector<std::string> names() const;
  bool operator==(const Columns&) const = default;
};

// What the flags name. If none is given, shapes are told by the names of the fields.
struct ColumnChoice {
  std::optional<std::string> text;
  std::optional<std::string> messages;
  std::optional<std::string> prompt;
  std::optional<std::string> completion;
  // Picks the advice on a table that fits no shape. It is asked only then, since a model may have to be fetched.
  std::function<bool()> is_for_classifier;

  // The shapes that the flags stand for, in order of preference. Refuses a prompt or a completion without the other.
  std::vector<Columns> candidates() const;
};

struct RecordField {
  std::string name;
  bool may_be_list = false;
};

// Ignores case and the spaces around a name, and takes a space or a hyphen for an underscore.
bool is_same_name(std::string_view a, std::string_view b);

// Empty if the fields fit no shape.
std::optional<Columns> choose_columns(std::span<const RecordField> fields, const ColumnChoice& choice);

// A sentence that lists the fields, and the flags that pick them.
std::string advise_on_fields(std::span<const RecordField> fields);
// The same for a classifier.
std::string advise_on_labels(std::span<const RecordField> fields);

}  // namespace stoker
