// Indices past 2^31 and 2^32. An op runs on one unit of data, and again on millions of units, all zero but the last.
// The last must give the same bits. The tensors are sparse, and only the blocks at the ends of each grid run.

#include <algorithm>
#include <array>
#include <set>
#include <utility>
#include <vector>

#include "check/check.h"
#include "cuda_host/bench.h"
#include "cuda_host/fixture.h"
#include "ops/activation.h"
#include "ops/adamw.h"
#include "ops/add.h"
#include "ops/attention.h"
#include "ops/coded_weights.h"
#include "ops/cross_entropy.h"
#include "ops/dispatch.h"
#include "ops/dropout.h"
#include "ops/embedding.h"
#include "ops/grouped_linear.h"
#include "ops/head_norm.h"
#include "ops/linear.h"
#include "ops/low_rank.h"
#include "ops/muon.h"
#include "ops/norm.h"
#include "ops/quantize.h"
#include "ops/regroup.h"
#include "ops/rope.h"

namespace stoker::cuda_host {
namespace {

using Bytes = std::vector<std::byte>;
using LargeTensors = OnStandIn;

// 3 x 2^20 units of 4,096 elements. Every grid divides that evenly, so that its last blocks take the last unit.
constexpr int64_t kManyUnits = int64_t{3} << 20;
constexpr int64_t kUnit = 4096;

struct Operand {
  TensorType type;
  Bytes content;  // of its end; arbitrary numbers if empty
};

struct Problem {
  std::shared_ptr<const Op> op;
  std::vector<Operand> inputs;
  std::vector<Operand> updates;
  bool compare_updates = true;  // false where they are summed by blocks that do not run
};

Operand bf16(int64_t rows, int64_t columns) {
  return {{DType::bf16, rows, columns}};
}

Operand f32(int64_t rows, int64_t columns) {
  return {{DType::f32, rows, columns}};
}

template <typename T>
Operand ending_in(TensorType type, T value) {
  const auto bytes = std::as_bytes(std::span(&value, 1));
  return {type, Bytes(bytes.begin(), bytes.end())};
}

Operand indices(int64_t rows, int64_t last) {
  return ending_in({DType::i32, rows, 1}, static_cast<int32_t>(last));
}

template <typename Record>
Operand record(Record value) {
  return ending_in(record_type<Record>(), value);
}

template <typename SomeOp>
Problem problem(SomeOp op, std::vector<Operand> inputs, std::vector<Operand> updates = {},
                bool compare_updates = true) {
  return {std::make_shared<SomeOp>(std::move(op)), std::move(inputs), std::move(updates), compare_updates};
}

Quantize quantize_one_way(Precision precision, bool transposed) {
  Quantize op({precision});
  op.upright = !transposed;
  op.transposed = transposed;
  return op;
}

template <typename SomeOp>
SomeOp of_swiglu_gradient(SomeOp op) {
  op.recipe = {Recipe::Kind::activation_gradient, ActivationKind::silu, true};
  return op;
}

std::vector<Problem> problems(int64_t n) {
  const Operand rows = bf16(n, kUnit);
  const Operand weight = bf16(1, kUnit);
  const Operand bucket = f32(1, n * kUnit);
  const Heads heads{16, 8, 128};
  const Operand head_weight = bf16(1, heads.size);
  const AttentionSpec spec{{2, 1, 64}, 16, 0, 0.125F};
  const Operand qkv = bf16(16 * n, 256);
  const Operand mixed = bf16(16 * n, 128);
  const Operand controls = record(Controls{.learning_rate = 0.5F});
  const Operand status = record(Status{.squared_norm = 4});
  const Operand halves = bf16(1, n * kUnit);
  const Operand levels = {{DType::u8, 1, n * kUnit}};
  const Operand level_scales = f32(1, n * kUnit / kStateBlock);
  const RoundingSite site = {"bucket", (kManyUnits - n) * kUnit};
  const Operand one = f32(1, 1);
  const CodedRow coded = {WeightCode::nf4, {0, kUnit}};
  const Operand probabilities = f32(4 * n, kMaxExperts);
  const Operand choices = indices(4 * n, kMaxExperts - 1);
  const Operand last_route = indices(n, n - 1);
  return {
      problem(Add(), {rows, rows}),
      problem(Dropout(0.5F, "site"), {rows, record(Controls{.first_row = kManyUnits - n})}),
      problem(Activation(ActivationKind::silu, true), {rows}),
      problem(ActivationBackward(ActivationKind::silu, true), {bf16(n, kUnit / 2), rows}),
      problem(ActivationBackward(ActivationKind::relu, false), {bf16(16 * n, 256), bf16(16 * n, 256)}, {f32(1, 256)}),
      problem(Norm(NormKind::layer, 1e-5F), {rows, weight, weight, rows}),
      problem(NormBackward(NormKind::rms), {rows, rows, weight, f32(n, 2), rows}, {f32(1, kUnit), {}, f32(1, kUnit)},
              false),
      problem(Rope(heads, false), {rows, indices(n, 1), f32(2, heads.size)}),
      problem(HeadNorm(heads, 1e-5F), {rows, head_weight, head_weight, indices(n, 1), f32(2, heads.size)}),
      problem(HeadNormBackward(heads),
              {rows, rows, head_weight, head_weight, f32(n, 24), indices(n, 1), f32(2, heads.size)},
              {f32(1, heads.size), f32(1, heads.size)}),
      problem(Embedding(), {bf16(2, kUnit), indices(n, 1), {}}),
      problem(Embedding(), {rows, indices(1, n - 1), {}}),
      problem(EmbeddingBackward(), {weight, indices(1, n - 1), indices(1, 0)}, {f32(n, kUnit)}),
      problem(Regroup({1, 2}, {1, 2}, {{1}, {0}}), {rows, ending_in(f32(2, 1).type, std::array{1.0F, 0.0F})}),
      problem(SoftmaxStatistics(kUnit - 1), {rows, indices(n, 7)}),
      problem(CrossEntropyGradient(kUnit - 1), {rows, f32(n, 2), indices(n, 7), f32(n, 1)}),
      problem(Attention(spec), {qkv, {}}),
      problem(AttentionBackward(spec), {mixed, qkv, mixed, f32(2 * n, 16), {}}),
      problem(CachedAttention({spec.heads, 32 * n, 8, spec.scale}), {bf16(1, 256), indices(1, 32 * n - 1)},
              {bf16(32 * n, 128)}),
      // Odd widths, which take our own matmul.
      problem(Linear(), {bf16(64 * n, 63), bf16(61, 63), bf16(1, 61), bf16(64 * n, 61)}),
      problem(LinearInputGradient(), {bf16(64 * n, 61), bf16(61, 63)}),
      problem(LinearWeightGradient(), {bf16(1, 64 * n), bf16(1, 63)}, {f32(64 * n, 63)}),
      problem(BiasGradient(), {bf16(16 * n, 256)}, {f32(1, 256)}),
      problem(SquaredNorm(), {bucket}, {record(Status{})}),
      problem(AdamW({}, n * kUnit - 100), {controls, status}, {bucket, bucket, bucket, bucket, halves}),
      problem(CompactAdamW({}, n * kUnit - kStateBlock, site), {controls, status},
              {halves, bucket, halves, {}, levels, level_scales}),
      problem(MuonMomentum(0.9, 1, DType::bf16, site), {controls, status}, {bucket, levels, level_scales}),
      problem(MuonStep(0.1F, site), {controls, status, halves}, {bucket, halves}),
      problem(BlockDiagonal({n, {{0, n}}, 2}), {rows}),
      problem(GatherDiagonal({n, {{0, n}}, 2}), {f32(n, kUnit)}, {f32(n, kUnit)}),
      problem(DecodeWeights(coded, DType::bf16),
              {{{DType::u8, n, coded.bytes()}, Bytes(coded.bytes(), std::byte{61})}}),
      problem(Route(2), {bf16(4 * n, kMaxExperts), {}}),
      problem(CountRoutes({n, 2048}), {indices(2048 * n, 1), f32(2048 * n, 2), f32(2048 * n, 1)}),
      problem(Gate({.normalized = false}), {probabilities, choices, {}, {}, {}}),
      problem(GateBackward({.normalized = false}, DType::bf16), {f32(4 * n, 1), probabilities, choices, {}, {}}),
      problem(Dispatch(), {rows, last_route, last_route}),
      problem(Combine(), {rows, last_route, last_route, f32(n, 1), rows}),
      problem(CombineBackward(), {rows, rows, last_route, last_route, f32(n, 1)}),
      problem(GroupedLinear(), {bf16(128 * n, 32), bf16(32, 32), indices(2, 128 * n)}),
      problem(GroupedInputGradient(), {bf16(64 * n, 61), bf16(61, 63), indices(2, 64 * n)}),
      problem(GroupedWeightGradient(), {bf16(1, 128 * n), bf16(1, 32), indices(2, 1)}, {f32(128 * n, 32)}),
      problem(Greatest(), {rows}),
      problem(of_swiglu_gradient(Greatest()), {rows, bf16(n, kUnit / 2), {}, {}, {}}),
      problem(of_swiglu_gradient(quantize_one_way(Precision::mxfp8, false)),
              {bf16(128 * n, 128), {}, {}, bf16(128 * n, 64), {}, {}, {}}),
      problem(of_swiglu_gradient(quantize_one_way(Precision::fp8, false)),
              {bf16(128 * n, 128), one, {}, bf16(128 * n, 64), {}, {}, {}}),
      problem(quantize_one_way(Precision::mxfp8, false), {bf16(128 * n, 128), {}, {}}),
      problem(quantize_one_way(Precision::fp8, true), {bf16(1, 64 * n), one, {}}),
      problem(ScaledProduct({Precision::fp8}, {Precision::fp8}, 64),
              {{{DType::u8, 64 * n, 64}}, {}, one, {{DType::u8, 61, 64}}, {}, one, {}, {}}),
  };
}

// Sixteenths from 1 to 16, whose sums are exact in any order.
Bytes arbitrary_numbers(const TensorType& type, uint32_t state) {
  std::vector<float> values(type.elements());
  for (float& value : values) {
    state = state * 1664525 + 1013904223;
    value = static_cast<float>((state >> 28) + 1) / 16;
  }
  Bytes bytes(type.bytes());
  narrow(values, type.dtype, bytes.data());
  return bytes;
}

// The end of each result of `actual`, for as long as that result is in `unit`.
std::vector<Bytes> ends_of_results(Bench bench, const Problem& actual, const Problem& unit) {
  Call call;
  call.op = actual.op.get();
  uint32_t seed = 0;
  const auto place = [&](const Operand& operand, const Operand& small) {
    const Tensor tensor = bench.tensor(operand.type);
    if (tensor.present()) {
      const Bytes end = operand.content.empty() ? arbitrary_numbers(small.type, ++seed) : operand.content;
      bench->write(tensor.data + tensor.bytes() - end.size(), end.data(), std::ssize(end));
    }
    return tensor;
  };
  Signature small;
  for (size_t i = 0; i < actual.inputs.size(); ++i) {
    call.inputs.push_back(place(actual.inputs[i], unit.inputs[i]));
    small.inputs.push_back(unit.inputs[i].type);
  }
  for (size_t i = 0; i < actual.updates.size(); ++i) {
    call.updates.push_back(place(actual.updates[i], unit.updates[i]));
    small.updates.push_back(unit.updates[i].type);
  }
  small.outputs = unit.op->output_types(small.inputs, small.updates);
  for (const TensorType& type : call.op->output_types(call.signature().inputs, call.signature().updates)) {
    call.outputs.push_back(bench.tensor(type));
  }
  // This may run a trial, which needs all its blocks.
  const uint64_t end_blocks = std::exchange(settings().end_blocks, 0);
  const int64_t workspace_bytes = bench->workspace_bytes(*call.op, call.signature());
  settings().end_blocks = end_blocks;
  call.workspace = {bench.tensor({DType::u8, 1, workspace_bytes}).data, static_cast<size_t>(workspace_bytes)};
  const auto executable = bench->build({call});
  executable->launch();
  bench->synchronize();

  std::vector<Bytes> ends;
  const auto read_ends = [&](const std::vector<Tensor>& tensors, const Types& small_types) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      Bytes& end = ends.emplace_back(small_types[i].bytes());
      bench->read(end.data(), tensors[i].data + tensors[i].bytes() - end.size(), std::ssize(end));
    }
  };
  read_ends(call.outputs, small.outputs);
  if (actual.compare_updates) {
    read_ends(call.updates, small.updates);
  }
  return ends;
}

