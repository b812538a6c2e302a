// The product of two small fp32 matrices that lie in cache.
#if defined(STOKER_CPU_TILE_PRODUCT_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_TILE_PRODUCT_H
#undef STOKER_CPU_TILE_PRODUCT_H
#else
#define STOKER_CPU_TILE_PRODUCT_H
#endif

#include "backends/cpu/blocks.h"
#include "backends/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

// The block of the result that stays in registers: 24 of the 32 of AVX-512 and NEON, 12 of the 16 of AVX2.
inline constexpr int kRegisterRows = 6;
inline constexpr int kRegisterVectors = HWY_ARCH_X86 && (kLanes == 4 || kLanes == 8) ? 2 : 4;
inline constexpr int64_t kPanelColumns = kRegisterVectors * kLanes;

// The left factor is read one element at a time, so it may be transposed: one of the first two steps is 1.
struct LeftFactor {
  const float* data;
  int64_t row_step;
  int64_t depth_step;
  int64_t block_step;  // from one block of kRegisterRows rows to the next
};

// A gathered block has its rows side by side for each step of the depth, with room to be copied in whole vectors.
inline constexpr int64_t kGatheredStep = 8;

inline LeftFactor as_stored(View matrix) {
  return {matrix.floats(), matrix.stride, 1, kRegisterRows * matrix.stride};
}

inline LeftFactor transposed(View matrix) {
  return {matrix.floats(), 1, matrix.stride, kRegisterRows};
}

// The right factor is read a row of a panel at a time.
struct RightFactor {
  RightFactor(View matrix) : RightFactor(matrix.floats(), matrix.stride, kPanelColumns) {}
  RightFactor(const float* start, int64_t row, int64_t panel) : data(start), depth_step(row), panel_step(panel) {}

  const float* data;
  int64_t depth_step;
  int64_t panel_step;  // from one panel of kPanelColumns columns to the next
};

// What a product is added to. Both are fp32 and optional, and the addend may be the result itself.
struct Terms {
  View addend;
  View bias;
};

// result [rows, columns] = left [rows, depth] x right [depth, columns] + terms.
// The rows of all but `left` must have room for `columns` rounded up to whole vectors.
struct TileProduct {
  LeftFactor left;
  RightFactor right;
  View result;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Terms terms;
};

// `multiply` slips a step of its Lookahead in between so many of the depth, where it costs nothing.
inline constexpr int64_t kDepthPerFetch = kRegisterVectors == 4 ? 8 : 16;

// Steps that are known at compile time; 0 for one that is not.
struct KnownSteps {
  int64_t row = 0;
  int64_t depth = 0;
  int64_t right = 0;
};

template <int kRows, int kVectors>
struct RegisterBlock {
  HWY_INLINE RegisterBlock() {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i] = hn::Zero(FloatTag());
    }
  }

  // One step of the depth.
  HWY_INLINE void add_product(const float* left, int64_t row_step, const float* right) {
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
  }

  HWY_INLINE void add(const float* corner, int64_t row_step) {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i] = sums[i] + load(corner + i / kVectors * row_step + i % kVectors * kLanes);
    }
  }

  HWY_INLINE void write(float* corner, int64_t row_step) const {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      store(sums[i], corner + i / kVectors * row_step + i % kVectors * kLanes);
    }
  }

  Floats sums[kRows * kVectors];
};

template <int kRows, int kVectors, KnownSteps kKnown>
HWY_INLINE void multiply_block(const TileProduct& tile, const float* left, const float* right, int64_t row,
                               int64_t column, Lookahead& ahead) {
  const int64_t row_step = kKnown.row != 0 ? kKnown.row : tile.left.row_step;
  const int64_t depth_step = kKnown.depth != 0 ? kKnown.depth : tile.left.depth_step;
  const int64_t right_step = kKnown.right != 0 ? kKnown.right : tile.right.depth_step;
  RegisterBlock<kRows, kVectors> block;
  int64_t remaining = tile.depth;
  for (; remaining >= kDepthPerFetch; remaining -= kDepthPerFetch) {
    ahead.step();
    const float* const end = right + kDepthPerFetch * right_step;
    // With more steps in a turn, GCC runs out of registers on AVX2.
#pragma GCC unroll 1
    do {
      block.add_product(left, row_step, right);
      block.add_product(left + depth_step, row_step, right + right_step);
      left += 2 * depth_step;
      right += 2 * right_step;
    } while (right != end);
  }
  for (; remaining > 0; --remaining, left += depth_step, right += right_step) {
    block.add_product(left, row_step, right);
  }

  const auto& [addend, bias] = tile.terms;
  if (addend) {
    block.add(addend.floats() + row * addend.stride + column, addend.stride);
  }
  if (bias) {
    block.add(bias.floats() + column, 0);
  }
  block.write(tile.result.floats() + row * tile.result.stride + column, tile.result.stride);
}

