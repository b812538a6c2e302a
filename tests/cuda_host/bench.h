#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "runtime/backend.h"

namespace stoker::cuda_host {

// Holds the memory of the tensors that it makes.
class Bench {
 public:
  explicit Bench(std::unique_ptr<Backend> backend) : backend_(std::move(backend)) {}

  Backend* operator->() const { return backend_.get(); }

  Tensor tensor(TensorType type, Space space = Space::device) {
    return type.present() ? Tensor{type, memory_.emplace_back(backend_->allocate(space, type.bytes())).get()}
                          : Tensor{};
  }

 private:
  std::unique_ptr<Backend> backend_;
  std::vector<Allocation> memory_;
};

}  // namespace stoker::cuda_host
