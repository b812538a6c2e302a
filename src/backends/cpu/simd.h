// Vector code that all kernels share. Highway includes a kernel's file once for each instruction set, so headers of
// vector code have a guard that flips with each, in place of `#pragma once`.
#if defined(STOKER_CPU_SIMD_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_SIMD_H
#undef STOKER_CPU_SIMD_H
#else
#define STOKER_CPU_SIMD_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

#include "backends/cpu/kernel.h"
#include "backends/cpu/threads.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using WordTag = hn::Rebind<uint32_t, FloatTag>;
using HalfTag = hn::Rebind<uint16_t, FloatTag>;
using Floats = hn::Vec<FloatTag>;

inline constexpr int64_t kLanes = hn::MaxLanes(FloatTag());

HWY_INLINE Floats splat(float value) {
  return hn::Set(FloatTag(), value);
}

HWY_INLINE Floats load(const float* source) {
  return hn::LoadU(FloatTag(), source);
}

HWY_INLINE void store(Floats value, float* destination) {
  hn::StoreU(value, FloatTag(), destination);
}

HWY_INLINE float sum_of(Floats value) {
  return hn::GetLane(hn::SumOfLanes(FloatTag(), value));
}

// `value` in the first `count` lanes, and `rest` in the others.
HWY_INLINE Floats first_lanes(Floats value, int64_t count, float rest = 0) {
  return count == kLanes ? value : hn::IfThenElse(hn::FirstN(FloatTag(), count), value, splat(rest));
}

#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || HWY_TARGET == HWY_NEON
HWY_INLINE Floats load_f16(const uint16_t* source) {
  const hn::Rebind<hwy::float16_t, FloatTag> halves;
  return hn::PromoteTo(FloatTag(), hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(source)));
}

HWY_INLINE void store_f16(Floats value, uint16_t* destination) {
  const hn::Rebind<hwy::float16_t, FloatTag> halves;
  hn::StoreU(hn::DemoteTo(halves, value), halves, reinterpret_cast<hwy::float16_t*>(destination));
}
#else
// With no instruction for it, Highway truncates, and has no infinity.
inline HWY_NOINLINE Floats load_f16(const uint16_t* source) {
  float lanes[kLanes];
  widen(source, DType::f16, lanes);
  return load(lanes);
}

inline HWY_NOINLINE void store_f16(Floats value, uint16_t* destination) {
  float lanes[kLanes];
  store(value, lanes);
  narrow(lanes, DType::f16, destination);
}
#endif

HWY_INLINE Floats load_whole(const void* data, DType dtype, int64_t index) {
  if (dtype == DType::f32) {
    return load(static_cast<const float*>(data) + index);
  }
  if (dtype == DType::f16) {
    return load_f16(static_cast<const uint16_t*>(data) + index);
  }
  const auto halves = hn::LoadU(HalfTag(), static_cast<const uint16_t*>(data) + index);
  return hn::BitCast(FloatTag(), hn::ShiftLeft<16>(hn::PromoteTo(WordTag(), halves)));
}

// Rounds as float_to_bf16 does; Highway's own conversion truncates in some versions.
HWY_INLINE void store_whole(Floats value, void* data, DType dtype, int64_t index) {
  if (dtype == DType::f32) {
    store(value, static_cast<float*>(data) + index);
    return;
  }
  if (dtype == DType::f16) {
    store_f16(value, static_cast<uint16_t*>(data) + index);
    return;
  }
  const WordTag words;
  const auto bits = hn::BitCast(words, value);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  const auto nearest = hn::ShiftRight<16>(bits + hn::Set(words, 0x7fff) + odd);
  const auto rounded = hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(value)), hn::Set(words, 0x7fff), nearest);
  const auto halves = hn::DemoteTo(HalfTag(), hn::BitCast(hn::RebindToSigned<WordTag>(), rounded));
  hn::StoreU(halves, HalfTag(), static_cast<uint16_t*>(data) + index);
}

// A row's last few elements go through a buffer, so that no byte past them is touched.
inline HWY_NOINLINE Floats load_part(View row, int64_t index, int64_t count) {
  alignas(kLineBytes) std::byte buffer[sizeof(Floats)] = {};
  std::memcpy(buffer, row.at(0, index).data, count * row.element_bytes());
  return load_whole(buffer, row.dtype, 0);
}

inline HWY_NOINLINE void store_part(Floats value, View row, int64_t index, int64_t count) {
  alignas(kLineBytes) std::byte buffer[sizeof(Floats)];
  store_whole(value, buffer, row.dtype, 0);
  std::memcpy(row.at(0, index).data, buffer, count * row.element_bytes());
}

// `count` elements from `index` on, widened to fp32. The other lanes are zero.
HWY_INLINE Floats load(View row, int64_t index, int64_t count) {
  return count == kLanes ? load_whole(row.data, row.dtype, index) : load_part(row, index, count);
}

HWY_INLINE void store(Floats value, View row, int64_t index, int64_t count) {
  if (count == kLanes) {
    store_whole(value, row.data, row.dtype, index);
  } else {
    store_part(value, row, index, count);
  }
}

