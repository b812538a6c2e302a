#include "backends/cuda/blas.h"

#include <cstdint>

#include "backends/cuda/quantize.h"
#include "backends/cuda/trial.h"
#include "base/error.h"
#include "base/mute.h"
#include "runtime/gpu_grids.h"

namespace stoker::cuda {
namespace {

double tolerance_for(const Matmul& matmul) {
  if (matmul.result.dtype != DType::f32) {
    return matmul.result.dtype == DType::bf16 ? 0x1p-6 : 0x1p-9;  // two steps of the type
  }
  // The second is well above fp32's rounding, yet below the 3e-4 that tf32 gives. 8-bit tensor cores shorten their
  // sums.
  return matmul.tf32 || matmul.is_scaled() ? 0x1p-8 : 5e-5;
}

// Of the same kind as `like`, with three different sizes so that a swap of any two shows.
Matmul small_matmul(Trial& trial, const Matmul& like) {
  // Scaled factors keep to the multiples that real layers have, and their scales end in part of a tile both ways.
  const int64_t rows = like.is_scaled() ? 160 : 40;
  const int64_t columns = like.is_scaled() ? 192 : 72;
  const int64_t depth = like.is_scaled() ? 224 : 56;
  Matmul small = like;
  if (like.is_scaled()) {
    const ScaledFactor left = random_factor(trial, like.left_coded.coding, rows, depth);
    const ScaledFactor right = random_factor(trial, like.right_coded.coding, columns, depth);
    small.left = left.codes;
    small.left_coded = left.coded;
    small.right = right.codes;
    small.right_coded = right.coded;
  } else {
    const auto factor = [&](int64_t down, int64_t across, bool transposed) {
      return trial.random({like.left.dtype, transposed ? across : down, transposed ? down : across});
    };
    small.left = factor(rows, depth, like.left_transposed);
    small.right = factor(depth, columns, like.right_transposed);
  }
  small.result = trial.random({like.result.dtype, rows, columns});
  if (like.bias.present()) {
    small.bias = trial.random({like.result.dtype, 1, columns});
  }
  if (like.addend.present()) {
    small.addend = like.accumulates ? small.result : trial.random(small.result);
  }
  return small;
}

}  // namespace

Blas::Blas(Device& device) : device_(device) {
  cublasLtHandle_t handle = nullptr;
  check_blas(cublasLtCreate(&handle), "start");
  handle_.reset(handle);
}

int64_t Blas::workspace_bytes() const {
  return gpu::blas_workspace_bytes(device_.card().sm);
}

int64_t Blas::prepare(const Matmul& matmul) {
  if (!rows_lie_on_16_bytes(matmul)) {
    return 0;
  }
  const std::string kind = kind_of(matmul);
  if (!trusted_.contains(kind)) {
    trusted_[kind] = passes_trial(matmul);
  }
  return trusted_[kind] ? workspace_bytes() : 0;
}

bool Blas::passes_trial(const Matmul& like) {
  Trial trial(device_);
  const Matmul actual = small_matmul(trial, like);
  Matmul expected = actual;
  expected.result = trial.copy_of(actual.result);
  expected.addend = like.accumulates ? expected.result : actual.addend;
  plain_matmul(trial.queue(), expected);
  std::byte* workspace = trial.workspace(workspace_bytes()).data();
  const auto fault = trial.fault_of([&] {
    if (const auto refusal = queue_matmul(trial.queue(), actual, workspace)) {
      fail("{}", *refusal);
    }
    trial.expect_close("product", actual.result, expected.result, tolerance_for(like));
  });
  if (fault) {
    warn_of_own_rank(fmt::format("cuBLASLt is not used for {}: {}. Stoker's own kernel is, which is much slower.",
                                 kind_of(like), *fault));
  }
  return !fault;
}

const std::vector<BlasAlgorithm>& Blas::suggestions_for(const Matmul& matmul) {
  const std::string problem = problem_of(matmul);
  if (!suggested_.contains(problem)) {
    const BlasDescriptors of(matmul, workspace_bytes());
    suggested_[problem] = suggest_algorithms(handle_.get(), device_.card(), matmul, of);
  }
  return suggested_[problem];
}

bool Blas::adopt(const Matmul& matmul, const BlasAlgorithm& algorithm) {
  const BlasDescriptors of(matmul, workspace_bytes());
  cublasLtMatmulHeuristicResult_t needs{};
  const cublasStatus_t status = cublasLtMatmulAlgoCheck(handle_.get(), of.operation.get(), of.a.get(), of.b.get(),
                                                        of.d.get(), of.d.get(), &algorithm, &needs);
  if (status != CUBLAS_STATUS_SUCCESS || needs.workspaceSize > of.workspace_bytes ||
      is_known_to_be_wrong(algorithm, device_.card(), matmul)) {
    return false;
  }
  adopted_[problem_of(matmul)] = algorithm;
  return true;
}

bool Blas::queue_with(const BlasAlgorithm& algorithm, const Queue& queue, const Matmul& matmul,
                      const BlasDescriptors& of, std::byte* workspace) const {
  float on_host[kBetaOffset + 1] = {1};
  on_host[kBetaOffset] = matmul.addend.present() ? 1 : 0;
  float* alpha = on_host;
  if (takes_alpha_from_device(matmul)) {
    alpha = reinterpret_cast<float*>(workspace + of.workspace_bytes);
    multiply_scales(queue, matmul.left_coded.tensor_scale, matmul.right_coded.tensor_scale, on_host[kBetaOffset],
                    alpha);
  }
  const cublasStatus_t status =
      cublasLtMatmul(handle_.get(), of.operation.get(), alpha, matmul.right.data, of.a.get(), matmul.left.data,
                     of.b.get(), alpha + kBetaOffset, c_of(matmul).data, of.d.get(), matmul.result.data, of.d.get(),
                     &algorithm, workspace, of.workspace_bytes, queue.stream);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH) {
    return false;
  }
  check_blas(status, "multiply");
  return true;
}

