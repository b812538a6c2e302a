// The copies that bring a piece of a matrix into the cache, in fp32.
#if defined(STOKER_CPU_TILE_COPIES_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_TILE_COPIES_H
#undef STOKER_CPU_TILE_COPIES_H
#else
#define STOKER_CPU_TILE_COPIES_H
#endif

#include <bit>

#include "backends/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

// A tile's rows are short, so that any choice made for each of them would cost as much as the copy. It does nothing,
// and says so, unless both are fp32 and the rows are whole cache lines long.
HWY_INLINE bool copy_lines(View source, int64_t rows, int64_t columns, View destination) {
  if (source.dtype != DType::f32 || destination.dtype != DType::f32 || columns % kLineFloats != 0) {
    return false;
  }
  const float* from = source.floats();
  float* to = destination.floats();
  for (int64_t row = 0; row < rows; ++row, from += source.stride, to += destination.stride) {
    for (int64_t line = 0; line < columns; line += kLineFloats) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < kLineFloats; i += kLanes) {
        store(load(from + line + i), to + line + i);
      }
    }
  }
  return true;
}

// Copies a tile out to a matrix of any type.
inline HWY_NOINLINE void narrow_tile(View tile, int64_t rows, int64_t columns, View destination) {
  if (copy_lines(tile, rows, columns, destination)) {
    return;
  }
  for (int64_t row = 0; row < rows; ++row) {
    copy_row(tile.at(row), destination.at(row), columns);
  }
}

// Copies a matrix into fp32 rows, which it fills up to whole vectors with zeros.
inline HWY_NOINLINE void widen_tile(View source, int64_t rows, int64_t columns, View tile) {
  if (copy_lines(source, rows, columns, tile)) {
    return;
  }
  for (int64_t row = 0; row < rows; ++row) {
    const View from = source.at(row);
    float* const to = tile.at(row).floats();
    for_each_vector(0, columns, [&](int64_t i, int64_t count) { store(load(from, i, count), to + i); });
  }
}

// As many vectors as each has lanes.
struct Patch {
  alignas(kLineBytes) float values[kLanes * kLanes];

  View view() { return view_of(values, kLanes); }
};

#if HWY_TARGET == HWY_AVX2
// AVX2 is slow to move numbers between the halves of a vector, so the loads do that. The two may be the same patch.
HWY_INLINE void transpose_patch(View source, View destination) {
  constexpr int64_t kHalf = kLanes / 2;
  const hn::Half<FloatTag> half;
  Floats rows[kLanes];
#pragma GCC unroll 8
  for (int64_t i = 0; i < kLanes; ++i) {
    const float* const upper = source.floats() + i % kHalf * source.stride + i / kHalf * kHalf;
    rows[i] = hn::Combine(FloatTag(), hn::LoadU(half, upper + kHalf * source.stride), hn::LoadU(half, upper));
  }
#pragma GCC unroll 4
  for (int64_t i = 0; i < kLanes; i += 2) {
    const Floats* const four = rows + i / kHalf * kHalf;
    const auto mix = [&](int first) {
      return i % kHalf == 0 ? hn::InterleaveLower(FloatTag(), four[first], four[first + 2])
                            : hn::InterleaveUpper(FloatTag(), four[first], four[first + 2]);
    };
    store(hn::InterleaveLower(FloatTag(), mix(0), mix(1)), destination.floats() + i * destination.stride);
    store(hn::InterleaveUpper(FloatTag(), mix(0), mix(1)), destination.floats() + (i + 1) * destination.stride);
  }
}
#else
// Each round deals the elements into the even and the odd ones, which turns an element's row and column number,
// written one after the other, by one bit. The two may be the same patch.
HWY_INLINE void transpose_patch(View source, View destination) {
  constexpr int kRounds = std::countr_zero(uint64_t{kLanes});
  Floats rows[2][kLanes];
#pragma GCC unroll 16
  for (int64_t row = 0; row < kLanes; ++row) {
    rows[0][row] = load(source.floats() + row * source.stride);
  }
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (int round = 0; round < kRounds; ++round) {
    const Floats* const from = rows[round % 2];
    Floats* const to = rows[1 - round % 2];
#pragma GCC unroll 8
    for (int64_t row = 0; row < kLanes / 2; ++row) {
      to[row] = hn::ConcatEven(FloatTag(), from[2 * row + 1], from[2 * row]);
      to[row + kLanes / 2] = hn::ConcatOdd(FloatTag(), from[2 * row + 1], from[2 * row]);
    }
  }
#endif
#pragma GCC unroll 16
  for (int64_t row = 0; row < kLanes; ++row) {
    store(rows[kRounds % 2][row], destination.floats() + row * destination.stride);
  }
}
#endif

// The first patch of a matrix of that size, with zeros for what it lacks. It is copied to `room` only if it must be.
HWY_INLINE View whole_patch(View source, int64_t rows, int64_t columns, Patch& room) {
  if (source.dtype == DType::f32 && rows >= kLanes && columns >= kLanes) {
    return source;
  }
  room = {};
  widen_tile(source, std::min(kLanes, rows), std::min(kLanes, columns), room.view());
  return room.view();
}

// Like widen_tile, with the source's columns as the tile's rows.
inline HWY_NOINLINE void widen_transposed(View source, int64_t rows, int64_t columns, View tile) {
  Patch room;
  for (int64_t row = 0; row < rows; row += kLanes) {
    int64_t column = 0;
    if (source.dtype == DType::f32 && row + kLanes <= rows) {
      for (; column + kLanes <= columns; column += kLanes) {
        transpose_patch(view_of(source.floats() + row * source.stride + column, source.stride),
                        view_of(tile.floats() + column * tile.stride + row, tile.stride));
      }
    }
    for (; column < columns; column += kLanes) {
      const View patch = whole_patch(source.at(row, column), rows - row, columns - column, room);
      const bool fits = column + kLanes <= columns;
      transpose_patch(patch, fits ? tile.at(column, row) : room.view());
      if (!fits) {
        widen_tile(room.view(), columns - column, kLanes, tile.at(column, row));
      }
    }
  }
}

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
