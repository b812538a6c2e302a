#include "backends/cuda/activation.cuh"
#include "backends/cuda/column_sums.cuh"
#include "backends/cuda/kernels.h"

namespace stoker::cuda {
namespace {

template <typename T, int N>
__global__ void activation_kernel(Activated<T> of, T* y, int64_t elements) {
  for (int64_t at = first_item() * N; at < elements; at += item_stride() * N) {
    store(y + at, of.values(of.template fetch_forward<N>(of.input_of(at))));
  }
}

template <typename T, int N>
__global__ void activation_backward_kernel(Activated<T> of, T* dx, int64_t elements) {
  for (int64_t at = first_item() * N; at < elements; at += item_stride() * N) {
    const int64_t input = of.input_of(at);
    const GateGradients<N> gradients = of.gradients(of.template fetch_backward<N>(at, input));
    store(dx + input, gradients.of_gate);
    if (of.up != 0) {
      store(dx + input + of.up, gradients.of_up);
    }
  }
}

// With no gate. It walks the rows as the kernel for a bias's gradient does, which it replaces.
template <typename T, int N>
__global__ void __launch_bounds__(kBlock, 4)
    activation_backward_sums_kernel(Activated<T> of, T* dx, int64_t rows, int64_t columns, float* sums) {
  const int64_t column = summed_column<N>();
  Pack<N> sum{};
  for (int64_t row = first_summed_row(); row < rows && column < columns; row += summed_row_stride()) {
    const int64_t at = row * columns + column;
    const Pack<N> gradients = of.gradients(of.template fetch_backward<N>(at, at)).of_gate;
    store(dx + at, gradients);
    sum += gradients;
  }
  store_sums_of_slice(sum, columns, sums);
}

void run_forward(const Activation& op, const Call& call, const Queue& queue) {
  const Tensor& x = call.inputs[0];
  const Tensor& y = call.outputs[0];
  with_packs({x, y}, op.gated ? y.columns : y.elements(), [&]<typename T, int N>(Packing<T, N>) {
    launch(queue, grid_for_items(queue.device, y.elements() / N), activation_kernel<T, N>,
           activated<T>(op.kind, op.gated, x), y.as<T>(), y.elements());
  });
}

void run_backward_with_sums(const ActivationBackward& op, const Call& call, const Queue& queue) {
  const Tensor& dy = call.inputs[ActivationBackward::dy];
  const Tensor& x = call.inputs[ActivationBackward::x];
  const Tensor& dx = call.outputs[0];
  const int64_t slices = gpu::column_sum_slices(queue.device.card().multiprocessors, dy);
  auto* partial_sums = reinterpret_cast<float*>(call.workspace.data());
  with_packs({dy, x, dx}, dy.columns, [&]<typename T, int N>(Packing<T, N>) {
    launch(queue, grid_for_sums<N>(dy.columns, slices), activation_backward_sums_kernel<T, N>,
           activated<T>(op.kind, false, x, dy), dx.as<T>(), dy.rows, dy.columns, partial_sums);
  });
  add_partial_sums(queue, partial_sums, slices, {call.updates[0]});
}

void run_backward(const ActivationBackward& op, const Call& call, const Queue& queue) {
  if (!call.updates.empty()) {
    run_backward_with_sums(op, call, queue);
    return;
  }
  const Tensor& dy = call.inputs[ActivationBackward::dy];
  const Tensor& x = call.inputs[ActivationBackward::x];
  const Tensor& dx = call.outputs[0];
  with_packs({dy, x, dx}, op.gated ? dy.columns : dy.elements(), [&]<typename T, int N>(Packing<T, N>) {
    launch(queue, grid_for_items(queue.device, dy.elements() / N), activation_backward_kernel<T, N>,
           activated<T>(op.kind, op.gated, x, dy), dx.as<T>(), dy.elements());
  });
}

}  // namespace

Kernels activation_kernels() {
  return {kernel_for<Activation, run_forward>(), kernel_for<ActivationBackward, run_backward>()};
}

}  // namespace stoker::cuda
