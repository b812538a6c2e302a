#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/blocks.h"

// fp32 products on Intel's AMX, which multiplies only bf16. An fp32 number is exactly the sum of three bf16 parts,
// each at most 2^-8 of the one before. Of the nine products of two numbers' parts, the three smallest come to 2^-24 of
// the whole at most, as does one rounding in fp32. So six give an fp32 product, and AMX does sixteen in
// the time of one on the vector registers.

namespace stoker::cpu::amx {

inline constexpr double kFp32Speedup = 16.0 / 6;

// A tile register holds 16 rows of 16 words, and a word two bf16 numbers that differ in depth alone.
inline constexpr int64_t kTileRows = 16;
inline constexpr int64_t kTileBytes = kTileRows * kLineBytes;
inline constexpr int64_t kStepDepth = 32;
// Four registers hold a square of sums, and two each its factors.
inline constexpr int64_t kSquare = 2 * kTileRows;
// For a step of the depth, a factor has the two tiles of its first parts, then of its second, then of its third.
inline constexpr int64_t kPartBytes = 2 * kTileBytes;
inline constexpr int64_t kStepBytes = 3 * kPartBytes;

// Whether the processor has AMX and Linux lets this process use it.
bool is_usable();

// The instructions.
struct Tiles {
  // A thread multiplies between these two.
  static void configure();
  static void release();

  // sums [kSquare, kSquare] = left x right, over that many steps.
  static void multiply_square(const std::byte* left, const std::byte* right, int64_t steps, float* sums,
                              Lookahead& ahead);
};

}  // namespace stoker::cpu::amx
