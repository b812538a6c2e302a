// The stand-in's rules for streams, events and their capture.

#include "cuda_host/rules.h"

namespace stoker::cuda_host::rules {
namespace {

using StreamRules = Rules;
using CaptureRules = Rules;

TEST_F(StreamRules, WorkWaitsUntilTheHostDoes) {
  cudaStream_t stream = new_stream();
  float* device = on_device({0});
  float* pinned = nullptr;
  ok(cudaMallocHost(&pinned, sizeof(float)));

  *pinned = 1;
  ok(cudaMemcpyAsync(device, pinned, sizeof(float), cudaMemcpyDefault, stream));
  *pinned = 2;
  EXPECT_EQ(fetch(device, 1, stream)[0], 2) << "a pinned buffer that is reused too early shows";

  float pageable = 3;
  ok(cudaMemcpyAsync(device, &pageable, sizeof(float), cudaMemcpyDefault, stream));
  pageable = 4;
  ok(cudaMemcpyAsync(pinned, device, sizeof(float), cudaMemcpyDefault, stream));
  cudaEvent_t copied = event_on(stream);
  ok(append(stream, pinned, 5));
  EXPECT_EQ(*pinned, 2) << "a missing wait shows";
  ok(cudaEventSynchronize(copied));
  EXPECT_EQ(*pinned, 3);

  ok(cudaStreamDestroy(stream));
  EXPECT_TRUE(refused(append(stream, device, 1), "has been destroyed"));
}

TEST_F(StreamRules, OnlyBlockingStreamsKeepOrderWithTheDefaultStream) {
  for (const unsigned flags : {cudaStreamDefault, cudaStreamNonBlocking}) {
    float* number = on_device({0});
    cudaStream_t stream = new_stream(flags);
    ok(append(nullptr, number, 1));
    ok(append(stream, number, 2));
    EXPECT_EQ(fetch(number, 1)[0], flags == cudaStreamDefault ? 12 : 1);
  }
}

TEST_F(StreamRules, StreamsAndGraphsKeepTheDeclaredOrderAndNoOther) {
  for (const bool as_graph : {false, true}) {
    const std::set<float> orders = outcomes([&] {
      cudaStream_t main = new_stream();
      cudaStream_t side = new_stream();
      float* number = on_device({0});
      const auto work = [&] {
        ok(append(main, number, 1));
        order(main, side);
        ok(append(side, number, 2));
        ok(append(main, number, 3));
        ok(append(main, number, 4));
        order(side, main);
        ok(append(main, number, 5));
      };
      as_graph ? ok(cudaGraphLaunch(capture(main, work), main)) : work();
      return fetch(number, 1, main)[0];
    });
    EXPECT_EQ(orders, (std::set{12345.0F, 13245.0F, 13425.0F}));
  }
}

TEST_F(CaptureRules, ACaptureRunsNothingAndFreezesArguments) {
  cudaStream_t stream = new_stream();
  float* number = on_device({0});
  float learning_rate = 1;
  cudaGraphExec_t graph = capture(stream, [&] { ok(append(stream, number, learning_rate)); });
  EXPECT_EQ(fetch(number, 1, stream)[0], 0);
  for (int launches = 0; launches < 3; ++launches) {
    ok(cudaGraphLaunch(graph, stream));
    learning_rate += 1;
  }
  EXPECT_EQ(fetch(number, 1, stream)[0], 111);
}

TEST_F(CaptureRules, AForbiddenCallInvalidatesTheCapture) {
  cudaStream_t stream = new_stream(cudaStreamDefault);
  cudaStream_t other = new_stream();
  cudaEvent_t from_outside = event_on(other);
  float* device = on_device({0});
  float pageable = 0;
  void* memory = nullptr;
  const std::vector<std::pair<std::function<cudaError_t()>, std::string_view>> calls = {
      {[&] { return cudaStreamSynchronize(stream); }, "waiting for a stream"},
      {[&] { return cudaDeviceSynchronize(); }, "waiting for the device"},
      {[&] { return cudaEventSynchronize(event_on(stream)); }, "waiting for an event"},
      {[&] { return cudaMalloc(&memory, 4); }, "allocating"},
      {[&] { return cudaMallocHost(&memory, 4); }, "allocating"},
      {[&] { return cudaFree(device); }, "freeing"},
      {[&] { return cudaMemcpyAsync(device, &pageable, 4, cudaMemcpyDefault, stream); }, "pageable"},
      {[&] { return cudaMemcpyAsync(&pageable, device, 4, cudaMemcpyDefault, stream); }, "pageable"},
      {[&] { return append(nullptr, device, 1); }, "legacy default stream"},
      {[&] { return cudaStreamWaitEvent(stream, from_outside, 0); }, "from outside the capture"},
  };
  for (const auto& [call, reason] : calls) {
    ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    EXPECT_TRUE(refused(call(), reason));
    EXPECT_EQ(append(stream, device, 1), cudaErrorStreamCaptureInvalidated) << reason;
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated) << reason;
    EXPECT_EQ(graph, nullptr);
  }
  EXPECT_TRUE(refused(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal), "cannot be captured"));
}

TEST_F(CaptureRules, AForkedStreamMustRejoinItsOwnCapture) {
  cudaStream_t main = new_stream();
  cudaStream_t side = new_stream();
  float* number = on_device({0});
  cudaGraph_t graph = nullptr;

  ok(cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal));
  EXPECT_TRUE(refused(cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal), "already"));
  order(main, side);
  order(side, main);
  ok(append(side, number, 1));
  cudaEvent_t stale = event_on(side);
  EXPECT_EQ(cudaStreamEndCapture(main, &graph), cudaErrorStreamCaptureUnjoined);
  EXPECT_TRUE(refused(cudaStreamWaitEvent(main, stale, 0), "a capture that has ended"));

  ok(cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal));
  order(main, side);
  EXPECT_EQ(cudaStreamEndCapture(side, &graph), cudaErrorStreamCaptureUnmatched);
  EXPECT_EQ(cudaStreamEndCapture(main, &graph), cudaErrorStreamCaptureInvalidated);

  ok(cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal));
  ok(cudaStreamBeginCapture(side, cudaStreamCaptureModeGlobal));
  EXPECT_EQ(cudaStreamWaitEvent(main, event_on(side), 0), cudaErrorStreamCaptureMerge);
}

}  // namespace
}  // namespace stoker::cuda_host::rules
