#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/product.h"
#include "base/portable.h"

// The pieces into which a large matrix product is cut for the caches.

namespace stoker::cpu {

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
  Range from(int64_t offset) const { return {first + offset, count - offset}; }
};

// Piece `index` of `pieces` nearly equal ones, cut at multiples of `unit`.
inline Range piece_of(int64_t total, int64_t unit, int64_t pieces, int64_t index) {
  const int64_t units = ceil_div(total, unit);
  const int64_t first = units * index / pieces * unit;
  return {first, std::min(total, units * (index + 1) / pieces * unit) - first};
}

// Of a product's result. The default one is empty.
struct Block {
  Product product;
  Range rows;
  Range columns;
};

// A block's share of the depth.
struct Slab {
  const Product* product = nullptr;
  Range rows;
  Range columns;
  Range depth;
};

// Brings the operands of the next tile into the L2 cache, a few lines at a time, while this one is multiplied.
// The processor's own prefetcher cannot: the pieces are short and far apart.
class Lookahead {
 public:
  enum class Use { read, write };

  void add(View corner, int64_t rows, int64_t columns, Use use = Use::read) {
    if (corner && rows > 0) {
      const int64_t size = corner.element_bytes();
      // Whole rows follow each other, and so count as one.
      const int64_t joined = columns == corner.stride ? rows : 1;
      regions_[count_++] = {corner.data, rows / joined, joined * columns * size, corner.stride * size, use};
    }
  }

  [[gnu::always_inline]] void step() {
    if (line_ >= row_end_ && !begin_row()) {
      return;
    }
    const std::byte* const first = line_;
    line_ += kLinesPerStep * kLineBytes;
#pragma GCC unroll 4
    for (int64_t line = 0; line < kLinesPerStep; ++line) {
      fetch(first + line * kLineBytes, use_);
    }
  }

 private:
  static constexpr int64_t kLinesPerStep = 3;
  struct Region {
    const std::byte* row;
    int64_t rows;
    int64_t row_bytes;
    int64_t stride_bytes;
    Use use;
  };

  [[gnu::always_inline]] bool begin_row() {
    if (count_ == 0) {
      return false;
    }
    Region& region = regions_[count_ - 1];
    line_ = region.row;
    row_end_ = line_ + region.row_bytes;
    use_ = region.use;
    region.row += region.stride_bytes;
    count_ -= --region.rows == 0 ? 1 : 0;
    return true;
  }

  // A line that arrives as a shared copy must still be taken from the other cores when it is written.
  [[gnu::always_inline]] static void fetch(const std::byte* line, Use use) {
    if (use == Use::read) {
      __builtin_prefetch(line, 0, 2);
      return;
    }
#if defined(__x86_64__)
    // The builtin would need -mprfchw. Processors that lack the instruction ignore it.
    asm volatile("prefetchw (%0)" : : "r"(line));
#else
    __builtin_prefetch(line, 1, 2);
#endif
  }

  std::array<Region, 4> regions_;
  int count_ = 0;
  // What is left of the row at hand.
  const std::byte* line_ = nullptr;
  const std::byte* row_end_ = nullptr;
  Use use_ = Use::read;
};

}  // namespace stoker::cpu
