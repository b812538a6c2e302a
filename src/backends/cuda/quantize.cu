#include "backends/cuda/quantize.h"

#include "backends/cuda/column_sums.h"
#include "backends/cuda/fp8_codes.cuh"
#include "backends/cuda/greatest.cuh"
#include "backends/cuda/kernels.h"
#include "backends/cuda/recipe.cuh"
#include "backends/cuda/trial.h"
#include "ops/quantize.h"

namespace stoker::cuda {
namespace {

// A block reads a square of the matrix once, into shared memory. Then each thread codes a run of one of its rows, and a
// run of one of its columns.
constexpr int kRun = kCodesPerDraw;
constexpr int kRunsAcross = kSquareSide / kRun;
static_assert(kSquareSide * kRunsAcross == kBlock);

// Where the codes of one orientation go.
struct Destination {
  uint8_t* codes;  // null if they are not wanted
  uint8_t* block_scales;
  int64_t rows;
  int64_t depth;  // with its padding
  int64_t scales_in_row;
  CodeNoise noise;
};

// Two neighbours, the first in the low bits.
__device__ __forceinline__ uint32_t code_pair(Coding coding, float first, float second, uint32_t chances) {
  const SmallFloat type = coding.element();
  if (coding.is_stochastic()) {
    return type.by_chance(first, CodeNoise::chance(chances)) | type.by_chance(second, CodeNoise::chance(chances >> 8))
                                                                   << type.bits;
  }
  if (coding.precision == Precision::nvfp4) {
    return type.nearest(first) | type.nearest(second) << type.bits;
  }
  return fp8_pair(first, second, coding.of_gradient);
}

// The whole warp must call it.
template <Precision kFormat>
__device__ __forceinline__ void encode_run(bool of_gradient, const Pack<kRun>& values, const Destination& to,
                                           int64_t row, int64_t first, float scale, const Controls* controls) {
  const Coding coding = {kFormat, of_gradient};
  const bool inside = row < to.rows && first < to.depth;
  if constexpr (kFormat != Precision::fp8) {
    const uint32_t greatest = greatest_with(0, values);
    const int32_t code = coding.block_code(team_reduce(greatest, coding.block() / kRun, Greater()), scale);
    scale *= coding.block_scale(code);
    if (inside && first % coding.block() == 0) {
      to.block_scales[block_scale_offset(row, first / coding.block(), to.scales_in_row)] = static_cast<uint8_t>(code);
    }
  }
  if (!inside) {
    return;
  }
  const int64_t run = (row * to.depth + first) / kRun;
  const RandomBlock random = coding.is_stochastic() ? to.noise.block(*controls, run) : RandomBlock{};
  const float inverse = 1.0F / scale;
  constexpr int kBits = kFormat == Precision::nvfp4 ? 4 : 8;
  uint32_t words[kRun * kBits / 32] = {};
#pragma unroll
  for (int i = 0; i < kRun; i += 2) {
    const uint32_t chances = random.word[i / 4] >> (i % 4 * 8);
    words[i * kBits / 32] |= code_pair(coding, values[i] * inverse, values[i + 1] * inverse, chances)
                             << (i * kBits % 32);
  }
  if constexpr (kBits == 4) {
    __stwb(reinterpret_cast<uint2*>(to.codes) + run, uint2{words[0], words[1]});
  } else {
    __stwb(reinterpret_cast<uint4*>(to.codes) + run, uint4{words[0], words[1], words[2], words[3]});
  }
}

__device__ __forceinline__ float sum_of(const Pack<kRun>& values) {
  float sum = 0;
  for (int i = 0; i < kRun; ++i) {
    sum += values[i];
  }
  return sum;
}

struct Source {
  RecipeReader matrix;
  const float* greatest;
  const Controls* controls;
  bool of_gradient;
};

// `column_sums` is optional, and gets a row for each row of squares.
template <int N, Precision kFormat>
__global__ void __launch_bounds__(kBlock, 4) quantize_kernel(Source source, Destination upright, Destination transposed,
                                                             float* tensor_scale, float* column_sums) {
  const Corner corner = source.matrix.corner();
  float* square = shared_memory<float>();
  source.matrix.read_square<N>(corner, square);
  float scale = 1;
  if constexpr (kFormat != Precision::mxfp8) {
    scale = Coding{kFormat, source.of_gradient}.tensor_scale(magnitude_bits(*source.greatest));
    if (first_item() == 0) {
      *tensor_scale = scale;
    }
  }
  __syncthreads();

  const int line = static_cast<int>(threadIdx.x) / kRunsAcross;
  const int along = static_cast<int>(threadIdx.x) % kRunsAcross * kRun;
  Pack<kRun> values;
  if (upright.codes != nullptr) {
    for (int i = 0; i < kRun; ++i) {
      values[i] = square[line * kSquarePitch + along + i];
    }
    encode_run<kFormat>(source.of_gradient, values, upright, corner.row + line, corner.column + along, scale,
                        source.controls);
  }
  if (transposed.codes == nullptr && column_sums == nullptr) {
    return;
  }
  const int64_t column = corner.column + line;
  for (int i = 0; i < kRun; ++i) {
    values[i] = square[(along + i) * kSquarePitch + line];
  }
  if (column_sums != nullptr) {
    const float sum = team_reduce(sum_of(values), kRunsAcross);
    if (along == 0 && column < source.matrix.columns()) {
      column_sums[corner.row / kSquareSide * source.matrix.columns() + column] = sum;
    }
  }
  if (transposed.codes != nullptr) {
    encode_run<kFormat>(source.of_gradient, values, transposed, column, corner.row + along, scale, source.controls);
  }
}

// Clears the padding of the block scales, if they have any.
Destination prepare_destination(const Quantize& op, const Call& call, const Queue& queue, const RecipeReader& matrix,
                                bool transposed) {
  const Tensor& codes = call.outputs[transposed ? Quantize::transposed_codes : Quantize::codes];
  const Tensor& scales = call.outputs[transposed ? Quantize::transposed_block_scales : Quantize::block_scales];
  const int64_t depth = round_up(transposed ? matrix.rows() : matrix.columns(), kDepthMultiple);
  if (scales.elements() * op.coding.block() > codes.rows * depth) {
    check(cudaMemsetAsync(scales.data, 0, scales.bytes(), queue.stream), "clear block scales");
  }
  return {
      codes.as<uint8_t>(), scales.as<uint8_t>(), codes.rows, depth, scales.columns, op.noise(call.layer, transposed)};
}

template <int N>
auto quantize_kernel_for(Precision format) {
  if (format == Precision::fp8) {
    return quantize_kernel<N, Precision::fp8>;
  }
  return format == Precision::mxfp8 ? quantize_kernel<N, Precision::mxfp8> : quantize_kernel<N, Precision::nvfp4>;
}

void run_quantize(const Quantize& op, const Call& call, const Queue& queue) {
  const RecipeReader matrix(op.recipe, call.inputs);
  const Source source = {matrix, call.inputs[Quantize::greatest].as<float>(),
                         call.inputs[Quantize::controls].as<Controls>(), op.coding.of_gradient};
  const Destination upright = prepare_destination(op, call, queue, matrix, false);
  const Destination transposed = prepare_destination(op, call, queue, matrix, true);
  auto* column_sums = call.updates.empty() ? nullptr : reinterpret_cast<float*>(call.workspace.data());
  const Precision format = op.coding.precision;
  auto* tensor_scale = call.outputs[Quantize::tensor_scale].as<float>();
  if (format == Precision::fp8 && suits_fp8_codes(matrix)) {
    write_fp8_codes(queue, matrix, source.greatest, source.of_gradient,
                    {upright.codes, transposed.codes, tensor_scale, column_sums});
  } else {
    launch(queue, {matrix.squares(), kBlock, sizeof(float) * kSquareSide * kSquarePitch},
           matrix.has_packs_of(kWideBf16) ? quantize_kernel_for<kWideBf16>(format) : quantize_kernel_for<1>(format),
           source, upright, transposed, tensor_scale, column_sums);
  }
  if (column_sums != nullptr) {
    add_partial_sums(queue, column_sums, ceil_div(matrix.rows(), kSquareSide), {call.updates[0]});
  }
}

__global__ void multiply_scales_kernel(const float* left, const float* right, float beta, float* alpha_and_beta) {
  alpha_and_beta[0] = *left * *right;
  alpha_and_beta[kBetaOffset] = beta;
}

}  // namespace

ScaledFactor random_factor(Trial& trial, Coding coding, int64_t rows, int64_t depth) {
  const Tensor x = trial.random({DType::bf16, rows, depth});
  Call call = {{.inputs = {x}, .outputs = {trial.blank(coding.tensor_scale_type())}}};
  if (coding.scales_tensor()) {
    call.workspace = trial.workspace(own_workspace(Greatest(), call.signature(), trial.queue().device));
    run_greatest(Greatest(), call, trial.queue());
  }
  Quantize op(coding);
  op.transposed = false;
  call.inputs = {x, call.outputs[0], trial.blank(coding.is_stochastic() ? record_type<Controls>() : TensorType{})};
  const Types types = op.output_types(call.signature().inputs, {});
  call.outputs.clear();
  for (const TensorType& type : types) {
    call.outputs.push_back(trial.blank(type));
  }
  run_quantize(op, call, trial.queue());
  return {call.outputs[Quantize::codes],
          {coding, call.outputs[Quantize::codes].as<uint8_t>(), call.outputs[Quantize::block_scales].as<uint8_t>(),
           call.outputs[Quantize::tensor_scale].as<float>(), round_up(depth, kDepthMultiple)}};
}

void multiply_scales(const Queue& queue, const float* left, const float* right, float beta, float* alpha_and_beta) {
  launch(queue, {1, 1}, multiply_scales_kernel, left, right, beta, alpha_and_beta);
}

Kernels quantize_kernels() {
  return {kernel_for<Greatest, run_greatest>(), kernel_for<Quantize, run_quantize>()};
}

}  // namespace stoker::cuda
