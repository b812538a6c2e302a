#include "ops/cross_entropy.h"

#include <fmt/core.h>

#include <algorithm>

#include "check/table.h"

namespace stoker::checking {
namespace {

void statistics_reference(const SoftmaxStatistics& op, const Given& given, Results& results) {
  Expected& statistics = results.outputs[0];
  for (const int64_t row : statistics.rows()) {
    const std::span<const double> logits = given.inputs[SoftmaxStatistics::logits].row(row).first(op.vocabulary);
    const double largest = *std::max_element(logits.begin(), logits.end());
    Sum total;
    for (const double logit : logits) {
      total.add(exp(Bounded(logit) - largest));
    }
    statistics(row, 0) = largest + log(total.total());
    const int64_t target = static_cast<int64_t>(given.inputs[SoftmaxStatistics::targets](row, 0)) - op.first_id;
    statistics(row, 1) = target >= 0 && target < op.vocabulary ? logits[target] : 0;
  }
}

void merge_reference(const MergeStatistics& op, const Given& given, Results& results) {
  const Matrix& shares = given.inputs[0];
  const int64_t rows = shares.rows() / op.parts;
  Expected& statistics = results.outputs[0];
  for (const int64_t row : statistics.rows()) {
    double largest = -kInfinity;
    for (int64_t part = 0; part < op.parts; ++part) {
      largest = std::max(largest, shares(part * rows + row, 0));
    }
    Sum total;
    double target_logit = 0;  // exact, since all terms but one are 0
    for (int64_t part = 0; part < op.parts; ++part) {
      total.add(exp(Bounded(shares(part * rows + row, 0)) - largest));
      target_logit += shares(part * rows + row, 1);
    }
    statistics(row, 0) = largest + log(total.total());
    statistics(row, 1) = target_logit;
  }
}

void gradient_reference(const CrossEntropyGradient& op, const Given& given, Results& results) {
  Expected& gradient = results.outputs[0];
  for (const int64_t row : gradient.rows()) {
    const Bounded log_sum = given.inputs[CrossEntropyGradient::statistics](row, 0);
    const int64_t target = static_cast<int64_t>(given.inputs[CrossEntropyGradient::targets](row, 0)) - op.first_id;
    const double weight = given.inputs[CrossEntropyGradient::weights](row, 0);
    for (int64_t column = 0; column < gradient.columns(); ++column) {
      const double logit = given.inputs[CrossEntropyGradient::logits](row, column);
      const bool counts = weight != 0 && column < op.vocabulary;
      gradient(row, column) = counts ? weight * (exp(logit - log_sum) - (column == target ? 1 : 0)) : 0;
    }
  }
}

void sum_loss_reference(const SumLoss& /*op*/, const Given& given, Results& results) {
  const Matrix& statistics = given.inputs[SumLoss::statistics];
  Bounded& loss = results.updates[0](0, loss_field);
  for (int64_t row = 0; row < statistics.rows(); ++row) {
    const double weight = given.inputs[SumLoss::weights](row, 0);
    if (weight != 0) {
      // A term may be found in fp32, but the sum is in fp64 and adds no error to speak of.
      const Bounded term = weight * (Bounded(statistics(row, 0)) - statistics(row, 1));
      loss = {loss.value + term.value, loss.error + term.error};
    }
  }
}

void count_correct_reference(const CountCorrect& op, const Given& given, Results& results) {
  Bounded& correct = results.updates[0](0, correct_field);
  for (int64_t row = 0; row < given.inputs[CountCorrect::logits].rows(); ++row) {
    const std::span<const double> logits = given.inputs[CountCorrect::logits].row(row).first(op.classes);
    const auto predicted = static_cast<double>(std::max_element(logits.begin(), logits.end()) - logits.begin());
    if (predicted == given.inputs[CountCorrect::targets](row, 0)) {
      // These few fp32 weights add up exactly in fp64.
      correct.value += given.inputs[CountCorrect::weights](row, 0);
    }
  }
}

// Every third row is not scored.
Matrix make_weights(Random& random, int64_t rows) {
  Matrix weights = random.normal({DType::f32, rows, 1}, 0.02, 0.25);
  for (int64_t row = 1; row < rows; row += 3) {
    weights(row, 0) = 0;
  }
  return weights;
}

// What a row that is not scored holds must not matter.
void spoil_unscored_rows(Matrix& matrix, const Matrix& weights) {
  for (int64_t row = 0; row < matrix.rows(); ++row) {
    if (weights(row, 0) == 0) {
      std::fill_n(&matrix(row, 0), matrix.columns(), kNan);
    }
  }
}

struct Shape {
  int64_t rows;
  int64_t vocabulary;
  int64_t columns;
  double deviation = 2;
  double mean = 0;
  double padding = kNan;
  bool shifted = false;
  // Other ranks' parts of the vocabulary.
  int64_t ids_before = 0;
  int64_t ids_after = 0;
};

Given make_logits_and_targets(Random& random, DType dtype, const Shape& shape) {
  Given given;
  Matrix& logits =
      given.inputs.emplace_back(random.normal({dtype, shape.rows, shape.columns}, shape.deviation, shape.mean));
  for (int64_t row = 0; row < shape.rows; ++row) {
    for (int64_t column = shape.vocabulary; column < shape.columns; ++column) {
      logits(row, column) = stored(shape.padding, dtype);
    }
  }
  const Interval own = {shape.ids_before, shape.vocabulary};
  const int64_t all_ids = own.end() + shape.ids_after;
  Matrix& targets = given.inputs.emplace_back(random.indices(shape.rows, all_ids));
  if (own.count < all_ids) {
    // Both sides of both borders, in rows that are scored.
    int64_t row = 0;
    for (const int64_t id : {own.first - 1, own.first, own.end() - 1, own.end()}) {
      row += 3;
      targets(row, 0) = static_cast<double>(std::clamp<int64_t>(id, 0, all_ids - 1));
    }
  }
  return given;
}

void add_both_ways(Table& table, Shape shape) {
  const SoftmaxStatistics statistics(shape.vocabulary, shape.ids_before);
  const auto forward = [=, dtype = table.dtype](Random& random) {
    return make_logits_and_targets(random, dtype, shape);
  };
  const auto backward = [=](Random& random) {
    Given given = forward(random);
    given.inputs.insert(given.inputs.begin() + CrossEntropyGradient::statistics,
                        saved_outputs(statistics, statistics_reference, given)[0]);
    const Matrix& weights = given.inputs.emplace_back(make_weights(random, shape.rows));
    spoil_unscored_rows(given.inputs[CrossEntropyGradient::logits], weights);
    spoil_unscored_rows(given.inputs[CrossEntropyGradient::statistics], weights);
    return given;
  };
  std::string note = fmt::format("{} logits of {} +- {}", shape.vocabulary, shape.mean, shape.deviation);
  if (shape.ids_before + shape.ids_after > 0) {
    note += fmt::format(" from id {}", shape.ids_before);
  }
  table.add(statistics, statistics_reference, note, forward).shifted = shape.shifted;
  table.add(CrossEntropyGradient(shape.vocabulary, shape.ids_before), gradient_reference, note, backward).shifted =
      shape.shifted;
}

// Each share's log sums lie about one of `means`. With `spoiled`, the last share's first is not a number.
Case& add_merge(Table& table, int64_t rows, const std::vector<double>& means, std::string note, bool spoiled = false) {
  const int64_t parts = std::ssize(means);
  return table.add(MergeStatistics(parts), merge_reference, std::move(note), [=](Random& random) {
    Matrix shares = random.normal({DType::f32, parts * rows, 2}, 2);
    for (int64_t part = 0; part < parts; ++part) {
      for (int64_t row = 0; row < rows; ++row) {
        shares(part * rows + row, 0) += means[part];
        if (row % parts != part) {
          shares(part * rows + row, 1) = 0;
        }
      }
    }
    if (spoiled) {
      shares((parts - 1) * rows, 0) = kNan;
    }
    shares.round();
    return Given{{shares}};
  });
}

// `loss` is what the status holds before.
Case& add_sum_loss(Table& table, int64_t rows, double loss) {
  return table.add(SumLoss(), sum_loss_reference, fmt::format("onto {:g}", loss), [=](Random& random) {
    Matrix statistics = random.normal({DType::f32, rows, 2}, 3);
    const Matrix weights = make_weights(random, rows);
    spoil_unscored_rows(statistics, weights);
    return Given{{statistics, weights}, {Matrix(Status{loss, 7})}};
  });
}

// With a deviation of 0 all logits are equal, and only the first class is right.
void add_count_correct(Table& table, Shape shape) {
  const std::string note = fmt::format("{} classes +- {}", shape.vocabulary, shape.deviation);
  const auto make = [=, dtype = table.dtype](Random& random) {
    Given given = make_logits_and_targets(random, dtype, shape);
    const Matrix& weights = given.inputs.emplace_back(make_weights(random, shape.rows));
    spoil_unscored_rows(given.inputs[CountCorrect::logits], weights);
    given.updates.emplace_back(Status{.loss = 3, .correct = 0.5});
    return given;
  };
  table.add(CountCorrect(shape.vocabulary), count_correct_reference, note, make).shifted = shape.shifted;
}

}  // namespace

void add_cross_entropy_cases(Table& table) {
  for (const Shape& shape : std::vector<Shape>{
           {.rows = 1, .vocabulary = 1, .columns = 1},
           {.rows = 3, .vocabulary = 3, .columns = 128},
           {.rows = 7, .vocabulary = 101, .columns = 101, .shifted = true},
           {.rows = 5, .vocabulary = 65, .columns = 67, .shifted = true},
           {.rows = 37, .vocabulary = 251, .columns = 256},
           {.rows = 4, .vocabulary = 1024, .columns = 1024},
           {.rows = 3, .vocabulary = 9001, .columns = 9001},
           // A maximum passes over NaN, but not over padding that is merely large.
           {.rows = 4, .vocabulary = 203, .columns = 256, .padding = 1e30},
           {.rows = 6, .vocabulary = 2053, .columns = 2176, .deviation = 100},
           {.rows = 4, .vocabulary = 77, .columns = 80, .mean = 500},
           {.rows = 4, .vocabulary = 77, .columns = 80, .mean = -500},
           // The log of the sum is that of 50,257, 10.8249, and not that of 50,304.
           {.rows = 1, .vocabulary = 50'257, .columns = 50'304, .deviation = 0, .padding = 0},
           {.rows = 1, .vocabulary = 151'669, .columns = 151'936},
           // The target just past a share would lie in its padding, or with none in the next row.
           {.rows = 17, .vocabulary = 33, .columns = 64, .ids_after = 68},
           {.rows = 17, .vocabulary = 67, .columns = 67, .shifted = true, .ids_before = 33, .ids_after = 40},
           {.rows = 16, .vocabulary = 256, .columns = 256, .ids_before = 256, .ids_after = 256},
           {.rows = 14, .vocabulary = 1, .columns = 64, .ids_before = 5, .ids_after = 5},
           {.rows = 14, .vocabulary = 2053, .columns = 2112, .ids_before = 149'616},
       }) {
    add_both_ways(table, shape);
  }
  add_count_correct(table, {.rows = 37, .vocabulary = 2, .columns = 8, .padding = 1e4});
  add_count_correct(table, {.rows = 40, .vocabulary = 3, .columns = 3, .deviation = 0, .shifted = true});
  add_count_correct(table, {.rows = 1500, .vocabulary = 19, .columns = 24});
  if (table.dtype == DType::f32) {
    add_merge(table, 1, {3}, "one share");
    add_merge(table, 37, {5, 5}, "2 equal shares").shifted = true;
    add_merge(table, 6001, {0, 12, 3}, "3 shares of 1 to 160,000 ids");
    add_merge(table, 19, {-500, 500, 499, 0}, "4 shares of -500 to 500");
    add_merge(table, 19, {-500, -501, -700}, "3 shares of -500 and less");
    add_merge(table, 70, std::vector<double>(67, 8), "67 shares");
    add_merge(table, 5, {1, 2, 3}, "3 shares, one NaN", true);

    add_sum_loss(table, 1, 0);
    add_sum_loss(table, 37, 2.5).shifted = true;
    add_sum_loss(table, 4099, 2.5);
    // In fp32 the new terms would be lost beside this.
    add_sum_loss(table, 64, 1e8 + 0.125);
  }

  table.for_each_model([&](const ModelShape& model) {
    if (model.is_gpt2) {
      add_both_ways(table, {.rows = model.tokens / 4, .vocabulary = 50'257, .columns = 50'304});
    }
  });
}

}  // namespace stoker::checking
