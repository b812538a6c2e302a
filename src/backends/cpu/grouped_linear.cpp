#include "ops/grouped_linear.h"

#include <algorithm>

#include "backends/cpu/onednn_product.h"
#include "backends/cpu/rounded_factors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/grouped_linear.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/blocked_product.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

// The blocks of all groups form one loop, so that neither small nor uneven groups leave a thread idle.
template <typename Unit>
class GroupedBlocks {
 public:
  GroupedBlocks(const GroupedProduct& product, Resources& resources)
      : product_(product),
        across_(fewest_column_blocks<Unit>(product.whole)),
        wanted_down_(resources.threads() == 1 ? 1 : ceil_div(kBlocksPerThread * resources.threads(), across_)),
        first_blocks_(reinterpret_cast<int64_t*>(resources.take_bytes((product.groups + 1) * sizeof(int64_t)))),
        multiplier_(product.whole, std::min(product.whole.rows, kMostRowsOfSums),
                    round_up(ceil_div(product.whole.columns, across_), Unit::kColumnUnit), resources) {}

  void operator()() const {
    first_blocks_[0] = 0;
    for (int64_t group = 0; group < product_.groups; ++group) {
      first_blocks_[group + 1] = first_blocks_[group] + blocks_down(group) * across_;
    }
    multiplier_.multiply_blocks(first_blocks_[product_.groups], [&](int64_t index) {
      const int64_t group = std::upper_bound(first_blocks_, first_blocks_ + product_.groups, index) - first_blocks_ - 1;
      return block_of<Unit>(product_.of_group(group), {blocks_down(group), across_}, index - first_blocks_[group]);
    });
  }

 private:
  // Taking rows of another thread's block evens out only what is left of the last ones.
  static constexpr int64_t kBlocksPerThread = 8;

  // In proportion to the group's work, unless blocks would be too low to pay for copying their panels.
  int64_t blocks_down(int64_t group) const {
    if (product_.rows_of(group) == 0) {
      return 0;
    }
    const int64_t rows = product_.of_group(group).rows;
    const int64_t share = ceil_div(wanted_down_ * product_.rows_of(group), product_.starts[product_.groups]);
    return std::max(ceil_div(rows, kMostRowsOfSums), std::min(share, ceil_div(rows, 2 * Unit::kStripRows)));
  }

  GroupedProduct product_;
  int64_t across_;
  int64_t wanted_down_;
  int64_t* first_blocks_;
  BlockMultiplier<Unit> multiplier_;
};

Task groups_task(const GroupedProduct& product, Resources& resources) {
  if (product.whole.right.transposed && product.all_rows() <= std::max(kFewRows, product.groups)) {
    return [=] {
      for (int64_t group = 0; group < product.groups; ++group) {
        if (product.rows_of(group) > 0) {
          multiply_few_rows(product.of_group(group));
        }
      }
    };
  }
  if (resources.multiplies_bf16() && product.whole.left.matrix.dtype == DType::bf16) {
    if (Task task = onednn_product(product, resources)) {
      return task;
    }
  }
  const Product usual = product.piece(0, 0, product.all_rows() / product.groups);
  return with_best_unit(usual, resources, [&]<typename Unit>(std::type_identity<Unit> /*unit*/) {
    return GroupedBlocks<Unit>(product, resources);
  });
}

void clear_rows_after_groups(const GroupedProduct& product) {
  const int64_t end = product.starts[product.groups];
  const int64_t columns = product.whole.columns;
  parallel_rows(product.whole.rows - end, columns,
                [&](int64_t row) { clear_row(product.whole.result.at(end + row), columns); });
}

// `whole` lacks the matrices of its factors, which are the call's first two inputs.
Task grouped_task(Product whole, const Tensor& weights, Grouping grouping, const Call& call, Resources& resources) {
  std::vector<Task> steps;
  const auto matrix_of = [&](const Tensor& factor) {
    if (grouping.factors == Factors::exact) {
      return view_of(factor);
    }
    const FactorCopy copy = copy_in_tf32({view_of(factor)}, factor.rows, factor.columns, resources);
    steps.push_back(copy.fill);
    return copy.factor.matrix;
  };
  whole.left.matrix = matrix_of(call.inputs[0]);
  whole.right.matrix = matrix_of(call.inputs[1]);
  const Tensor& starts = call.inputs[GroupedLinear::starts];
  const int64_t groups = starts.rows - 1;
  const GroupedProduct product = {whole, starts.as<const int32_t>(), groups, weights.rows / groups};
  steps.push_back(groups_task(product, resources));
  if (!whole.accumulates) {
    steps.emplace_back([=] { clear_rows_after_groups(product); });
  }
  return [=] {
    for (const Task& step : steps) {
      step();
    }
  };
}

// The product of rows and weights.
Task rows_task(bool transposed, Grouping grouping, const Call& call, Resources& resources) {
  const Tensor& result = call.outputs[0];
  return grouped_task({.right = {.transposed = transposed},
                       .result = view_of(result),
                       .rows = result.rows,
                       .columns = result.columns,
                       .depth = call.inputs[0].columns},
                      call.inputs[1], grouping, call, resources);
}

Task grouped_linear(const GroupedLinear& op, const Call& call, Resources& resources) {
  return rows_task(true, op.grouping, call, resources);
}

Task grouped_input_gradient(const GroupedInputGradient& op, const Call& call, Resources& resources) {
  return rows_task(false, op.grouping, call, resources);
}

Task grouped_weight_gradient(const GroupedWeightGradient& op, const Call& call, Resources& resources) {
  const Tensor& dy = call.inputs[GroupedWeightGradient::dy];
  const Tensor& gradient = call.updates[0];
  return grouped_task({.left = {.transposed = true},
                       .result = view_of(gradient),
                       .rows = dy.columns,
                       .columns = gradient.columns,
                       .depth = dy.rows,
                       .accumulates = true},
                      gradient, op.grouping, call, resources);
}

void add_grouped_linear(KernelTable& table) {
  table.add(grouped_linear);
  table.add(grouped_input_gradient);
  table.add(grouped_weight_gradient);
}

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

HWY_EXPORT(add_grouped_linear);

void add_grouped_linear_kernels(KernelTable& table) {
  HWY_DYNAMIC_DISPATCH(add_grouped_linear)(table);
}

}  // namespace stoker::cpu
#endif
