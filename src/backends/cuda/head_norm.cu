#include "backends/cuda/column_sums.h"
#include "backends/cuda/kernels.h"
#include "backends/cuda/norm.cuh"
#include "backends/cuda/rope.cuh"
#include "ops/head_norm.h"

// A head is too short for a warp, so it goes to a team of as many lanes as its half has packs. A lane takes the same
// places in both halves, which are the pairs that RoPE turns. The queries, the keys and the values are a launch each.
// Loops run to the same count in all the teams of a warp, which shuffle together.

namespace stoker::cuda {
namespace {

// Some neighbouring heads of every row.
struct HeadRange {
  int64_t rows;
  int64_t first;
  int64_t count;
  int64_t row_heads;   // in a row of qkv
  int64_t row_scales;  // in a row of scales
  int size;

  __device__ int half() const { return size / 2; }
  __device__ int64_t row(int64_t head) const { return head / count; }
  __device__ int64_t offset(int64_t head) const { return (head / count * row_heads + first + head % count) * size; }
  __device__ int64_t scale_offset(int64_t head) const { return head / count * row_scales + first + head % count; }
};

HeadRange range_of(const Heads& heads, int64_t rows, int64_t first, int64_t count) {
  const int64_t normalized = heads.queries + heads.key_values;
  return {rows, first, count, normalized + heads.key_values, normalized, static_cast<int>(heads.size)};
}

int team_for(int64_t packs) {
  int lanes = 1;
  while (lanes < packs && lanes < kWarp) {
    lanes *= 2;
  }
  return lanes;
}

// To the bits of a Rope that follows the norm, or whose gradient comes before the norm's.
template <typename T, int N>
__device__ __forceinline__ Halves<N> rounded_halves(const Halves<N>& values) {
  return {rounded<T>(values.first), rounded<T>(values.second)};
}

// The turning's table is optional, here and in the backward kernel.
template <typename T, int N>
__global__ void head_norm_kernel(const T* qkv, const T* weight, Turning turning, T* y, float* scales, HeadRange range,
                                 int team, float eps) {
  const int64_t heads = range.rows * range.count;
  const int half = range.half();
  const int own = threadIdx.x % team * N;
  for (int64_t head = first_item() / team; head < round_up(heads, kWarp / team); head += item_stride() / team) {
    const int end = head < heads ? half : 0;
    const int64_t start = range.offset(head);
    float squares = 0;
    for (int pair = own; pair < end; pair += team * N) {
      const auto [first, second] = Halves<N>::at(qkv + start + pair, half);
      for (int i = 0; i < N; ++i) {
        squares += first[i] * first[i] + second[i] * second[i];
      }
    }
    const float scale = rsqrtf(team_reduce(squares, team) / range.size + eps);
    for (int pair = own; pair < end; pair += team * N) {
      Halves<N> values = Halves<N>::at(qkv + start + pair, half);
      const Halves<N> weights = Halves<N>::at(weight + pair, half);
      for (int i = 0; i < N; ++i) {
        values.first[i] = values.first[i] * scale * weights.first[i];
        values.second[i] = values.second[i] * scale * weights.second[i];
      }
      if (turning.table != nullptr) {
        values = turning.turned(rounded_halves<T>(values), range.row(head), pair, half);
      }
      values.store_at(y + start + pair, half);
    }
    if (own == 0 && head < heads) {
      scales[range.scale_offset(head)] = scale;
    }
  }
}

// A block sums the weight's gradient in shared memory.
template <int N>
struct WeightSums {
  int team;
  int half;

  STOKER_PORTABLE int of_thread() const { return 2 * N * static_cast<int>(ceil_div(half / N, team)); }

  __device__ void clear() const {
    for (int place = 0; place < of_thread(); ++place) {
      shared_sum(place, threadIdx.x) = 0;
    }
  }

  __device__ __forceinline__ void add(int pair, const Halves<N>& terms) const {
    const int first = pair / (team * N) * 2 * N;
    for (int i = 0; i < N; ++i) {
      shared_sum(first + i, threadIdx.x) += terms.first[i];
      shared_sum(first + N + i, threadIdx.x) += terms.second[i];
    }
  }

