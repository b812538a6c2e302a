#include "backends/cuda/fp8_codes.cuh"

// Under a tensor's scale alone, an element has the same code in both orientations. So each is coded once, and the codes
// are transposed in registers. A warp takes a square, and a thread 16 rows of one pack's columns.

namespace stoker::cuda {
namespace {

constexpr int kColumns = kWideBf16;
constexpr int kRows = kPackBytes;
constexpr int kRowsAtOnce = sizeof(uint32_t);
constexpr int kLanesAcross = kSquareSide / kColumns;
static_assert(kLanesAcross * (kSquareSide / kRows) == kWarp);
// Two squares each way, so that a block writes whole lines of the cache in both orientations.
constexpr int kThreads = 4 * kWarp;
constexpr int kTileSide = 2 * kSquareSide;

using Values = Pack<kColumns>;

template <bool kOfGradient>
__device__ __forceinline__ uint2 codes_of(const Values& values, float inverse) {
  uint32_t words[2] = {};
#pragma unroll
  for (int i = 0; i < kColumns; i += 2) {
    words[i / 4] |= fp8_pair(values[i] * inverse, values[i + 1] * inverse, kOfGradient) << (i % 4 * 8);
  }
  return {words[0], words[1]};
}

// A thread's codes of a row are half a pack. So two neighbours trade: the left one gets the upper row's pack, and the
// right one the lower row's. The whole warp must call it.
__device__ __forceinline__ uint4 pack_of_pair(uint2 upper, uint2 lower, bool is_right) {
  const uint2 given = is_right ? upper : lower;
  const uint2 taken = {__shfl_xor_sync(0xffffffffU, given.x, 1), __shfl_xor_sync(0xffffffffU, given.y, 1)};
  return is_right ? uint4{taken.x, taken.y, lower.x, lower.y} : uint4{upper.x, upper.y, taken.x, taken.y};
}

// What a thread has made of its columns so far.
struct Strip {
  uint4 runs[kColumns];  // of codes, down each column
  Values sums;

  // Four rows of four codes, from the column `first` on. Older rows move up, so that no index depends on the loop.
  __device__ __forceinline__ void append(int first, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t interleaved = i < 2 ? 0x5140 : 0x7362;
      const uint32_t word =
          __byte_perm(__byte_perm(a, b, interleaved), __byte_perm(c, d, interleaved), i % 2 == 0 ? 0x5410 : 0x7632);
      uint4& run = runs[first + i];
      run = {run.y, run.z, run.w, word};
    }
  }

  // The whole warp must call it.
  __device__ __forceinline__ void finish(const Fp8Codes& to, int64_t rows, int64_t columns, Corner own, bool inside) {
    const int64_t depth = round_up(rows, kDepthMultiple);
    if (to.transposed != nullptr && inside && own.row < depth) {
#pragma unroll
      for (int i = 0; i < kColumns; ++i) {
        __stwb(reinterpret_cast<uint4*>(to.transposed + (own.column + i) * depth + own.row), runs[i]);
      }
    }
    if (to.column_sums == nullptr) {
      return;
    }
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      sums[i] += __shfl_xor_sync(0xffffffffU, sums[i], kLanesAcross);
      sums[i] += __shfl_xor_sync(0xffffffffU, sums[i], 2 * kLanesAcross);
    }
    if (inside && own.row % kSquareSide == 0 && own.row < rows) {
      store(to.column_sums + own.row / kSquareSide * columns + own.column, sums);
    }
  }
};

// Left to choose, ptxas spills a register or two to make room for another block.
template <Recipe::Kind kKind, int kStrips>
constexpr int kBlocksAtOnce = kKind == Recipe::Kind::activation_gradient ? 4 - kStrips : 4;

