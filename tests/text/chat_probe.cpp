// Lets the Python tests call the library, to hold it against Jinja and Transformers. Each line of the input is a
// request in JSON, and gets a line of JSON in answer, which is {"error": ...} if the library refuses.
//   chat_probe jinja          {"template", "variables"} gives {"text"}
//   chat_probe chat FOLDER    {"conversations", and maybe "template", a file} gives {"end_ids", "examples"}, with
//                             {"text", "prompt", "ids", "scored"} or {"error"} for each conversation

#include <iostream>
#include <thread>

#include "base/error.h"
#include "text/chat_template.h"
#include "text/jinja/json.h"
#include "text/span_encoder.h"

namespace stoker {
namespace {

using jinja::Value;

// 2024-03-05 07:08:09 in UTC.
constexpr int64_t kNow = 1709622489;
constexpr size_t kThreads = 2;

std::string quoted_text(std::string_view text) {
  jinja::Workspace work(kNow);
  return std::string(jinja::to_json(work, Value::string(text), {}).text());
}

template <typename Items>
std::string json_list(const Items& items) {
  std::string text;
  for (const typename Items::value_type& item : items) {
    text += fmt::format("{}{}", text.empty() ? "" : ",", item);
  }
  return "[" + text + "]";
}

template <typename Answer>
std::string answer_or_error(const Answer& answer) {
  try {
    return answer();
  } catch (const InputError& error) {
    return fmt::format(R"({{"error": {}}})", quoted_text(error.what()));
  }
}

std::string answer_jinja(Value request) {
  std::vector<jinja::Variable> variables;
  for (const jinja::Entry& entry : request.field("variables").entries()) {
    variables.push_back({entry.key.text(), entry.value});
  }
  const jinja::Template parsed(request.field("template").to_string(), "test.jinja");
  return fmt::format(R"({{"text": {}}})", quoted_text(parsed.render({variables, kNow}).text));
}

std::string answer_conversation(const ChatTemplate& chat, Value record, SpanEncoder& encoder) {
  const Conversation conversation{record.field("messages"), record.field("tools")};
  const ScoredText found = chat.score(conversation);
  TokenIds ids;
  std::vector<bool> scored;
  encoder.encode(found.text, found.scored, ids, scored);
  return fmt::format(R"({{"text": {}, "prompt": {}, "ids": {}, "scored": {}}})", quoted_text(found.text),
                     quoted_text(chat.render(conversation, Ending::generation_prompt)), json_list(ids),
                     json_list(scored));
}

std::string answer_chat(const Path& folder, const Tokenizer& tokenizer, Value request) {
  ChatFiles files = read_chat_files(folder);
  if (request.field("template").is_given()) {
    files.use_template(read_chat_template(request.field("template").to_string()));
  }
  const ChatTemplate chat(files, kNow);
  const std::span<const Value> records = request.field("conversations").items();
  std::vector<std::string> examples(records.size());
  std::vector<std::jthread> threads(kThreads);
  for (size_t first = 0; first < kThreads; ++first) {
    threads[first] = std::jthread([&, first] {
      SpanEncoder encoder(tokenizer);
      for (size_t i = first; i < records.size(); i += kThreads) {
        examples[i] = answer_or_error([&] { return answer_conversation(chat, records[i], encoder); });
      }
    });
  }
  threads.clear();
  return fmt::format(R"({{"end_ids": {}, "added_ids": {}, "examples": {}}})",
                     json_list(chat.end_of_turn_ids(tokenizer)), json_list(chat.added_token_ids(tokenizer)),
                     json_list(examples));
}

}  // namespace
}  // namespace stoker

int main(int count, char** values) {
  try {
    std::ios::sync_with_stdio(false);
    const std::vector<std::string> words(values + 1, values + count);
    const auto tokenizer = words.at(0) == "chat" ? stoker::load_tokenizer(words.at(1)) : nullptr;
    for (std::string line; std::getline(std::cin, line);) {
      std::cout << stoker::answer_or_error([&] {
        stoker::jinja::Arena arena;
        const stoker::jinja::Value request = stoker::jinja::value_from_json(line, arena);
        return tokenizer ? stoker::answer_chat(words.at(1), *tokenizer, request) : stoker::answer_jinja(request);
      }) << '\n';
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
