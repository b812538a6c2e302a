#include "backends/cpu/threads.h"

#include <omp.h>

#include <algorithm>
#include <array>
#include <atomic>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace stoker::cpu {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kFlushDenormals = 0x8040;  // FTZ and DAZ of MXCSR

uint64_t float_mode() {
  return _mm_getcsr();
}

void set_float_mode(uint64_t mode) {
  _mm_setcsr(static_cast<unsigned>(mode));
}
#elif defined(__aarch64__)
constexpr uint64_t kFlushDenormals = uint64_t{1} << 24;  // FZ of FPCR

uint64_t float_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}

void set_float_mode(uint64_t mode) {
  asm volatile("msr fpcr, %0" : : "r"(mode));
}
#else
#error "The CPU back end is for x86-64 and AArch64."
#endif

// OpenMP keeps its threads from one region to the next, and a new one inherits the mode of the thread that starts it.
void set_float_mode_of_team(uint64_t mode) {
#pragma omp parallel
  set_float_mode(mode);
}

// The indices of a loop that one thread starts on, or with very many threads a few. It has a cache line to itself.
struct alignas(64) Home {
  int64_t next;
  int64_t end;
};
constexpr int kMostHomes = 64;
// Each look at another thread costs a transfer between their caches.
constexpr int kMostHelped = 3;

}  // namespace

ComputeScope::ComputeScope(int threads) : previous_threads_(omp_get_max_threads()), previous_mode_(float_mode()) {
  omp_set_num_threads(threads);
  set_float_mode_of_team(previous_mode_ | kFlushDenormals);
}

ComputeScope::~ComputeScope() {
  set_float_mode_of_team(previous_mode_);
  omp_set_num_threads(previous_threads_);
}

void parallel_for(int64_t count, LoopBody body) {
  parallel_for(count, body, [](int64_t /*other*/, int /*thread*/) {});
}

void parallel_for(int64_t count, LoopBody body, LoopBody help) {
  // OpenMP allocates a team anew whenever its size changes, so a loop gets the whole team or none.
  if (count <= 1 || omp_get_max_threads() == 1) {
    for (int64_t index = 0; index < count; ++index) {
      body(index, 0);
    }
    return;
  }
  const int homes = std::min(omp_get_max_threads(), kMostHomes);
  std::array<Home, kMostHomes> ranges;
  for (int home = 0; home < homes; ++home) {
    ranges[home] = {count * home / homes, count * (home + 1) / homes};
  }
#pragma omp parallel
  {
    const int thread = omp_get_thread_num();
    const int own = thread * homes / omp_get_num_threads();
    for (int turn = 0; turn < homes; ++turn) {
      Home& range = ranges[(own + turn) % homes];
      const std::atomic_ref next(range.next);
      while (next.load(std::memory_order_relaxed) < range.end) {
        if (const int64_t index = next.fetch_add(1, std::memory_order_relaxed); index < range.end) {
          body(index, thread);
        }
      }
    }
    for (int turn = 1; turn <= std::min(omp_get_num_threads() - 1, kMostHelped); ++turn) {
      help((thread + turn) % omp_get_num_threads(), thread);
    }
  }
}

}  // namespace stoker::cpu
