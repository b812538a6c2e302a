// The CPU's blocked products with units of the tests' making: a model of AMX, and one that stalls.

#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <thread>

#include "backends/cpu/blocked_product.h"
#include "base/random.h"
#include "base/stopwatch.h"

namespace stoker::cpu::HWY_NAMESPACE {
namespace {

// In memory that ends where it does, so that the sanitizer sees any access past it.
class Matrix {
 public:
  Matrix(DType dtype, int64_t rows, int64_t columns, uint64_t seed)
      : dtype_(dtype), columns_(columns), bytes_(rows * columns * size_of(dtype)) {
    std::vector<float> values(rows * columns);
    fill_normal(seed, 0, 0, 1, values);
    narrow(values, dtype, bytes_.data());
  }

  View view() { return {bytes_.data(), dtype_, columns_}; }
  bool operator==(const Matrix&) const = default;

 private:
  DType dtype_;
  int64_t columns_;
  std::vector<std::byte> bytes_;
};

double number_at(View corner) {
  float value = 0;
  widen(corner.data, corner.dtype, {&value, 1});
  return value;
}

enum class Kind { forward, input_gradient, weight_gradient };

struct Shape {
  Kind kind;
  DType dtype;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

struct Operands {
  explicit Operands(const Shape& sizes)
      : shape(sizes),
        left(matrix(shape.rows, shape.depth, shape.kind == Kind::weight_gradient, 1)),
        right(matrix(shape.depth, shape.columns, shape.kind == Kind::forward, 2)),
        bias(matrix(1, shape.columns, false, 3)),
        addend(matrix(shape.rows, shape.columns, false, 4)),
        result(shape.kind == Kind::weight_gradient ? DType::f32 : shape.dtype, shape.rows, shape.columns, 5) {}

  Matrix matrix(int64_t rows, int64_t columns, bool transposed, uint64_t seed) const {
    return {shape.dtype, transposed ? columns : rows, transposed ? rows : columns, seed};
  }

  Product product() {
    const bool forward = shape.kind == Kind::forward;
    return {.left = {left.view(), shape.kind == Kind::weight_gradient},
            .right = {right.view(), forward},
            .result = result.view(),
            .rows = shape.rows,
            .columns = shape.columns,
            .depth = shape.depth,
            .bias = forward ? bias.view() : View{},
            .addend = forward ? addend.view() : View{},
            .accumulates = shape.kind == Kind::weight_gradient};
  }

  Shape shape;
  Matrix left;
  Matrix right;
  Matrix bias;
  Matrix addend;
  Matrix result;
};

// With a thread for each block.
template <typename Unit>
Matrix result_on(BlockGrid grid, Operands operands) {
  struct alignas(kLineBytes) Line {
    std::byte bytes[kLineBytes];
  };
  const auto threads = static_cast<int>(grid.down * grid.across);
  const Product product = operands.product();
  Resources counter({threads}, nullptr);
  blocked_product<Unit>(product, grid, counter);
  std::vector<Line> workspace(counter.bytes_taken() / kLineBytes);
  std::memset(workspace.data(), 0xff, counter.bytes_taken());
  Resources resources({threads}, workspace.front().bytes);
  const ComputeScope scope(threads);
  blocked_product<Unit>(product, grid, resources)();
  return operands.result;
}

// Two tiles by two, as Intel's manual defines TDPBF16PS.
struct ModelTiles {
  static void configure() {}
  static void release() {}

  static void multiply_square(const std::byte* left, const std::byte* right, int64_t steps, float* sums,
                              Lookahead& /*ahead*/) {
    constexpr int64_t kSide = amx::kSquare;
    constexpr int64_t kPart = kSide * amx::kStepDepth;
    std::fill_n(sums, kSide * kSide, 0.0F);
    float a[3 * kPart];
    float b[3 * kPart];
    for (int64_t step = 0; step < steps; ++step) {
      widen(left + step * amx::kStepBytes, DType::bf16, a);
      widen(right + step * amx::kStepBytes, DType::bf16, b);
      for (int64_t i = 0; i < kSide * kSide; ++i) {
        const float* const row = a + i / kSide * amx::kStepDepth;
        const float* const column = b + i % kSide / amx::kTileRows * (kPart / 2) + i % amx::kTileRows * 2;
        float sum = 0;
        for (int64_t k = 0; k < amx::kStepDepth; ++k) {
          const float* const x = row + k;
          const float* const y = column + k / 2 * amx::kStepDepth + k % 2;
          sum += x[0] * y[2 * kPart] + x[0] * y[kPart] + x[kPart] * y[kPart] + x[kPart] * y[0] + x[2 * kPart] * y[0] +
                 x[0] * y[0];
        }
        sums[i] += sum;
      }
    }
  }
};

void expect_near_exact(Operands operands, Matrix result) {
  const Product product = operands.product();
  const double rounding = product.result.dtype == DType::f32 ? 0 : 0x1p-8;
  for (int64_t row = 0; row < product.rows; ++row) {
    for (int64_t column = 0; column < product.columns; ++column) {
      double sum = product.accumulates ? number_at(product.result.at(row, column)) : 0;
      sum += product.bias ? number_at(product.bias.at(0, column)) + number_at(product.addend.at(row, column)) : 0;
      double size = std::fabs(sum);
      for (int64_t i = 0; i < product.depth; ++i) {
        const double term = number_at(product.left.at(row, i)) * number_at(product.right.at(i, column));
        sum += term;
        size += std::fabs(term);
      }
      // Without the smallest parts, the error would be several times as large.
      ASSERT_NEAR(number_at(result.view().at(row, column)), sum, 0x1p-22 * size + rounding * std::fabs(sum))
          << row << ", " << column;
    }
  }
}

TEST(AmxModel, GivesFp32Products) {
  for (const Kind kind : {Kind::forward, Kind::input_gradient, Kind::weight_gradient}) {
    for (const Shape& shape : {Shape{kind, DType::f32, 67, 48, 70}, Shape{kind, DType::f32, 17, 37, 401},
                               Shape{kind, DType::f16, 33, 7, 20}}) {
      SCOPED_TRACE(testing::Message() << static_cast<int>(kind) << " of depth " << shape.depth);
      const Operands operands(shape);
      expect_near_exact(operands, result_on<AmxUnit<ModelTiles>>({1, 1}, operands));
    }
  }
}

constexpr double kLongWait = 60;

void wait_for(const std::atomic<bool>& flag, double seconds) {
  for (const Stopwatch clock; !flag && clock.seconds() < seconds;) {
    std::this_thread::yield();
  }
}

enum class Stall { in_first_slab, in_second_slab };

struct Script {
  Stall stall;
  double patience;
  std::atomic<const void*> owner = nullptr;
  std::atomic<int64_t> owned_rows = 0;
  std::atomic<bool> stalled = false;
  std::atomic<bool> helped = false;
};
Script* script = nullptr;

// The thread with the first block stalls in its first strip of one slab, until the other has taken some of its rows.
template <typename Unit>
struct Stalling : Unit {
  using Unit::Unit;

