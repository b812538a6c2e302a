// The split rules that are written out, and the translation of others for PCRE2.

#include <algorithm>

#include "support/expect.h"
#include "text/pattern.h"
#include "text/random_tokenizers.h"

namespace stoker {
namespace {

Strings parts_of(const Pattern& pattern, std::string_view text) {
  Strings parts;
  for_each_part(pattern, text, [&](std::string_view part, bool /*is_match*/) { parts.emplace_back(part); });
  return parts;
}

void expect_matches_of_pcre2(const Strings& texts) {
  for (const std::string_view expression : {kGpt2Expression, kLlama3, kQwen}) {
    const PatternPointer fast = make_regex_pattern(expression);
    const PatternPointer reference = make_pcre2_pattern(expression);
    ASSERT_NE(fast->matches_at({'a', ' '}), SeamMatches::unknown) << "not written out: " << expression;
    for (const std::string& text : texts) {
      ASSERT_EQ(parts_of(*fast, text), parts_of(*reference, text)) << expression;
    }
  }
}

TEST(Patterns, WrittenOutRulesMatchAsPcre2Does) {
  std::mt19937 random(2);
  Strings texts(4000);
  std::generate(texts.begin(), texts.end(), [&] { return random_text(random, 12); });
  for (const char* run : {"a", " ", "\n", "1"}) {
    texts.push_back(std::string(100'000, *run) + "b");
  }
  expect_matches_of_pcre2(texts);
}

TEST(Patterns, WrittenOutRulesClassEachCharacterAsPcre2Does) {
  Strings texts;
  for (char32_t character = 0; character < 0x32400; ++character) {
    if (character < 0xD800 || character > 0xDFFF) {
      (character % 256 == 0 ? texts.emplace_back() : texts.back()) += "'" + to_utf8(character) + "e";
    }
  }
  expect_matches_of_pcre2(texts);
}

TEST(Patterns, RefusesWhatOnigurumaReadsDifferently) {
  for (const std::string construct : {"\\w", "\\b", "\\h", "\\1", "\\p{Han}", "(?m", "(?i:st)", "(*A"}) {
    EXPECT_TRUE(throws([&] { make_regex_pattern("a" + construct + "b"); }, '"' + construct + "\" in the pattern"));
  }
  EXPECT_TRUE(throws([] { make_regex_pattern("a{1,3}+"); }, "\"{1,3}+\""));
  EXPECT_TRUE(throws([] { make_regex_pattern("[a-z&&[^b]]"); }, "\"&&\""));
  EXPECT_TRUE(throws([] { make_regex_pattern("[[:alpha:]]"); }, "\"[:\""));
  for (const char* broken : {"(a", "[a", "a\\", "\\p{L", "\\x", "\\é"}) {
    EXPECT_TRUE(throws([&] { make_regex_pattern(broken); }, "is not supported")) << broken;
  }
}

TEST(Patterns, LongRunsFitTheStackAndRunawaysEnd) {
  EXPECT_EQ(parts_of(*make_regex_pattern("(?:a|bc)+"), std::string(1 << 20, 'a')).size(), 1);
  EXPECT_TRUE(throws([] { parts_of(*make_regex_pattern("(a|aa)+$"), std::string(90, 'a') + "b"); }, "cannot be run"));
}

}  // namespace
}  // namespace stoker
