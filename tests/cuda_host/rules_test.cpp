// The stand-in itself: each rule refuses, and each kind of fault that it is there to catch is caught.

#include <cublasLt.h>

#include <array>
#include <cmath>
#include <functional>
#include <set>
#include <vector>

#include "backends/cuda/launch.cuh"
#include "cuda_host/fixture.h"
#include "support/expect.h"

namespace stoker::cuda_host {
namespace {

using cuda::launch_kernel;
using cuda::shared_memory;
using Floats = std::vector<float>;

constexpr unsigned kAllLanes = 0xffffffffU;
constexpr int kSeeds = 16;

::testing::AssertionResult says(std::string_view message, std::string_view part) {
  return message.find(part) != std::string_view::npos ? ::testing::AssertionSuccess()
                                                      : ::testing::AssertionFailure() << "the answer is: " << message;
}

::testing::AssertionResult refused(cudaError_t error, std::string_view part) {
  return says(cudaGetErrorString(error), part);
}

::testing::AssertionResult refused(cublasStatus_t status, std::string_view part) {
  return says(cublasLtGetStatusString(status), part);
}

void ok(int status) {
  require(status == 0, "a call returned {}: {}", status, cudaGetErrorString(static_cast<cudaError_t>(status)));
}

cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  ok(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

cudaEvent_t event_on(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  ok(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  ok(cudaEventRecord(event, stream));
  return event;
}

void order(cudaStream_t earlier, cudaStream_t later) {
  ok(cudaStreamWaitEvent(later, event_on(earlier), 0));
}

float* on_device(const Floats& values) {
  float* memory = nullptr;
  ok(cudaMalloc(&memory, values.size() * sizeof(float)));
  ok(cudaMemcpyAsync(memory, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice, nullptr));
  ok(cudaStreamSynchronize(nullptr));
  return memory;
}

Floats fetch(const float* memory, size_t count, cudaStream_t stream = nullptr) {
  Floats values(count);
  ok(cudaMemcpyAsync(values.data(), memory, count * sizeof(float), cudaMemcpyDeviceToHost, stream));
  ok(cudaStreamSynchronize(stream));
  return values;
}

__global__ void append_digit(float* number, float digit) {
  *number = 10 * *number + digit;
}

cudaError_t append(cudaStream_t stream, float* number, float digit) {
  return launch_kernel(append_digit, 1, 1, 0, stream, number, digit);
}

cudaGraphExec_t capture(cudaStream_t stream, const std::function<void()>& work) {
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
    std::set<float> results;
    for (int seed = 0; seed < kSeeds; ++seed) {
      restart(seed);
      const float result = experiment();
      results.insert(std::isnan(result) ? -1 : result);
    }
    return results;
  }

  // Runs one block on a fresh device.
  static cudaError_t run(void (*kernel)(), unsigned threads, size_t shared_bytes = 0) {
    restart(1);
    ok(launch_kernel(kernel, 1, threads, shared_bytes, nullptr));
    return cudaDeviceSynchronize();
  }
};

TEST_F(Rules, EachThreadOfTheGridRunsOnceInItsOwnPlace) {
  const auto kernel = +[](float* visits) {
    const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    visits[((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x] += 1;
  };
  constexpr size_t kThreads = size_t{3} * 4 * 2 * 7 * 5 * 3;
  float* visits = on_device(Floats(kThreads));
  ok(launch_kernel(kernel, dim3(3, 4, 2), dim3(7, 5, 3), 0, nullptr, visits));
  EXPECT_EQ(fetch(visits, kThreads), Floats(kThreads, 1));
}

TEST_F(Rules, ShufflesMoveValuesBetweenTheLanesOfTheMask) {
  const auto kernel = +[](float* out) {
    double sum = threadIdx.x;
    for (int distance = 16; distance > 0; distance /= 2) {
      sum += __shfl_xor_sync(kAllLanes, sum, distance);
    }
    const unsigned half = threadIdx.x % 32 < 16 ? 0x0000ffffU : 0xffff0000U;
    out[threadIdx.x] = static_cast<float>(sum) + __shfl_sync(half, static_cast<float>(threadIdx.x), 3);
  };
  float* out = on_device(Floats(64));
  ok(launch_kernel(kernel, 1, 64, 0, nullptr, out));
  const Floats sums = fetch(out, 64);
  EXPECT_EQ(sums[5], 496 + 3);
  EXPECT_EQ(sums[40], 1520 + 35);
  EXPECT_TRUE(std::isnan(sums[20])) << "lane 3 is outside the mask of lane 20";
}

enum class Omit { nothing, barrier_after_write, barrier_after_read, warp_barrier };

// Thread `writer` hands two numbers in turn to thread `reader`, through one place in shared memory.
__global__ void hand_over(float* out, unsigned writer, unsigned reader, Omit omit) {
  for (const float digit : {1.0F, 2.0F}) {
    if (threadIdx.x == writer) {
      *shared_memory<float>() = digit;
    }
    if (omit != Omit::barrier_after_write && omit != Omit::warp_barrier) {
      __syncthreads();
    } else if (omit == Omit::barrier_after_write) {
      __syncwarp();
    }
    if (threadIdx.x == reader) {
      *out = 10 * *out + *shared_memory<float>();
    }
    if (omit != Omit::barrier_after_read) {
      __syncthreads();
    }
  }
}

TEST_F(Rules, AMissingBarrierChangesTheResultWhicheverWayTheDataFlows) {
  const auto results = [](unsigned writer, unsigned reader, Omit omit) {
    return outcomes([=] {
      float* out = on_device({0});
      ok(launch_kernel(hand_over, 1, 96, sizeof(float), nullptr, out, writer, reader, omit));
      return fetch(out, 1)[0];
    });
  };
  for (const auto& [writer, reader] : {std::pair{0U, 70U}, std::pair{70U, 0U}}) {
    EXPECT_EQ(results(writer, reader, Omit::nothing), std::set{12.0F});
    EXPECT_TRUE(results(writer, reader, Omit::barrier_after_write).contains(-1));
    EXPECT_TRUE(results(writer, reader, Omit::barrier_after_read).contains(22));
  }
  for (const auto& [writer, reader] : {std::pair{4U, 5U}, std::pair{5U, 4U}}) {
    EXPECT_EQ(results(writer, reader, Omit::barrier_after_write), std::set{12.0F});
    EXPECT_TRUE(results(writer, reader, Omit::warp_barrier).contains(-1));
  }
}

TEST_F(Rules, BlocksRunInAnyOrderAndInheritNoSharedMemory) {
  const auto kernel = +[](float* number) {
    append_digit(number, std::isnan(*shared_memory<float>()) ? blockIdx.x + 1 : 9);
    *shared_memory<float>() = 0;
  };
  const std::set<float> orders = outcomes([&] {
    float* number = on_device({0});
    ok(launch_kernel(kernel, 2, 1, sizeof(float), nullptr, number));
    return fetch(number, 1)[0];
  });
  EXPECT_EQ(orders, (std::set{12.0F, 21.0F}));
}

__global__ void two_barriers() {
  if (threadIdx.x < 32) {  // NOLINT(bugprone-branch-clone)
    __syncthreads();
  } else {
    __syncthreads();
  }
}

__global__ void barrier_for_some() {
  if (threadIdx.x < 40) {
    __syncthreads();
  }
}

__global__ void shuffle_for_some() {
  if (threadIdx.x < 8) {
    __shfl_xor_sync(kAllLanes, 1, 1);
  }
  __syncthreads();
}

__global__ void shuffle_after_some_return() {
  if (threadIdx.x < 8) {
    __shfl_xor_sync(kAllLanes, 1, 1);
  }
}

TEST_F(Rules, DivergentBarriersAndShufflesAreNamed) {
  EXPECT_TRUE(refused(run(two_barriers, 64), "different barriers"));
  EXPECT_TRUE(refused(run(barrier_for_some, 64), "only 40 of 64 threads reach the barrier at"));
  EXPECT_TRUE(refused(run(shuffle_for_some, 32), "for lanes that never come"));
  EXPECT_TRUE(refused(run([] { __syncwarp(1); }, 2), "lane 1 is not in its own mask"));
  EXPECT_TRUE(refused(run([] { __stwb(shared_memory<uint4>(), uint4{}); }, 1, 16), "goes to shared memory"));
  EXPECT_TRUE(refused(run([] { shared_memory<float>()[4] = 1; }, 1, 16), "outside its shared memory"));
  EXPECT_TRUE(refused(cudaSetDevice(0), "outside its shared memory")) << "a fault lasts";
  EXPECT_EQ(run(shuffle_after_some_return, 32), cudaSuccess);
  EXPECT_EQ(run(barrier_for_some, 40), cudaSuccess);
}

TEST_F(Rules, LaunchesKeepTheLimitsOfTheCard) {
  const auto kernel = +[] {};
  const auto launch = [&](dim3 grid, dim3 block, size_t shared_bytes = 0) {
    return launch_kernel(kernel, grid, block, shared_bytes, nullptr);
  };
  EXPECT_EQ(launch(dim3(1, 65535), 1), cudaSuccess);
  EXPECT_EQ(launch(1, 1024, size_t{48} * 1024), cudaSuccess);
  for (const dim3 block : {dim3(1025), dim3(32, 33), dim3(1, 1, 65), dim3(0)}) {
    EXPECT_TRUE(refused(launch(1, block), "a block of"));
  }
  for (const dim3 grid : {dim3(1U << 31), dim3(1, 65536), dim3(1, 1, 65536)}) {
    EXPECT_TRUE(refused(launch(grid, 1), "a grid of"));
  }
  EXPECT_TRUE(refused(launch(dim3(4, 0), 1), "an empty grid"));
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidConfiguration);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);

  constexpr int kLarge = 100 * 1024;
  const auto* address = reinterpret_cast<const void*>(kernel);
  EXPECT_TRUE(refused(launch(1, 1, 48 * 1024 + 1), "without opting in"));
  ok(cudaFuncSetAttribute(address, cudaFuncAttributeMaxDynamicSharedMemorySize, kLarge));
  EXPECT_EQ(launch(1, 1, kLarge), cudaSuccess);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  settings().card = card_named("sm89");
  EXPECT_TRUE(refused(cudaFuncSetAttribute(address, cudaFuncAttributeMaxDynamicSharedMemorySize, kLarge), "of sm89"));
  EXPECT_TRUE(throws([] { card_named("h100"); }, "use sm75, sm80"));
}

TEST_F(Rules, KernelsTakeNoPageableOrFreedMemory) {
  float on_stack = 0;
  ok(append(nullptr, &on_stack, 1));
  EXPECT_TRUE(refused(cudaDeviceSynchronize(), "neither device nor pinned"));

  struct Operands {
    int count;
    float* values;
  };
  restart(1);
  ok(launch_kernel(+[](Operands /*operands*/) {}, 1, 1, 0, nullptr, Operands{1, &on_stack}));
#if __has_builtin(__builtin_clear_padding)
  EXPECT_TRUE(refused(cudaDeviceSynchronize(), "neither device nor pinned"));
#endif

  restart(1);
  cudaStream_t stream = new_stream();
  float* number = on_device({0});
  cudaGraphExec_t graph = capture(stream, [&] { ok(append(stream, number, 1)); });
  ok(cudaFree(number));
  ok(cudaGraphLaunch(graph, stream));
  EXPECT_TRUE(refused(cudaStreamSynchronize(stream), "neither device nor pinned"));

  restart(1);
  number = on_device({0});
  ok(append(nullptr, number, 1));
  ok(cudaFree(number));
  EXPECT_TRUE(refused(cudaDeviceSynchronize(), "neither device nor pinned")) << "freeing waits for nothing";
}

TEST_F(Rules, MemoryIsCheckedByKindAndExtent) {
  float* device = nullptr;
  float* pinned = nullptr;
  Floats pageable(8);
  ok(cudaMalloc(&device, 16));
  ok(cudaMallocHost(&pinned, 32));
  EXPECT_TRUE(std::isnan(fetch(device, 4)[3]));
  EXPECT_TRUE(refused(cudaMemcpyAsync(device + 1, pinned, 16, cudaMemcpyDefault, nullptr), "past the end"));
  EXPECT_TRUE(refused(cudaMemcpyAsync(device, pinned + 5, 16, cudaMemcpyDefault, nullptr), "past the end"));
  EXPECT_TRUE(refused(cudaMemcpyAsync(device, pinned, 16, cudaMemcpyDeviceToHost, nullptr), "direction"));
  EXPECT_TRUE(refused(cudaMemcpyAsync(device, device + 1, 8, cudaMemcpyDefault, nullptr), "overlap"));
  EXPECT_TRUE(refused(cudaMemsetAsync(device, 0, 17, nullptr), "past the end"));
  EXPECT_TRUE(refused(cudaMemsetAsync(pageable.data(), 0, 4, nullptr), "pageable"));
  EXPECT_TRUE(refused(cudaFree(pinned), "not the start"));
  EXPECT_TRUE(refused(cudaFree(device + 1), "not the start"));
  ok(cudaFreeHost(pinned));
  EXPECT_TRUE(refused(cudaFreeHost(pinned), "not the start"));
  EXPECT_EQ(cudaMalloc(&pinned, size_t{80} << 30), cudaErrorMemoryAllocation);

  for (const int place : {-1, 4}) {
    restart(1);
    ok(launch_kernel(+[](float* values, int at) { values[at] = 0; }, 1, 1, 0, nullptr, on_device(Floats(4)), place));
    EXPECT_TRUE(refused(cudaDeviceSynchronize(), "just outside an allocation of 16 bytes"));
  }
}

TEST_F(Rules, TheHostCannotReachDeviceMemory) {
  const volatile float* number = on_device({1});
  EXPECT_DEATH(std::exit(static_cast<int>(*number) - 1), "");
}

TEST_F(Rules, WorkWaitsUntilTheHostDoes) {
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

TEST_F(Rules, OnlyBlockingStreamsKeepOrderWithTheDefaultStream) {
  for (const unsigned flags : {cudaStreamDefault, cudaStreamNonBlocking}) {
    float* number = on_device({0});
    cudaStream_t stream = new_stream(flags);
    ok(append(nullptr, number, 1));
    ok(append(stream, number, 2));
    EXPECT_EQ(fetch(number, 1)[0], flags == cudaStreamDefault ? 12 : 1);
  }
}

TEST_F(Rules, StreamsAndGraphsKeepTheDeclaredOrderAndNoOther) {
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

TEST_F(Rules, ACaptureRunsNothingAndFreezesArguments) {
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

TEST_F(Rules, AForbiddenCallInvalidatesTheCapture) {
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

TEST_F(Rules, AForkedStreamMustRejoinItsOwnCapture) {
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

// A valid 2 x 3 times 3 x 2 product in fp32, for a test to spoil. All matrices have a leading dimension of 4.
struct Product {
  struct Shape {
    uint64_t rows;
    uint64_t columns;
    int64_t leading = 4;
    cudaDataType type = CUDA_R_32F;
  };

  static float* padded(Floats values) {
    values.resize(128);
    return on_device(values);
  }

  std::array<Shape, 4> shapes = {Shape{2, 3}, Shape{3, 2}, Shape{2, 2}, Shape{2, 2}};
  float* a = padded({1, 4, 0, 0, 2, 5, 0, 0, 3, 6});
  float* b = padded({7, 9, 11, 0, 8, 10, 12});
  float* c = padded({100, 300, 0, 0, 200, 400});
  float* d = padded({});
  float* workspace = padded({});
  size_t workspace_bytes = 256;
  float alpha = 1;
  float beta = 0;
  int32_t transpose_a = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const float* bias = nullptr;
  const float* bias_in_search = nullptr;
  uint32_t alignment_of_a = 256;
  uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;

  cublasStatus_t run() {
    cublasLtHandle_t handle = nullptr;
    cublasLtMatmulDesc_t operation = nullptr;
    cublasLtMatmulPreference_t preference = nullptr;
    ok(cublasLtCreate(&handle));
    ok(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    ok(cublasLtMatmulPreferenceCreate(&preference));
    std::array<cublasLtMatrixLayout_t, 4> layouts{};
    for (size_t i = 0; i < layouts.size(); ++i) {
      ok(cublasLtMatrixLayoutCreate(&layouts[i], shapes[i].type, shapes[i].rows, shapes[i].columns, shapes[i].leading));
    }
    const auto describe = [&]<typename T>(cublasLtMatmulDescAttributes_t attribute, T value) {
      ok(cublasLtMatmulDescSetAttribute(operation, attribute, static_cast<const void*>(&value), sizeof(T)));
    };
    const auto prefer = [&]<typename T>(cublasLtMatmulPreferenceAttributes_t attribute, T value) {
      ok(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof(T)));
    };
    describe(CUBLASLT_MATMUL_DESC_TRANSA, transpose_a);
    describe(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias_in_search);
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{256});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of_a);
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reduction_schemes);

    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const auto [a_layout, b_layout, c_layout, d_layout] = layouts;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(handle, operation, a_layout, b_layout, c_layout,
                                                                 d_layout, preference, 1, &best, &found);
    if (status != CUBLAS_STATUS_SUCCESS) {
      return status;
    }
    describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    return cublasLtMatmul(handle, operation, &alpha, a, a_layout, b, b_layout, &beta, c, c_layout, d, d_layout,
                          &best.algo, workspace, workspace_bytes, nullptr);
  }

  Floats result() {
    ok(run());
    return fetch(d, 6);
  }
};

TEST_F(Rules, MatmulsAreColumnMajor) {
  Product product;
  product.c = Product::padded(Floats(8, NAN));
  EXPECT_EQ(product.result(), (Floats{58, 139, 0, 0, 64, 154}));
  EXPECT_TRUE(std::isnan(fetch(product.workspace, 1)[0]));

  product = {};
  product.a = Product::padded({1, 2, 3, 0, 4, 5, 6});
  product.shapes[0] = {3, 2};
  product.transpose_a = CUBLAS_OP_T;
  product.alpha = 2;
  product.beta = 1;
  product.d = product.c;
  product.epilogue = CUBLASLT_EPILOGUE_BIAS;
  product.bias = on_device({1000, 2000});
  EXPECT_EQ(product.result(), (Floats{1216, 2578, 0, 0, 1328, 2708}));
}

TEST_F(Rules, AMatmulRoundsPartialSumsUnlessThatIsRuledOut) {
  const auto packed = [](const Floats& values) {
    Floats words(values.size() / 2);
    narrow(values, DType::bf16, words.data());
    return Product::padded(words);
  };
  for (const uint32_t schemes : {CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, CUBLASLT_REDUCTION_SCHEME_MASK}) {
    Product product;
    product.shapes = {{{4, 1, 8, CUDA_R_16BF}, {4, 1, 8, CUDA_R_16BF}, {1, 1, 8, CUDA_R_16BF}, {1, 1, 8, CUDA_R_16BF}}};
    product.transpose_a = CUBLAS_OP_T;
    product.a = packed({512, 1, -512, 0});
    product.b = packed({1, 1, 1, 1});
    product.reduction_schemes = schemes;
    float sum = 0;
    widen(product.result().data(), DType::bf16, {&sum, 1});
    EXPECT_EQ(sum, schemes == CUBLASLT_REDUCTION_SCHEME_MASK ? 0 : 1);

    settings().card = card_named("sm75");
    EXPECT_TRUE(refused(product.run(), "sm75 has no bf16"));
    settings().card = card_named("sm80");
  }
}

TEST_F(Rules, NarrowFactorsKeepToTheTablesOfCublasLt) {
  const auto multiply = [](const char* card, cudaDataType a, cudaDataType b, bool transposed = true) {
    settings().card = card_named(card);
    Product product;
    product.shapes = {{{32, 1, 32, a}, {32, 1, 32, b}, {1, 1, 4}, {1, 1, 4}}};
    product.shapes[0] = transposed ? product.shapes[0] : Product::Shape{1, 32, 16, a};
    product.transpose_a = transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    return product.run();
  };
  EXPECT_EQ(multiply("sm89", CUDA_R_8F_E4M3, CUDA_R_8F_E5M2), CUBLAS_STATUS_SUCCESS);
  EXPECT_TRUE(refused(multiply("sm80", CUDA_R_8F_E4M3, CUDA_R_8F_E4M3), "sm80 has no fp8"));
  EXPECT_TRUE(refused(multiply("sm90", CUDA_R_8F_E5M2, CUDA_R_8F_E5M2), "cannot both be e5m2"));
  EXPECT_TRUE(refused(multiply("sm120", CUDA_R_8F_E4M3, CUDA_R_8F_E4M3, false), "A must be transposed"));
  EXPECT_TRUE(refused(multiply("sm100", CUDA_R_4F_E2M1, CUDA_R_4F_E2M1), "fp4 takes blocks of 16"));
  EXPECT_TRUE(refused(multiply("sm100", CUDA_R_4F_E2M1, CUDA_R_8F_E4M3), "same number of bits"));
}

TEST_F(Rules, MatmulsKeepTheRulesOfCublasLt) {
  Floats pageable(64);
  const auto with_bias = [](Product& p, const float* bias) {
    p.epilogue = CUBLASLT_EPILOGUE_BIAS;
    p.bias = bias;
  };
  const std::vector<std::pair<std::function<void(Product&)>, std::string_view>> faults = {
      {[](Product& p) { p.shapes[0].leading = 1; }, "2 rows and a leading dimension of 1"},
      {[](Product& p) { p.shapes[1].leading = 3; }, "of B is not a multiple of 16"},
      {[](Product& p) { p.transpose_a = CUBLAS_OP_T; }, "3 x 2 times 3 x 2"},
      {[](Product& p) { p.shapes[2].columns = 1; }, "plus 2 x 1"},
      {[](Product& p) { p.shapes[3] = {2, 2, 8, CUDA_R_16BF}; }, "one type"},
      {[](Product& p) { p.epilogue = CUBLASLT_EPILOGUE_GELU; }, "epilogue"},
      {[](Product& p) { p.a += 4; }, "A starts on 16 bytes, and the algorithm needs 256"},
      {[](Product& p) { p.b = on_device(Floats(6)); }, "the 28 bytes of B"},
      {[&](Product& p) { p.d = pageable.data(); }, "bytes of D"},
      {[](Product& p) { p.d = p.a; }, "A overlaps D"},
      {[](Product& p) { p.workspace = p.b; }, "B overlaps the workspace"},
      {[](Product& p) { p.workspace += 32; }, "the workspace starts on 128"},
      {[](Product& p) { p.workspace_bytes = 128; }, "the workspace has 128 bytes"},
      {[&](Product& p) { with_bias(p, nullptr); }, "has no bias"},
      {[&](Product& p) { with_bias(p, on_device({1})); }, "the 8 bytes of the bias"},
      {[&](Product& p) { with_bias(p, p.c + 4); }, "the bias starts on 16 bytes, and the algorithm needs 256"},
      {[](Product& p) { p.alignment_of_a = 8; }, "did not come from the heuristic"},
  };
  for (const auto& [spoil, reason] : faults) {
    Product product;
    spoil(product);
    EXPECT_TRUE(refused(product.run(), reason));
  }

  Product declared;
  declared.a += 4;
  declared.alignment_of_a = 16;
  with_bias(declared, declared.c + 4);
  declared.bias_in_search = declared.bias;
  EXPECT_EQ(declared.run(), CUBLAS_STATUS_SUCCESS);

  cublasLtMatmulPreference_t preference = nullptr;
  ok(cublasLtMatmulPreferenceCreate(&preference));
  const uint32_t too_narrow = 0;
  EXPECT_TRUE(refused(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                           &too_narrow, sizeof(too_narrow)),
                      "an attribute of 8 bytes was given 4"));
}

}  // namespace
}  // namespace stoker::cuda_host
