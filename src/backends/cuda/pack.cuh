#pragma once

#include "backends/cuda/launch.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <string>
#include <type_traits>

#include "backends/cuda/handles.h"
#include "runtime/backend.h"
#include "runtime/gpu_grids.h"

// A kernel has one body for all types: it loads a pack of N elements, widens it to fp32, computes, and narrows.
// N fills 16 bytes, the widest access of a thread, or is 1 where rows do not lie on 16 bytes.

namespace stoker::cuda {

using Bf16 = __nv_bfloat16;
using Fp16 = __half;

using gpu::kPackBytes;
inline constexpr int kWideBf16 = kPackBytes / sizeof(Bf16);

__device__ __forceinline__ float widen(float value) {
  return value;
}

__device__ __forceinline__ float widen(Bf16 value) {
  return __bfloat162float(value);
}

__device__ __forceinline__ float widen(Fp16 value) {
  return __half2float(value);
}

template <typename T>
__device__ __forceinline__ T narrow(float value) {
  if constexpr (std::is_same_v<T, Bf16>) {
    return __float2bfloat16_rn(value);
  } else if constexpr (std::is_same_v<T, Fp16>) {
    return __float2half_rn(value);
  } else {
    return value;
  }
}

// Lives in registers as long as every loop over it unrolls, which loops of a small constant length do.
template <int N>
struct Pack {
  float values[N];

  __device__ float& operator[](int index) { return values[index]; }
  __device__ float operator[](int index) const { return values[index]; }

  __device__ void operator+=(const Pack& other) {
    for (int i = 0; i < N; ++i) {
      values[i] += other.values[i];
    }
  }

  __device__ Pack operator*(Pack other) const {
    for (int i = 0; i < N; ++i) {
      other.values[i] *= values[i];
    }
    return other;
  }
};

// A pack as it lies in memory. A thread waits for a load only when it first uses the result, so a kernel that fetches
// early and unpacks late has several loads under way at once.
template <int N, typename T>
struct Stored {
  using Word = std::conditional_t<N == 1, T, std::conditional_t<N * sizeof(T) == 8, uint2, uint4>>;
  static constexpr int kWords = N * sizeof(T) / sizeof(Word);
  // Two numbers of 16 bits share a register, and one instruction rounds both.
  static constexpr bool kPairsOfBf16 = N > 1 && std::is_same_v<T, Bf16>;
  static constexpr bool kPairsOfFp16 = N > 1 && std::is_same_v<T, Fp16>;

  Word words[kWords];

  __device__ __forceinline__ static Stored from(const Pack<N>& pack) {
    Stored stored;
    if constexpr (kPairsOfBf16) {
      __nv_bfloat162_raw pairs[N / 2];
      for (int i = 0; i < N; i += 2) {
        pairs[i / 2] = __floats2bfloat162_rn(pack[i], pack[i + 1]);
      }
      memcpy(stored.words, pairs, sizeof(words));
    } else if constexpr (kPairsOfFp16) {
      __half2_raw pairs[N / 2];
      for (int i = 0; i < N; i += 2) {
        pairs[i / 2] = __floats2half2_rn(pack[i], pack[i + 1]);
      }
      memcpy(stored.words, pairs, sizeof(words));
    } else if constexpr (N > 1) {
      memcpy(stored.words, pack.values, sizeof(words));
    } else {
      stored.words[0] = narrow<T>(pack[0]);
    }
    return stored;
  }

  __device__ __forceinline__ Pack<N> unpack() const {
    Pack<N> pack;
    if constexpr (kPairsOfBf16) {
      uint32_t pairs[N / 2];
      memcpy(pairs, words, sizeof(words));
      for (int i = 0; i < N; i += 2) {
        pack[i] = __uint_as_float(pairs[i / 2] << 16);
        pack[i + 1] = __uint_as_float(pairs[i / 2] & 0xffff0000U);
      }
    } else if constexpr (kPairsOfFp16) {
      uint32_t pairs[N / 2];
      memcpy(pairs, words, sizeof(words));
      for (int i = 0; i < N; ++i) {
        pack[i] = widen(Fp16(__half_raw{static_cast<uint16_t>(pairs[i / 2] >> (i % 2 * 16))}));
      }
    } else if constexpr (N > 1) {
      memcpy(pack.values, words, sizeof(words));
    } else {
      pack[0] = widen(words[0]);
    }
    return pack;
  }
};

// Zeros, and no access, unless `wanted`.
template <int N, typename T>
__device__ __forceinline__ Stored<N, T> fetch(const T* tensor, int64_t offset, bool wanted = true) {
  using Word = typename Stored<N, T>::Word;
  Stored<N, T> stored{};
  for (int word = 0; wanted && word < stored.kWords; ++word) {
    stored.words[word] = reinterpret_cast<const Word*>(tensor + offset)[word];
  }
  return stored;
}

template <int N, typename T>
__device__ __forceinline__ Pack<N> load(const T* source) {
  return fetch<N>(source, 0).unpack();
}

// Zeros for an optional operand that is left out.
template <int N, typename T>
__device__ __forceinline__ Pack<N> load_optional(const T* operand, int64_t offset) {
  return fetch<N>(operand, offset, operand != nullptr).unpack();
}

// To global memory only.
template <int N, typename T>
__device__ __forceinline__ void store(T* destination, const Pack<N>& pack) {
  using Word = typename Stored<N, T>::Word;
  const auto stored = Stored<N, T>::from(pack);
  if constexpr (N == 1) {
    *destination = stored.words[0];
  } else {
    for (int word = 0; word < stored.kWords; ++word) {
      // An ordinary store, but one that nvcc cannot split into four, as it does some assignments.
      __stwb(reinterpret_cast<Word*>(destination) + word, stored.words[word]);
    }
  }
}

template <int N>
__device__ __forceinline__ void store_shared(float* destination, const Pack<N>& pack) {
  for (int i = 0; i < N; ++i) {
    destination[i] = pack[i];
  }
}

template <typename T, int N = 1>
struct Packing {};

// Calls body(Packing<T>()) with the C++ type of `dtype`.
template <typename Body>
void with_type(DType dtype, const Body& body) {
  if (dtype == DType::f32) {
    body(Packing<float>());
  } else if (dtype == DType::bf16) {
    body(Packing<Bf16>());
  } else if (dtype == DType::f16) {
    body(Packing<Fp16>());
  } else {
    check(cudaErrorNotSupported, "compute in " + std::string(name_of(dtype)));
  }
}

inline bool start_on_packs(std::initializer_list<Tensor> tensors) {
  uintptr_t addresses = 0;
  for (const Tensor& tensor : tensors) {
    addresses |= reinterpret_cast<uintptr_t>(tensor.data);
  }
  return addresses % kPackBytes == 0;
}

// Calls body(Packing<T, N>()), where T is the first tensor's type. Packs are wide if all `tensors` start on one and
// `run`, a number of elements that no pack may straddle, is a whole number of them.
template <typename Body>
void with_packs(std::initializer_list<Tensor> tensors, int64_t run, const Body& body) {
  with_type(tensors.begin()->dtype, [&]<typename T>(Packing<T> scalar) {
    constexpr int kWide = kPackBytes / sizeof(T);
    if (run % kWide == 0 && start_on_packs(tensors)) {
      body(Packing<T, kWide>());
    } else {
      body(scalar);
    }
  });
}

}  // namespace stoker::cuda