// With two strips, a thread takes the gradients of both a gate and its up value, which come from the same inputs.
template <int N, Recipe::Kind kKind, int kStrips>
__global__ void __launch_bounds__(kThreads, kBlocksAtOnce<kKind, kStrips>)
    fp8_codes_kernel(RecipeReader matrix, const float* greatest, bool of_gradient, Fp8Codes to) {
  const int64_t rows = matrix.rows();
  const int64_t columns = matrix.columns();
  const int64_t width = columns / kStrips;
  const auto across = static_cast<unsigned>(ceil_div(width, kTileSide));
  const unsigned warp = threadIdx.x / kWarp;
  const unsigned lane = threadIdx.x % kWarp;
  const Corner own = {int64_t{blockIdx.x / across} * kTileSide + (warp / 2 * kSquareSide + lane / kLanesAcross * kRows),
                      int64_t{blockIdx.x % across} * kTileSide + (warp % 2 * kSquareSide + lane % kLanesAcross * N)};
  // A thread that is outside reads the nearest pack inside, since a branch would keep its loads from overlapping.
  const bool inside = own.column < width;
  const int64_t column = smaller(own.column, width - N);
  const bool is_right = lane % 2 == 1;
  const float scale = Coding{Precision::fp8, of_gradient}.tensor_scale(magnitude_bits(*greatest));
  const float inverse = 1.0F / scale;
  if (first_item() == 0) {
    *to.tensor_scale = scale;
  }

  Strip strips[kStrips] = {};
#pragma unroll 1
  for (int64_t first = own.row; first < own.row + kRows; first += kRowsAtOnce) {
    Fetched<N, Bf16> fetched[kRowsAtOnce];
#pragma unroll
    for (int i = 0; i < kRowsAtOnce; ++i) {
      fetched[i] = matrix.fetch_for<N, kKind>(smaller(first + i, rows - 1), column);
    }
    uint2 codes[kStrips][kRowsAtOnce];
#pragma unroll
    for (int i = 0; i < kRowsAtOnce; ++i) {
      const int64_t row = first + i;
      const GateGradients<N> made = matrix.make<N, kKind>(fetched[i], smaller(row, rows - 1), column);
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        const Values values = row >= rows ? Values{} : (strip == 0 ? made.of_gate : made.of_up);
        strips[strip].sums += values;
        codes[strip][i] = of_gradient ? codes_of<true>(values, inverse) : codes_of<false>(values, inverse);
        if (i % 2 == 1 && to.upright != nullptr) {
          const uint4 pack = pack_of_pair(codes[strip][i - 1], codes[strip][i], is_right);
          const Corner place = is_right ? Corner{row, column - N} : Corner{row - 1, column};
          if (inside && place.row < rows) {
            __stwb(reinterpret_cast<uint4*>(to.upright + place.row * columns + strip * width + place.column), pack);
          }
        }
      }
    }
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      const uint2* four = codes[strip];
      strips[strip].append(0, four[0].x, four[1].x, four[2].x, four[3].x);
      strips[strip].append(4, four[0].y, four[1].y, four[2].y, four[3].y);
    }
  }
#pragma unroll
  for (int strip = 0; strip < kStrips; ++strip) {
    strips[strip].finish(to, rows, columns, {own.row, own.column + strip * width}, inside);
  }
}

auto variant_for(const RecipeReader& matrix) {
  using enum Recipe::Kind;
  if (matrix.kind() == activation_gradient) {
    return matrix.has_halves() ? fp8_codes_kernel<kColumns, activation_gradient, 2>
                               : fp8_codes_kernel<kColumns, activation_gradient, 1>;
  }
  if (matrix.kind() == activation) {
    return fp8_codes_kernel<kColumns, activation, 1>;
  }
  return matrix.kind() == norm ? fp8_codes_kernel<kColumns, norm, 1> : fp8_codes_kernel<kColumns, itself, 1>;
}

}  // namespace

bool suits_fp8_codes(const RecipeReader& matrix) {
  static_assert(kDepthMultiple / 2 % kPackBytes == 0, "each half of a row must be whole packs of codes");
  return matrix.has_packs_of(kColumns) && matrix.columns() % kDepthMultiple == 0;
}

void write_fp8_codes(const Queue& queue, const RecipeReader& matrix, const float* greatest, bool of_gradient,
                     const Fp8Codes& to) {
  const int64_t across = ceil_div(matrix.columns() / (matrix.has_halves() ? 2 : 1), kTileSide);
  launch(queue, {ceil_div(matrix.rows(), kTileSide) * across, kThreads}, variant_for(matrix), matrix, greatest,
         of_gradient, to);
}

}  // namespace stoker::cuda