// Both are whole numbers of blocks. A block of the left factor stays in the L1 cache while the panels pass by.
template <int kRows, int kVectors, KnownSteps kKnown>
HWY_NOINLINE void multiply_blocks(const TileProduct& tile, Range rows, Range columns, Lookahead& ahead) {
  const float* left = tile.left.data + rows.first / kRegisterRows * tile.left.block_step +
                      rows.first % kRegisterRows * tile.left.row_step;
  const float* const first_panel =
      tile.right.data + columns.first / kPanelColumns * tile.right.panel_step + columns.first % kPanelColumns;
  for (int64_t row = rows.first; row < rows.end(); row += kRows, left += tile.left.block_step) {
    const float* right = first_panel;
    for (int64_t column = columns.first; column < columns.end(); column += kVectors * kLanes) {
      multiply_block<kRows, kVectors, kKnown>(tile, left, right, row, column, ahead);
      right += tile.right.panel_step;
    }
  }
}

// Constant steps save the loop its address arithmetic, which competes with the multiplications for their ports.
HWY_INLINE auto loop_for_whole_blocks(const TileProduct& tile) {
  constexpr int kRows = kRegisterRows;
  constexpr int kVectors = kRegisterVectors;
  const bool in_panels = tile.right.depth_step == kPanelColumns;
  if (tile.left.depth_step == 1) {
    return in_panels ? multiply_blocks<kRows, kVectors, KnownSteps{.depth = 1, .right = kPanelColumns}>
                     : multiply_blocks<kRows, kVectors, KnownSteps{.depth = 1}>;
  }
  return in_panels && tile.left.depth_step == kGatheredStep
             ? multiply_blocks<kRows, kVectors, KnownSteps{1, kGatheredStep, kPanelColumns}>
             : multiply_blocks<kRows, kVectors, KnownSteps{.row = 1}>;
}

// Covers the rows from `row` on with blocks of kRows, and what is left with smaller ones.
template <int kRows, int kVectors>
HWY_INLINE void multiply_rows(const TileProduct& tile, int64_t row, Range columns, Lookahead& ahead) {
  const Range rows = {row, (tile.rows - row) / kRows * kRows};
  if (rows.count > 0) {
    if constexpr (kRows == kRegisterRows && kVectors == kRegisterVectors) {
      loop_for_whole_blocks(tile)(tile, rows, columns, ahead);
    } else {
      multiply_blocks<kRows, kVectors, KnownSteps{}>(tile, rows, columns, ahead);
    }
  }
  if constexpr (kRows > 1) {
    multiply_rows<std::max(kRows - 2, 1), kVectors>(tile, rows.end(), columns, ahead);
  }
}

template <int kVectors>
HWY_INLINE void multiply_columns(const TileProduct& tile, int64_t column, Lookahead& ahead) {
  constexpr int64_t kWidth = kVectors * kLanes;
  const Range columns = {column, (round_up(tile.columns, kLanes) - column) / kWidth * kWidth};
  if (columns.count > 0) {
    multiply_rows<kRegisterRows, kVectors>(tile, 0, columns, ahead);
  }
  if constexpr (kVectors > 1) {
    multiply_columns<kVectors / 2>(tile, columns.end(), ahead);
  }
}

// Each element is one chain of multiply-adds in the order of depth, so its bits do not depend on the blocking.
inline HWY_NOINLINE void multiply(const TileProduct& tile, Lookahead& ahead) {
  multiply_columns<kRegisterVectors>(tile, 0, ahead);
}

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