std::optional<std::string> Blas::queue_matmul(const Queue& queue, const Matmul& matmul, std::byte* workspace) {
  if (!is_known_to_cublas(matmul)) {
    return "this build's CUDA is older than 12.8";
  }
  const BlasDescriptors of(matmul, workspace_bytes());
  const auto adopted = adopted_.find(problem_of(matmul));
  if (adopted != adopted_.end() && queue_with(adopted->second, queue, matmul, of, workspace)) {
    return std::nullopt;
  }
  const std::vector<BlasAlgorithm>& suggestions = suggestions_for(matmul);
  for (const BlasAlgorithm& algorithm : suggestions) {
    if (queue_with(algorithm, queue, matmul, of, workspace)) {
      return std::nullopt;
    }
  }
  return suggestions.empty() ? "it has no sound algorithm for it" : "it refuses its own algorithms";
}

void Blas::run(const Queue& queue, const Matmul& matmul, std::span<std::byte> workspace) {
  std::optional<std::string> refusal = "its rows do not lie on 16 bytes";
  if (rows_lie_on_16_bytes(matmul)) {
    if (!trusted_.at(kind_of(matmul))) {
      plain_matmul(queue, matmul);
      return;
    }
    refusal = queue_matmul(queue, matmul, workspace.data());
  }
  if (!refusal) {
    return;
  }
  constexpr int64_t kNoticeableProducts = 1'000'000'000;
  if (matmul.result.elements() * matmul.depth() >= kNoticeableProducts && !warned_of_slow_shape_) {
    warned_of_slow_shape_ = true;
    warn_of_own_rank(fmt::format(
        "cuBLASLt is not used for the product of {} and {}: {}. Stoker's own kernel is, which is much slower{}.",
        to_string(matmul.left), to_string(matmul.right), *refusal,
        rows_lie_on_16_bytes(matmul) ? "" : "; widths that are multiples of 8 avoid this"));
  }
  plain_matmul(queue, matmul);
}

}  // namespace stoker::cuda
