// Multiplies slabs on AMX, whose factors it first splits with vector instructions.
#if defined(STOKER_CPU_AMX_UNIT_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_AMX_UNIT_H
#undef STOKER_CPU_AMX_UNIT_H
#else
#define STOKER_CPU_AMX_UNIT_H
#endif

#include "backends/cpu/amx.h"
#include "backends/cpu/machine.h"
#include "backends/cpu/tile_copies.h"
#include "backends/cpu/tile_product.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

// The first kLanes of those rows and columns of a factor, in fp32, with zeros for any that are lacking.
HWY_INLINE View patch_of(const Factor& factor, Range rows, Range columns, Patch& room) {
  if (rows.count <= 0 || columns.count <= 0) {
    room = {};
    return room.view();
  }
  const View corner = factor.at(rows.first, columns.first);
  if (!factor.transposed) {
    return whole_patch(corner, rows.count, columns.count, room);
  }
  transpose_patch(whole_patch(corner, columns.count, rows.count, room), room.view());
  return room.view();
}

// Writes a patch of a tile of each part, which with AVX-512 is the whole tile. A word pairs the same place of the two
// patches: the order within a step of the depth is free, as long as both factors have the same.
inline HWY_NOINLINE void split_patches(View near, View far, std::byte* tiles) {
  const WordTag words;
  const auto half = hn::Set(words, 0x8000);
  const auto top = hn::Set(words, 0xffff0000);
#pragma GCC unroll 2
  for (int64_t row = 0; row < kLanes; ++row) {
    Floats low = load(near.floats() + row * near.stride);
    Floats high = load(far.floats() + row * far.stride);
#pragma GCC unroll 3
    for (int64_t part = 0; part < 3; ++part) {
      auto low_part = hn::BitCast(words, low);
      auto high_part = hn::BitCast(words, high);
      // The last part is exact, and stays NaN if the number was not finite.
      if (part < 2) {
        low_part = hn::And(low_part + half, top);
        high_part = hn::And(high_part + half, top);
        low = low - hn::BitCast(FloatTag(), low_part);
        high = high - hn::BitCast(FloatTag(), high_part);
      }
      hn::StoreU(hn::OrAnd(hn::ShiftRight<16>(low_part), high_part, top), words,
                 reinterpret_cast<uint32_t*>(tiles + part * amx::kPartBytes + row * kLineBytes));
    }
  }
}

// For the tiles at those rows and columns. Their words pair numbers that are a tile apart: down a right factor, and
// across a left one.
HWY_INLINE void split_tiles(const Factor& factor, Range rows, Range columns, bool is_right, std::byte* tiles) {
  for (int64_t row = 0; row < amx::kTileRows; row += kLanes) {
    for (int64_t column = 0; column < amx::kTileRows; column += kLanes) {
      const Range far_rows = rows.from(row + (is_right ? amx::kTileRows : 0));
      const Range far_columns = columns.from(column + (is_right ? 0 : amx::kTileRows));
      Patch near;
      Patch far;
      split_patches(patch_of(factor, rows.from(row), columns.from(column), near),
                    patch_of(factor, far_rows, far_columns, far), tiles + row * kLineBytes + column * sizeof(uint32_t));
    }
  }
}

// One thread's part in a BlockMultiplier. VectorUnit explains the members. `Tiles` is amx::Tiles, or a model of them.
template <typename Tiles>
class AmxUnit {
 public:
  static constexpr int64_t kStripRows = amx::kSquare;
  static constexpr int64_t kColumnUnit = amx::kSquare;
  static constexpr int64_t kDepthUnit = amx::kStepDepth;
  static constexpr int64_t kRightCopyCost = 80;
  static constexpr int64_t kLeftReadCost = 80;

  // In a thinner product, splitting the factors costs more than AMX saves.
  static bool suits(const Product& product) {
    return std::min({product.rows, product.columns, product.depth}) >= 2 * amx::kSquare;
  }

  static int64_t row_unit(const Product& /*product*/) { return amx::kSquare; }
  static int64_t most_depth(const Product& /*product*/) { return 384; }
  static int64_t most_columns(int64_t depth) { return l2_cache_bytes() / 2 / bytes_of_panel(depth) * amx::kSquare; }

  AmxUnit(int64_t depth, int64_t columns, Resources& resources)
      : panels_(resources.take_bytes(ceil_div(columns, amx::kSquare) * bytes_of_panel(depth))),
        strip_(resources.take_bytes(bytes_of_panel(depth))),
        square_(resources.take_floats(amx::kSquare, amx::kSquare)) {}

  void begin_block() const { Tiles::configure(); }
  void end_block() const { Tiles::release(); }

  void copy_panels(const Slab& slab) const {
    const Factor& right = slab.product->right;
    const int64_t halves = 2 * ceil_div(slab.columns.count, amx::kSquare);
    const int64_t steps = ceil_div(slab.depth.count, amx::kStepDepth);
    // The source is read along its rows.
    for (int64_t outer = 0; outer < (right.transposed ? halves : steps); ++outer) {
      for (int64_t inner = 0; inner < (right.transposed ? steps : halves); ++inner) {
        const int64_t half = right.transposed ? outer : inner;
        const int64_t step = right.transposed ? inner : outer;
        split_tiles(right, slab.depth.from(step * amx::kStepDepth), slab.columns.from(half * amx::kTileRows), true,
                    panels_ + (half / 2 * steps + step) * amx::kStepBytes + half % 2 * amx::kTileBytes);
      }
    }
  }

  void multiply_strip(const Slab& slab, Range rows, View sums, const Terms& terms, Lookahead& ahead) const {
    const int64_t steps = ceil_div(slab.depth.count, amx::kStepDepth);
    split_strip(slab.product->left, rows, slab.depth);
    for (int64_t column = 0; column < slab.columns.count; column += amx::kSquare) {
      const std::byte* const panel = panels_ + column / amx::kSquare * steps * amx::kStepBytes;
      // From zero, since a sum that has grown over many slabs would drop the products of the smaller parts.
      Tiles::multiply_square(strip_, panel, steps, square_.floats(), ahead);
      const int64_t columns = std::min(amx::kSquare, slab.columns.count - column);
      const float* const bias = terms.bias.at(0, column).floats();
      for (int64_t row = 0; row < rows.count; ++row) {
        const float* const from = square_.floats() + row * amx::kSquare;
        const float* const addend = terms.addend.at(row, column).floats();
        float* const to = sums.floats() + row * sums.stride + column;
        for (int64_t i = 0; i < columns; i += kLanes) {
          const Floats sum = addend != nullptr ? load(from + i) + load(addend + i) : load(from + i);
          store(bias != nullptr ? sum + load(bias + i) : sum, to + i);
        }
      }
    }
  }

 private:
  static int64_t bytes_of_panel(int64_t depth) { return ceil_div(depth, amx::kStepDepth) * amx::kStepBytes; }

  void split_strip(const Factor& left, Range strip, Range slab_depth) const {
    for (int64_t step = 0; step * amx::kStepDepth < slab_depth.count; ++step) {
      const Range depth = slab_depth.from(step * amx::kStepDepth);
      for (int64_t half = 0; half < 2; ++half) {
        split_tiles(left, strip.from(half * amx::kTileRows), depth, false,
                    strip_ + step * amx::kStepBytes + half * amx::kTileBytes);
      }
    }
  }

  std::byte* panels_;
  std::byte* strip_;
  View square_;
};

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
