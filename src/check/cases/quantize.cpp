#include "ops/quantize.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "check/cases/fused.h"

// Codes must be exact, since a run on the CPU stands for one on the card. So these references take the scales and the
// rounding from ops/coding.h, whose own tests hold it to NVIDIA's headers. Blocks, padding and layout are their own.

namespace stoker::checking {
namespace {

constexpr int kQuantizedLayer = 3;

// A tile of 128 x 4 block scales is stored as 32 lines, each with 4 scales of every 32nd row.
int64_t tiled_offset(int64_t row, int64_t block, int64_t scales_in_row) {
  const int64_t tile_start = (row - row % 128) * scales_in_row + (block - block % 4) * 128;
  return tile_start + (row % 32 * 4 + row % 128 / 32) * 4 + block % 4;
}

uint32_t greatest_bits(std::span<const double> values) {
  uint32_t greatest = 0;
  for (const double value : values) {
    greatest = std::max(greatest, magnitude_bits(static_cast<float>(value)));
  }
  return greatest;
}

// Of a recipe that is not plain.
Expected unrounded_matrix(const Recipe& recipe, const std::vector<Matrix>& inputs) {
  const Matrix& x = inputs[0];
  if (recipe.kind == Recipe::Kind::activation) {
    return evaluate(Activation(recipe.function, recipe.gated), for_any_op(activation_reference), {{x}}).outputs[0];
  }
  if (recipe.kind == Recipe::Kind::activation_gradient) {
    return evaluate(ActivationBackward(recipe.function, recipe.gated), for_any_op(activation_backward_reference),
                    {{recipe.ingredient(inputs, Recipe::dy), x}})
        .outputs[0];
  }
  const Matrix statistics = recipe.ingredient(inputs, Recipe::statistics);
  const Matrix weight = recipe.ingredient(inputs, Recipe::weight);
  const Matrix bias = recipe.ingredient(inputs, Recipe::bias);
  Expected y(x.type, Coverage::all_rows);
  for (const int64_t row : y.rows()) {
    for (int64_t column = 0; column < x.columns(); ++column) {
      y(row, column) = (Bounded(x(row, column)) - statistics(row, 0)) * statistics(row, 1) * weight(0, column) +
                       (bias.present() ? bias(0, column) : 0);
    }
  }
  return y;
}

Matrix matrix_of(const Recipe& recipe, const Given& given) {
  if (recipe.is_plain()) {
    return given.inputs[0];
  }
  Matrix matrix = unrounded_matrix(recipe, given.inputs).values();
  matrix.round();
  return matrix;
}

void greatest_reference(const Greatest& op, const Given& given, Results& results) {
  results.outputs[0](0, 0) = float_with_bits(greatest_bits(matrix_of(op.recipe, given).values));
}

void encode_orientation(const Quantize& op, const Given& given, const Matrix& x, bool transposed, float of_tensor,
                        Results& results) {
  Expected& codes = results.outputs[transposed ? Quantize::transposed_codes : Quantize::codes];
  Expected& scales = results.outputs[transposed ? Quantize::transposed_block_scales : Quantize::block_scales];
  const Coding& coding = op.coding;
  const int bits = coding.element().bits;
  const int64_t depth = codes.columns() * 8 / bits;
  const int64_t block = coding.block() > 0 ? coding.block() : depth;
  const Controls controls = coding.is_stochastic() ? given.inputs[Quantize::controls].controls() : Controls{};
  const CodeNoise noise = op.noise(kQuantizedLayer, transposed);
  const auto scale_at = [&](int64_t at) -> Bounded& { return scales(at / scales.columns(), at % scales.columns()); };
  for (int64_t at = 0; at < scales.type().elements(); ++at) {
    scale_at(at) = 0;
  }

  for (int64_t row = 0; row < codes.type().rows; ++row) {
    std::vector<double> values(depth);
    for (int64_t i = 0; i < (transposed ? x.rows() : x.columns()); ++i) {
      values[i] = transposed ? x(i, row) : x(row, i);
    }
    float inverse = 1 / of_tensor;
    RandomBlock random{};
    for (int64_t i = 0; i < depth; ++i) {
      if (coding.block() > 0 && i % block == 0) {
        const int32_t code = coding.block_code(greatest_bits(std::span(values).subspan(i, block)), of_tensor);
        scale_at(tiled_offset(row, i / block, scales.columns())) = code;
        inverse = 1 / (of_tensor * coding.block_scale(code));
      }
      random = i % kCodesPerDraw == 0 ? noise.block(controls, (row * depth + i) / kCodesPerDraw) : random;
      const float scaled = static_cast<float>(values[i]) * inverse;
      const float chance = CodeNoise::chance(random.word[i / 4 % 4] >> (i % 4 * 8));
      const int32_t code =
          coding.is_stochastic() ? coding.element().by_chance(scaled, chance) : coding.element().nearest(scaled);
      Bounded& byte = codes(row, i * bits / 8);
      byte = i * bits % 8 == 0 ? code : byte.value + 16 * code;
    }
  }
}

void quantize_reference(const Quantize& op, const Given& given, Results& results) {
  const Matrix x = matrix_of(op.recipe, given);
  float of_tensor = 1;
  if (op.coding.scales_tensor()) {
    of_tensor = op.coding.tensor_scale(greatest_bits(given.inputs[Quantize::greatest].values));
    results.outputs[Quantize::tensor_scale](0, 0) = of_tensor;
  }
  if (op.upright) {
    encode_orientation(op, given, x, false, of_tensor, results);
  }
  if (op.transposed) {
    encode_orientation(op, given, x, true, of_tensor, results);
  }
  if (!results.updates.empty()) {
    std::vector<Sum> sums(x.columns());
    for (int64_t row = 0; row < x.rows(); ++row) {
      add_multiple(sums, 1, x.row(row));
    }
    results.updates[0].gain(sums);
  }
}

std::vector<double> decoded_row(const Given& given, int slot, Coding coding, int64_t row) {
  const Matrix& codes = given.inputs[slot];
  const Matrix& scales = given.inputs[slot + 1];
  const int bits = coding.element().bits;
  std::vector<double> values(codes.columns() * 8 / bits, coding.scales_tensor() ? given.inputs[slot + 2](0, 0) : 1);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const auto byte = static_cast<int32_t>(codes(row, i * bits / 8));
    values[i] *= coding.element().decode(byte >> (i * bits % 8) & ((1 << bits) - 1));
    if (coding.block() > 0) {
      const double code = scales.values[tiled_offset(row, i / coding.block(), scales.columns())];
      values[i] *= coding.block_scale(static_cast<int32_t>(code));
    }
  }
  return values;
}

void scaled_product_reference(const ScaledProduct& op, const Given& given, Results& results) {
  // The 8-bit tensor cores of Ada and Hopper keep about 14 bits of a short sum before they add it to one in fp32.
  constexpr double kShortSumRoundoff = 0x1p-11;
  const Matrix& bias = given.inputs[ScaledProduct::bias];
  const Matrix& addend = given.updates.empty() ? given.inputs[ScaledProduct::addend] : given.updates[0];
  Expected& y = given.updates.empty() ? results.outputs[0] : results.updates[0];
  std::vector<std::vector<double>> right(y.columns());
  for (int64_t column = 0; column < y.columns(); ++column) {
    right[column] = decoded_row(given, ScaledProduct::right, op.right_coding, column);
  }
  for (const int64_t row : y.rows()) {
    const std::vector<double> left = decoded_row(given, ScaledProduct::left, op.left_coding, row);
    for (int64_t column = 0; column < y.columns(); ++column) {
      Sum sum;
      for (size_t i = 0; i < left.size(); ++i) {
        const double term = left[i] * right[column][i];
        sum.add({term, kShortSumRoundoff * std::fabs(term)});
      }
      sum.add(bias.present() ? bias(0, column) : 0);
      sum.add(addend.present() ? addend(row, column) : 0);
      y(row, column) = sum.total();
    }
  }
}

// Sizes differ from block to block along both axes, so that a scale in the wrong place shows.
Matrix uneven(Random& random, int64_t rows, int64_t columns, double size) {
  Matrix x = random.normal({DType::bf16, rows, columns}, size);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      x(row, column) = std::ldexp(x(row, column), -static_cast<int>((row % 3 + row / 16 + column / 16 * 2) % 5));
    }
  }
  x.round();
  return x;
}

