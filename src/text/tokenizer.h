#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/files.h"

namespace stoker {

using TokenIds = std::vector<int32_t>;

struct Pipeline;

// Which part of a text a piece is. Only its first piece takes a prefix space or the like.
enum class Piece { first, later };

// Encodes on one thread, with a cache of its own. It must not outlive its tokenizer.
class Encoder {
 public:
  virtual ~Encoder() = default;
  // Appends the ids of valid UTF-8, without the tokenizer's prefix_ids() and suffix_ids().
  // Returns how many special tokens were spelt out in the text.
  virtual int64_t encode(std::string_view text, Piece piece, TokenIds& ids) = 0;
};

// Immutable, and safe to share between threads.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // One more than the largest id.
  virtual int64_t vocabulary_size() const = 0;
  virtual std::optional<int32_t> find_token(std::string_view token) const = 0;
  // The tokenizer config's, else `model_default`, else the separator of a WordPiece tokenizer, else the
  // vocabulary's "<|endoftext|>" or "</s>".
  virtual std::optional<int32_t> end_of_text(std::optional<int32_t> model_default) const = 0;
  // The last of a WordPiece tokenizer's suffix_ids(), which is there to end a text.
  virtual std::optional<int32_t> separator() const { return std::nullopt; }
  // The tokenizer config's, else the vocabulary's "[MASK]" or "<mask>".
  virtual std::optional<int32_t> mask_token() const { return std::nullopt; }
  // Whether it is marked as special, or is the mask token, or one that the post-processor adds.
  virtual bool is_special(int32_t /*id*/) const { return false; }
  // What the post-processor puts before and after a text, such as a BOS token, or [CLS] and [SEP].
  virtual std::span<const int32_t> prefix_ids() const = 0;
  virtual std::span<const int32_t> suffix_ids() const = 0;
  // Changes whenever the ids of any text could.
  virtual std::string fingerprint() const = 0;

  virtual std::unique_ptr<Encoder> make_encoder() const = 0;
  // The stages of its tokenizer.json, for a SpanEncoder. A tokenizer that only wraps another has none.
  virtual const Pipeline* pipeline() const { return nullptr; }
  // The last place in `text`, which may end anywhere in a longer one, where that text can be cut into two pieces
  // whose ids together are its own, whatever follows. 0 if there is none.
  virtual size_t last_safe_cut(std::string_view text) const = 0;
  // Bytes that are not UTF-8 become U+FFFD; ids past the vocabulary give nothing.
  virtual std::string decode(std::span<const int32_t> ids, bool skip_special = false) const = 0;

  // Writes tokenizer.json and the files that go with it (config, special tokens, chat template) into a folder.
  // A model's config.json must be there first, since Transformers chooses the tokenizer's class by it.
  virtual void save(const Path& folder) const = 0;

  // The ids of a whole text, with prefix and suffix, as the `tokenizers` library gives them.
  // Each call makes an Encoder; for many texts, keep one.
  TokenIds encode(std::string_view text) const;
};

// The text of a chat template that a tokenizer saves in the place of its own.
using OtherTemplate = std::optional<std::string>;

// From a tokenizer.json or BERT's vocab.txt, or a folder that holds one. A tokenizer_config.json beside it is read too.
std::unique_ptr<Tokenizer> load_tokenizer(const Path& path, const OtherTemplate& chat_template = {});
// Whether load_tokenizer has a file to read there.
bool holds_tokenizer(const Path& folder);
// Id b is the byte b, and id 256 is "<|endoftext|>".
std::unique_ptr<Tokenizer> make_bytes_tokenizer(const OtherTemplate& chat_template = {});
// One id for each of these characters in code point order, then "<|endoftext|>". Other characters are refused.
std::unique_ptr<Tokenizer> make_chars_tokenizer(std::vector<char32_t> characters,
                                                const OtherTemplate& chat_template = {});

}  // namespace stoker