  // Over the block's teams.
  __device__ float total(int column) const {
    const int pack = column % half / N;
    const int place = (pack / team * 2 + column / half) * N + column % N;
    float sum = 0;
    for (int thread = pack % team; thread < static_cast<int>(blockDim.x); thread += team) {
      sum += shared_sum(place, thread);
    }
    return sum;
  }
};

template <typename T>
struct HeadGradientOperands {
  const T* dy;
  const T* qkv;
  const T* weight;
  const float* scales;
  Turning turning;
  T* dqkv;
  float* weight_sums;  // a row for each block
  float* greatest;     // of each block, or null
};

// A thread writes only what it has read itself, so dqkv may lie over dy.
template <typename T, int N>
__global__ void __launch_bounds__(kBlock, 2)
    head_norm_backward_kernel(HeadGradientOperands<T> of, HeadRange range, int team) {
  const int64_t heads = range.rows * range.count;
  const int half = range.half();
  const int own = threadIdx.x % team * N;
  const WeightSums<N> sums = {team, half};
  sums.clear();
  uint32_t greatest = 0;
  for (int64_t head = first_item() / team; head < round_up(heads, kWarp / team); head += item_stride() / team) {
    const int end = head < heads ? half : 0;
    const int64_t start = range.offset(head);
    const float scale = head < heads ? of.scales[range.scale_offset(head)] : 0.0F;
    const auto gradients_at = [&](int pair) {
      const Halves<N> dy = Halves<N>::at(of.dy + start + pair, half);
      return of.turning.table != nullptr ? rounded_halves<T>(of.turning.turned(dy, range.row(head), pair, half)) : dy;
    };
    Halves<N> held{};
    float projection = 0;
    for (int pair = own; pair < end; pair += team * N) {
      const Halves<N> values = Halves<N>::at(of.qkv + start + pair, half);
      const Halves<N> gradients = gradients_at(pair);
      const Halves<N> weights = Halves<N>::at(of.weight + pair, half);
      Halves<N> terms;
      for (int i = 0; i < N; ++i) {
        terms.first[i] = gradients.first[i] * (values.first[i] * scale);
        terms.second[i] = gradients.second[i] * (values.second[i] * scale);
        projection += terms.first[i] * weights.first[i] + terms.second[i] * weights.second[i];
      }
      sums.add(pair, terms);
      if (pair == own) {
        held = gradients;
      }
    }
    const float stretch = scale * (team_reduce(projection, team) / range.size);
    for (int pair = own; pair < end; pair += team * N) {
      Halves<N> result = pair == own ? held : gradients_at(pair);
      const Halves<N> values = Halves<N>::at(of.qkv + start + pair, half);
      const Halves<N> weights = Halves<N>::at(of.weight + pair, half);
      for (int i = 0; i < N; ++i) {
        result.first[i] = scale * (result.first[i] * weights.first[i] - values.first[i] * stretch);
        result.second[i] = scale * (result.second[i] * weights.second[i] - values.second[i] * stretch);
      }
      result.store_at(of.dqkv + start + pair, half);
      greatest = result.greatest_beside(greatest);
    }
  }
  __syncthreads();
  for (int column = threadIdx.x; column < range.size; column += blockDim.x) {
    of.weight_sums[int64_t{blockIdx.x} * range.size + column] = sums.total(column);
  }
  leave_greatest(greatest, of.greatest);
}

// Copies the last `tail` columns of each row, unless they are in their place.
template <typename T, int N>
__global__ void copy_values_kernel(const T* source, T* destination, int64_t rows, int64_t width, int64_t tail,
                                   float* of_block) {
  uint32_t greatest = 0;
  for (int64_t item = first_item() * N; item < rows * tail; item += item_stride() * N) {
    const int64_t at = item + (item / tail + 1) * (width - tail);
    const Pack<N> values = load<N>(source + at);
    greatest = greatest_with(greatest, values);
    if (destination != source) {
      store(destination + at, values);
    }
  }
  leave_greatest(greatest, of_block);
}

// Returns the number of blocks.
int64_t copy_values(const Queue& queue, const Heads& heads, const Tensor& source, const Tensor& destination,
                    float* of_block = nullptr) {
  if (source.data == destination.data && of_block == nullptr) {
    return 0;
  }
  Grid grid;
  with_packs({source, destination}, heads.size, [&]<typename T, int N>(Packing<T, N>) {
    grid = grid_for_items(queue.device, source.rows * heads.key_width() / N);
    grid.shared_bytes = kBlockReduceBytes;
    launch(queue, grid, copy_values_kernel<T, N>, source.as<T>(), destination.as<T>(), source.rows, source.columns,
           heads.key_width(), of_block);
  });
  return grid.blocks;
}

void run_forward(const HeadNorm& op, const Call& call, const Queue& queue) {
  const Tensor& qkv = call.inputs[HeadNorm::qkv];
  const Tensor& table = call.inputs[HeadNorm::table];
  const Tensor& y = call.outputs[HeadNorm::y];
  const Turning turning = {call.inputs[HeadNorm::positions].as<int32_t>(), table.as<float>(), 1};
  const auto normalize = [&](const Tensor& weight, int64_t first, int64_t count) {
    with_packs({qkv, weight, table, y}, op.heads.size / 2, [&]<typename T, int N>(Packing<T, N>) {
      const int team = team_for(op.heads.size / 2 / N);
      launch(queue, grid_for_items(queue.device, qkv.rows * count * team), head_norm_kernel<T, N>, qkv.as<T>(),
             weight.as<T>(), turning, y.as<T>(), call.outputs[HeadNorm::scales].as<float>(),
             range_of(op.heads, qkv.rows, first, count), team, op.eps);
    });
  };
  normalize(call.inputs[HeadNorm::query_weight], 0, op.heads.queries);
  normalize(call.inputs[HeadNorm::key_weight], op.heads.queries, op.heads.key_values);
  copy_values(queue, op.heads, qkv, y);
}

// With very long heads a block has fewer threads, so that their sums fit its shared memory.
template <int N>
Grid backward_grid(int64_t teams, const WeightSums<N>& sums) {
  constexpr int kMostSums = 8192;
  const int threads = std::clamp(kMostSums / sums.of_thread() / kWarp * kWarp, kWarp, kBlock);
  return {teams * sums.team / kBlock, threads, kBlockReduceBytes + sizeof(float) * threads * sums.of_thread()};
}

void run_backward(const HeadNormBackward& op, const Call& call, const Queue& queue) {
  using In = HeadNormBackward::In;
  const Tensor& dy = call.inputs[In::dy];
  const Tensor& qkv = call.inputs[In::qkv];
  const Tensor& table = call.inputs[In::table];
  const Tensor& dqkv = call.outputs[HeadNormBackward::dqkv];
  const int64_t teams = gpu::head_norm_backward_teams(queue.device.card().multiprocessors, op.heads, dy.rows);
  auto* weight_sums = reinterpret_cast<float*>(call.workspace.data());
  float* greatest = weight_sums + teams / (kBlock / kWarp) * op.heads.size;
  int64_t blocks_so_far = 0;
  const auto next_greatest = [&] { return op.finds_greatest ? greatest + blocks_so_far : nullptr; };
  const auto differentiate = [&](const Tensor& weight, const Tensor& gradient, int64_t first, int64_t count) {
    with_packs({dy, qkv, weight, table, dqkv}, op.heads.size / 2, [&]<typename T, int N>(Packing<T, N>) {
      const HeadGradientOperands<T> operands{
          .dy = dy.as<T>(),
          .qkv = qkv.as<T>(),
          .weight = weight.as<T>(),
          .scales = call.inputs[In::scales].as<float>(),
          .turning = {call.inputs[In::positions].as<int32_t>(), table.as<float>(), -1},
          .dqkv = dqkv.as<T>(),
          .weight_sums = weight_sums,
          .greatest = next_greatest()};
      const int half = static_cast<int>(op.heads.size / 2);
      const int team = team_for(half / N);
      const Grid grid = backward_grid<N>(teams, {team, half});
      launch(queue, grid, head_norm_backward_kernel<T, N>, operands, range_of(op.heads, dy.rows, first, count), team);
      add_partial_sums(queue, weight_sums, grid.blocks, {gradient});
      blocks_so_far += grid.blocks;
    });
  };
  differentiate(call.inputs[In::query_weight], call.updates[HeadNormBackward::query_weight_gradient], 0,
                op.heads.queries);
  differentiate(call.inputs[In::key_weight], call.updates[HeadNormBackward::key_weight_gradient], op.heads.queries,
                op.heads.key_values);
  blocks_so_far += copy_values(queue, op.heads, dy, dqkv, next_greatest());
  finish_greatest(queue, greatest, blocks_so_far, call.outputs[HeadNormBackward::greatest]);
}

}  // namespace

Kernels head_norm_kernels() {
  return {kernel_for<HeadNorm, run_forward>(), kernel_for<HeadNormBackward, run_backward>()};
}

}  // namespace stoker::cuda
