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

  // A block's panels share the L2 cache with the next slab, which is on its way in, and with the strips.
  static int64_t most_columns(int64_t depth) { return l2_cache_bytes() / 3 / (depth * size_of(DType::f32)); }

  VectorUnit(int64_t depth, int64_t columns, Resources& resources)
      : panels_(resources.take_floats(ceil_div(columns, kPanelColumns) * depth, kPanelColumns)),
        strip_(resources.take_floats(kStripRows, depth + kLineFloats)) {}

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
        if (right.transposed) {
          widen_transposed(source, columns, rows, panel(slab, column));
        } else {
          widen_tile(source, rows, columns, panel(slab, column).at(row));
        }
      }
    }
  }

  void multiply_strip(const Slab& slab, Range rows, View sums, Write write, Lookahead& ahead) const {
    const LeftFactor left = prepare_strip(slab.product->left, rows, slab.depth, strip_);
    for (int64_t column = 0; column < slab.columns.count; column += kPanelColumns) {
      multiply({left, panel(slab, column), sums.at(0, column), rows.count,
                std::min(kPanelColumns, slab.columns.count - column), slab.depth.count, write},
               ahead);
    }
  }

 private:
  View panel(const Slab& slab, int64_t column) const { return panels_.at(column / kPanelColumns * slab.depth.count); }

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
  static LeftFactor gather_blocks(View source, int64_t rows, int64_t depth, float* blocks) {
    const int64_t block_step = kRegisterRows * depth + kLineFloats;  // the gap spreads the blocks over the cache's sets
    const bool usable_as_stored = source.dtype == DType::f32 && rows == kStripRows;
    float widened[kStripRows] = {};
    for (int64_t step = 0; step < depth; ++step) {
      if (!usable_as_stored) {
        copy_row(source.at(step), view_of(widened, kStripRows), rows);
      }
      const float* const from = usable_as_stored ? source.floats() + step * source.stride : widened;
#pragma GCC unroll 8
      for (int64_t block = 0; block < kStripRows / kRegisterRows; ++block) {
        std::memcpy(blocks + block * block_step + step * kRegisterRows, from + block * kRegisterRows,
                    kRegisterRows * sizeof(float));
      }
    }
    return {blocks, 1, kRegisterRows, block_step};
  }

  View panels_;
  View strip_;
};

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