  void multiply_strip(const Slab& slab, Range rows, View sums, const Terms& terms, Lookahead& ahead) const {
    if (rows.first == 0 && slab.columns.first == 0) {
      script->owner = this;
      script->owned_rows = slab.rows.count;
      if ((slab.depth.first == 0) == (script->stall == Stall::in_first_slab) && !script->stalled.exchange(true)) {
        wait_for(script->helped, script->patience);
      }
    } else if (script->owner != this) {
      wait_for(script->stalled, kLongWait);
      if (slab.columns.first == 0 && rows.first < script->owned_rows) {
        script->helped = true;
      }
    }
    Unit::multiply_strip(slab, rows, sums, terms, ahead);
  }
};

template <typename Unit = VectorUnit>
void expect_same_bits(const Shape& shape, BlockGrid grid, Stall stall, bool can_be_helped = true) {
  SCOPED_TRACE(testing::Message() << static_cast<int>(shape.kind) << " in " << name_of(shape.dtype) << " of depth "
                                  << shape.depth << ", " << grid.across << " across");
  Script course = {stall, can_be_helped ? kLongWait : 0.5};
  script = &course;
  const Operands operands(shape);
  EXPECT_TRUE(result_on<Stalling<Unit>>(grid, operands) == result_on<Unit>({1, 1}, operands));
  EXPECT_EQ(course.helped, can_be_helped);
  script = nullptr;
}

TEST(SlowThread, HasItsRowsTakenAndNoBitChanges) {
  constexpr int64_t kColumns = 2 * kPanelColumns;
  // Side by side, the taker's panels are of other columns; one above the other, they may serve.
  for (const BlockGrid grid : {BlockGrid{2, 1}, BlockGrid{1, 2}}) {
    const int64_t rows = 100 * grid.down;
    for (const DType dtype : {DType::f32, DType::bf16}) {
      expect_same_bits({Kind::forward, dtype, rows, kColumns, 40}, grid, Stall::in_first_slab);
      expect_same_bits({Kind::input_gradient, dtype, rows, kColumns, 390}, grid, Stall::in_first_slab);
      expect_same_bits({Kind::weight_gradient, dtype, rows, kColumns, 260}, grid, Stall::in_second_slab);
      expect_same_bits({Kind::weight_gradient, dtype, rows, kColumns - 1, 130}, grid, Stall::in_first_slab);
    }
    expect_same_bits({Kind::forward, DType::f32, rows, kColumns, 390}, grid, Stall::in_second_slab);
  }
  expect_same_bits<AmxUnit<ModelTiles>>({Kind::forward, DType::f32, 160, 64, 30}, {1, 2}, Stall::in_first_slab);
}

TEST(SlowThread, KeepsRowsWhoseSumsAreInItsScratch) {
  expect_same_bits({Kind::forward, DType::bf16, 200, kPanelColumns, 390}, {2, 1}, Stall::in_second_slab, false);
}

TEST(SharedRows, GiveAwayHalfOfTheWorkAndNoRowThatWasBegun) {
  SharedRows rows;
  EXPECT_EQ(rows.take_half(6, 1).rows.count, 0);
  rows.begin({7, 2, {100, 144}}, 0, true);
  rows.take_strip(48);
  const Remainder taken = rows.take_half(6, 12);
  EXPECT_EQ(std::tuple(taken.block, taken.slab, taken.rows.first, taken.rows.count), std::tuple(7, 2, 196, 48));
  EXPECT_EQ(rows.take_half(6, 25).rows.count, 0);
  EXPECT_EQ(rows.take_strip(100).end(), 196);
  EXPECT_EQ(rows.take_strip(100).first, 196);

  // With many slabs to come, half of the work would be nearly half of all rows.
  rows.begin({7, 0, {0, 144}}, 9, true);
  rows.take_strip(96);
  EXPECT_EQ(rows.take_half(6, 12).rows.first, 96);
}

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
