#include "text/utf8.h"

#include <gtest/gtest.h>

namespace stoker {
namespace {

TEST(Utf8, FindsTheFirstBadByte) {
  EXPECT_EQ(find_invalid_utf8("plain text, é, 猫, 😀, \U0010FFFF"), std::nullopt);
  for (const std::string bad : {"\x80", "\xC0\x80", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xF0\x8F\xBF\xBF",
                                "\xF4\x90\x80\x80", "\xF5\x80\x80\x80", "\xE7\x8C", "\xE7\x8C!", "\xFF"}) {
    EXPECT_EQ(find_invalid_utf8("123456789é" + bad), 11);
  }
  EXPECT_EQ(repair_utf8("x\xF0\x9F\x98y\xC0\x80\xE7"), "x\uFFFDy\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(whole_characters_size("x\xF0\x9F\x98"), 1);
  EXPECT_EQ(whole_characters_size("x😀"), 5);
}

TEST(Utf8, WritesAndReadsEachLength) {
  const std::u32string characters = U"\x7F\u0080\u07FF\u0800\uFFFF\U00010000\U0010FFFF";
  std::string text;
  for (const char32_t character : characters) {
    append_utf8(text, character);
  }
  EXPECT_EQ(text, "\x7F\u0080\u07FF\u0800\uFFFF\U00010000\U0010FFFF");
  size_t at = 0;
  for (const char32_t character : characters) {
    EXPECT_TRUE(next_character(text, at) == character);
    EXPECT_TRUE(last_character(std::string_view(text).substr(0, at)) == character);
  }
}

}  // namespace
}  // namespace stoker
