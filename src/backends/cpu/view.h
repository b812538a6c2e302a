#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace stoker::cpu {

inline constexpr int64_t kLineBytes = 64;
inline constexpr int64_t kLineFloats = 16;

// A corner of a row-major matrix of fp32, bf16 or fp16. The type is a run-time value, so that each kernel is compiled
// once: the branch on it is always predicted, and most loops that pay for it wait on memory anyway.
struct View {
  std::byte* data = nullptr;
  DType dtype = DType::f32;
  int64_t stride = 0;  // elements from row to row; 0 in the empty view

  explicit operator bool() const { return stride != 0; }
  int64_t element_bytes() const { return dtype == DType::f32 ? 4 : 2; }
  float* floats() const { return reinterpret_cast<float*>(data); }

  View at(int64_t row, int64_t column = 0) const {
    return *this ? View{data + (row * stride + column) * element_bytes(), dtype, stride} : View{};
  }
};

inline View view_of(float* data, int64_t stride) {
  return {reinterpret_cast<std::byte*>(data), DType::f32, stride};
}

}  // namespace stoker::cpu
