// The stand-in's rules for memory.

#include "cuda_host/rules.h"

namespace stoker::cuda_host::rules {
namespace {

using MemoryRules = Rules;

TEST_F(MemoryRules, KernelsTakeNoPageableOrFreedMemory) {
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

TEST_F(MemoryRules, MemoryIsCheckedByKindAndExtent) {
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

TEST_F(MemoryRules, TheHostCannotReachDeviceMemory) {
  const volatile float* number = on_device({1});
  EXPECT_DEATH(std::exit(static_cast<int>(*number) - 1), "");
}

}  // namespace
}  // namespace stoker::cuda_host::rules
