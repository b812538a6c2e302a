#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "base/console.h"
#include "base/dtype.h"
#include "base/names.h"
#include "base/random.h"
#include "base/units.h"

namespace stoker {
namespace {

// Each finite value must come back as itself, and each midpoint go to the even neighbour.
void expect_exact_rounding(uint16_t (*narrow_one)(float), float (*widen_one)(uint16_t), uint16_t infinity) {
  for (uint16_t bits = 0; bits < infinity; ++bits) {
    const float value = widen_one(bits);
    ASSERT_EQ(narrow_one(value), bits);
    ASSERT_EQ(narrow_one(-value), bits | 0x8000);
    if (bits + 1 < infinity) {
      const float middle = value + (widen_one(bits + 1) - value) / 2;
      ASSERT_EQ(narrow_one(middle), bits + bits % 2);
      ASSERT_EQ(narrow_one(std::nextafter(middle, 0.0F)), bits);
      ASSERT_EQ(narrow_one(std::nextafter(middle, INFINITY)), bits + 1);
    }
  }
  EXPECT_EQ(narrow_one(INFINITY), infinity);
  EXPECT_TRUE(std::isnan(widen_one(narrow_one(NAN))));
}

TEST(DType, Bf16RoundsToNearestEven) {
  EXPECT_EQ(bf16_to_float(0x3f80), 1.0F);
  expect_exact_rounding(float_to_bf16, bf16_to_float, 0x7f80);
}

TEST(DType, Fp16RoundsToNearestEven) {
  EXPECT_EQ(f16_to_float(0x3c00), 1.0F);
  EXPECT_EQ(f16_to_float(0x7bff), 65504.0F);
  EXPECT_EQ(f16_to_float(1), 0x1p-24F);
  EXPECT_EQ(float_to_f16(65520.0F), 0x7c00);
  expect_exact_rounding(float_to_f16, f16_to_float, 0x7c00);
}

// The known answers that are published with the Random123 library.
TEST(Random, IsPhilox) {
  const RandomBlock zeros = random_block(0, 0, 0);
  EXPECT_EQ(std::vector(zeros.word, zeros.word + 4),
            (std::vector<uint32_t>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  const RandomBlock digits = random_block(0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88);
  EXPECT_EQ(std::vector(digits.word, digits.word + 4),
            (std::vector<uint32_t>{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST(Random, NormalsHaveTheirMomentsAndDoNotDependOnThePiece) {
  std::vector<float> whole(200'000);
  fill_normal(7, stream_named("weight"), 0, 2, whole);
  double sum = 0;
  double squares = 0;
  double fourths = 0;
  for (const double value : whole) {
    sum += value;
    squares += value * value;
    fourths += value * value * value * value;
  }
  EXPECT_NEAR(sum / 200'000, 0, 0.02);
  EXPECT_NEAR(squares / 200'000, 4, 0.05);
  EXPECT_NEAR(fourths / 200'000, 48, 1.5);

  std::vector<float> piece(10);
  fill_normal(7, stream_named("weight"), 1003, 2, piece);
  EXPECT_EQ(piece, std::vector(whole.begin() + 1003, whole.begin() + 1013));
}

TEST(Units, ParsesCounts) {
  EXPECT_EQ(parse_count("10B"), 10'000'000'000);
  EXPECT_EQ(parse_count("1.5M"), 1'500'000);
  EXPECT_EQ(parse_count("1.1k"), 1100);
  EXPECT_EQ(parse_count("15.6T"), 15'600'000'000'000);
  EXPECT_EQ(parse_count("3e11"), 300'000'000'000);
  EXPECT_EQ(parse_count("1_000"), 1000);
  EXPECT_EQ(parse_count("9007199254740993"), 9'007'199'254'740'993);
  for (const char* text : {"", "1.5", "1,000", "ten", "M", "1e30", "nan", "12 ", "0x10"}) {
    EXPECT_EQ(parse_count(text), std::nullopt) << text;
  }
}

TEST(Units, ParsesOnlyFiniteNumbers) {
  EXPECT_EQ(parse_number("3e-4"), 3e-4);
  for (const char* text : {"nan", "inf", "-inf", "1e999", "0,1", "1e", ""}) {
    EXPECT_EQ(parse_number(text), std::nullopt) << text;
  }
}

TEST(Units, Formats) {
  EXPECT_EQ(format_count(124'439'808), "124M");
  EXPECT_EQ(format_count(999'999), "1.00M");
  EXPECT_EQ(format_count(1234), "1234");
  EXPECT_EQ(format_bytes(1.5 * (1 << 30)), "1.50 GiB");
  EXPECT_EQ(format_duration(59.6), "1m 00s");
  EXPECT_EQ(format_duration(7500), "2h 05m");
}

TEST(Names, OffersTheNearest) {
  const std::vector<std::string> names = {"beta1", "batch-size", "lr", "seq-len"};
  EXPECT_EQ(nearest_name("SEQLEN", names), "seq-len");
  EXPECT_EQ(nearest_name("batch", names), "batch-size");
  EXPECT_EQ(list_names({"a", "b", "c"}), "a, b or c");
}

TEST(Console, TextCannotSteerATerminal) {
  EXPECT_EQ(printable("a\x1b[2J\r\n\té"), "a\\x1b[2J\\x0d\n\té");
  EXPECT_EQ(printable("\u009b2J \u00a0\u00db"), "\\x9b2J \u00a0\u00db");
}

}  // namespace
}  // namespace stoker
