#pragma once

#include <cmath>
#include <functional>
#include <set>
#include <string_view>
#include <vector>

#include "backends/cuda/launch.cuh"
#include "base/error.h"
#include "cuda_host/fixture.h"

// For the tests of the stand-in itself: each rule refuses, and each kind of fault that it is there to catch is caught.

namespace stoker::cuda_host::rules {

using cuda::launch_kernel;
using Floats = std::vector<float>;

inline ::testing::AssertionResult says(std::string_view message, std::string_view part) {
  return message.find(part) != std::string_view::npos ? ::testing::AssertionSuccess()
                                                      : ::testing::AssertionFailure() << "the answer is: " << message;
}

inline ::testing::AssertionResult refused(cudaError_t error, std::string_view part) {
  return says(cudaGetErrorString(error), part);
}

inline void ok(int status) {
  require(status == 0, "a call returned {}: {}", status, cudaGetErrorString(static_cast<cudaError_t>(status)));
}

inline cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  ok(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

inline cudaEvent_t event_on(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  ok(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  ok(cudaEventRecord(event, stream));
  return event;
}

inline void order(cudaStream_t earlier, cudaStream_t later) {
  ok(cudaStreamWaitEvent(later, event_on(earlier), 0));
}

inline float* on_device(const Floats& values) {
  float* memory = nullptr;
  ok(cudaMalloc(&memory, values.size() * sizeof(float)));
  ok(cudaMemcpyAsync(memory, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice, nullptr));
  ok(cudaStreamSynchronize(nullptr));
  return memory;
}

inline Floats fetch(const float* memory, size_t count, cudaStream_t stream = nullptr) {
  Floats values(count);
  ok(cudaMemcpyAsync(values.data(), memory, count * sizeof(float), cudaMemcpyDeviceToHost, stream));
  ok(cudaStreamSynchronize(stream));
  return values;
}

inline __global__ void append_digit(float* number, float digit) {
  *number = 10 * *number + digit;
}

inline cudaError_t append(cudaStream_t stream, float* number, float digit) {
  return launch_kernel(append_digit, 1, 1, 0, stream, number, digit);
}

inline cudaGraphExec_t capture(cudaStream_t stream, const std::function<void()>& work) {
  ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  cudaGraph_t graph = nullptr;
  ok(cudaStreamEndCapture(stream, &graph));
  cudaGraphExec_t executable = nullptr;
  ok(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  ok(cudaGraphDestroy(graph));
  return executable;
}

class Rules : public OnStandIn {
 protected:
  // What `experiment` gives under some seeds, with NaN as -1.
  static std::set<float> outcomes(const std::function<float()>& experiment) {
    constexpr int kSeeds = 16;
    std::set<float> results;
    for (int seed = 0; seed < kSeeds; ++seed) {
      restart(seed);
      const float result = experiment();
      results.insert(std::isnan(result) ? -1 : result);
    }
    return results;
  }
};

}  // namespace stoker::cuda_host::rules