TEST_F(LargeTensors, KernelsReachPastFourBillionElements) {
  settings().card.memory_bytes = int64_t{1} << 40;
  settings().multiprocessors = 8192;
  const std::vector<Problem> small = problems(1);
  const std::vector<Problem> large = problems(kManyUnits);
  // By NVIDIA's libraries, with a number or two for each row, or only as large as a layer's width squared.
  std::set<std::string> covered = {"clear",        "copy",           "collective",  "sum_loss",    "merge_statistics",
                                   "inverse_norm", "shift_diagonal", "sort_routes", "sum_balance", "check_capacity"};
  covered.emplace("count_correct");  // one block, which would have to walk all those rows
  for (size_t i = 0; i < small.size(); ++i) {
    settings().end_blocks = 0;
    const std::vector<Bytes> expected = ends_of_results(Bench(open()), small[i], small[i]);
    // Enough for all the blocks that add up 256 columns of partial sums.
    settings().end_blocks = 16;
    EXPECT_TRUE(ends_of_results(Bench(open()), large[i], small[i]) == expected) << i << ": " << small[i].op->name();
    EXPECT_TRUE(std::ranges::any_of(expected, [](const Bytes& end) { return end != Bytes(end.size()); })) << i;
    covered.emplace(small[i].op->name());
  }
  for (const std::string& op : checked_ops()) {
    EXPECT_TRUE(covered.contains(op)) << op << " has no problem here";
  }
}

}  // namespace
}  // namespace stoker::cuda_host
