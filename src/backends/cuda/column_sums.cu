#include "backends/cuda/column_sums.cuh"

namespace stoker::cuda {
namespace {

constexpr int kRowsAtOnce = 4;

template <typename T, int N>
__global__ void column_sums_kernel(const T* x, int64_t rows, int64_t columns, float* sums) {
  const int64_t column = summed_column<N>();
  const int64_t step = summed_row_stride();
  Pack<N> sum{};
  for (int64_t row = first_summed_row(); row < rows; row += kRowsAtOnce * step) {
    Stored<N, T> fetched[kRowsAtOnce];
    for (int i = 0; i < kRowsAtOnce; ++i) {
      fetched[i] = fetch<N>(x, (row + i * step) * columns + column, column < columns && row + i * step < rows);
    }
    for (const Stored<N, T>& values : fetched) {
      sum += values.unpack();
    }
  }
  store_sums_of_slice(sum, columns, sums);
}

// Partial sums are few and lie in the cache, so the time is that of waiting for loads in turn. A block therefore takes
// only one sector of each row, and a thread many rows at once.
constexpr int kSector = 32 / sizeof(float);
constexpr int kPartialSumsAtOnce = 8;

struct Totals {
  float* first;
  float* second;
  float* third;
};

__global__ void __launch_bounds__(kLargestBlock)
    partial_sums_kernel(const float* partial_sums, int64_t rows, int64_t columns, Totals totals) {
  const int64_t column = int64_t{blockIdx.x} * kSector + threadIdx.x % kSector;
  const int64_t step = blockDim.x / kSector;
  const float* own = partial_sums + blockIdx.y * rows * columns;
  float sum = 0;
  for (int64_t row = threadIdx.x / kSector; row < rows && column < columns; row += kPartialSumsAtOnce * step) {
    float fetched[kPartialSumsAtOnce];
    for (int i = 0; i < kPartialSumsAtOnce; ++i) {
      fetched[i] = row + i * step < rows ? own[(row + i * step) * columns + column] : 0.0F;
    }
    for (const float value : fetched) {
      sum += value;
    }
  }
  for (int distance = kSector; distance < kWarp; distance *= 2) {
    sum += __shfl_xor_sync(0xffffffffU, sum, distance);
  }
  auto* of_thread = shared_memory<float>();
  of_thread[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x < kSector && column < columns) {
    for (unsigned thread = threadIdx.x + kWarp; thread < blockDim.x; thread += kWarp) {
      sum += of_thread[thread];
    }
    float* total = blockIdx.y == 0 ? totals.first : (blockIdx.y == 1 ? totals.second : totals.third);
    total[column] += sum;
  }
}

}  // namespace

void add_partial_sums(const Queue& queue, const float* partial_sums, int64_t rows, const std::array<Tensor, 3>& sums) {
  std::array<float*, 3> totals{};
  int64_t count = 0;
  int64_t columns = 0;
  for (const Tensor& each : sums) {
    if (each.present()) {
      totals[count++] = each.as<float>();
      columns = each.columns;
    }
  }
  if (count == 0) {
    return;
  }
  const int threads = threads_for(ceil_div(rows, kPartialSumsAtOnce) * kSector, kLargestBlock);
  launch(queue, {ceil_div(columns, kSector), threads, threads * sizeof(float), count}, partial_sums_kernel,
         partial_sums, rows, columns, Totals{totals[0], totals[1], totals[2]});
}

void add_column_sums(const Queue& queue, const Tensor& x, const Tensor& sums, std::span<std::byte> workspace) {
  const int64_t slices = gpu::column_sum_slices(queue.device.card().multiprocessors, x);
  auto* partial_sums = reinterpret_cast<float*>(workspace.data());
  with_packs({x}, x.columns, [&]<typename T, int N>(Packing<T, N>) {
    launch(queue, grid_for_sums<N>(x.columns, slices), column_sums_kernel<T, N>, x.as<T>(), x.rows, x.columns,
           partial_sums);
  });
  add_partial_sums(queue, partial_sums, slices, {sums});
}

}  // namespace stoker::cuda
