#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/cuda/device.h"

namespace stoker::cuda {

// Tensors on which a vendor's path is compared with our plain kernel, before a run relies on it.
class Trial {
 public:
  // Random numbers repeat after so many, since drawing a layer's worth would take seconds. It is 16 times a prime, so
  // that rows differ.
  static constexpr int64_t kPeriod = int64_t{16} * 16381;

  explicit Trial(Device& device) : device_(device) {}

  Queue queue() const { return {device_, device_.stream()}; }

  Tensor random(const TensorType& type);
  Tensor repeated(const TensorType& type, std::span<const std::byte> pattern);
  // Zeros, or nothing for the empty type.
  Tensor blank(const TensorType& type);
  Tensor column_of(const std::vector<int32_t>& values);
  Tensor copy_of(const Tensor& source);
  // Full of NaN, as a workspace in the arena may be.
  std::span<std::byte> workspace(int64_t bytes);

  // The message of the Error that `attempt` throws, if any. A fault that has stopped the device is thrown instead.
  std::optional<std::string> fault_of(const std::function<void()>& attempt) const;

  // Throws an Error that gives the difference, if it is more than rounding explains.
  void expect_close(std::string_view what, const Tensor& actual, const Tensor& expected, double tolerance) const;
  bool same_bits(const Tensor& first, const Tensor& second) const;

 private:
  std::byte* allocate(int64_t bytes);
  std::vector<std::byte> bytes_of(const Tensor& tensor) const;
  std::vector<float> values_of(const Tensor& tensor) const;

  Device& device_;
  std::vector<Allocation> allocations_;
};

}  // namespace stoker::cuda
