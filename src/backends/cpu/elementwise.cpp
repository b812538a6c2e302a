#include <algorithm>

#include "backends/cpu/composed.h"
#include "ops/activation.h"
#include "ops/add.h"
#include "ops/dropout.h"
#include "ops/regroup.h"
#include "ops/rope.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

Task add(const Add& /*op*/, const Call& call, Resources& /*resources*/) {
  const View a = view_of(call.inputs[0]);
  const View b = view_of(call.inputs[1]);
  const View sum = view_of(call.outputs[0]);
  const int64_t elements = call.outputs[0].elements();
  return [=] {
    parallel_ranges(elements, 1, [&](int64_t begin, int64_t end) {
      for_each_vector(begin, end,
                      [=](int64_t i, int64_t count) { store(load(a, i, count) + load(b, i, count), sum, i, count); });
    });
  };
}

// A function and its derivative at one point. The compiler drops the derivative where it is not used.
struct Curve {
  Floats value;
  Floats slope;
};

// x sigmoid(u), where u is a function of x with the derivative `du`.
HWY_INLINE Curve sigmoid_gated(Floats x, Floats minus_u, Floats du) {
  // At the limit the odds are still finite, and their inverse is denormal, which a ComputeScope makes 0.
  const Floats odds_against = exponential(hn::Min(minus_u, splat(88)));
  const Floats sigmoid = splat(1) / (splat(1) + odds_against);
  const Floats value = x * sigmoid;
  // As 1 - sigmoid, the second factor would cancel.
  return {value, hn::MulAdd(value * (odds_against * sigmoid), du, sigmoid)};
}

// x P(X < x) for a standard normal X. The tail is the Chebyshev fit of erfc from Numerical Recipes (section 6.2),
// whose relative error is under 1.2e-7 everywhere.
HWY_INLINE Curve exact_gelu(Floats x) {
  const Floats t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.35355339F), splat(1));
  Floats fit = splat(0.17087277F);
#pragma GCC unroll 9
  for (const float coefficient : {-0.82215223F, 1.48851587F, -1.13520398F, 0.27886807F, -0.18628806F, 0.09678418F,
                                  0.37409196F, 1.00002368F, -1.26551223F}) {
    fit = hn::MulAdd(fit, t, splat(coefficient));
  }
  const Floats bell = exponential(splat(-0.5F) * x * x);
  const Floats tail = splat(0.5F) * t * bell * exponential(fit);
  const Floats below = hn::IfThenElse(hn::Lt(x, splat(0)), tail, splat(1) - tail);
  return {x * below, hn::MulAdd(x * bell, splat(0.39894228F), below)};
}

// Near 0, where 1 - e^(-2 |x|) would cancel, it is the Taylor series, whose next term is under 6e-8 of the sum.
HWY_INLINE Curve hyperbolic_tangent(Floats x) {
  const Floats decay = exponential(splat(-2) * hn::Abs(x));
  const Floats share = splat(1) / (splat(1) + decay);
  Floats series = splat(62.0F / 2835);
#pragma GCC unroll 4
  for (const float coefficient : {-17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F}) {
    series = hn::MulAdd(series, x * x, splat(coefficient));
  }
  const auto is_small = hn::Lt(hn::Abs(x), splat(0.3F));
  return {hn::IfThenElse(is_small, x * series, hn::CopySign((splat(1) - decay) * share, x)),
          splat(4) * decay * share * share};
}

HWY_INLINE Curve activate(ActivationKind kind, Floats x) {
  switch (kind) {
    case ActivationKind::gelu_tanh: {
      // (1 + tanh(z)) / 2 = sigmoid(2 z), with z = sqrt(2 / pi) (x + 0.044715 x^3).
      constexpr float kLinear = 1.5957691216F;
      constexpr float kCubic = kLinear * 0.044715F;
      const Floats square = x * x;
      return sigmoid_gated(x, x * hn::MulAdd(square, splat(-kCubic), splat(-kLinear)),
                           hn::MulAdd(square, splat(3 * kCubic), splat(kLinear)));
    }
    case ActivationKind::gelu_erf:
      return exact_gelu(x);
    case ActivationKind::silu:
      return sigmoid_gated(x, hn::Neg(x), splat(1));
    case ActivationKind::tanh:
      return hyperbolic_tangent(x);
    case ActivationKind::relu:
      break;
  }
  const auto off = hn::Le(x, splat(0));
  return {hn::IfThenZeroElse(off, x), hn::IfThenZeroElse(off, splat(1))};
}