HWY_INLINE void accumulate(Floats value, View row, int64_t index, int64_t count) {
  store(load(row, index, count) + value, row, index, count);
}

// Calls body(index, count) for each vector of a range. Flattening makes `count` a constant in all but the last call.
// A hot caller is flattened too: on its own, this loop must load what the body captured anew after each store.
template <typename Body>
HWY_FLATTEN inline void for_each_vector(int64_t begin, int64_t end, const Body& body) {
  int64_t index = begin;
  for (; index + kLanes <= end; index += kLanes) {
    body(index, kLanes);
  }
  if (index < end) {
    body(index, end - index);
  }
}

// Calls body(views...). If all are fp32, that is a second copy of the body, which does not ask for each vector's type.
template <typename Body, typename... Views>
HWY_FLATTEN inline auto with_fp32_known(const Body& body, Views... views) {
  if (((views.dtype == DType::f32) && ...)) {
    return body(View{views.data, DType::f32, views.stride}...);
  }
  return body(views...);
}

HWY_FLATTEN inline void copy_row(View source, View destination, int64_t columns) {
  for_each_vector(0, columns, [&](int64_t i, int64_t count) { store(load(source, i, count), destination, i, count); });
}

HWY_FLATTEN inline void add_row(View source, View destination, int64_t columns) {
  const auto add = [&](View from, View to) {
    for_each_vector(0, columns, [&](int64_t i, int64_t count) { accumulate(load(from, i, count), to, i, count); });
  };
  with_fp32_known(add, source, destination);
}

inline void clear_row(View row, int64_t columns) {
  std::memset(row.data, 0, columns * row.element_bytes());
}

// e^x for x <= 88, within 2 + |x| / 4 units in the last place, or with no fused multiply-add 2 + 2 |x|.
// Below -87, and so at -infinity, it is 0. NaN stays NaN.
HWY_INLINE Floats exponential(Floats x) {
  // e^x = 2^(n + r). Adding 1.5 x 2^23 rounds to a whole n, and leaves n + 127, the exponent field, in the low bits.
  const Floats rounder = splat(0x1.8p23F + 127);
  const Floats to_base_two = splat(1.44269504F);
  const Floats shifted = hn::MulAdd(x, to_base_two, rounder);
  const Floats r = hn::MulAdd(x, to_base_two, rounder - shifted);
  // The minimax fit of (2^r - 1) / r, in pairs of terms that need not wait for each other.
  const Floats low = hn::MulAdd(splat(0.240226477F), r, splat(0.693147182F));
  const Floats middle = hn::MulAdd(splat(9.61843785e-3F), r, splat(5.55033237e-2F));
  const Floats high = hn::MulAdd(splat(1.53533416e-4F), r, splat(1.33989006e-3F));
  const Floats fit = hn::MulAdd(hn::MulAdd(high, r * r, middle), r * r, low);
  const Floats power = hn::BitCast(FloatTag(), hn::ShiftLeft<23>(hn::BitCast(WordTag(), shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87)), hn::MulAdd(fit, r, splat(1)) * power);
}

// A sum over many items, cut into parts that depend on the number of items alone, so that its bits do not depend on
// the threads.
class Parts {
 public:
  Parts(int64_t items, int64_t multiple) : items_(items), step_(round_up(ceil_div(items, kMostParts), multiple)) {}

  int64_t count() const { return ceil_div(items_, step_); }
  int64_t begin(int64_t part) const { return part * step_; }
  int64_t end(int64_t part) const { return std::min(items_, (part + 1) * step_); }

 private:
  static constexpr int64_t kMostParts = 256;
  int64_t items_;
  int64_t step_;
};

// Sums a value of each row into a vector, such as the gradient of a bias: each part of the rows into a row of its own.
class RowSums {
 public:
  RowSums(int64_t rows, int64_t columns, Resources& resources)
      : parts_(rows, 32), columns_(columns), sums_(resources.take_floats(parts_.count(), columns)) {}

  // Calls body(row, sums) for each row, which adds its share to the fp32 row `sums`.
  template <typename Body>
  void gather(const Body& body) const {
    parallel_for(parts_.count(), [&](int64_t part, int /*thread*/) {
      clear_row(sums_.at(part), columns_);
      for (int64_t row = parts_.begin(part); row < parts_.end(part); ++row) {
        body(row, sums_.at(part));
      }
    });
  }

  // Adds the totals of `columns` columns, from `first` on, to `gradient`.
  void add_to(View gradient, int64_t first, int64_t columns) const {
    if (!gradient) {
      return;
    }
    parallel_ranges(ceil_div(columns, kLanes), kLanes * parts_.count(), [&](int64_t begin, int64_t end) {
      for_each_vector(begin * kLanes, std::min(columns, end * kLanes), [&](int64_t i, int64_t count) {
        Floats total = splat(0);
        for (int64_t part = 0; part < parts_.count(); ++part) {
          total = total + load(sums_.at(part, first), i, count);
        }
        accumulate(total, gradient, i, count);
      });
    });
  }

 private:
  Parts parts_;
  int64_t columns_;
  View sums_;
};

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
