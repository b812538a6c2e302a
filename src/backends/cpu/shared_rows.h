#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>

#include "backends/cpu/blocks.h"

namespace stoker::cpu {

// Some rows of a block, in one slab and all later ones.
struct Remainder {
  int64_t block = 0;
  int64_t slab = 0;
  Range rows;
};

// What a thread has left of its block. Cores differ in speed, by their make or by what else they run, so a thread that
// has no more blocks takes the last rows of another's. Neither waits for the other: rows that were not begun in one
// slab are finished in all slabs before it.
class alignas(kLineBytes) SharedRows {
 public:
  // The owner calls it for each slab, once `take_strip` has run out in the one before.
  void begin(const Remainder& work, int64_t later_slabs, bool may_be_taken) {
    const std::scoped_lock guard(lock_);
    work_ = work;
    later_slabs_ = later_slabs;
    next_ = work.rows.first;
    may_be_taken_ = may_be_taken;
  }

  // For the owner. The empty strip starts where its rows now end.
  Range take_strip(int64_t most_rows) {
    const std::scoped_lock guard(lock_);
    const Range strip = {next_, std::min(most_rows, work_.rows.end() - next_)};
    next_ = strip.end();
    return strip;
  }

  // For another thread: about half of the work that is left, cut at a multiple of `unit`, or no rows.
  Remainder take_half(int64_t unit, int64_t fewest_rows) {
    const std::scoped_lock guard(lock_);
    Range& rows = work_.rows;
    const int64_t half = (rows.end() - next_ + later_slabs_ * rows.count) / (2 * (later_slabs_ + 1));
    const int64_t cut = std::max(next_, rows.first + (rows.count - half + unit / 2) / unit * unit);
    if (!may_be_taken_ || rows.end() - cut < fewest_rows) {
      return {};
    }
    const Remainder taken = {work_.block, work_.slab, {cut, rows.end() - cut}};
    rows.count = cut - rows.first;
    return taken;
  }

 private:
  // It is held for a few instructions, and a mutex would put its owner to sleep for longer than a strip takes.
  class SpinLock {
   public:
    void lock() {
      while (held_.test_and_set(std::memory_order_acquire)) {
        std::this_thread::yield();
      }
    }
    void unlock() { held_.clear(std::memory_order_release); }

   private:
    std::atomic_flag held_;
  };

  Remainder work_;
  int64_t later_slabs_ = 0;
  int64_t next_ = 0;
  bool may_be_taken_ = false;
  SpinLock lock_;
};

}  // namespace stoker::cpu
