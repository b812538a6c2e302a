#include "backends/cuda/device.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <span>
#include <thread>
#include <utility>

#include "backends/cuda/blas.h"
#include "backends/cuda/flash.h"
#include "backends/cuda/grouped_linear.h"
#include "backends/cuda/kernels.h"
#include "backends/cuda/network.h"
#include "base/error.h"
#include "base/units.h"

namespace stoker::cuda {
namespace {

[[noreturn]] void refuse_driver(cudaError_t status) {
  constexpr int kNeeded = CUDART_VERSION / 1000;
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    refuse(
        "cannot use the device cuda: NVIDIA's driver is not installed. Install one that supports CUDA {} (in a "
        "container, pass the GPU in with --gpus all), or pass --device cpu.",
        kNeeded);
  }
  if (status == cudaErrorInsufficientDriver) {
    refuse(
        "cannot use the device cuda: NVIDIA's driver supports CUDA {}.{}, and this build needs {}. Install a newer "
        "driver, or pass --device cpu.",
        driver / 1000, driver % 1000 / 10, kNeeded);
  }
  refuse(
      "cannot use the device cuda: {}. See that nvidia-smi lists a GPU which is free and which "
      "CUDA_VISIBLE_DEVICES does not hide, or pass --device cpu.",
      cudaGetErrorString(status));
}

// A rank that sees just one GPU may have been given its own by Slurm. Network::connect finds out whether it was.
int choose_gpu(int count, const Seat& seat) {
  if (count > 1 && seat.local_ranks > count) {
    refuse(
        "{} ranks run on this machine, which shows them {} GPUs, and each needs its own. Start fewer ranks on it, or "
        "show them more GPUs (CUDA_VISIBLE_DEVICES; with Slurm, --gpus-per-node).",
        seat.local_ranks, count);
  }
  return count > 1 ? seat.local_rank : 0;
}

Card open_card(const Seat& seat) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    refuse_driver(status);
  }
  const int gpu = choose_gpu(count, seat);
  if (const cudaError_t status = cudaSetDevice(gpu); status != cudaSuccess) {
    refuse_driver(status);
  }
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, gpu), "describe the GPU");
  return {properties.name, properties.major * 10 + properties.minor, properties.multiProcessorCount,
          std::string(properties.uuid.bytes, sizeof(properties.uuid.bytes))};
}

// Other ranks wait for the side lane's collectives, so its kernels get the first multiprocessors that come free.
cudaStream_t create_stream(Lane lane) {
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "find the priorities of streams");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, lane == Lane::side ? greatest : least),
        "create a stream");
  return stream;
}

}  // namespace

Device::Device(bool use_cudnn, bool deterministic, Job& job)
    : job_(job),
      card_(open_card(job.seat())),
      compute_(create_stream(Lane::compute)),
      side_(create_stream(Lane::side)) {
  if (const cudaError_t status = launch_empty_kernel(stream()); status != cudaSuccess) {
    refuse(
        "cannot use the device cuda: this build's kernels do not start on the {} ({}). Build with "
        "-DSTOKER_CUDA_ARCHITECTURES={}, or pass --device cpu.",
        card_.name, cudaGetErrorString(status), card_.sm);
  }
  blas_ = std::make_unique<Blas>(*this);
  flash_ = std::make_unique<Flash>(*this, use_cudnn ? plan_with_cudnn : FlashPlanner(), deterministic);
  grouped_ = std::make_unique<GroupedProducts>(*this);
  network_ = std::make_unique<Network>(*this);
}

Device::~Device() {
  const Waiting waiting(job_);
  cudaStreamSynchronize(stream());
}

Allocation Device::allocate(Space space, int64_t bytes) {
  const bool on_device = space == Space::device;
  const auto size = static_cast<size_t>(std::max<int64_t>(bytes, 1));
  void* memory = nullptr;
  const cudaError_t status = on_device ? cudaMalloc(&memory, size) : cudaMallocHost(&memory, size);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    refuse("cannot allocate {} of {}; leave more room with --memory-limit, or use a smaller model.",
           format_bytes(bytes), on_device ? "memory on the " + card_.name : "pinned host memory");
  }
  check(status, "allocate memory");
  const auto release = [this, on_device](void* start) {
    if (may_be_stuck()) {
      return;
    }
    // Freeing is allowed to wait for queued work, but does not promise to.
    cudaStreamSynchronize(stream());
    on_device ? cudaFree(start) : cudaFreeHost(start);
  };
  const Allocation allocation(static_cast<std::byte*>(memory), release);
  if (!on_device) {
    std::memset(memory, 0, size);
    return allocation;
  }
  check(cudaMemsetAsync(memory, 0, size, stream()), "clear memory");
  synchronize();
  return allocation;
}

void Device::add_milestone() {
  if (!has_peers()) {
    return;
  }
  if (milestones_ahead_ == milestones_.size()) {
    milestones_.push_back(create_event());
  }
  check(cudaEventRecord(milestones_[milestones_ahead_++].get(), stream()), "record an event");
}

// The side lane always rejoins the compute lane, so there is only one stream to wait for.
void Device::synchronize() {
  if (!has_peers()) {
    check(cudaStreamSynchronize(stream()), "finish its work");
    return;
  }
  for (const Event& milestone : std::span(milestones_).first(std::exchange(milestones_ahead_, 0))) {
    poll_until_done([&] { return cudaEventQuery(milestone.get()); });
  }
  poll_until_done([&] { return cudaStreamQuery(stream()); });
}

bool Device::has_peers() const {
  return network_ != nullptr && network_->reaches_other_ranks();
}

// A collective that meets an error never ends, and only NCCL can tell.
void Device::poll_until_done(const std::function<cudaError_t()>& query) {
  const Waiting waiting(job_);
  cudaError_t status = cudaErrorNotReady;
  while (status == cudaErrorNotReady) {
    status = query();
    // Also once it is done, since NCCL's kernels may have given up and left their results unfinished.
    network_->check_for_errors();
    std::this_thread::yield();
  }
  failed_ = failed_ || status != cudaSuccess;
  check(status, "finish its work");
}

void Device::copy(void* destination, const void* source, int64_t bytes) {
  // A copy with pageable memory may itself wait for the stream, and would not notice NCCL's errors.
  synchronize();
  if (bytes > 0) {
    check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream()), "copy memory");
  }
  synchronize();
}

bool Device::may_be_stuck() const {
  return has_peers() && (failed_ || std::uncaught_exceptions() > 0);
}

}  // namespace stoker::cuda