Given quantize_operands(Coding coding, Matrix x) {
  const Matrix greatest({DType::f32, 1, 1}, float_with_bits(greatest_bits(x.values)));
  return {{std::move(x), coding.scales_tensor() ? greatest : Matrix(),
           coding.is_stochastic() ? Matrix(Controls{.seed = 5, .step = 9, .first_row = 256}) : Matrix()}};
}

struct Source {
  int64_t rows;
  int64_t columns;
  double size = 1;
  double odd_one = 0;  // if not 0, the last element

  Matrix make(Random& random) const {
    Matrix x = uneven(random, rows, columns, size);
    x.values.back() = odd_one != 0 ? odd_one : x.values.back();
    return x;
  }
  std::string note() const {
    return fmt::format("near {}{}", size, odd_one != 0 ? fmt::format(", one {}", odd_one) : "");
  }
};

void add_greatest(Table& table, Source source) {
  table.add(Greatest(), greatest_reference, source.note(), [=](Random& random) { return Given{{source.make(random)}}; })
      .needs = Precision::fp8;
}

void add_quantize(Table& table, Coding coding, Source source, bool upright = true, bool transposed = true) {
  Quantize op(coding, "blocks.{}.up");
  op.upright = upright;
  op.transposed = transposed;
  const std::string note = fmt::format("{}{}{}, {}", op.attributes(), upright ? " upright" : "",
                                       transposed ? " transposed" : "", source.note());
  Case& test = table.add(op, quantize_reference, note,
                         [=](Random& random) { return quantize_operands(coding, source.make(random)); });
  test.layer = kQuantizedLayer;
  test.needs = coding.precision;
}

