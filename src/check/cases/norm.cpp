#include "ops/norm.h"

#include "check/cases/fused.h"

namespace stoker::checking {
namespace {

void norm_reference(const Norm& op, const Given& given, Results& results) {
  const Matrix& x = given.inputs[Norm::x];
  const Matrix& bias = given.inputs[Norm::bias];
  const Matrix& residual = given.inputs[Norm::residual];
  std::vector<double> s(x.columns());
  Expected unwritten(x.type, Coverage::all_rows);
  Expected& y = op.writes_y ? results.outputs[Norm::y] : unwritten;
  for (const int64_t row : y.rows()) {
    Sum sum;
    for (int64_t column = 0; column < x.columns(); ++column) {
      s[column] = x(row, column);
      if (residual.present()) {
        s[column] = stored(s[column] + residual(row, column), x.type.dtype);
        results.outputs[Norm::sum](row, column) = s[column];
      }
      sum.add(s[column]);
    }
    const Bounded mean = op.kind == NormKind::layer ? sum.mean() : 0;
    Sum squares;
    for (const double value : s) {
      squares.add((value - mean) * (value - mean));
    }
    const Bounded scale = 1 / sqrt(squares.mean() + op.eps);
    results.outputs[Norm::statistics](row, 0) = mean;
    results.outputs[Norm::statistics](row, 1) = scale;
    for (int64_t column = 0; column < x.columns(); ++column) {
      y(row, column) =
          (s[column] - mean) * scale * given.inputs[Norm::weight](0, column) + (bias.present() ? bias(0, column) : 0);
    }
  }
  expect_greatest(y, results.outputs[Norm::greatest]);
}

void norm_backward_reference(const NormBackward& op, const Given& given, Results& results) {
  const Matrix& dy = given.inputs[NormBackward::dy];
  const Matrix& statistics = given.inputs[NormBackward::statistics];
  const Matrix& addend = given.inputs[NormBackward::addend];
  const int64_t width = dy.columns();
  std::vector<Sum> weight_sums(width);
  std::vector<Sum> bias_sums(width);
  std::vector<Sum> addend_sums(width);
  std::vector<Bounded> normalized(width);
  std::vector<Bounded> weighted(width);
  for (int64_t row = 0; row < dy.rows(); ++row) {
    const Bounded mean = statistics(row, 0);
    const Bounded scale = statistics(row, 1);
    Sum along_ones;
    Sum along_row;
    for (int64_t column = 0; column < width; ++column) {
      normalized[column] = (given.inputs[NormBackward::s](row, column) - mean) * scale;
      weighted[column] = Bounded(dy(row, column)) * given.inputs[NormBackward::weight](0, column);
      along_ones.add(weighted[column]);
      along_row.add(weighted[column] * normalized[column]);
      weight_sums[column].add_product(normalized[column], dy(row, column));
      bias_sums[column].add(dy(row, column));
      addend_sums[column].add(addend.present() ? addend(row, column) : 0);
    }
    const Bounded shift = op.kind == NormKind::layer ? along_ones.mean() : 0;
    const Bounded stretch = along_row.mean();
    for (int64_t column = 0; column < width; ++column) {
      results.outputs[0](row, column) = scale * (weighted[column] - shift - normalized[column] * stretch) +
                                        (addend.present() ? addend(row, column) : 0);
    }
  }
  results.updates[NormBackward::weight_gradient].gain(weight_sums);
  results.updates[NormBackward::bias_gradient].gain(bias_sums);
  results.updates[NormBackward::addend_sums].gain(addend_sums);
  expect_greatest(results.outputs[NormBackward::ds], results.outputs[NormBackward::greatest]);
}

struct Shape {
  NormKind kind;
  int64_t rows;
  int64_t width;
  bool bias;
  bool residual;  // and in the backward op, an addend
  bool shifted = false;
  double deviation = 1;
  double mean = 0.5;
  const char* note = "";
  bool measured = false;  // also has the cases of the scaled formats
};

void add_both_ways(Table& table, Shape shape) {
  const Norm norm(shape.kind, 1e-5F);
  const TensorType rows{table.dtype, shape.rows, shape.width};
  const TensorType vector{table.dtype, 1, shape.width};
  const TensorType sums{DType::f32, 1, shape.width};
  const auto forward = [=](Random& random) {
    return Given{{random.normal(rows, shape.deviation, shape.mean), random.normal(vector, 0.5, 1),
                  random.normal_if(shape.bias, vector),
                  shape.residual ? random.normal(rows, shape.deviation) : Matrix()}};
  };
  const auto backward = [=](Random& random) {
    const Given first = forward(random);
    const std::vector<Matrix> saved = saved_outputs(norm, norm_reference, first);
    return Given{{random.normal(rows), shape.residual ? saved[Norm::sum] : first.inputs[Norm::x],
                  first.inputs[Norm::weight], saved[Norm::statistics], random.normal_if(shape.residual, rows)},
                 {random.normal(sums), random.normal_if(shape.bias, sums),
                  random.normal_if(shape.bias && shape.residual, sums)}};
  };
  const std::string note = std::string(shape.kind == NormKind::rms ? "rms" : "layer") + shape.note;
  table.add(norm, norm_reference, note, forward).shifted = shape.shifted;
  table.add(NormBackward(shape.kind), norm_backward_reference, note + (shape.bias ? ", bias" : ""), backward).shifted =
      shape.shifted;
  if (shape.shifted) {
    table.add(NormBackward(shape.kind), norm_backward_reference, note + ", frozen",
              [=](Random& random) { return Given{backward(random).inputs, {{}, {}, {}}}; });
  }
  if (shape.bias && shape.residual && shape.shifted) {
    table.add(NormBackward(shape.kind), norm_backward_reference, note + ", frozen, addend summed",
              [=](Random& random) { return Given{backward(random).inputs, {{}, {}, random.normal(sums)}}; });
  }
  if (table.dtype == DType::bf16 && shape.measured) {
    Norm measuring = norm;
    measuring.writes_y = false;
    table.add(measuring, norm_reference, note + ", no y", forward);
    measuring.finds_greatest = true;
    measuring.writes_y = shape.bias && shape.residual;
    table.add(measuring, norm_reference, note + ", greatest", forward);
    NormBackward gradient(shape.kind);
    gradient.finds_greatest = true;
    table.add(gradient, norm_backward_reference, note + ", greatest", backward);
  }
}

}  // namespace

void add_norm_cases(Table& table) {
  for (const NormKind kind : {NormKind::rms, NormKind::layer}) {
    const bool usual_bias = kind == NormKind::layer;
    for (const bool residual : {false, true}) {
      for (const bool bias : {false, true}) {
        add_both_ways(table, {kind, 7, 33, bias, residual, /*shifted=*/bias});
        add_both_ways(table, {kind, 9, 128, bias, residual, /*shifted=*/!bias});
      }
    }
    add_both_ways(table, {kind, 1, 6, usual_bias, false});
    add_both_ways(table, {kind, 261, 24, usual_bias, true});
    add_both_ways(table,
                  {.kind = kind, .rows = 12, .width = 35, .bias = !usual_bias, .residual = false, .measured = true});
    add_both_ways(table,
                  {.kind = kind, .rows = 5, .width = 768, .bias = usual_bias, .residual = true, .measured = true});
    // Rows that are too long to stay in registers.
    add_both_ways(table,
                  {.kind = kind, .rows = 3, .width = 4099, .bias = usual_bias, .residual = false, .measured = true});
    add_both_ways(table, {kind, 2, 16'392, usual_bias, true});
    add_both_ways(table, {kind, 5, 64, usual_bias, false, false, 1e-3, 0, ", variance below eps"});
    add_both_ways(table, {kind, 3, 40, usual_bias, false, false, 0, 0, ", all zeros"});
    // mean(x^2) - mean(x)^2 loses the variance here.
    add_both_ways(table, {kind, 9, 64, usual_bias, false, false, 1, 200, ", mean 200"});
  }

  table.for_each_model([&](const ModelShape& model) {
    add_both_ways(table,
                  {model.is_gpt2 ? NormKind::layer : NormKind::rms, model.tokens, model.width, model.is_gpt2, true});
  });
}

}  // namespace stoker::checking
