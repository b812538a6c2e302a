// One thread's block of a large matrix product, laid out for the caches (Goto and van de Geijn, 2008).
#if defined(STOKER_CPU_BLOCK_MULTIPLIER_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_BLOCK_MULTIPLIER_H
#undef STOKER_CPU_BLOCK_MULTIPLIER_H
#else
#define STOKER_CPU_BLOCK_MULTIPLIER_H
#endif

#include <algorithm>
#include <memory>
#include <type_traits>
#include <utility>

#include "backends/cpu/amx_unit.h"
#include "backends/cpu/blocks.h"
#include "backends/cpu/shared_rows.h"
#include "backends/cpu/vector_unit.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

// Gives `make` the std::type_identity of the unit that is fastest for products like this one.
template <typename Make>
Task with_best_unit([[maybe_unused]] const Product& product, [[maybe_unused]] const Resources& resources,
                    const Make& make) {
#if HWY_TARGET == HWY_AVX3
  if (resources.splits_for_amx() && AmxUnit<amx::Tiles>::suits(product)) {
    return make(std::type_identity<AmxUnit<amx::Tiles>>());
  }
#endif
  return make(std::type_identity<VectorUnit>());
}

inline constexpr int64_t kMostRowsOfSums = 1536;

template <typename Unit>
int64_t slab_depth(const Product& product) {
  return std::min(product.depth, Unit::most_depth(product));
}

template <typename Unit>
int64_t slabs_of(const Product& product) {
  return product.depth == 0 ? 1 : ceil_div(product.depth, slab_depth<Unit>(product));
}

template <typename Unit>
int64_t fewest_column_blocks(const Product& product) {
  const int64_t most_panels = std::max<int64_t>(1, Unit::most_columns(slab_depth<Unit>(product)) / Unit::kColumnUnit);
  return ceil_div(ceil_div(product.columns, Unit::kColumnUnit), most_panels);
}

// It cannot if it is narrower than fp32, or ends in part of a vector.
inline bool result_holds_sums(const Product& product) {
  return product.result.dtype == DType::f32 && product.columns % kLanes == 0;
}

// For a block and a slab of the depth, the right factor's part is copied into panels that stay in the L2 cache, while
// strips of the left factor pass by. The slabs depend on the depth alone, so the bits do not depend on how a result is
// cut into blocks, or on the threads.
template <typename Unit>
class BlockMultiplier {
 public:
  // For blocks up to that size, of products like `deepest` that may have fewer rows and less depth.
  BlockMultiplier(const Product& deepest, int64_t rows, int64_t columns, Resources& resources)
      : row_unit_(Unit::row_unit(deepest)),
        has_one_slab_(slabs_of<Unit>(deepest) == 1),
        sums_in_place_(result_holds_sums(deepest)) {
    for (int thread = 0; thread < resources.threads(); ++thread) {
      scratch_.push_back({
          .unit = Unit(slab_depth<Unit>(deepest), columns, resources),
          .sums = sums_in_place_ ? View{} : resources.take_floats(has_one_slab_ ? kStripRows : rows, columns),
          .progress = reinterpret_cast<Progress*>(resources.take_bytes(sizeof(Progress))),
      });
    }
  }

  // Shares out the blocks that block_at(index) gives.
  template <typename BlockAt>
  void multiply_blocks(int64_t count, const BlockAt& block_at) const {
    for (const Scratch& scratch : scratch_) {
      std::construct_at(scratch.progress);
    }
    const auto multiply_own = [&](int64_t index, int thread) {
      const Block block = block_at(index);
      // A thread's next block is nearly always the one after this.
      multiply_slabs({index, 0, block.rows}, block, index + 1 < count ? block_at(index + 1) : Block{},
                     scratch_[thread]);
    };
    const auto help = [&](int64_t other, int thread) {
      SharedRows& rows = scratch_[other].progress->rows;
      const auto take = [&] { return rows.take_half(row_unit_, Unit::kRightCopyCost / 2); };
      for (Remainder taken = take(); taken.rows.count > 0; taken = take()) {
        multiply_slabs(taken, block_at(taken.block), {}, scratch_[thread]);
      }
    };
    parallel_for(count, multiply_own, help);
  }

 private:
  static constexpr int64_t kStripRows = Unit::kStripRows;

  struct Progress {
    SharedRows rows;
    const std::byte* copied = nullptr;  // the corner of the right factor that the panels hold
  };

  struct Scratch {
    Unit unit;
    View sums;  // of a block, where the result cannot hold them
    Progress* progress;
  };

  static Slab slab_of(const Block& block, int64_t index) {
    const Product& product = block.product;
    const Range depth = piece_of(product.depth, Unit::kDepthUnit, slabs_of<Unit>(product), index);
    return {&product, block.rows, block.columns, depth};
  }

