#include <cmath>

#include "backends/cpu/composed.h"
#include "ops/head_norm.h"
#include "ops/norm.h"
#include "ops/rope.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/norm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

struct RowStatistics {
  float mean;
  float scale;
};

// Of term(index, count) over a row's vectors. Two chains, since each addition waits for the one before.
template <typename Term>
float sum_over(int64_t width, const Term& term) {
  Floats even = splat(0);
  Floats odd = splat(0);
  const int64_t paired = width / (2 * kLanes) * (2 * kLanes);
  for (int64_t i = 0; i < paired; i += 2 * kLanes) {
    even = even + term(i, kLanes);
    odd = odd + term(i + kLanes, kLanes);
  }
  for_each_vector(paired, width, [&](int64_t i, int64_t count) { even = even + term(i, count); });
  return sum_of(even + odd);
}

// The variance is taken about the mean in a second pass: the mean square less the squared mean would cancel.
HWY_FLATTEN RowStatistics measure_row(View row, int64_t width, NormKind kind, float eps) {
  const auto value = [&](int64_t i, int64_t count) { return load(row, i, count); };
  const float mean = kind == NormKind::layer ? sum_over(width, value) / static_cast<float>(width) : 0;
  const float squares = sum_over(width, [&](int64_t i, int64_t count) {
    const Floats centred = first_lanes(value(i, count) - splat(mean), count);
    return centred * centred;
  });
  return {mean, 1 / std::sqrt(squares / static_cast<float>(width) + eps)};
}

HWY_INLINE Floats standardize(Floats value, RowStatistics statistics) {
  return (value - splat(statistics.mean)) * splat(statistics.scale);
}

HWY_FLATTEN void normalize_row(View row, RowStatistics statistics, View weight, View bias, View y, int64_t width) {
  for_each_vector(0, width, [&](int64_t i, int64_t count) {
    const Floats shift = bias ? load(bias, i, count) : splat(0);
    store(hn::MulAdd(standardize(load(row, i, count), statistics), load(weight, i, count), shift), y, i, count);
  });
}

// All but x and the weight are optional. With a residual, `s` gets the sum; without one it is x.
struct Forward {
  View x;
  View residual;
  View s;
  View weight;
  View bias;
  View y;
};

// A pass at a time over a few rows, so that no row waits for its own square root.
void normalize_rows(Forward pass, int64_t begin, int64_t end, RowStatistics* statistics, NormKind kind, float eps) {
  const int64_t width = pass.x.stride;
  if (pass.residual) {
    for_each_vector(begin * width, end * width, [&](int64_t i, int64_t count) {
      store(load(pass.x, i, count) + load(pass.residual, i, count), pass.s, i, count);
    });
  }
  for (int64_t row = begin; row < end; ++row) {
    statistics[row] = measure_row(pass.s.at(row), width, kind, eps);
  }
  for (int64_t row = begin; pass.y && row < end; ++row) {
    normalize_row(pass.s.at(row), statistics[row], pass.weight, pass.bias, pass.y.at(row), width);
  }
}

// The backward pass of one row. `addend` and `bias_sums` are optional.
struct RowBackward {
  View dy;
  View s;
  View weight;
  View addend;
  View ds;
  View weight_sums;
  View bias_sums;
};

// With n the standardized row and g = dy x weight:  ds = scale (g - mean(g) - n mean(g n)).
// An RMS norm has no mean(g) term, since it subtracts no mean.
void find_row_gradients(RowBackward row, RowStatistics statistics, int64_t width, NormKind kind) {
  Floats sum = splat(0);
  Floats projection = splat(0);
  for_each_vector(0, width, [&](int64_t i, int64_t count) {
    const Floats dy = load(row.dy, i, count);
    const Floats normal = standardize(load(row.s, i, count), statistics);
    const Floats gradient = dy * load(row.weight, i, count);
    sum = sum + gradient;
    projection = hn::MulAdd(gradient, normal, projection);
    accumulate(dy * normal, row.weight_sums, i, count);
    if (row.bias_sums) {
      accumulate(dy, row.bias_sums, i, count);
    }
  });
  const Floats mean = splat(kind == NormKind::layer ? sum_of(sum) / static_cast<float>(width) : 0);
  const Floats mean_projection = splat(sum_of(projection) / static_cast<float>(width));
  for_each_vector(0, width, [&](int64_t i, int64_t count) {
    const Floats normal = standardize(load(row.s, i, count), statistics);
    const Floats centred = load(row.dy, i, count) * load(row.weight, i, count) - mean;
    const Floats addend = row.addend ? load(row.addend, i, count) : splat(0);
    store(hn::MulAdd(hn::NegMulAdd(normal, mean_projection, centred), splat(statistics.scale), addend), row.ds, i,
          count);
  });
}

