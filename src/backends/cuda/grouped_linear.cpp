#include "backends/cuda/grouped_linear.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cuda/kernels.h"
#include "backends/cuda/trial.h"
#include "base/mute.h"
#include "ops/grouped_linear.h"

namespace stoker::cuda {
namespace {

using enum GroupedKind;

bool has_tensor_format(const GroupedMatmul& matmul) {
  return matmul.tf32 || matmul.left.dtype != DType::f32;
}

bool rows_lie_on_packs(const GroupedMatmul& matmul) {
  return std::ranges::all_of(std::array{matmul.left, matmul.right, matmul.result}, [](const Tensor& matrix) {
    return matrix.row_bytes() % gpu::kPackBytes == 0 && reinterpret_cast<uintptr_t>(matrix.data) % gpu::kPackBytes == 0;
  });
}

// Matmuls of one kind differ only in their sizes.
std::string kind_of(const GroupedMatmul& matmul) {
  constexpr std::string_view kNames[] = {GroupedLinear::kName, GroupedInputGradient::kName,
                                         GroupedWeightGradient::kName};
  return fmt::format("{} in {}", kNames[static_cast<int>(matmul.kind)],
                     matmul.tf32 ? "tf32" : name_of(matmul.left.dtype));
}

// Of the same kind as `like`. Each axis reaches all warps and ends in part of a slab, and each depth goes round the
// stages. One group is empty, and some rows are in none.
GroupedMatmul small_matmul(Trial& trial, const GroupedMatmul& like) {
  const std::vector<int32_t> starts = {0, 101, 101, 108};
  constexpr int64_t kRows = 112;
  constexpr int64_t kIn = 104;
  constexpr int64_t kOut = 120;
  const DType dtype = like.left.dtype;
  const Tensor x = trial.random({dtype, kRows, kIn});
  const Tensor y = trial.random({dtype, kRows, kOut});
  const Tensor weights =
      trial.random({like.kind == weight_gradient ? DType::f32 : dtype, (std::ssize(starts) - 1) * kOut, kIn});
  return {.kind = like.kind,
          .left = like.kind == forward ? x : y,
          .right = like.kind == weight_gradient ? x : weights,
          .starts = trial.column_of(starts),
          .result = like.kind == forward ? y : (like.kind == input_gradient ? x : weights),
          .tf32 = like.tf32};
}

// Two steps of a narrow type. Both kernels round to tf32 alike, so that needs no more room than fp32.
double tolerance_for(DType result) {
  return result == DType::f32 ? 5e-5 : (result == DType::bf16 ? 0x1p-6 : 0x1p-9);
}

template <typename SomeOp, GroupedKind kKind>
GroupedMatmul matmul_of(const SomeOp& op, const Operands<Tensor>& operands) {
  return {.kind = kKind,
          .left = operands.inputs[0],
          .right = operands.inputs[1],
          .starts = operands.inputs[SomeOp::starts],
          .result = (kKind == weight_gradient ? operands.updates : operands.outputs)[0],
          .tf32 = op.grouping.factors == Factors::tf32};
}

template <typename SomeOp, GroupedKind kKind>
int64_t prepare_grouped(const SomeOp& op, const Signature& signature, Device& device) {
  const Operands<Tensor> types = signature.map([](const TensorType& type) { return Tensor{type}; });
  device.grouped().prepare(matmul_of<SomeOp, kKind>(op, types));
  return 0;
}

template <typename SomeOp, GroupedKind kKind>
void run_grouped(const SomeOp& op, const Call& call, const Queue& queue) {
  queue.device.grouped().run(queue, matmul_of<SomeOp, kKind>(op, call));
}

template <typename SomeOp, GroupedKind kKind>
Kernel grouped_kernel() {
  return kernel_for<SomeOp, run_grouped<SomeOp, kKind>, prepare_grouped<SomeOp, kKind>>();
}

}  // namespace

void GroupedProducts::prepare(const GroupedMatmul& matmul) {
  if (has_tensor_format(matmul) && rows_lie_on_packs(matmul) && !trusted_.contains(kind_of(matmul))) {
    trusted_[kind_of(matmul)] = passes_trial(matmul);
  }
}

bool GroupedProducts::passes_trial(const GroupedMatmul& like) {
  Trial trial(device_);
  const GroupedMatmul actual = small_matmul(trial, like);
  GroupedMatmul expected = actual;
  expected.result = trial.copy_of(actual.result);
  plain_grouped_matmul(trial.queue(), expected);
  const auto fault = trial.fault_of([&] {
    tensor_grouped_matmul(trial.queue(), actual);
    trial.expect_close("product", actual.result, expected.result, tolerance_for(actual.result.dtype));
  });
  if (fault) {
    warn_of_own_rank(fmt::format("the tensor-core kernel is not used for {}: {}. A plain one is, which is much slower.",
                                 kind_of(like), *fault));
  }
  return !fault;
}

void GroupedProducts::run(const Queue& queue, const GroupedMatmul& matmul) {
  const bool fits = rows_lie_on_packs(matmul);
  if (has_tensor_format(matmul) && fits && trusted_.at(kind_of(matmul))) {
    tensor_grouped_matmul(queue, matmul);
    return;
  }
  constexpr int64_t kNoticeableProducts = 1'000'000'000;
  const bool is_noticeable = matmul.left.elements() * matmul.result.columns >= kNoticeableProducts;
  if (has_tensor_format(matmul) && !fits && is_noticeable && !std::exchange(warned_of_slow_shape_, true)) {
    warn_of_own_rank(fmt::format(
        "the tensor-core kernel is not used for the experts' product of {} and {}: its rows do not lie on 16 bytes. A "
        "plain one is, which is much slower; widths that are multiples of 8 avoid this.",
        to_string(matmul.left), to_string(matmul.right)));
  }
  plain_grouped_matmul(queue, matmul);
}

Kernels grouped_linear_kernels() {
  return {grouped_kernel<GroupedLinear, forward>(), grouped_kernel<GroupedInputGradient, input_gradient>(),
          grouped_kernel<GroupedWeightGradient, weight_gradient>()};
}

}  // namespace stoker::cuda