// Moves the elements of x whose result lies so near a tie of bf16 that a correct kernel might round it either way.
// Returns whether there were any.
bool move_off_ties(const Recipe& recipe, std::vector<Matrix>& inputs) {
  Expected made = unrounded_matrix(recipe, inputs);
  Matrix& x = inputs[0];
  bool moved = false;
  for (const int64_t row : made.rows()) {
    for (int64_t column = 0; column < made.columns(); ++column) {
      const auto [value, error] = made(row, column);
      if (value != 0 && stored(value - error, DType::bf16) != stored(value + error, DType::bf16)) {
        double& gate = x(row, column % (x.columns() / (recipe.gated ? 2 : 1)));
        gate = stored(0.25 - 0.625 * gate, DType::bf16);
        moved = true;
      }
    }
  }
  return moved;
}

// x, and then the ingredients. `width` is that of an activation's result.
std::vector<Matrix> recipe_operands(Random& random, const Recipe& recipe, int64_t rows, int64_t width) {
  constexpr int kMostMoves = 30;
  const bool normalizes = recipe.kind == Recipe::Kind::norm;
  std::vector<Matrix> inputs = {
      random.normal({DType::bf16, rows, (recipe.gated ? 2 : 1) * width}),
      recipe.kind == Recipe::Kind::activation_gradient ? uneven(random, rows, width, 1) : Matrix(),
      random.normal_if(normalizes, {DType::f32, rows, 2}), random.normal_if(normalizes, {DType::bf16, 1, width}),
      random.normal_if(normalizes && rows % 2 == 0, {DType::bf16, 1, width})};
  for (int moves = 0; move_off_ties(recipe, inputs); ++moves) {
    require(moves < kMostMoves, "the case's values stay near ties");
  }
  return inputs;
}

void add_made(Table& table, Precision format, Recipe recipe, int64_t rows, int64_t width) {
  Quantize op({format, recipe.kind == Recipe::Kind::activation_gradient}, "blocks.{}.up");
  op.recipe = recipe;
  Case& test = table.add(op, quantize_reference, op.attributes(), [=](Random& random) {
    const Given made = {recipe_operands(random, recipe, rows, width)};
    const Matrix matrix = matrix_of(recipe, made);
    Given given = quantize_operands(op.coding, matrix);
    given.inputs[Quantize::x] = made.inputs[0];
    given.inputs.insert(given.inputs.end(), made.inputs.begin() + 1, made.inputs.end());
    if (op.coding.of_gradient) {
      given.updates = {random.normal({DType::f32, 1, matrix.columns()})};
    }
    return given;
  });
  test.layer = kQuantizedLayer;
  test.needs = format;
  if (format == Precision::fp8 && recipe.kind != Recipe::Kind::norm) {
    Greatest greatest;
    greatest.recipe = recipe;
    table
        .add(greatest, greatest_reference, recipe.describe(),
             [=](Random& random) { return Given{recipe_operands(random, recipe, rows, width)}; })
        .needs = format;
  }
}

void add_recipes(Table& table, Precision format) {
  using enum Recipe::Kind;
  for (const Recipe recipe :
       {Recipe{norm}, Recipe{activation, ActivationKind::silu, true}, Recipe{activation, ActivationKind::gelu_tanh},
        Recipe{activation_gradient, ActivationKind::silu, true},
        Recipe{activation_gradient, ActivationKind::gelu_erf}}) {
    // Where a gated row lies on 16 bytes but its second half does not; and past one square both ways.
    add_made(table, format, recipe, 5, 20);
    add_made(table, format, recipe, 66, 72);
    if (format == Precision::fp8) {
      // Rows whose codes need no padding have a kernel of their own on a GPU, with larger tiles. It writes rows in
      // pairs.
      add_made(table, format, recipe, 134, 160);
      add_made(table, format, recipe, 19, recipe.gated && recipe.kind == activation_gradient ? 48 : 32);
    }
  }
  Quantize op({format, true}, "blocks.{}.up");
  op.transposed = false;
  Case& test = table.add(op, quantize_reference, op.attributes() + " upright, summed", [=](Random& random) {
    return Given{quantize_operands(op.coding, uneven(random, 131, 67, 1)).inputs, {random.normal({DType::f32, 1, 67})}};
  });
  test.layer = kQuantizedLayer;
  test.needs = format;
}

