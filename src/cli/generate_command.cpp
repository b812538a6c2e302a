#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/console.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/device.h"
#include "cli/inputs.h"
#include "cli/model_settings.h"
#include "cli/setting_values.h"
#include "data/messages.h"
#include "io/json_object.h"
#include "text/continuation.h"
#include "text/utf8.h"
#include "train/generate.h"

namespace stoker {
namespace {

constexpr int64_t kDefaultMaxTokens = 128;
// An answer ends by itself, so it is given room to.
constexpr int64_t kDefaultMaxAnswerTokens = 512;

void check_prompt(const Settings& settings) {
  if (find_invalid_utf8(settings.prompt.value_or("")) || find_invalid_utf8(settings.system.value_or(""))) {
    refuse("{} is not valid UTF-8.", find_invalid_utf8(settings.prompt.value_or("")) ? "--prompt" : "--system");
  }
  if (!*settings.chat && (settings.system || settings.chat_template || settings.template_date)) {
    refuse("--system, --chat-template and --template-date have no effect without --chat.");
  }
  if (*settings.chat && !settings.prompt) {
    refuse("--chat needs a --prompt to answer.");
  }
}

// The template writes any BOS token itself.
TokenIds encode_chat(const Settings& settings, const Inputs& inputs) {
  if (!inputs.chat) {
    refuse("--chat needs a chat template, and {} has none. Give --chat-template, or leave --chat out.",
           inputs.model->name);
  }
  jinja::Arena arena;
  std::vector<jinja::Value> messages;
  if (settings.system) {
    messages.push_back(make_message("system", *settings.system, arena));
  }
  messages.push_back(make_message("user", *settings.prompt, arena));
  TokenIds ids;
  inputs.tokenizer->make_encoder()->encode(inputs.chat->render({arena.list(messages)}, Ending::generation_prompt),
                                           Piece::first, ids);
  return ids;
}

TokenIds encode_prompt(const Settings& settings, const Inputs& inputs) {
  const std::optional<int32_t> end_of_text = inputs.tokenizer->end_of_text(inputs.architecture().end_of_text());
  TokenIds ids =
      *settings.chat ? encode_chat(settings, inputs) : inputs.tokenizer->encode(settings.prompt.value_or(""));
  if (ids.empty() && !end_of_text) {
    refuse("--prompt is empty, and the tokenizer has no end-of-text token to start from.");
  }
  // In training, a new document follows the end of the one before.
  if (ids.empty()) {
    ids.push_back(*end_of_text);
  }
  const int32_t largest = *std::max_element(ids.begin(), ids.end());
  if (largest >= inputs.architecture().vocabulary()) {
    refuse("--prompt has the id {}, past the model's vocabulary of {}. Use the model's own tokenizer.", largest,
           inputs.architecture().vocabulary());
  }
  return ids;
}

int64_t choose_max_tokens(const Settings& settings, const Architecture& architecture, int64_t prompt_tokens) {
  // The last new token is never fed back, so it needs no position.
  const int64_t room = architecture.trained_length().value_or(architecture.context_length()) - prompt_tokens + 1;
  const int64_t most = *settings.chat ? kDefaultMaxAnswerTokens : kDefaultMaxTokens;
  const int64_t max_tokens = settings.max_tokens.value_or(std::clamp<int64_t>(room, 1, most));
  check_length(architecture, prompt_tokens + max_tokens - 1,
               fmt::format("a --prompt of {} tokens with --max-tokens {}", prompt_tokens, max_tokens));
  return max_tokens;
}

void print_text(const std::string& text) {
  print_result(::isatty(STDOUT_FILENO) != 0 ? printable(text) : text);
}

}  // namespace

int generate_command(const Request& request) {
  const Settings settings = with_defaults(request.settings);
  check_prompt(settings);
  const std::unique_ptr<Backend> backend = open_device(settings);
  const Inputs inputs(settings, Inputs::Use::generate);
  std::string prompt_text = *settings.chat ? "" : settings.prompt.value_or("");
  const TokenIds prompt = encode_prompt(settings, inputs);

  const GenerateOptions options = {
      .precision = choose_precision(settings, backend->info()),
      .max_tokens = choose_max_tokens(settings, inputs.architecture(), std::ssize(prompt)),
      .stop_ids = inputs.stop_ids(),
      .sampling = {*settings.temperature, *settings.top_k, *settings.top_p, static_cast<uint64_t>(*settings.seed)},
      .memory_limit = settings.memory_limit,
  };
  if (!inputs.model->weights) {
    warn("{} has fresh weights, so the text is noise.", inputs.model->name);
  }

  Continuation continuation(*inputs.tokenizer, prompt);
  generate(*backend, inputs.architecture(), inputs.weights(*settings.seed, inputs.data_options.threads), prompt,
           options, [&](int32_t id) {
             continuation.append(id);
             if (!*settings.json) {
               print_text(std::exchange(prompt_text, {}) + continuation.take_new_text(false));
             }
           });
  if (*settings.json) {
    print_result(JsonObject().string("text", continuation.text()).integers("ids", continuation.ids()).text() + "\n");
  } else {
    print_text(continuation.take_new_text(true) + "\n");
  }
  return 0;
}

}  // namespace stoker