  // What a strip's first slab is added to. Terms that cannot be read in whole fp32 vectors go into `sums` first.
  HWY_FLATTEN Terms first_terms(const Product& product, Range rows, Range columns, View sums) const {
    if (product.accumulates) {
      if (!sums_in_place_) {
        widen_tile(product.result.at(rows.first, columns.first), rows.count, columns.count, sums);
      }
      return {sums};
    }
    if (sums_in_place_ || (!product.bias && !product.addend)) {
      return {product.addend.at(rows.first, columns.first), product.bias.at(0, columns.first)};
    }
    const View bias = product.bias.at(0, columns.first);
    for (int64_t row = 0; row < rows.count; ++row) {
      const View addend = product.addend.at(rows.first + row, columns.first);
      float* const to = sums.at(row).floats();
      for_each_vector(0, columns.count, [&](int64_t i, int64_t count) {
        store((bias ? load(bias, i, count) : splat(0)) + (addend ? load(addend, i, count) : splat(0)), to + i);
      });
    }
    return {sums};
  }

  static Range strip_of(const Slab& slab, int64_t index) {
    const int64_t first = slab.rows.first + index * kStripRows;
    return {first, std::min(kStripRows, slab.rows.end() - first)};
  }

  // What the strip after strip `index` reads, and a share of the next slab's right factor.
  static Lookahead lookahead(const Slab& slab, const Slab& next, int64_t index, int64_t strips) {
    Lookahead ahead;
    const Factor& right = next.product->right;
    const Range share = piece_of(right.transposed ? next.columns.count : next.depth.count, 1, strips, index);
    ahead.add(right.at(next.depth.first, next.columns.first).at(share.first), share.count,
              right.transposed ? next.depth.count : next.columns.count);

    const Slab& owner = index + 1 < strips ? slab : next;
    const Range rows = strip_of(owner, index + 1 < strips ? index + 1 : 0);
    if (rows.count == 0) {
      return ahead;
    }
    if (owner.depth.first == 0) {
      ahead.add(owner.product->addend.at(rows.first, owner.columns.first), rows.count, owner.columns.count);
    }
    ahead.add(owner.product->result.at(rows.first, owner.columns.first), rows.count, owner.columns.count,
              Lookahead::Use::write);
    const Factor& left = owner.product->left;
    ahead.add(left.at(rows.first, owner.depth.first), left.transposed ? owner.depth.count : rows.count,
              left.transposed ? rows.count : owner.depth.count);
    return ahead;
  }

  // Returns the slab's rows, less those that other threads have taken.
  Range multiply_slab(const Slab& slab, const Slab& next, const Scratch& scratch) const {
    const Product& product = *slab.product;
    const std::byte* const corner = product.right.at(slab.depth.first, slab.columns.first).data;
    if (std::exchange(scratch.progress->copied, corner) != corner) {
      scratch.unit.copy_panels(slab);
    }
    const int64_t strips = ceil_div(slab.rows.count, kStripRows);
    for (int64_t index = 0;; ++index) {
      const Range rows = scratch.progress->rows.take_strip(kStripRows);
      if (rows.count == 0) {
        return {slab.rows.first, rows.first - slab.rows.first};
      }
      const View result = product.result.at(rows.first, slab.columns.first);
      const View sums = sums_in_place_ ? result : scratch.sums.at(has_one_slab_ ? 0 : index * kStripRows);
      const Terms terms = slab.depth.first > 0 ? Terms{sums} : first_terms(product, rows, slab.columns, sums);
      Lookahead ahead = lookahead(slab, next, index, strips);
      scratch.unit.multiply_strip(slab, rows, sums, terms, ahead);
      if (!sums_in_place_ && slab.depth.end() == product.depth) {
        narrow_tile(sums, rows.count, slab.columns.count, result);
      }
    }
  }

  void multiply_slabs(Remainder work, Block block, const Block& next, const Scratch& scratch) const {
    const int64_t slabs = slabs_of<Unit>(block.product);
    scratch.unit.begin_block();
    for (; work.slab < slabs && work.rows.count > 0; ++work.slab) {
      block.rows = work.rows;
      // Sums in this thread's scratch are out of the others' reach.
      scratch.progress->rows.begin(work, slabs - 1 - work.slab, sums_in_place_ || work.slab == 0);
      const Slab after = work.slab + 1 < slabs ? slab_of(block, work.slab + 1) : slab_of(next, 0);
      work.rows = multiply_slab(slab_of(block, work.slab), after, scratch);
    }
    scratch.unit.end_block();
  }

  int64_t row_unit_;
  bool has_one_slab_;
  bool sums_in_place_;
  std::vector<Scratch> scratch_;
};

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