enum class Terms { none, bias_and_addend, accumulated };

struct ProductShape {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  double odd_one = 0;
};

void add_product(Table& table, Coding left, ProductShape shape, Terms terms) {
  const Coding right = {left.precision};
  const auto operands = [=](Random& random) {
    Given given;
    const auto add_factor = [&](Coding coding, Source source) {
      Quantize op(coding);
      op.transposed = false;
      const std::vector<Matrix> made =
          saved_outputs(op, quantize_reference, quantize_operands(coding, source.make(random)));
      for (const int slot : {Quantize::codes, Quantize::block_scales, Quantize::tensor_scale}) {
        given.inputs.push_back(made[slot]);
      }
    };
    add_factor(left, {shape.rows, shape.depth, 3, shape.odd_one});
    add_factor(right, {shape.columns, shape.depth, 0.5});
    given.inputs.push_back(random.normal_if(terms == Terms::bias_and_addend, {DType::bf16, 1, shape.columns}));
    given.inputs.push_back(random.normal_if(terms == Terms::bias_and_addend, {DType::bf16, shape.rows, shape.columns}));
    if (terms == Terms::accumulated) {
      given.updates.push_back(random.normal({DType::f32, shape.rows, shape.columns}));
    }
    return given;
  };
  const std::string note =
      fmt::format("{}{}{}", Quantize(left).attributes(), terms == Terms::accumulated ? ", added up" : "",
                  shape.odd_one != 0 ? ", not finite" : "");
  table.add(ScaledProduct(left, right, shape.depth), scaled_product_reference, note, operands).needs = left.precision;
}

void add_format(Table& table, Precision format) {
  for (const Coding coding : {Coding{format, false}, Coding{format, true}}) {
    // Odd; whole tiles of scales; past one tile both ways; then what strains a scale.
    // (One row of 16 bytes would be taken for a Status.)
    for (const Source source :
         {Source{1, 33}, Source{37, 51}, Source{128, 128}, Source{133, 136, 1e-6}, Source{33, 40, 0},
          Source{16, 32, 1e-25}, Source{16, 32, 1, 0x1p100}, Source{40, 72, 1, -kInfinity}, Source{5, 8, 1, kNan}}) {
      add_quantize(table, coding, source);
    }
    for (const Source source : {Source{70, 24}, Source{70, 32, 1, kNan}, Source{37, 96}}) {
      add_quantize(table, coding, source, true, false);
      add_quantize(table, coding, source, false, true);
    }
  }
  for (const ProductShape shape : {ProductShape{1, 8, 37}, ProductShape{7, 19, 33}, ProductShape{131, 136, 150},
                                   ProductShape{3, 16, 64, kInfinity}}) {
    add_product(table, {format}, shape, Terms::bias_and_addend);
    add_product(table, {format, true}, shape, Terms::none);
    add_product(table, {format, true}, shape, Terms::accumulated);
  }
  table.for_each_model([&](const ModelShape& model) {
    if (model.is_gpt2) {
      add_quantize(table, {format, true}, {model.tokens, model.width});
      add_product(table, {format}, {model.tokens, model.mlp_width, model.width}, Terms::none);
    }
  });
}

}  // namespace

void expect_greatest(Expected& result, Expected& greatest) {
  if (!greatest.present()) {
    return;
  }
  double least = 0;
  double most = 0;
  for (const int64_t row : result.rows()) {
    for (int64_t column = 0; column < result.columns(); ++column) {
      const auto [value, error] = result(row, column);
      least = std::max(least, stored(std::fabs(value) - error, DType::bf16));
      most = std::max(most, stored(std::fabs(value) + error, DType::bf16));
    }
  }
  greatest(0, 0) = {(least + most) / 2, (most - least) / 2};
}

void add_quantize_cases(Table& table) {
  if (table.dtype != DType::bf16) {
    return;
  }
  for (const Source source :
       {Source{1, 1}, Source{37, 51}, Source{300, 1024, 1, -64}, Source{259, 257, 1, 64}, Source{16, 32, 1e-25},
        Source{9, 8}, Source{64, 64}, Source{8, 8, 1e6}, Source{40, 72, 1, -kInfinity}, Source{300, 256, 1, kNan}}) {
    add_greatest(table, source);
  }
  for (const Precision format : {Precision::fp8, Precision::mxfp8, Precision::nvfp4}) {
    add_format(table, format);
    add_recipes(table, format);
  }
}

}  // namespace stoker::checking
