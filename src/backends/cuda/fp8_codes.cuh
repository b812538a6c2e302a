#pragma once

#include "backends/cuda/recipe.cuh"

#include <cuda_fp8.h>

namespace stoker::cuda {

// Two neighbours, the first in the low bits. It is one instruction on every card that has the format.
__device__ __forceinline__ uint32_t fp8_pair(float first, float second, bool of_gradient) {
  return __nv_cvt_float2_to_fp8x2({first, second}, __NV_SATFINITE, of_gradient ? __NV_E5M2 : __NV_E4M3);
}

// All but the scale are null if they are not wanted.
struct Fp8Codes {
  uint8_t* upright;
  uint8_t* transposed;
  float* tensor_scale;
  float* column_sums;  // a row for each row of squares
};

// Whether its rows lie on 16 bytes, and their codes need no padding.
bool suits_fp8_codes(const RecipeReader& matrix);

void write_fp8_codes(const Queue& queue, const RecipeReader& matrix, const float* greatest, bool of_gradient,
                     const Fp8Codes& to);

}  // namespace stoker::cuda
