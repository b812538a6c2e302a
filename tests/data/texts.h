#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "text/tokenizer.h"

// What the tests of reading text share.
namespace stoker {

template <typename Unit>
std::string serialized(const std::basic_string<Unit>& text, bool big_endian) {
  std::string bytes;
  for (const Unit unit : text) {
    for (size_t i = 0; i < sizeof(Unit); ++i) {
      bytes += static_cast<char>(unit >> 8 * (big_endian ? sizeof(Unit) - 1 - i : i));
    }
  }
  return bytes;
}

inline std::string repeated(std::string_view text, size_t times) {
  std::string all;
  for (size_t i = 0; i < times; ++i) {
    all += text;
  }
  return all;
}

inline std::string record(const std::string& text) {
  return "{\"text\": \"" + text + "\"}\n";
}

template <typename Action>
std::string warnings_of(const Action& action) {
  ::testing::internal::CaptureStderr();
  action();
  return ::testing::internal::GetCapturedStderr();
}

// Bytes as ids, with all that a real tokenizer may add. It can be cut only before a space.
class MarkingTokenizer : public Tokenizer {
 public:
  static constexpr int32_t kBegin = 70000;
  static constexpr int32_t kFirstPiece = 70001;
  static constexpr int32_t kClose = 70002;

  int64_t vocabulary_size() const override { return 70003; }
  std::optional<int32_t> find_token(std::string_view) const override { return std::nullopt; }
  std::optional<int32_t> end_of_text(std::optional<int32_t> model_default) const override { return model_default; }
  std::span<const int32_t> prefix_ids() const override { return {&kBegin, 1}; }
  std::span<const int32_t> suffix_ids() const override { return {&kClose, 1}; }
  std::string fingerprint() const override { return "marking"; }
  std::unique_ptr<Encoder> make_encoder() const override { return std::make_unique<Marker>(on_encode); }
  size_t last_safe_cut(std::string_view text) const override {
    const size_t first = text.find(' ');
    return first == std::string_view::npos ? 0 : text.rfind(' ');
  }
  std::string decode(std::span<const int32_t>, bool) const override { fail("not used"); }
  void save(const Path&) const override { fail("not used"); }

  std::function<void()> on_encode = [] {};

 private:
  struct Marker : Encoder {
    explicit Marker(std::function<void()> hook) : on_encode(std::move(hook)) {}
    int64_t encode(std::string_view text, Piece piece, TokenIds& ids) override {
      on_encode();
      if (piece == Piece::first || !text.starts_with(' ')) {
        ids.push_back(kFirstPiece);
      }
      ids.insert(ids.end(), text.begin(), text.end());
      return 0;
    }
    std::function<void()> on_encode;
  };
};

}  // namespace stoker
