#pragma once

#include <array>

#include "backends/cuda/device.h"

// The gradient of a bias or of a norm's weight is a sum over all rows. Many blocks each write the sum of some rows
// to the workspace, and a second kernel adds those up in a fixed order.

namespace stoker::cuda {

// `partial_sums` holds `rows` rows for each of `sums` that is not left out, in turn, and each gains the sum of its own.
void add_partial_sums(const Queue& queue, const float* partial_sums, int64_t rows, const std::array<Tensor, 3>& sums);

// `sums` gains the sum of the rows of x.
void add_column_sums(const Queue& queue, const Tensor& x, const Tensor& sums, std::span<std::byte> workspace);

}  // namespace stoker::cuda
