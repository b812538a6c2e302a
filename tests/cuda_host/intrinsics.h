#pragma once

#include <cuda_runtime.h>
#include <math.h>

#include <bit>
#include <cstring>

#include "cuda_host/block.h"

// What nvcc gives device code without an include. CUDA's own headers already define __global__ and the like as nothing.

// NOLINTBEGIN(readability-identifier-naming)

#define __launch_bounds__(...)

// As nothing, it would turn a shared variable into a private one.
#undef __shared__
#pragma GCC poison __shared__

inline const uint3& threadIdx = stoker::cuda_host::position.thread;
inline const uint3& blockIdx = stoker::cuda_host::position.block;
inline const dim3& blockDim = stoker::cuda_host::position.block_size;
inline const dim3& gridDim = stoker::cuda_host::position.grid_size;

namespace stoker::cuda_host {

template <typename T>
T shuffle(unsigned mask, T value, int source, SourceLine place) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= sizeof(uint64_t));
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = warp_collective(WarpOperation::shuffle, mask, bits, source & (kWarpSize - 1), place);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

// The hardware has only a power of two, so the error of __expf grows with its argument.
inline float fast_exp(float x) {
  return exp2f(x * 1.44269504F);
}

}  // namespace stoker::cuda_host

inline void __syncthreads(stoker::cuda_host::SourceLine place = stoker::cuda_host::SourceLine::of_caller()) {
  stoker::cuda_host::block_barrier(place);
}

inline void __syncwarp(unsigned mask = 0xffffffffU,
                       stoker::cuda_host::SourceLine place = stoker::cuda_host::SourceLine::of_caller()) {
  stoker::cuda_host::warp_collective(stoker::cuda_host::WarpOperation::barrier, mask, 0, 0, place);
}

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane,
              stoker::cuda_host::SourceLine place = stoker::cuda_host::SourceLine::of_caller()) {
  return stoker::cuda_host::shuffle(mask, value, lane, place);
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int distance,
                  stoker::cuda_host::SourceLine place = stoker::cuda_host::SourceLine::of_caller()) {
  return stoker::cuda_host::shuffle(mask, value, stoker::cuda_host::position.lane ^ distance, place);
}

inline unsigned __ballot_sync(unsigned mask, int vote,
                              stoker::cuda_host::SourceLine place = stoker::cuda_host::SourceLine::of_caller()) {
  return stoker::cuda_host::warp_collective(stoker::cuda_host::WarpOperation::ballot, mask, vote != 0, 0, place);
}

inline int __popc(unsigned bits) {
  return std::popcount(bits);
}

// Each of the selector's four digits picks one of the eight bytes.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (int place = 0; place < 4; ++place) {
    result |= static_cast<unsigned>(bytes >> (8 * (selector >> (4 * place) & 7)) & 0xff) << (8 * place);
  }
  return result;
}

template <typename T>
void __stwb(T* address, T value, stoker::cuda_host::SourceLine place = stoker::cuda_host::SourceLine::of_caller()) {
  using stoker::cuda_host::position;
  if (reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(position.shared_memory) <
      position.shared_bytes) {
    stoker::cuda_host::fault_at("a global store goes to shared memory", place);
  }
  *address = value;
}

// The C library declares this name for itself.
#define __expf stoker::cuda_host::fast_exp

// It multiplies by the reciprocal, which is flushed to zero for a divisor past 2^126.
inline float __fdividef(float dividend, float divisor) {
  return dividend * (fabsf(divisor) > 0x1p126F ? copysignf(0.0F, divisor) : 1.0F / divisor);
}

// Newer C libraries declare this one too.
#define rsqrtf(x) (1.0F / sqrtf(x))

inline float __uint_as_float(unsigned bits) {
  return std::bit_cast<float>(bits);
}

inline unsigned __float_as_uint(float value) {
  return std::bit_cast<unsigned>(value);
}

// NOLINTEND(readability-identifier-naming)