HWY_FLATTEN void backward_row(const RowBackward& row, RowStatistics statistics, int64_t width, NormKind kind) {
  with_fp32_known([&](auto... views) { find_row_gradients({views...}, statistics, width, kind); }, row.dy, row.s,
                  row.weight, row.addend, row.ds, row.weight_sums, row.bias_sums);
}

Task norm(const Norm& op, const Call& call, Resources& resources) {
  const bool only_for_greatest = op.finds_greatest && !op.writes_y;
  const Tensor result = only_for_greatest ? take_tensor(call.inputs[Norm::x], resources) : call.outputs[Norm::y];
  const View x = view_of(call.inputs[Norm::x]);
  const View weight = view_of(call.inputs[Norm::weight]);
  const View bias = view_of(call.inputs[Norm::bias]);
  const View residual = view_of(call.inputs[Norm::residual]);
  const View y = view_of(result);
  const View s = residual ? view_of(call.outputs[Norm::sum]) : x;
  auto* statistics = call.outputs[Norm::statistics].as<RowStatistics>();
  const int64_t rows = call.inputs[Norm::x].rows;
  const int64_t width = call.inputs[Norm::x].columns;
  const Task task = [=, kind = op.kind, eps = op.eps] {
    parallel_ranges(rows, width, [&](int64_t begin, int64_t end) {
      const auto normalize = [=](auto... views) { normalize_rows({views...}, begin, end, statistics, kind, eps); };
      with_fp32_known(normalize, x, residual, s, weight, bias, y);
    });
  };
  return then_greatest(task, result, call.outputs[Norm::greatest], resources);
}

Task norm_backward(const NormBackward& op, const Call& call, Resources& resources) {
  const View dy = view_of(call.inputs[NormBackward::dy]);
  const View s = view_of(call.inputs[NormBackward::s]);
  const View weight = view_of(call.inputs[NormBackward::weight]);
  const View addend = view_of(call.inputs[NormBackward::addend]);
  const View ds = view_of(call.outputs[0]);
  const View weight_gradient = view_of(call.updates[NormBackward::weight_gradient]);
  const View bias_gradient = view_of(call.updates[NormBackward::bias_gradient]);
  const View addend_sums = view_of(call.updates[NormBackward::addend_sums]);
  const auto* statistics = call.inputs[NormBackward::statistics].as<const RowStatistics>();
  const int64_t width = call.outputs[0].columns;
  const RowSums gradients(call.outputs[0].rows, (addend_sums ? 3 : 2) * width, resources);
  const Task task = [=, kind = op.kind] {
    gradients.gather([&](int64_t row, View sums) {
      if (addend_sums) {
        add_row(addend.at(row), sums.at(0, 2 * width), width);
      }
      const View bias_sums = bias_gradient ? sums.at(0, width) : View{};
      backward_row({dy.at(row), s.at(row), weight, addend.at(row), ds.at(row), sums, bias_sums}, statistics[row], width,
                   kind);
    });
    gradients.add_to(weight_gradient, 0, width);
    gradients.add_to(bias_gradient, width, width);
    gradients.add_to(addend_sums, 2 * width, width);
  };
  return then_greatest(task, call.outputs[NormBackward::ds], call.outputs[NormBackward::greatest], resources);
}

// Empty without a table.
Task turning(const Rope& rope, const std::vector<Tensor>& inputs, const Tensor& y, Resources& resources) {
  return inputs[Rope::table].present() ? task_of(add_elementwise_kernels, rope, {inputs, {y, {}}}, resources) : Task();
}