HWY_FLATTEN void activation_row(ActivationKind kind, bool gated, View x, View y) {
  const int64_t width = y.stride;
  const auto of_row = [=](View in, View out) {
    for_each_vector(0, width, [=](int64_t i, int64_t count) {
      const Floats value = activate(kind, load(in, i, count)).value;
      store(gated ? value * load(in, width + i, count) : value, out, i, count);
    });
  };
  with_fp32_known(of_row, x, y);
}

Task activation(const Activation& op, const Call& call, Resources& /*resources*/) {
  const View x = view_of(call.inputs[0]);
  const View y = view_of(call.outputs[0]);
  const int64_t rows = call.outputs[0].rows;
  const int64_t width = call.outputs[0].columns;
  return [=, kind = op.kind, gated = op.gated] {
    parallel_rows(rows, width, [&](int64_t row) { activation_row(kind, gated, x.at(row), y.at(row)); });
  };
}

// `sums` is optional, and gains the result.
HWY_FLATTEN void activation_backward_row(ActivationKind kind, bool gated, View dy, View x, View dx, View sums) {
  const int64_t width = dy.stride;
  const auto of_row = [=](View incoming, View in, View out, View totals) {
    for_each_vector(0, width, [=](int64_t i, int64_t count) {
      const Curve curve = activate(kind, load(in, i, count));
      Floats gradient = load(incoming, i, count);
      if (gated) {
        store(gradient * curve.value, out, width + i, count);
        gradient = gradient * load(in, width + i, count);
      }
      gradient = gradient * curve.slope;
      store(gradient, out, i, count);
      if (totals) {
        accumulate(gradient, totals, i, count);
      }
    });
  };
  with_fp32_known(of_row, dy, x, dx, sums);
}

Task activation_backward(const ActivationBackward& op, const Call& call, Resources& resources) {
  const View dy = view_of(call.inputs[ActivationBackward::dy]);
  const View x = view_of(call.inputs[ActivationBackward::x]);
  const View dx = view_of(call.outputs[0]);
  const int64_t rows = call.outputs[0].rows;
  const int64_t width = call.inputs[ActivationBackward::dy].columns;
  const auto of_row = [=, kind = op.kind, gated = op.gated](int64_t row, View sums) {
    activation_backward_row(kind, gated, dy.at(row), x.at(row), dx.at(row), sums);
  };
  if (call.updates.empty()) {
    return [=] { parallel_rows(rows, width, [&](int64_t row) { of_row(row, {}); }); };
  }
  const View bias_gradient = view_of(call.updates[0]);
  const RowSums totals(rows, width, resources);
  return [=] {
    totals.gather(of_row);
    totals.add_to(bias_gradient, 0, width);
  };
}

constexpr int64_t kRandomBlocks = 256;

// A plain loop, which the compiler turns into vector code, so that the generator is written only once.
HWY_NOINLINE HWY_FLATTEN void fill_factors(DropoutMask mask, Controls controls, uint64_t first_block, float* factors) {
  for (int64_t number = 0; number < kRandomBlocks; ++number) {
    const RandomBlock block = mask.block(controls, first_block + number);
    for (int word = 0; word < 4; ++word) {
      factors[4 * number + word] = mask.keeps(block.word[word]) ? mask.scale : 0;
    }
  }
}

