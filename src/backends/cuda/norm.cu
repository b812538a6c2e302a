#include <utility>

#include "backends/cuda/column_sums.h"
#include "backends/cuda/greatest.cuh"
#include "backends/cuda/kernels.h"
#include "backends/cuda/norm.cuh"
#include "ops/norm.h"

// A block takes a row at a time, and a thread one pack of it, which stays in registers. Only rows too wide for that
// are read more than once, from the cache.

namespace stoker::cuda {
namespace {

constexpr int kWidestBlock = gpu::kWidestNormBlock;

__device__ __forceinline__ float row_mean(float thread_sum, int width) {
  return __fdividef(block_reduce(thread_sum), static_cast<float>(width));
}

template <typename T>
struct NormOperands {
  const T* x;
  const T* residual;
  const T* weight;
  const T* bias;
  T* y;  // or null
  T* sum;
  float* statistics;
  float* greatest;  // of each row, or null
};

// Left to choose, ptxas for sm100 spills in fp16 to make room for a third block.
template <typename T>
constexpr int kBlocksAtOnce = std::is_same_v<T, Fp16> ? 2 : 0;

template <typename T, int N>
__global__ void __launch_bounds__(kWidestBlock, kBlocksAtOnce<T>)
    norm_kernel(NormOperands<T> of, int width, NormKind kind, float eps) {
  const int64_t row = blockIdx.x;
  const int64_t start = row * width;
  const int own = threadIdx.x * N;
  const int stride = blockDim.x * N;

  Pack<N> held{};
  float total = 0;
  for (int column = own; column < width; column += stride) {
    const Stored<N, T> residual = fetch<N>(of.residual, start + column, of.residual != nullptr);
    Pack<N> values = load<N>(of.x + start + column);
    values += residual.unpack();
    // The backward op sees the rounded sum, so that is what must be normalized.
    values = rounded<T>(values);
    if (of.residual != nullptr) {
      store(of.sum + start + column, values);
    }
    for (int i = 0; i < N; ++i) {
      total += values[i];
    }
    if (column == own) {
      held = values;
    }
  }
  const T* s = (of.residual != nullptr ? of.sum : of.x) + start;
  const float mean = kind == NormKind::layer ? row_mean(total, width) : 0.0F;

  float squares = 0;
  for (int column = own; column < width; column += stride) {
    const Pack<N> values = column == own ? held : load<N>(s + column);
    for (int i = 0; i < N; ++i) {
      squares += (values[i] - mean) * (values[i] - mean);
    }
  }
  const float scale = rsqrtf(row_mean(squares, width) + eps);

  uint32_t greatest = 0;
  for (int column = own; column < width && (of.y != nullptr || of.greatest != nullptr); column += stride) {
    const Pack<N> values =
        normalized(column == own ? held : load<N>(s + column), mean, scale, of.weight, of.bias, column);
    greatest = greatest_with(greatest, values);
    if (of.y != nullptr) {
      store(of.y + start + column, values);
    }
  }
  leave_greatest(greatest, of.greatest);
  if (threadIdx.x == 0) {
    of.statistics[2 * row] = mean;
    of.statistics[2 * row + 1] = scale;
  }
}

template <typename T>
struct NormBackwardOperands {
  const T* dy;
  const T* s;
  const T* weight;
  const T* addend;
  const float* statistics;
  T* ds;
  float* weight_sums;  // a row for each block, or null
  float* bias_sums;    // likewise
  float* addend_sums;  // likewise
  float* greatest;     // of each block, or null
};

// A thread keeps the same columns for all the rows of its block, and sums their weight and bias gradients in
// registers, which leaves none for the addend's sums. A row wider than a block is cut into slices, each of which reads
// all of it for the two means.
template <typename T, int N>
__global__ void __launch_bounds__(kWidestBlock, 2)
    norm_backward_kernel(NormBackwardOperands<T> of, int64_t rows, int width, NormKind kind) {
  const int own = (blockIdx.y * blockDim.x + threadIdx.x) * N;
  const bool active = own < width;
  Pack<N> weight_sum{};
  Pack<N> bias_sum{};
  for (int i = 0; i < N && of.addend_sums != nullptr; ++i) {
    shared_sum(i, threadIdx.x) = 0;
  }
  uint32_t greatest = 0;
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const int64_t start = row * width;
    const float mean = of.statistics[2 * row];
    const float scale = of.statistics[2 * row + 1];
    const Stored<N, T> addend = fetch<N>(of.addend, start + own, active && of.addend != nullptr);

    float total = 0;
    float projection = 0;
    for (int column = threadIdx.x * N; column < width; column += blockDim.x * N) {
      const Pack<N> dy = load<N>(of.dy + start + column);
      const Pack<N> s = load<N>(of.s + start + column);
      const Pack<N> weights = load<N>(of.weight + column);
      for (int i = 0; i < N; ++i) {
        total += dy[i] * weights[i];
        projection += dy[i] * weights[i] * ((s[i] - mean) * scale);
      }
    }
    const float mean_total = kind == NormKind::layer ? row_mean(total, width) : 0.0F;
    const float mean_projection = row_mean(projection, width);

    if (active) {
      const Pack<N> dy = load<N>(of.dy + start + own);
      const Pack<N> s = load<N>(of.s + start + own);
      const Pack<N> weights = load<N>(of.weight + own);
      Pack<N> result = addend.unpack();
      if (of.addend_sums != nullptr) {
        for (int i = 0; i < N; ++i) {
          shared_sum(i, threadIdx.x) += result[i];
        }
      }
      for (int i = 0; i < N; ++i) {
        const float normal = (s[i] - mean) * scale;
        result[i] += scale * (dy[i] * weights[i] - mean_total - normal * mean_projection);
        weight_sum[i] += dy[i] * normal;
        bias_sum[i] += dy[i];
      }
      store(of.ds + start + own, result);
      greatest = greatest_with(greatest, result);
    }
  }
  if (active) {
    const int64_t at = int64_t{blockIdx.x} * width + own;
    if (of.weight_sums != nullptr) {
      store(of.weight_sums + at, weight_sum);
    }
    if (of.bias_sums != nullptr) {
      store(of.bias_sums + at, bias_sum);
    }
    if (of.addend_sums != nullptr) {
      Pack<N> sum;
      for (int i = 0; i < N; ++i) {
        sum[i] = shared_sum(i, threadIdx.x);
      }
      store(of.addend_sums + at, sum);
    }
  }
  leave_greatest(greatest, of.greatest);
}

void run_forward(const Norm& op, const Call& call, const Queue& queue) {
  const Tensor& x = call.inputs[Norm::x];
  const Tensor& residual = call.inputs[Norm::residual];
  const Tensor& weight = call.inputs[Norm::weight];
  const Tensor& bias = call.inputs[Norm::bias];
  const Tensor& y = call.outputs[Norm::y];
  const Tensor sum = residual.present() ? call.outputs[Norm::sum] : Tensor();
  auto* greatest = op.finds_greatest ? reinterpret_cast<float*>(call.workspace.data()) : nullptr;
  with_packs({x, residual, weight, bias, y, sum}, x.columns, [&]<typename T, int N>(Packing<T, N>) {
    const NormOperands<T> operands{x.as<T>(),
                                   residual.as<T>(),
                                   weight.as<T>(),
                                   bias.as<T>(),
                                   y.as<T>(),
                                   sum.as<T>(),
                                   call.outputs[Norm::statistics].as<float>(),
                                   greatest};
    launch(queue, {x.rows, threads_for(x.columns / N, kWidestBlock), kBlockReduceBytes}, norm_kernel<T, N>, operands,
           static_cast<int>(x.columns), op.kind, op.eps);
  });
  finish_greatest(queue, greatest, x.rows, call.outputs[Norm::greatest]);
}

void run_backward(const NormBackward& op, const Call& call, const Queue& queue) {
  const Tensor& dy = call.inputs[NormBackward::dy];
  const Tensor& s = call.inputs[NormBackward::s];
  const Tensor& weight = call.inputs[NormBackward::weight];
  const Tensor& addend = call.inputs[NormBackward::addend];
  const Tensor& ds = call.outputs[0];
  const Tensor& weight_gradient = call.updates[NormBackward::weight_gradient];
  const Tensor& bias_gradient = call.updates[NormBackward::bias_gradient];
  const Tensor& addend_total = call.updates[NormBackward::addend_sums];
  const int64_t blocks = gpu::norm_backward_blocks(queue.device.card().multiprocessors, dy);
  auto* partial_sums = reinterpret_cast<float*>(call.workspace.data());
  float* unused = partial_sums;
  const auto take_sums = [&](bool wanted) {
    return wanted ? std::exchange(unused, unused + blocks * dy.columns) : nullptr;
  };
  float* weight_sums = take_sums(weight_gradient.present());
  float* bias_sums = take_sums(bias_gradient.present());
  float* addend_sums = take_sums(addend_total.present());
  with_packs({dy, s, weight, addend, ds}, dy.columns, [&]<typename T, int N>(Packing<T, N>) {
    const NormBackwardOperands<T> operands{.dy = dy.as<T>(),
                                           .s = s.as<T>(),
                                           .weight = weight.as<T>(),
                                           .addend = addend.as<T>(),
                                           .statistics = call.inputs[NormBackward::statistics].as<float>(),
                                           .ds = ds.as<T>(),
                                           .weight_sums = weight_sums,
                                           .bias_sums = bias_sums,
                                           .addend_sums = addend_sums,
                                           .greatest = op.finds_greatest ? unused : nullptr};
    const int64_t slices = ceil_div(dy.columns / N, kWidestBlock);
    const int threads = threads_for(ceil_div(dy.columns / N, slices), kWidestBlock);
    const size_t shared_bytes = kBlockReduceBytes + (addend_sums != nullptr ? sizeof(float) * N * threads : 0);
    launch(queue, {blocks, threads, shared_bytes, slices}, norm_backward_kernel<T, N>, operands, dy.rows,
           static_cast<int>(dy.columns), op.kind);
    finish_greatest(queue, operands.greatest, blocks * slices, call.outputs[NormBackward::greatest]);
  });
  add_partial_sums(queue, partial_sums, blocks, {weight_gradient, bias_gradient, addend_total});
}

}  // namespace

Kernels norm_kernels() {
  return {kernel_for<Norm, run_forward>(), kernel_for<NormBackward, run_backward>()};
}

}  // namespace stoker::cuda