Task head_norm(const HeadNorm& op, const Call& call, Resources& resources) {
  const View x = view_of(call.inputs[HeadNorm::qkv]);
  const View query_weight = view_of(call.inputs[HeadNorm::query_weight]);
  const View key_weight = view_of(call.inputs[HeadNorm::key_weight]);
  const View y = view_of(call.outputs[HeadNorm::y]);
  auto* scales = call.outputs[HeadNorm::scales].as<float>();
  const int64_t rows = call.inputs[HeadNorm::qkv].rows;
  const Task normalize = [=, heads = op.heads, eps = op.eps] {
    const int64_t normed = heads.queries + heads.key_values;
    parallel_rows(rows, heads.width(), [&](int64_t row) {
      for (int64_t head = 0; head < normed; ++head) {
        const View in = x.at(row, head * heads.size);
        const View weight = head < heads.queries ? query_weight : key_weight;
        const RowStatistics statistics = measure_row(in, heads.size, NormKind::rms, eps);
        scales[row * normed + head] = statistics.scale;
        normalize_row(in, statistics, weight, {}, y.at(row, head * heads.size), heads.size);
      }
      copy_row(x.at(row, normed * heads.size), y.at(row, normed * heads.size), heads.key_width());
    });
  };
  const Tensor& result = call.outputs[HeadNorm::y];
  return in_turn(normalize,
                 turning(Rope(op.heads, false),
                         {result, call.inputs[HeadNorm::positions], call.inputs[HeadNorm::table]}, result, resources));
}

Task head_norm_backward(const HeadNormBackward& op, const Call& call, Resources& resources) {
  using In = HeadNormBackward::In;
  const Tensor& result = call.outputs[HeadNormBackward::dqkv];
  const Task turn_back =
      turning(Rope(op.heads, true), {call.inputs[In::dy], call.inputs[In::positions], call.inputs[In::table]}, result,
              resources);
  const View dy = view_of(turn_back ? result : call.inputs[In::dy]);
  const View x = view_of(call.inputs[HeadNormBackward::qkv]);
  const View query_weight = view_of(call.inputs[HeadNormBackward::query_weight]);
  const View key_weight = view_of(call.inputs[HeadNormBackward::key_weight]);
  const View dx = view_of(result);
  const View query_gradient = view_of(call.updates[HeadNormBackward::query_weight_gradient]);
  const View key_gradient = view_of(call.updates[HeadNormBackward::key_weight_gradient]);
  const auto* scales = call.inputs[HeadNormBackward::scales].as<const float>();
  const Heads heads = op.heads;
  const RowSums gradients(call.outputs[0].rows, 2 * heads.size, resources);
  const Task task = [=] {
    const int64_t normed = heads.queries + heads.key_values;
    gradients.gather([&](int64_t row, View sums) {
      for (int64_t head = 0; head < normed; ++head) {
        const bool is_query = head < heads.queries;
        const int64_t column = head * heads.size;
        backward_row({.dy = dy.at(row, column),
                      .s = x.at(row, column),
                      .weight = is_query ? query_weight : key_weight,
                      .ds = dx.at(row, column),
                      .weight_sums = sums.at(0, is_query ? 0 : heads.size)},
                     {0, scales[row * normed + head]}, heads.size, NormKind::rms);
      }
      if (dy.data != dx.data) {
        copy_row(dy.at(row, normed * heads.size), dx.at(row, normed * heads.size), heads.key_width());
      }
    });
    gradients.add_to(query_gradient, 0, heads.size);
    gradients.add_to(key_gradient, heads.size, heads.size);
  };
  return then_greatest(in_turn(turn_back, task), result, call.outputs[HeadNormBackward::greatest], resources);
}

void add_norm(KernelTable& table) {
  table.add(norm);
  table.add(norm_backward);
  table.add(head_norm);
  table.add(head_norm_backward);
}

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

HWY_EXPORT(add_norm);

void add_norm_kernels(KernelTable& table) {
  HWY_DYNAMIC_DISPATCH(add_norm)(table);
}

}  // namespace stoker::cpu
#endif
