// The stand-in's rules for the threads of a kernel, and for its launch.

#include "cuda_host/rules.h"
#include "support/expect.h"

namespace stoker::cuda_host::rules {
namespace {

using cuda::shared_memory;

constexpr unsigned kAllLanes = 0xffffffffU;

class LaunchRules : public Rules {
 protected:
  // Runs one block on a fresh device.
  static cudaError_t run(void (*kernel)(), unsigned threads, size_t shared_bytes = 0) {
    restart(1);
    ok(launch_kernel(kernel, 1, threads, shared_bytes, nullptr));
    return cudaDeviceSynchronize();
  }
};

TEST_F(LaunchRules, EachThreadOfTheGridRunsOnceInItsOwnPlace) {
  const auto kernel = +[](float* visits) {
    const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    visits[((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x] += 1;
  };
  constexpr size_t kThreads = size_t{3} * 4 * 2 * 7 * 5 * 3;
  float* visits = on_device(Floats(kThreads));
  ok(launch_kernel(kernel, dim3(3, 4, 2), dim3(7, 5, 3), 0, nullptr, visits));
  EXPECT_EQ(fetch(visits, kThreads), Floats(kThreads, 1));
}

TEST_F(LaunchRules, ShufflesMoveValuesBetweenTheLanesOfTheMask) {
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

TEST_F(LaunchRules, AMissingBarrierChangesTheResultWhicheverWayTheDataFlows) {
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

TEST_F(LaunchRules, BlocksRunInAnyOrderAndInheritNoSharedMemory) {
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

TEST_F(LaunchRules, DivergentBarriersAndShufflesAreNamed) {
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

TEST_F(LaunchRules, LaunchesKeepTheLimitsOfTheCard) {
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

}  // namespace
}  // namespace stoker::cuda_host::rules
