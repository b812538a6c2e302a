#pragma once

#include "backends/cuda/activation.cuh"
#include "backends/cuda/grid.cuh"
#include "backends/cuda/norm.cuh"
#include "base/portable.h"
#include "ops/quantize.h"

// Reads the matrix that a recipe stands for: a pack at a time, or a square at a time into shared memory.

namespace stoker::cuda {

inline constexpr int kSquareSide = Quantize::kSummedRows;
inline constexpr int kSquarePitch = kSquareSide + 1;  // so that a column's elements lie in different banks

struct Corner {
  int64_t row;
  int64_t column;
};

class RecipeReader {
 public:
  RecipeReader(const Recipe& recipe, const std::vector<Tensor>& inputs)
      : kind_(recipe.kind),
        rows_(inputs[0].rows),
        columns_(inputs[0].columns / (recipe.gated && kind_ == Recipe::Kind::activation ? 2 : 1)),
        of_(activated<Bf16>(recipe.function, recipe.gated, inputs[0], recipe.ingredient(inputs, Recipe::dy))),
        statistics_(recipe.ingredient(inputs, Recipe::statistics).as<float>()),
        weight_(recipe.ingredient(inputs, Recipe::weight).as<Bf16>()),
        bias_(recipe.ingredient(inputs, Recipe::bias).as<Bf16>()) {}

  Recipe::Kind kind() const { return kind_; }
  // Whether a row is the gradients of gates, and then those of their up values.
  STOKER_PORTABLE bool has_halves() const { return of_.dy != nullptr && of_.up != 0; }
  STOKER_PORTABLE int64_t rows() const { return rows_; }
  STOKER_PORTABLE int64_t columns() const { return columns_; }
  int64_t squares() const { return ceil_div(rows_, kSquareSide) * ceil_div(columns_, kSquareSide); }

  bool has_packs_of(int elements) const {
    uintptr_t addresses = 0;
    for (const Bf16* operand : {of_.x, of_.dy, weight_, bias_}) {
      addresses |= reinterpret_cast<uintptr_t>(operand);
    }
    return addresses % kPackBytes == 0 && columns_ % elements == 0 && of_.up % elements == 0;
  }

  // Of this block's square. The gradients of a gate and of its up value come from the same inputs, so neighbouring
  // blocks take them, and one of the two finds those in the cache.
  __device__ __forceinline__ Corner corner() const {
    const int64_t across = ceil_div(columns_, kSquareSide);
    const int64_t along = blockIdx.x % across;
    return {blockIdx.x / across * kSquareSide,
            (has_halves() ? along / 2 + along % 2 * ceil_div(across, 2) : along) * kSquareSide};
  }

  // Where a row has halves, `column` lies in the first.
  template <int N, Recipe::Kind kKind>
  __device__ __forceinline__ Fetched<N, Bf16> fetch_for(int64_t row, int64_t column) const {
    if constexpr (kKind == Recipe::Kind::activation) {
      return of_.fetch_forward<N>(row * (columns_ + of_.up) + column);
    } else if constexpr (kKind == Recipe::Kind::activation_gradient) {
      return of_.fetch_backward<N>(row * (columns_ - of_.up) + column, row * columns_ + column);
    } else {
      return {fetch<N>(of_.x, row * columns_ + column), {}, {}};
    }
  }

  // The pack at that place is `of_gate`, and its partner in the second half, if there is one, `of_up`.
  template <int N, Recipe::Kind kKind>
  __device__ __forceinline__ GateGradients<N> make(const Fetched<N, Bf16>& fetched, int64_t row, int64_t column) const {
    if constexpr (kKind == Recipe::Kind::activation) {
      return {rounded<Bf16>(of_.values(fetched)), {}};
    } else if constexpr (kKind == Recipe::Kind::activation_gradient) {
      const GateGradients<N> both = of_.gradients(fetched);
      return {rounded<Bf16>(both.of_gate), rounded<Bf16>(both.of_up)};
    } else if constexpr (kKind == Recipe::Kind::norm) {
      const float* statistics = statistics_ + 2 * row;
      return {rounded<Bf16>(normalized(fetched.x.unpack(), statistics[0], statistics[1], weight_, bias_, column)), {}};
    } else {
      return {fetched.x.unpack(), {}};
    }
  }

  // The whole block must call it. What lies outside the matrix is zero.
  template <int N>
  __device__ __forceinline__ void read_square(Corner corner, float* square) const {
    switch (kind_) {
      case Recipe::Kind::itself:
        return fill<N, Recipe::Kind::itself, 2>(corner, square);
      case Recipe::Kind::norm:
        return fill<N, Recipe::Kind::norm, 2>(corner, square);
      case Recipe::Kind::activation:
        return fill<N, Recipe::Kind::activation, 1>(corner, square);
      case Recipe::Kind::activation_gradient:
        return fill<N, Recipe::Kind::activation_gradient, 1>(corner, square);
    }
  }

 private:
  // A thread that is outside reads the nearest pack inside, since a branch would keep its loads from overlapping.
  template <int N, Recipe::Kind kKind, int kAtOnce>
  __device__ __forceinline__ void fill(Corner corner, float* square) const {
#pragma unroll kAtOnce
    for (int turn = 0; turn < kSquareSide * kSquareSide / (kBlock * N); ++turn) {
      const int at = (turn * kBlock + static_cast<int>(threadIdx.x)) * N;
      const int64_t row = corner.row + at / kSquareSide;
      const int64_t column = corner.column + at % kSquareSide;
      const Corner nearest = {smaller(row, rows_ - 1), smaller(column, columns_ - N)};
      const bool is_up = kKind == Recipe::Kind::activation_gradient && of_.up != 0 && nearest.column >= of_.up;
      const int64_t gate = nearest.column - (is_up ? of_.up : 0);
      const GateGradients<N> made = make<N, kKind>(fetch_for<N, kKind>(nearest.row, gate), nearest.row, gate);
      for (int i = 0; i < N; ++i) {
        const float value = is_up ? made.of_up[i] : made.of_gate[i];
        square[at / kSquareSide * kSquarePitch + at % kSquareSide + i] =
            row < rows_ && column < columns_ ? value : 0.0F;
      }
    }
  }

  Recipe::Kind kind_;
  int64_t rows_;
  int64_t columns_;
  Activated<Bf16> of_;  // of which any recipe reads x
  const float* statistics_;
  const Bf16* weight_;
  const Bf16* bias_;
};

}  // namespace stoker::cuda
