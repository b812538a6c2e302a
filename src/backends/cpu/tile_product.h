// The product of two small fp32 matrices that lie in cache.
#if defined(STOKER_CPU_TILE_PRODUCT_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_TILE_PRODUCT_H
#undef STOKER_CPU_TILE_PRODUCT_H
#else
#define STOKER_CPU_TILE_PRODUCT_H
#endif

#include "backends/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

// The block of the result that stays in registers: 24 of the 32 of AVX-512 and NEON, 12 of the 16 of AVX2.
inline constexpr int kRegisterRows = 6;
inline constexpr int kRegisterVectors = HWY_ARCH_X86 && (kLanes == 4 || kLanes == 8) ? 2 : 4;
inline constexpr int64_t kPanelColumns = kRegisterVectors * kLanes;

// The left factor is read one element at a time, so any layout serves.
struct LeftFactor {
  const float* data;
  int64_t row_step;
  int64_t depth_step;
  int64_t block_step;  // from one block of kRegisterRows rows to the next
};

inline LeftFactor as_stored(View matrix) {
  return {matrix.floats(), matrix.stride, 1, kRegisterRows * matrix.stride};
}

inline LeftFactor transposed(View matrix) {
  return {matrix.floats(), 1, matrix.stride, kRegisterRows};
}

enum class Write { assign, add };

// result [rows, columns] = or += left [rows, depth] x right [depth, columns].
// The rows of `right` and `result` must have room for `columns` rounded up to whole vectors.
struct TileProduct {
  LeftFactor left;
  View right;
  View result;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Write write;
};

// The work that `multiply` slips in between its multiplications, where it costs nothing.
struct NothingOnTheSide {
  void step() {}
};
inline constexpr int64_t kDepthPerSideStep = kRegisterVectors == 4 ? 8 : 16;

// Steps that are known at compile time; 0 for one that is not.
struct KnownSteps {
  int64_t row = 0;
  int64_t depth = 0;
  int64_t right = 0;
};

template <int kRows, int kVectors, KnownSteps kKnown, typename Side>
HWY_NOINLINE void multiply_block(const TileProduct& tile, int64_t row, int64_t column, Side& side) {
  const int64_t row_step = kKnown.row != 0 ? kKnown.row : tile.left.row_step;
  const int64_t depth_step = kKnown.depth != 0 ? kKnown.depth : tile.left.depth_step;
  const int64_t right_step = kKnown.right != 0 ? kKnown.right : tile.right.stride;
  const float* left = tile.left.data + row / kRegisterRows * tile.left.block_step + row % kRegisterRows * row_step;
  const float* right = tile.right.floats() + column;

  Floats sums[kRows * kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    sums[i] = hn::Zero(FloatTag());
  }
  const auto advance = [&]() __attribute__((always_inline)) {
    Floats across[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      across[v] = load(right + v * kLanes);
    }
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Floats factor = splat(left[r * row_step]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        sums[r * kVectors + v] = hn::MulAdd(factor, across[v], sums[r * kVectors + v]);
      }
    }
    left += depth_step;
    right += right_step;
  };
  int64_t remaining = tile.depth;
  if constexpr (kKnown.right != 0) {
    for (; remaining >= kDepthPerSideStep; remaining -= kDepthPerSideStep) {
      side.step();
#pragma GCC unroll 2
      for (int64_t step = 0; step < kDepthPerSideStep; ++step) {
        advance();
      }
    }
  }
  for (; remaining > 0; --remaining) {
    advance();
  }

  const int64_t result_step = tile.result.stride;
  float* const result = tile.result.floats() + row * result_step + column;
  if (tile.write == Write::add) {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i] = sums[i] + load(result + i / kVectors * result_step + i % kVectors * kLanes);
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    store(sums[i], result + i / kVectors * result_step + i % kVectors * kLanes);
  }
}

// Nearly all time is spent in the first two layouts. Constant steps save the loop its address arithmetic, which
// competes with the multiplications for their ports.
template <typename Side>
HWY_INLINE void multiply_whole_block(const TileProduct& tile, int64_t row, int64_t column, Side& side) {
  constexpr KnownSteps kStored = {.depth = 1, .right = kPanelColumns};
  constexpr KnownSteps kGathered = {.row = 1, .depth = kRegisterRows, .right = kPanelColumns};
  const bool is_panel = tile.right.stride == kPanelColumns;
  if (is_panel && tile.left.depth_step == 1) {
    multiply_block<kRegisterRows, kRegisterVectors, kStored>(tile, row, column, side);
  } else if (is_panel && tile.left.row_step == 1 && tile.left.depth_step == kRegisterRows) {
    multiply_block<kRegisterRows, kRegisterVectors, kGathered>(tile, row, column, side);
  } else {
    multiply_block<kRegisterRows, kRegisterVectors, KnownSteps{}>(tile, row, column, side);
  }
}

// Covers the rows from `row` on with blocks of kRows, and what is left with smaller ones.
template <int kRows, int kVectors, typename Side>
HWY_INLINE void multiply_rows(const TileProduct& tile, int64_t row, int64_t column, Side& side) {
  for (; row + kRows <= tile.rows; row += kRows) {
    if constexpr (kRows == kRegisterRows && kVectors == kRegisterVectors) {
      multiply_whole_block(tile, row, column, side);
    } else {
      multiply_block<kRows, kVectors, KnownSteps{}>(tile, row, column, side);
    }
  }
  if constexpr (kRows > 1) {
    multiply_rows<std::max(kRows - 2, 1), kVectors>(tile, row, column, side);
  }
}

template <int kVectors, typename Side>
HWY_INLINE void multiply_columns(const TileProduct& tile, int64_t column, Side& side) {
  for (; column + (kVectors - 1) * kLanes < tile.columns; column += kVectors * kLanes) {
    multiply_rows<kRegisterRows, kVectors>(tile, 0, column, side);
  }
  if constexpr (kVectors > 1) {
    multiply_columns<kVectors / 2>(tile, column, side);
  }
}

// Each element is one chain of multiply-adds in the order of depth, so its bits do not depend on the blocking.
template <typename Side = NothingOnTheSide>
HWY_NOINLINE void multiply(const TileProduct& tile, Side&& side = {}) {
  multiply_columns<kRegisterVectors>(tile, 0, side);
}

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
