#pragma once

#include <cstdint>

#include "backends/cpu/view.h"

namespace stoker::cpu {

struct Factor {
  View matrix;
  bool transposed = false;  // `matrix` holds the factor's transpose

  View at(int64_t row, int64_t column) const { return transposed ? matrix.at(column, row) : matrix.at(row, column); }
};

// result [rows, columns] = left [rows, depth] x right [depth, columns] + bias + addend, summed in fp32 and rounded
// once.
struct Product {
  Factor left;
  Factor right;
  View result;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  View bias;                 // optional, and of the result's type
  View addend;               // likewise
  bool accumulates = false;  // the result is fp32 and gains the product; there is then no bias or addend
};

// One product for each group of the rows that `starts` cuts, with no bias or addend. Those rows are the depth if it
// accumulates, and the result is then the groups' weights; otherwise the right factor is.
struct GroupedProduct {
  Product whole;  // of all rows, and the first group's weights
  const int32_t* starts = nullptr;
  int64_t groups = 0;
  int64_t weight_rows = 0;  // of each group

  int64_t all_rows() const { return whole.accumulates ? whole.depth : whole.rows; }
  int64_t rows_of(int64_t group) const { return starts[group + 1] - starts[group]; }

  // The product of `count` rows from `first` on, with that group's weights.
  Product piece(int64_t group, int64_t first, int64_t count) const {
    Product part = whole;
    part.left.matrix = whole.left.matrix.at(first);
    part.right.matrix = whole.right.matrix.at(whole.accumulates ? first : group * weight_rows);
    part.result = whole.result.at(whole.accumulates ? group * weight_rows : first);
    (whole.accumulates ? part.depth : part.rows) = count;
    return part;
  }
  Product of_group(int64_t group) const { return piece(group, starts[group], rows_of(group)); }
};

}  // namespace stoker::cpu
