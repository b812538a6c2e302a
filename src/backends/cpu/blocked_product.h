// A matrix product, shared out among the threads.
#if defined(STOKER_CPU_BLOCKED_PRODUCT_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_BLOCKED_PRODUCT_H
#undef STOKER_CPU_BLOCKED_PRODUCT_H
#else
#define STOKER_CPU_BLOCKED_PRODUCT_H
#endif

#include <algorithm>
#include <limits>

#include "backends/cpu/block_multiplier.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

// With this few rows, as in generation, the time goes to reading the weights, so they are read once and not copied.
inline constexpr int64_t kFewRows = 4;

// The right factor must be transposed, and the product must not accumulate.
inline void multiply_few_rows(const Product& product) {
  // Several rows of weights at a time keep more reads from memory in flight.
  constexpr int kAcross = 4;
  parallel_rows(ceil_div(product.columns, kAcross), kAcross * product.depth, [&](int64_t group) {
    const int64_t column = group * kAcross;
    const int64_t columns = std::min<int64_t>(kAcross, product.columns - column);
    const View weights = product.right.at(0, column);
    for (int64_t row = 0; row < product.rows; ++row) {
      const View x = product.left.at(row, 0);
      Floats sums[kAcross] = {splat(0), splat(0), splat(0), splat(0)};
      for_each_vector(0, product.depth, [&](int64_t i, int64_t count) {
        const Floats value = load(x, i, count);
#pragma GCC unroll 4
        for (int64_t c = 0; c < kAcross; ++c) {
          sums[c] = hn::MulAdd(value, load(weights, std::min(c, columns - 1) * weights.stride + i, count), sums[c]);
        }
      });
      const float totals[kAcross] = {sum_of(sums[0]), sum_of(sums[1]), sum_of(sums[2]), sum_of(sums[3])};
      for (int64_t c = 0; c < columns; ++c) {
        const Floats bias = product.bias ? load(product.bias, column + c, 1) : splat(0);
        const Floats addend = product.addend ? load(product.addend.at(row), column + c, 1) : splat(0);
        store(bias + addend + splat(totals[c]), product.result.at(row), column + c, 1);
      }
    }
  });
}

struct BlockGrid {
  int64_t down = 1;
  int64_t across = 1;
};

// In multiply-adds, for each element of a result that other threads go on with.
inline constexpr int64_t kResultMoveCost = 12;

// The grid that the busiest thread ends soonest.
template <typename Unit>
BlockGrid choose_grid(const Product& product, int threads) {
  const int64_t panels = ceil_div(product.columns, Unit::kColumnUnit);
  const int64_t row_units = ceil_div(product.rows, Unit::row_unit(product));
  const int64_t least_across = fewest_column_blocks<Unit>(product);
  const int64_t least_down =
      result_holds_sums(product) || slabs_of<Unit>(product) == 1 ? 1 : ceil_div(product.rows, kMostRowsOfSums);
  int64_t best = std::numeric_limits<int64_t>::max();
  BlockGrid grid;
  for (int64_t down = least_down; down <= std::min(row_units, least_down + threads - 1); ++down) {
    for (int64_t across = least_across; across <= std::min(panels, least_across + threads - 1); ++across) {
      const int64_t blocks_each = ceil_div(down * across, threads);
      const int64_t panels_each = ceil_div(blocks_each * panels, across);
      const int64_t rows = ceil_div(row_units, down) * Unit::row_unit(product);
      const int64_t columns = panels_each * Unit::kColumnUnit;
      // The ops before and after give each thread its own rows, which stay in its cache only if this one does so too.
      const bool moves_rows = down < threads && !product.left.transposed;
      const int64_t cost = (rows + Unit::kRightCopyCost) * (columns + blocks_each * Unit::kLeftReadCost) +
                           (moves_rows ? rows * columns * kResultMoveCost / std::max<int64_t>(product.depth, 1) : 0);
      if (cost < best) {
        best = cost;
        grid = {down, across};
      }
    }
  }
  return grid;
}

template <typename Unit>
Block block_of(const Product& product, BlockGrid grid, int64_t index) {
  return {product, piece_of(product.rows, Unit::row_unit(product), grid.down, index / grid.across),
          piece_of(product.columns, Unit::kColumnUnit, grid.across, index % grid.across)};
}

template <typename Unit>
Task blocked_product(const Product& product, BlockGrid grid, Resources& resources) {
  const BlockMultiplier<Unit> multiplier(product, round_up(ceil_div(product.rows, grid.down), Unit::row_unit(product)),
                                         round_up(ceil_div(product.columns, grid.across), Unit::kColumnUnit),
                                         resources);
  return [=] {
    multiplier.multiply_blocks(grid.down * grid.across,
                               [&](int64_t index) { return block_of<Unit>(product, grid, index); });
  };
}

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
