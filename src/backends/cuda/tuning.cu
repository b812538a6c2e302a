#include <numeric>

#include "backends/cuda/grid.cuh"
#include "backends/cuda/kernels.h"
#include "backends/cuda/pack.cuh"
#include "ops/coded_weights.h"
#include "ops/low_rank.h"

namespace stoker::cuda {
namespace {

struct Places {
  Interval blocks[Diagonal::kMostBlocks];
  int64_t rank;
  int64_t columns;  // of the matrix
  float scale;

  // Of an element of the matrix among the blocks, or -1 if it lies in none.
  __device__ int64_t in_blocks(int64_t element) const {
    const int64_t row = element / columns;
    const int64_t column = element % columns;
    int64_t found = -1;
    int64_t before = 0;
#pragma unroll
    for (int index = 0; index < Diagonal::kMostBlocks; ++index) {
      const int64_t own_row = row - blocks[index].first;
      // From column / rank == index, nvcc for sm100 would make an index into `blocks`, and move them to the stack.
      const int64_t own_column = column - index * rank;
      if (own_column >= 0 && own_column < rank && own_row >= 0 && own_row < blocks[index].count) {
        found = (before + own_row) * rank + own_column;
      }
      before += blocks[index].count;
    }
    return found;
  }
};

Places places_of(const Diagonal& diagonal, int64_t rank) {
  Places places{.rank = rank, .columns = rank * std::ssize(diagonal.blocks), .scale = diagonal.scale};
  std::copy(diagonal.blocks.begin(), diagonal.blocks.end(), places.blocks);
  return places;
}

template <typename T, int N>
__global__ void block_diagonal_kernel(const T* blocks, Places places, T* matrix, int64_t elements) {
  for (int64_t at = first_item() * N; at < elements; at += item_stride() * N) {
    const int64_t source = places.in_blocks(at);
    Pack<N> values{};
    if (source >= 0) {
      values = load<N>(blocks + source);
      for (int i = 0; i < N; ++i) {
        values[i] *= places.scale;
      }
    }
    store(matrix + at, values);
  }
}

void run_block_diagonal(const BlockDiagonal& op, const Call& call, const Queue& queue) {
  const Tensor& blocks = call.inputs[0];
  const Tensor& matrix = call.outputs[0];
  with_packs({blocks, matrix}, blocks.columns, [&]<typename T, int N>(Packing<T, N>) {
    launch(queue, grid_for_items(queue.device, matrix.elements() / N), block_diagonal_kernel<T, N>, blocks.as<T>(),
           places_of(op.diagonal, blocks.columns), matrix.as<T>(), matrix.elements());
  });
}

template <int N>
__global__ void gather_diagonal_kernel(const float* matrix, Places places, float* blocks, int64_t elements) {
  for (int64_t at = first_item() * N; at < elements; at += item_stride() * N) {
    if (const int64_t destination = places.in_blocks(at); destination >= 0) {
      const Pack<N> gradients = load<N>(matrix + at);
      Pack<N> sums = load<N>(blocks + destination);
      for (int i = 0; i < N; ++i) {
        sums[i] += places.scale * gradients[i];
      }
      store(blocks + destination, sums);
    }
  }
}

void run_gather_diagonal(const GatherDiagonal& op, const Call& call, const Queue& queue) {
  constexpr int kWide = kPackBytes / sizeof(float);
  const Tensor& matrix = call.inputs[0];
  const Tensor& blocks = call.updates[0];
  const bool is_wide = blocks.columns % kWide == 0 && start_on_packs({matrix, blocks});
  launch(queue, grid_for_items(queue.device, matrix.elements() / (is_wide ? kWide : 1)),
         is_wide ? gather_diagonal_kernel<kWide> : gather_diagonal_kernel<1>, matrix.as<float>(),
         places_of(op.diagonal, blocks.columns), blocks.as<float>(), matrix.elements());
}

constexpr int kLevels = kNf4Levels.size();

struct Levels {
  float values[kLevels];
};

// A pack lies within one block, and its codes within one word or two.
template <typename T, int N, int kBits>
__global__ void decode_weights_kernel(const uint8_t* coded, CodedRow layout, Levels nf4, T* weights, int64_t elements) {
  // In shared memory, each thread can look up another level at the same time.
  float* levels = shared_memory<float>();
  if (kBits == 4 && threadIdx.x == 0) {
#pragma unroll
    for (int i = 0; i < kLevels; ++i) {
      levels[i] = nf4.values[i];
    }
  }
  __syncthreads();
  for (int64_t at = first_item() * N; at < elements; at += item_stride() * N) {
    const uint8_t* row = coded + at / layout.columns.count * layout.bytes();
    const int64_t index = layout.skipped() + at % layout.columns.count;
    const float greatest = *reinterpret_cast<const float*>(row);
    const float scale = CodedRow::scale_of(greatest, row[sizeof greatest + index / CodedRow::kBlock]);
    const uint32_t* words = reinterpret_cast<const uint32_t*>(row + layout.header_bytes()) + index * kBits / 32;
    Pack<N> values;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const uint32_t bits = words[i * kBits / 32] >> (index * kBits % 32 + i * kBits % 32);
      values[i] = (kBits == 4 ? levels[bits % 16] : static_cast<int8_t>(bits) * (1.0F / 127)) * scale;
    }
    store(weights + at, values);
  }
}

void run_decode_weights(const DecodeWeights& op, const Call& call, const Queue& queue) {
  const Tensor& weights = call.outputs[0];
  Levels nf4{};
  std::copy(kNf4Levels.begin(), kNf4Levels.end(), nf4.values);
  with_packs({weights}, std::gcd(op.row.skipped(), weights.columns), [&]<typename T, int N>(Packing<T, N>) {
    Grid grid = grid_for_items(queue.device, weights.elements() / N);
    grid.shared_bytes = sizeof nf4;
    launch(queue, grid,
           op.row.code == WeightCode::nf4 ? decode_weights_kernel<T, N, 4> : decode_weights_kernel<T, N, 8>,
           call.inputs[0].as<uint8_t>(), op.row, nf4, weights.as<T>(), weights.elements());
  });
}

}  // namespace

Kernels tuning_kernels() {
  return {kernel_for<BlockDiagonal, run_block_diagonal>(), kernel_for<GatherDiagonal, run_gather_diagonal>(),
          kernel_for<DecodeWeights, run_decode_weights>()};
}

}  // namespace stoker::cuda
