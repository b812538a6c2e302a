#pragma once

#include "backends/cuda/column_sums.h"
#include "backends/cuda/grid.cuh"
#include "backends/cuda/pack.cuh"

// For kernels that sum columns. A lane takes a pack of them. The warps of all slices take turns at the rows, and each
// slice writes a row of sums.

namespace stoker::cuda {

template <int N>
Grid grid_for_sums(int64_t columns, int64_t slices) {
  return {ceil_div(columns / N, kWarp), kBlock, kBlock * sizeof(Pack<N>), slices};
}

template <int N>
__device__ __forceinline__ int64_t summed_column() {
  return (int64_t{blockIdx.x} * kWarp + threadIdx.x % kWarp) * N;
}

__device__ __forceinline__ int64_t first_summed_row() {
  return int64_t{blockIdx.y} * (blockDim.x / kWarp) + threadIdx.x / kWarp;
}

__device__ __forceinline__ int64_t summed_row_stride() {
  return int64_t{gridDim.y} * (blockDim.x / kWarp);
}

// The whole block must call it, each thread with its own sum.
template <int N>
__device__ __forceinline__ void store_sums_of_slice(Pack<N> sum, int64_t columns, float* sums) {
  const int64_t column = summed_column<N>();
  float* own = shared_memory<float>() + int64_t{threadIdx.x} * N;
  store_shared(own, sum);
  __syncthreads();
  if (threadIdx.x < kWarp && column < columns) {
    for (int64_t warp = 1; warp < blockDim.x / kWarp; ++warp) {
      sum += load<N>(own + warp * kWarp * N);
    }
    store(sums + blockIdx.y * columns + column, sum);
  }
}

}  // namespace stoker::cuda