Task dropout(const Dropout& op, const Call& call, Resources& /*resources*/) {
  const View x = view_of(call.inputs[Dropout::x]);
  const View y = view_of(call.outputs[0]);
  const auto* controls = call.inputs[Dropout::controls].as<const Controls>();
  const int64_t elements = call.outputs[0].elements();
  const DropoutMask mask = op.mask(call.layer);
  return [=] {
    const int64_t first = (controls->first_row + mask.first_row) * x.stride;
    parallel_ranges(elements, 1, [&](int64_t begin, int64_t end) {
      // Whole vectors, and fewer than there are factors, since the range may start inside a block.
      constexpr int64_t kStretch = 4 * kRandomBlocks - kLineFloats;
      float factors[4 * kRandomBlocks];
      for (int64_t start = begin; start < end; start += kStretch) {
        fill_factors(mask, *controls, (first + start) / 4, factors);
        const int64_t skipped = (first + start) % 4;
        for_each_vector(start, std::min(end, start + kStretch), [&](int64_t i, int64_t count) {
          const Floats factor = load(factors + skipped + (i - start));
          store(hn::IfThenZeroElse(hn::Eq(factor, splat(0)), load(x, i, count) * factor), y, i, count);
        });
      }
    });
  };
}

Task rope(const Rope& op, const Call& call, Resources& resources) {
  const View x = view_of(call.inputs[Rope::qkv]);
  const View y = view_of(call.outputs[0]);
  const View table = view_of(call.inputs[Rope::table]);
  const auto* positions = call.inputs[Rope::positions].as<const int32_t>();
  const int64_t rows = call.outputs[0].rows;
  const Heads heads = op.heads;
  const float direction = op.inverse ? -1 : 1;
  const Task task = [=] {
    const int64_t half = heads.size / 2;
    const int64_t turned = heads.query_width() + heads.key_width();
    parallel_rows(rows, heads.width(), [&](int64_t row) {
      const View in = x.at(row);
      const View out = y.at(row);
      const View angles = table.at(positions[row]);
      for_each_vector(0, half, [=](int64_t i, int64_t count) {
        const Floats cosine = load(angles, i, count);
        const Floats sine = load(angles, half + i, count) * splat(direction);
        for (int64_t column = i; column < turned; column += heads.size) {
          const Floats a = load(in, column, count);
          const Floats b = load(in, column + half, count);
          store(hn::NegMulAdd(b, sine, a * cosine), out, column, count);
          store(hn::MulAdd(a, sine, b * cosine), out, column + half, count);
        }
      });
      if (in.data != out.data) {
        copy_row(in.at(0, turned), out.at(0, turned), heads.key_width());
      }
    });
  };
  return then_greatest(task, call.outputs[Rope::y], call.outputs[Rope::greatest], resources);
}

Task regroup_blocks(const Regroup& op, const Call& call, Resources& /*resources*/) {
  const View x = view_of(call.inputs[Regroup::x]);
  const View y = view_of(call.outputs[0]);
  const int64_t part_rows = call.outputs[0].rows / op.to.parts;
  const int64_t width = call.outputs[0].columns / op.to.blocks;
  // For each block of the output, the elements of x at which its sources start.
  std::vector<std::vector<int64_t>> corners;
  for (const std::vector<int64_t>& sources : op.sources) {
    corners.emplace_back();
    for (const int64_t source : sources) {
      corners.back().push_back(source / op.from.blocks * part_rows * x.stride + source % op.from.blocks * width);
    }
  }
  return [=, to = op.to] {
    parallel_rows(to.parts * part_rows, y.stride, [&](int64_t row) {
      const View in = x.at(row % part_rows);
      for (int64_t block = 0; block < to.blocks; ++block) {
        const std::vector<int64_t>& sources = corners[row / part_rows * to.blocks + block];
        const View out = y.at(row, block * width);
        if (sources.empty()) {
          clear_row(out, width);
          continue;
        }
        for_each_vector(0, width, [&](int64_t i, int64_t count) {
          Floats sum = load(in, sources[0] + i, count);
          for (size_t term = 1; term < sources.size(); ++term) {
            sum = sum + load(in, sources[term] + i, count);
          }
          store(sum, out, i, count);
        });
      }
    });
  };
}

void add_elementwise(KernelTable& table) {
  table.add(add);
  table.add(activation);
  table.add(activation_backward);
  table.add(dropout);
  table.add(rope);
  table.add(regroup_blocks);
}

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

HWY_EXPORT(add_elementwise);

void add_elementwise_kernels(KernelTable& table) {
  HWY_DYNAMIC_DISPATCH(add_elementwise)(table);
}

}  // namespace stoker::cpu
#endif
