#include "backends/cpu/amx.h"

#if defined(__x86_64__)

#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "backends/cpu/onednn_product.h"

// GCC's intrinsics do not tell it that they read and write memory, so nothing here may be inlined into a caller.
#define STOKER_AMX [[gnu::target("amx-tile,amx-bf16"), gnu::noinline]]
#define STOKER_AMX_INLINE [[gnu::target("amx-tile,amx-bf16"), gnu::always_inline]] inline

namespace stoker::cpu::amx {
namespace {

struct alignas(kLineBytes) Configuration {
  uint8_t palette = 1;
  uint8_t reserved[15] = {};
  uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
constexpr Configuration kConfiguration;

// Registers 0 to 3 hold the sums, 4 and 5 the left factor, 6 and 7 the right. They are not renamed, so a load waits for
// the products that read its register: each is placed as early as those allow.
STOKER_AMX_INLINE void with_new_left(const std::byte* left) {
  _tile_loadd(4, left, kLineBytes);
  _tile_dpbf16ps(0, 4, 6);
  _tile_dpbf16ps(1, 4, 7);
  _tile_loadd(5, left + kTileBytes, kLineBytes);
  _tile_dpbf16ps(2, 5, 6);
  _tile_dpbf16ps(3, 5, 7);
}

// The right factor passes by once, and must not push the left out of the L1 cache.
STOKER_AMX_INLINE void load_right(const std::byte* right) {
  _tile_stream_loadd(6, right, kLineBytes);
  _tile_stream_loadd(7, right + kTileBytes, kLineBytes);
}

STOKER_AMX_INLINE void with_new_right(const std::byte* right) {
  _tile_stream_loadd(6, right, kLineBytes);
  _tile_dpbf16ps(0, 4, 6);
  _tile_dpbf16ps(2, 5, 6);
  _tile_stream_loadd(7, right + kTileBytes, kLineBytes);
  _tile_dpbf16ps(1, 4, 7);
  _tile_dpbf16ps(3, 5, 7);
}

}  // namespace

bool is_usable() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;               // XFEATURE_XTILEDATA
  static const bool usable = has_amx() && ::syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return usable;
}

STOKER_AMX void Tiles::configure() {
  _tile_loadconfig(&kConfiguration);
}

STOKER_AMX void Tiles::release() {
  _tile_release();
}

STOKER_AMX void Tiles::multiply_square(const std::byte* left, const std::byte* right, int64_t steps, float* sums,
                                       Lookahead& ahead) {
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
  for (int64_t step = 0; step < steps; ++step) {
    // Of the parts (0, 2), (0, 1), (1, 1), (1, 0), (2, 0) and (0, 0), each keeps a factor of the one before.
    load_right(right + 2 * kPartBytes);
    with_new_left(left);
    ahead.step();
    with_new_right(right + kPartBytes);
    ahead.step();
    with_new_left(left + kPartBytes);
    ahead.step();
    with_new_right(right);
    ahead.step();
    with_new_left(left + 2 * kPartBytes);
    ahead.step();
    with_new_left(left);
    ahead.step();
    left += kStepBytes;
    right += kStepBytes;
  }
  float* const lower = sums + kTileRows * kSquare;
  _tile_stored(0, sums, 2 * kLineBytes);
  _tile_stored(1, sums + kTileRows, 2 * kLineBytes);
  _tile_stored(2, lower, 2 * kLineBytes);
  _tile_stored(3, lower + kTileRows, 2 * kLineBytes);
}

}  // namespace stoker::cpu::amx

#else

bool stoker::cpu::amx::is_usable() {
  return false;
}

#endif
