#include "ops/linear.h"

#include "backends/cpu/onednn_product.h"
#include "backends/cpu/rounded_factors.h"
#include "ops/quantize.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/linear.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/blocked_product.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

Task product_task(const Product& product, Resources& resources) {
  if (product.rows <= kFewRows && product.right.transposed && !product.accumulates) {
    return [=] { multiply_few_rows(product); };
  }
  if (resources.multiplies_bf16() && product.left.matrix.dtype == DType::bf16) {
    if (Task task = onednn_product(product, resources)) {
      return task;
    }
  }
  return with_best_unit(product, resources, [&]<typename Unit>(std::type_identity<Unit> /*unit*/) {
    return blocked_product<Unit>(product, choose_grid<Unit>(product, resources.threads()), resources);
  });
}

Task product_of_copies(Product product, const FactorCopy& left, const FactorCopy& right, Resources& resources) {
  product.left = left.factor;
  product.right = right.factor;
  return [=, multiply = product_task(product, resources)] {
    left.fill();
    right.fill();
    multiply();
  };
}

Task product_task(const Product& product, Factors factors, Resources& resources) {
  if (factors == Factors::exact) {
    return product_task(product, resources);
  }
  const FactorCopy left = copy_in_tf32(product.left, product.rows, product.depth, resources);
  const FactorCopy right = copy_in_tf32(product.right, product.depth, product.columns, resources);
  return product_of_copies(product, left, right, resources);
}

Task linear(const Linear& op, const Call& call, Resources& resources) {
  const Tensor& x = call.inputs[Linear::x];
  const Tensor& y = call.outputs[0];
  return product_task({.left = {view_of(x)},
                       .right = {view_of(call.inputs[Linear::weight]), true},
                       .result = view_of(y),
                       .rows = y.rows,
                       .columns = y.columns,
                       .depth = x.columns,
                       .bias = view_of(call.inputs[Linear::bias]),
                       .addend = view_of(call.inputs[Linear::addend])},
                      op.factors, resources);
}

Task linear_input_gradient(const LinearInputGradient& op, const Call& call, Resources& resources) {
  const Tensor& dy = call.inputs[LinearInputGradient::dy];
  const Tensor& dx = call.outputs[0];
  return product_task({.left = {view_of(dy)},
                       .right = {view_of(call.inputs[LinearInputGradient::weight])},
                       .result = view_of(dx),
                       .rows = dx.rows,
                       .columns = dx.columns,
                       .depth = dy.columns},
                      op.factors, resources);
}

Task linear_weight_gradient(const LinearWeightGradient& op, const Call& call, Resources& resources) {
  const Tensor& dy = call.inputs[LinearWeightGradient::dy];
  const Tensor& gradient = call.updates[0];
  return product_task({.left = {view_of(dy), true},
                       .right = {view_of(call.inputs[LinearWeightGradient::x])},
                       .result = view_of(gradient),
                       .rows = gradient.rows,
                       .columns = gradient.columns,
                       .depth = dy.rows,
                       .accumulates = true},
                      op.factors, resources);
}

Task scaled_product(const ScaledProduct& op, const Call& call, Resources& resources) {
  const Tensor& result = call.updates.empty() ? call.outputs[0] : call.updates[0];
  const FactorCopy left = decoded_copy(op.factor(call.inputs, ScaledProduct::left), result.rows, false, resources);
  const FactorCopy right = decoded_copy(op.factor(call.inputs, ScaledProduct::right), result.columns, true, resources);
  return product_of_copies({.result = view_of(result),
                            .rows = result.rows,
                            .columns = result.columns,
                            .depth = op.depth,
                            .bias = view_of(call.inputs[ScaledProduct::bias]),
                            .addend = view_of(call.inputs[ScaledProduct::addend]),
                            .accumulates = !call.updates.empty()},
                           left, right, resources);
}

Task bias_gradient(const BiasGradient& /*op*/, const Call& call, Resources& resources) {
  const View dy = view_of(call.inputs[0]);
  const View gradient = view_of(call.updates[0]);
  const int64_t width = call.updates[0].columns;
  const RowSums totals(call.inputs[0].rows, width, resources);
  return [=] {
    totals.gather([&](int64_t row, View sums) { add_row(dy.at(row), sums, width); });
    totals.add_to(gradient, 0, width);
  };
}

void add_linear(KernelTable& table) {
  table.add(linear);
  table.add(linear_input_gradient);
  table.add(linear_weight_gradient);
  table.add(scaled_product);
  table.add(bias_gradient);
}

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

HWY_EXPORT(add_linear);

void add_linear_kernels(KernelTable& table) {
  HWY_DYNAMIC_DISPATCH(add_linear)(table);
}

}  // namespace stoker::cpu
#endif
