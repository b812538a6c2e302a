// Multiplies slabs with the vector registers, on any processor.
#if defined(STOKER_CPU_VECTOR_UNIT_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_VECTOR_UNIT_H
#undef STOKER_CPU_VECTOR_UNIT_H
#else
#define STOKER_CPU_VECTOR_UNIT_H
#endif

#include "backends/cpu/blocks.h"
#include "backends/cpu/machine.h"
#include "backends/cpu/tile_copies.h"
#include "backends/cpu/tile_product.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

// One thread's part in a BlockMultiplier.
class VectorUnit {
 public:
  static constexpr int64_t kStripRows = 48;  // whole register blocks, and whole cache lines of a transposed factor
  static constexpr int64_t kColumnUnit = kPanelColumns;
  static constexpr int64_t kDepthUnit = kLineFloats;
  // Copying a block's part of the right factor costs as much as this many more rows, and reading its part of the
  // left, often from another core's cache, as this many more columns.
  static constexpr int64_t kRightCopyCost = 24;
  static constexpr int64_t kLeftReadCost = 60;

  // A transposed left factor is cut where its cache lines end.
  static int64_t row_unit(const Product& product) { return product.left.transposed ? kLineFloats : kRegisterRows; }

  // A deep slab visits the result less often. But a transposed left factor is dear to gather, and a shallow slab makes
  // room for wider blocks, each of which gathers it once.
  static int64_t most_depth(const Product& product) { return product.left.transposed ? 128 : 384; }

  // A block's panels share the L2 cache with the next slab, which is on its way in, and with the strips. In a small
  // cache they take half, since narrow blocks lose more by reading the left factor again.
  static int64_t most_columns(int64_t depth) {
    const int64_t bytes = std::max(l2_cache_bytes() / 3, std::min<int64_t>(l2_cache_bytes() / 2, 256 << 10));
    return bytes / (depth * size_of(DType::f32));
  }

  VectorUnit(int64_t depth, int64_t columns, Resources& resources)
      : panels_(view_of(resources.take_floats(1, round_up(columns, kPanelColumns) * depth).floats(), kPanelColumns)),
        strip_(resources.take_floats(kStripRows / kRegisterRows * kGatheredStep, depth + kLineFloats)) {}

  void begin_block() const {}
  void end_block() const {}

  void copy_panels(const Slab& slab) const {
    const Factor& right = slab.product->right;
    // A few rows at a time, so that a source with long rows is read along them.
    const int64_t step = right.transposed ? slab.depth.count : 16;
    for (int64_t row = 0; row < slab.depth.count; row += step) {
      const int64_t rows = std::min(step, slab.depth.count - row);
      for (int64_t column = 0; column < slab.columns.count; column += kPanelColumns) {
        const View source = right.at(slab.depth.first + row, slab.columns.first + column);
        const int64_t columns = std::min(kPanelColumns, slab.columns.count - column);
        const View destination = panels_.at(column / kPanelColumns * slab.depth.count + row);
        if (right.transposed) {
          widen_transposed(source, columns, rows, destination);
        } else if (!copy_lines(source, rows, columns, destination)) {
          widen_tile(source, rows, columns, destination);
        }
      }
    }
  }

  void multiply_strip(const Slab& slab, Range rows, View sums, const Terms& terms, Lookahead& ahead) const {
    const RightFactor right = {panels_.floats(), kPanelColumns, slab.depth.count * kPanelColumns};
    multiply({prepare_strip(slab.product->left, rows, slab.depth, strip_), right, sums, rows.count, slab.columns.count,
              slab.depth.count, terms},
             ahead);
  }

 private:
  static LeftFactor prepare_strip(const Factor& left, Range rows, Range depth, View strip) {
    const View source = left.at(rows.first, depth.first);
    if (left.transposed) {
      return gather_blocks(source, rows.count, depth.count, strip.floats());
    }
    if (source.dtype == DType::f32) {
      return as_stored(source);
    }
    widen_tile(source, rows.count, depth.count, strip);
    return as_stored(strip);
  }

  // Lays each register block of a transposed factor out in the order in which it is read. Left where it is, every step
  // of the depth would cost a cache line.
  static HWY_FLATTEN LeftFactor gather_blocks(View source, int64_t rows, int64_t depth, float* blocks) {
    const int64_t block_step = kGatheredStep * depth + kLineFloats;  // the gap spreads the blocks over the cache's sets
    const hn::CappedTag<float, kGatheredStep> part;
    const auto gather = [&](const float* from, int64_t count, float* to) {
#pragma GCC unroll 8
      for (int64_t row = 0; row < count; row += kRegisterRows, from += kRegisterRows, to += block_step) {
        for (size_t i = 0; i < kGatheredStep; i += hn::MaxLanes(part)) {
          hn::StoreU(hn::LoadU(part, from + i), part, to + i);
        }
      }
    };
    // Whole vectors reach past the strip, and so in the last steps might reach past the matrix.
    const int64_t direct_steps = source.dtype == DType::f32 ? depth - ceil_div(kGatheredStep, source.stride) : 0;
    int64_t step = 0;
    for (; step < direct_steps; ++step) {
      const float* const from = source.floats() + step * source.stride;
      // With a constant count the loop unrolls.
      if (rows == kStripRows) {
        gather(from, kStripRows, blocks + step * kGatheredStep);
      } else {
        gather(from, rows, blocks + step * kGatheredStep);
      }
    }
    for (float widened[kStripRows + kGatheredStep] = {}; step < depth; ++step) {
      copy_row(source.at(step), view_of(widened, kStripRows), rows);
      gather(widened, rows, blocks + step * kGatheredStep);
    }
    return {blocks, 1, kGatheredStep, block_step};
  }

  View panels_;
  View strip_;
};

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
