#include "backends/cuda/trial.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/random.h"

namespace stoker::cuda {

std::byte* Trial::allocate(int64_t bytes) {
  return allocations_.emplace_back(device_.allocate(Space::device, bytes)).get();
}

Tensor Trial::random(const TensorType& type) {
  std::vector<float> values(std::min(type.elements(), kPeriod));
  fill_normal(0, allocations_.size(), 0, 1.0F, values);
  std::vector<std::byte> bytes(values.size() * size_of(type.dtype));
  narrow(values, type.dtype, bytes.data());
  return repeated(type, bytes);
}

Tensor Trial::repeated(const TensorType& type, std::span<const std::byte> pattern) {
  const Tensor tensor{type, allocate(type.bytes())};
  device_.copy(tensor.data, pattern.data(), std::ssize(pattern));
  for (int64_t filled = std::ssize(pattern); filled < type.bytes(); filled *= 2) {
    device_.copy(tensor.data + filled, tensor.data, std::min(filled, type.bytes() - filled));
  }
  return tensor;
}

Tensor Trial::blank(const TensorType& type) {
  return type.present() ? Tensor{type, allocate(type.bytes())} : Tensor{};
}

Tensor Trial::column_of(const std::vector<int32_t>& values) {
  const Tensor tensor = blank({DType::i32, std::ssize(values), 1});
  device_.copy(tensor.data, values.data(), tensor.bytes());
  return tensor;
}

Tensor Trial::copy_of(const Tensor& source) {
  Tensor copy = source;
  copy.data = allocate(source.bytes());
  device_.copy(copy.data, source.data, source.bytes());
  return copy;
}

std::span<std::byte> Trial::workspace(int64_t bytes) {
  const int64_t size = std::max(bytes, kAlignment);
  std::byte* memory = allocate(size);
  check(cudaMemsetAsync(memory, 0xff, size, device_.stream()), "fill memory");
  return {memory, static_cast<size_t>(size)};
}

std::vector<std::byte> Trial::bytes_of(const Tensor& tensor) const {
  std::vector<std::byte> bytes(tensor.bytes());
  device_.copy(bytes.data(), tensor.data, tensor.bytes());
  return bytes;
}

std::vector<float> Trial::values_of(const Tensor& tensor) const {
  std::vector<float> values(tensor.elements());
  widen(bytes_of(tensor).data(), tensor.dtype, values);
  return values;
}

bool Trial::same_bits(const Tensor& first, const Tensor& second) const {
  return bytes_of(first) == bytes_of(second);
}

std::optional<std::string> Trial::fault_of(const std::function<void()>& attempt) const {
  try {
    attempt();
    return std::nullopt;
  } catch (const Error& error) {
    device_.synchronize();
    return error.what();
  }
}

// The largest error shows a fault in a few elements, and the mean one a small fault in many.
void Trial::expect_close(std::string_view what, const Tensor& actual, const Tensor& expected, double tolerance) const {
  const std::vector<float> actual_values = values_of(actual);
  const std::vector<float> expected_values = values_of(expected);
  double squared_errors = 0;
  double squared_values = 0;
  double largest_error = 0;
  double largest_value = 0;
  for (size_t index = 0; index < actual_values.size(); ++index) {
    const double value = std::abs(expected_values[index]);
    const double error = std::abs(double{actual_values[index]} - expected_values[index]);
    squared_errors += error * error;
    squared_values += value * value;
    largest_error = std::max(largest_error, error);
    largest_value = std::max(largest_value, value);
  }
  require(std::isfinite(squared_errors), "in a trial, its {} was not finite", what);
  const double error = std::max(std::sqrt(squared_errors / squared_values), largest_error / largest_value);
  require(error <= tolerance, "in a trial, its {} was off by {:.2g} of its size", what, error);
}

}  // namespace stoker::cuda
