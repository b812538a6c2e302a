#include "backends/cuda/activation.cuh"
#include "backends/cuda/greatest.cuh"
#include "ops/quantize.h"

namespace stoker::cuda {
namespace {

constexpr int kWideFloats = kPackBytes / sizeof(float);

template <typename T, int N>
__global__ void __launch_bounds__(kLargestBlock) greatest_kernel(const T* x, int64_t elements, float* of_block) {
  uint32_t greatest = 0;
#pragma unroll 4
  for (int64_t at = first_item() * N; at < elements; at += item_stride() * N) {
    greatest = greatest_with(greatest, load<N>(x + at));
  }
  leave_greatest(magnitude_bits(widen(narrow<Bf16>(float_with_bits(greatest)))), of_block);
}

// `elements` are those of the activation's result, or of dy.
template <int N>
__global__ void greatest_activated_kernel(Activated<Bf16> of, int64_t elements, float* of_block) {
  uint32_t greatest = 0;
  for (int64_t at = first_item() * N; at < elements; at += item_stride() * N) {
    if (of.dy == nullptr) {
      greatest = greatest_with(greatest, of.values(of.fetch_forward<N>(of.input_of(at))));
    } else {
      const GateGradients<N> gradients = of.gradients(of.fetch_backward<N>(at, of.input_of(at)));
      greatest = greatest_with(greatest_with(greatest, gradients.of_gate), gradients.of_up);
    }
  }
  leave_greatest(greatest, of_block);
}

}  // namespace

void finish_greatest(const Queue& queue, const float* of_block, int64_t blocks, const Tensor& greatest) {
  if (!greatest.present()) {
    return;
  }
  const bool wide = blocks % kWideFloats == 0 && reinterpret_cast<uintptr_t>(of_block) % kPackBytes == 0;
  launch(queue, {1, threads_for(ceil_div(blocks, kWideFloats), kLargestBlock), kBlockReduceBytes},
         wide ? greatest_kernel<float, kWideFloats> : greatest_kernel<float, 1>, of_block, blocks,
         greatest.as<float>());
}

void run_greatest(const Greatest& op, const Call& call, const Queue& queue) {
  const Recipe& recipe = op.recipe;
  const Tensor& x = call.inputs[0];
  const Tensor dy = recipe.ingredient(call.inputs, Recipe::dy);
  auto* of_block = reinterpret_cast<float*>(call.workspace.data());
  const Grid grid = {gpu::greatest_blocks(queue.device.card().multiprocessors, x), kBlock, kBlockReduceBytes};
  const bool wide = (recipe.gated ? x.columns / 2 : x.elements()) % kWideBf16 == 0 && start_on_packs({x, dy});
  if (recipe.is_plain()) {
    launch(queue, grid, wide ? greatest_kernel<Bf16, kWideBf16> : greatest_kernel<Bf16, 1>, x.as<Bf16>(), x.elements(),
           of_block);
  } else {
    launch(queue, grid, wide ? greatest_activated_kernel<kWideBf16> : greatest_activated_kernel<1>,
           activated<Bf16>(recipe.function, recipe.gated, x, dy), x.elements() / (recipe.gated ? 2 : 1), of_block);
  }
  finish_greatest(queue, of_block, grid.blocks, call.outputs[0]);
}

}  // namespace stoker::cuda
