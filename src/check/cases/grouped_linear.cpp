#include "ops/grouped_linear.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/small_float.h"
#include "check/table.h"

namespace stoker::checking {
namespace {

// For a row after the last group, the number of groups.
int64_t group_of(const Matrix& starts, int64_t row) {
  return std::ranges::upper_bound(starts.values, static_cast<double>(row)) - starts.values.begin() - 1;
}

// The two factors as they are multiplied. Unlike a library's, our kernels all round to tf32 alike.
std::vector<Matrix> factors_of(const Grouping& grouping, const Given& given) {
  std::vector<Matrix> factors(given.inputs.begin(), given.inputs.begin() + 2);
  for (Matrix& factor : factors) {
    for (double& value : factor.values) {
      value = grouping.factors == Factors::tf32 ? round_to_tf32(static_cast<float>(value)) : value;
    }
  }
  return factors;
}

void forward_reference(const GroupedLinear& op, const Given& given, Results& results) {
  const std::vector<Matrix> factors = factors_of(op.grouping, given);
  const Matrix& starts = given.inputs[GroupedLinear::starts];
  Expected& y = results.outputs[0];
  for (const int64_t row : y.rows()) {
    const int64_t group = group_of(starts, row);
    std::vector<Sum> sums(y.columns());
    for (int64_t out = 0; group < starts.rows() - 1 && out < y.columns(); ++out) {
      sums[out] =
          dot(factors[GroupedLinear::x].row(row), factors[GroupedLinear::weight].row(group * y.columns() + out));
    }
    y.assign(sums, row);
  }
}

void input_gradient_reference(const GroupedInputGradient& op, const Given& given, Results& results) {
  const std::vector<Matrix> factors = factors_of(op.grouping, given);
  const Matrix& dy = factors[GroupedInputGradient::dy];
  const Matrix& starts = given.inputs[GroupedInputGradient::starts];
  Expected& dx = results.outputs[0];
  for (const int64_t row : dx.rows()) {
    const int64_t group = group_of(starts, row);
    std::vector<Sum> sums(dx.columns());
    for (int64_t out = 0; group < starts.rows() - 1 && out < dy.columns(); ++out) {
      add_multiple(sums, dy(row, out), factors[GroupedInputGradient::weight].row(group * dy.columns() + out));
    }
    dx.assign(sums, row);
  }
}

void weight_gradient_reference(const GroupedWeightGradient& op, const Given& given, Results& results) {
  const std::vector<Matrix> factors = factors_of(op.grouping, given);
  const Matrix& dy = factors[GroupedWeightGradient::dy];
  const Matrix& starts = given.inputs[GroupedWeightGradient::starts];
  Expected& gradient = results.updates[0];
  for (const int64_t stacked : gradient.rows()) {
    const int64_t group = stacked / dy.columns();
    const auto first = static_cast<int64_t>(starts(group, 0));
    const auto end = static_cast<int64_t>(starts(group + 1, 0));
    std::vector<Sum> sums(gradient.columns());
    for (int64_t row = first; row < end; ++row) {
      add_multiple(sums, dy(row, stacked % dy.columns()), factors[GroupedWeightGradient::x].row(row));
    }
    // An empty group's stays the same to the bit.
    if (first < end) {
      gradient.gain(sums, stacked);
    }
  }
}

struct Shape {
  std::vector<int64_t> groups;  // the rows of each
  int64_t unused;               // rows after them, which hold NaN
  int64_t in;
  int64_t out;
  bool shifted = false;
  Factors factors = Factors::exact;

  int64_t used() const { return std::accumulate(groups.begin(), groups.end(), int64_t{0}); }
  TensorType weights(DType dtype) const { return {dtype, std::ssize(groups) * out, in}; }

  Matrix starts() const {
    Matrix column({DType::i32, std::ssize(groups) + 1, 1});
    std::partial_sum(groups.begin(), groups.end(), column.values.begin() + 1);
    return column;
  }

  Matrix rows(Random& random, DType dtype, int64_t columns) const {
    Matrix matrix = random.normal({dtype, used() + unused, columns});
    std::fill(matrix.values.begin() + used() * columns, matrix.values.end(), kNan);
    return matrix;
  }
};

void add_products(Table& table, const Shape& shape) {
  const DType dtype = table.dtype;
  const bool tf32 = shape.factors == Factors::tf32;
  const std::string note = fmt::format("{} rows in groups of up to {}{}", shape.used(), std::ranges::max(shape.groups),
                                       tf32 ? ", tf32" : "");
  const auto with_weights = [=](int64_t columns) {
    return [=](Random& random) {
      return Given{{shape.rows(random, dtype, columns), random.normal(shape.weights(dtype), 0.25), shape.starts()}};
    };
  };
  const auto for_weights = [=](Random& random) {
    return Given{{shape.rows(random, dtype, shape.out), shape.rows(random, dtype, shape.in), shape.starts()},
                 {random.normal(shape.weights(DType::f32))}};
  };
  const auto adjust = [&](Case& test) {
    test.shifted = shape.shifted;
    test.needs = tf32 ? Precision::tf32 : Precision::fp32;
  };
  adjust(table.add(GroupedLinear({shape.factors}), forward_reference, note, with_weights(shape.in)));
  adjust(table.add(GroupedInputGradient({shape.factors}), input_gradient_reference, note, with_weights(shape.out)));
  adjust(table.add(GroupedWeightGradient({shape.factors}), weight_gradient_reference, note, for_weights));
}

// Of 128 groups, every seventeenth has a few rows.
std::vector<int64_t> sparse_groups() {
  std::vector<int64_t> groups(128);
  for (size_t group = 1; group < groups.size(); group += 17) {
    groups[group] = static_cast<int64_t>(1 + group % 5);
  }
  return groups;
}

}  // namespace

void add_grouped_linear_cases(Table& table) {
  const std::vector<Shape> shapes = {
      // Odd widths, with empty groups first, between and last.
      {{0, 7, 0, 0, 1, 70, 0}, 5, 33, 19, true},
      {{3, 2}, 0, 16, 67},
      // As in generation.
      {{0, 1, 0, 1}, 0, 72, 40, true},
      // Groups that end at a tile's border, just past one and just short of one; and unused rows for a whole tile.
      {{128, 129, 0, 127}, 130, 24, 8},
      // All rows in one group; and a depth and a result that cross tiles and go round the stages.
      {{0, 137, 0}, 0, 136, 144},
      // More tiles down than a band has, of the result and of the weights.
      {sparse_groups(), 3, 8, 136},
      {{2}, 1, 8, 2056},
      {{0, 0}, 9, 8, 8},
  };
  for (const Shape& shape : shapes) {
    add_products(table, shape);
  }
  if (table.dtype == DType::f32) {
    add_products(table, {{7, 0, 4}, 2, 33, 19, true, Factors::tf32});
    add_products(table, {{5, 0, 70}, 3, 132, 68, true, Factors::tf32});
  }

  table.for_each_model([&](const ModelShape& model) {
    if (model.times_experts) {
      // The gate and up halves of 8 experts, of which a token takes 2.
      const int64_t mean = model.tokens / 4;
      add_products(table, {{mean - 50, mean + 50, mean / 2, mean + mean / 2, mean - 1, mean + 1, mean + 90, mean - 90},
                           0,
                           model.width,
                           model.mlp_width / 2});
    }
  });
}

}  // namespace stoker::checking
