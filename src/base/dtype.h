#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <string_view>

namespace stoker {

// u8 also stands for records: structs that kernels read and write as a whole.
// f64 only serves to sum such a record over ranks.
enum class DType { f32, bf16, f16, i32, u8, f64 };

int64_t size_of(DType dtype);
std::string_view name_of(DType dtype);

// Rounds to nearest, ties to even. NaN stays NaN.
inline uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) {
    return 0x7fff;
  }
  return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

inline float bf16_to_float(uint16_t bits) {
  return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16);
}

uint16_t float_to_f16(float value);
float f16_to_float(uint16_t bits);

// Conversions between fp32 and an array of a floating-point type or of bytes, which may be unaligned.
void widen(const void* source, DType dtype, std::span<float> destination);
void narrow(std::span<const float> source, DType dtype, void* destination);

}  // namespace stoker
