#pragma once

#include <algorithm>
#include <cstdint>

#include "base/portable.h"

namespace stoker::cpu {

// While it lives, parallel loops use `threads` threads, which treat denormal numbers as zero: arithmetic on one takes
// a hundred cycles, and gradients and moments drift into them. The rest of the process keeps IEEE arithmetic.
class ComputeScope {
 public:
  explicit ComputeScope(int threads);
  ComputeScope(const ComputeScope&) = delete;
  ComputeScope& operator=(const ComputeScope&) = delete;
  ~ComputeScope();

 private:
  int previous_threads_;
  uint64_t previous_mode_;
};

// Refers to a callable without owning it. Unlike std::function it never allocates.
class LoopBody {
 public:
  template <typename Body>
  LoopBody(const Body& body)
      : body_(&body), call_([](const void* erased, int64_t index, int thread) {
          (*static_cast<const Body*>(erased))(index, thread);
        }) {}

  void operator()(int64_t index, int thread) const { call_(body_, index, thread); }

 private:
  const void* body_;
  void (*call_)(const void*, int64_t, int);
};

// Calls body(index, thread) for each index below `count`. A thread goes through its own stretch of the indices, where
// it finds the rows that it wrote in the op before still in its cache, and then helps the others. So `thread` may only
// choose scratch memory: no result may depend on it.
void parallel_for(int64_t count, LoopBody body);

// Likewise, and each thread that finds no index left calls help(other, thread) for a few of the other threads.
void parallel_for(int64_t count, LoopBody body, LoopBody help);

// Calls body(begin, end) on ranges that cover `count` items of `item_elements` elements each.
template <typename Body>
void parallel_ranges(int64_t count, int64_t item_elements, const Body& body) {
  constexpr int64_t kRangeElements = 16384;  // a few microseconds of work, beside which handing it out is nothing
  const int64_t step = ceil_div(kRangeElements, item_elements);
  parallel_for(ceil_div(count, step),
               [&](int64_t index, int /*thread*/) { body(index * step, std::min(count, (index + 1) * step)); });
}

// Calls body(row) for each row of a matrix.
template <typename Body>
void parallel_rows(int64_t rows, int64_t columns, const Body& body) {
  parallel_ranges(rows, columns, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      body(row);
    }
  });
}

}  // namespace stoker::cpu
