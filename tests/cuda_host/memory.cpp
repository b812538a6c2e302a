#include "cuda_host/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "base/portable.h"
#include "cuda_host/errors.h"
#include "cuda_host/handles.h"
#include "cuda_host/red_zone.h"
#include "cuda_host/settings.h"
#include "cuda_host/streams.h"

namespace stoker::cuda_host {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kGuardBytes = size_t{1} << 20;
// Larger allocations stay sparse: they take memory only where they are written.
constexpr size_t kMostPoisonedBytes = size_t{16} << 20;
// Enough for an arena with the workspace of cuBLASLt.
constexpr size_t kMostDenseBytes = size_t{64} << 20;

size_t page_bytes() {
  return static_cast<size_t>(::sysconf(_SC_PAGESIZE));
}

// guard pages | red zone | data | red zone up to the next 256 bytes | guard pages
struct Allocation {
  Residence residence;
  std::span<std::byte> pages;
  std::span<std::byte> data;
  RedZone before;
  RedZone after;
};

struct Heap {
  std::map<const std::byte*, Allocation> allocations;
  size_t device_bytes = 0;
};

// The allocation that holds `pointer`, or ends at it.
const Allocation* find(const void* pointer) {
  const auto* address = static_cast<const std::byte*>(pointer);
  const auto& allocations = the<Heap>().allocations;
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) {
    return nullptr;
  }
  const Allocation& allocation = (--found)->second;
  return address <= allocation.data.data() + allocation.data.size() ? &allocation : nullptr;
}

void protect(const Allocation& allocation, int access) {
  if (allocation.residence == Residence::device) {
    ::mprotect(allocation.pages.data(), allocation.pages.size(), access);
  }
}

size_t free_device_bytes() {
  return static_cast<size_t>(settings().card.memory_bytes) - the<Heap>().device_bytes;
}

void* allocate(Residence residence, size_t bytes) {
  forbid_in_capture("allocating memory");
  if (bytes == 0) {
    return nullptr;
  }
  const size_t available =
      residence == Residence::device ? free_device_bytes() : ::sysconf(_SC_PHYS_PAGES) * page_bytes();
  demand(bytes <= available, cudaErrorMemoryAllocation, "out of memory");

  const size_t padded = round_up(bytes, kAlignment);
  const size_t mapped = round_up(padded + kAlignment, page_bytes());
  void* mapping =
      ::mmap(nullptr, mapped + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  demand(mapping != MAP_FAILED, cudaErrorMemoryAllocation, "out of memory");
  std::byte* pages = static_cast<std::byte*>(mapping) + kGuardBytes;
  if (::mprotect(pages, mapped, PROT_READ | PROT_WRITE) != 0) {
    ::munmap(mapping, mapped + 2 * kGuardBytes);
    violate(cudaErrorMemoryAllocation, "out of memory");
  }

  // Faults and changes of protection would otherwise take longer than most kernels.
  if (bytes <= kMostDenseBytes) {
    ::madvise(pages, mapped, MADV_HUGEPAGE);
  }

  std::byte* data = pages + mapped - padded;
  std::memset(data, kPoison, std::min(bytes, kMostPoisonedBytes));
  const Allocation allocation{
      residence, {pages, mapped}, {data, bytes}, {data - kAlignment, data}, {data + bytes, data + padded}};
  protect(allocation, PROT_NONE);
  the<Heap>().allocations.emplace(data, allocation);
  the<Heap>().device_bytes += residence == Residence::device ? bytes : 0;
  return data;
}

void unmap(const Allocation& allocation) {
  allocation.before.lift();
  allocation.after.lift();
  ::munmap(allocation.pages.data() - kGuardBytes, allocation.pages.size() + 2 * kGuardBytes);
}

// The runtime "may" wait for queued work first, so here it does not.
void release(Residence residence, void* pointer) {
  forbid_in_capture("freeing memory");
  if (pointer == nullptr) {
    return;
  }
  const Allocation* allocation = find(pointer);
  demand(allocation != nullptr && allocation->data.data() == pointer && allocation->residence == residence,
         cudaErrorInvalidValue, "{} is not the start of a live allocation of this kind", pointer);
  unmap(*allocation);
  the<Heap>().device_bytes -= residence == Residence::device ? allocation->data.size() : 0;
  the<Heap>().allocations.erase(static_cast<const std::byte*>(pointer));
}

Residence checked_residence(const void* pointer, size_t bytes) {
  demand(pointer != nullptr, cudaErrorInvalidValue, "a null pointer stands for {} bytes", bytes);
  const Residence residence = residence_of(pointer);
  demand(residence == Residence::pageable || lies_in_one_allocation(pointer, bytes), cudaErrorInvalidValue,
         "{} bytes from {} run past the end of their allocation", bytes, pointer);
  return residence;
}

cudaMemcpyKind direction(Residence from, Residence to) {
  if (from == Residence::device) {
    return to == Residence::device ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost;
  }
  return to == Residence::device ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost;
}

// A graph may outlive the memory that it was captured with.
void check_still_allocated(const void* pointer, size_t bytes, Residence residence) {
  demand(residence == Residence::pageable || lies_in_one_allocation(pointer, bytes), cudaErrorIllegalAddress,
         "queued work uses memory that has been freed");
}

// Each copy happens as late as the runtime's "API synchronization behavior" allows.
void copy(void* destination, const void* source, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  if (bytes == 0) {
    return;
  }
  const Residence from = checked_residence(source, bytes);
  const Residence to = checked_residence(destination, bytes);
  const cudaMemcpyKind actual = direction(from, to);
  demand(kind == cudaMemcpyDefault || kind == actual, cudaErrorInvalidMemcpyDirection,
         "the direction of a copy does not match its pointers");
  const auto* first = static_cast<const std::byte*>(source);
  auto* target = static_cast<std::byte*>(destination);
  demand(target + bytes <= first || first + bytes <= target, cudaErrorInvalidValue, "the two sides of a copy overlap");
  if (from == Residence::pageable || to == Residence::pageable) {
    forbid_in_capture_of(stream, "a copy with pageable memory");
  }

  if (from == Residence::pageable && to == Residence::device) {
    // The source is staged before the call returns. Most large ones only fill a workspace.
    if (std::memcmp(first, first + 1, bytes - 1) == 0) {
      enqueue(stream, [=, value = *first] { std::memset(target, static_cast<int>(value), bytes); });
      return;
    }
    enqueue(stream,
            [=, staged = std::vector<std::byte>(first, first + bytes)] { std::memcpy(target, staged.data(), bytes); });
    return;
  }
  enqueue(stream, [=] {
    check_still_allocated(first, bytes, from);
    check_still_allocated(target, bytes, to);
    std::memcpy(target, first, bytes);
  });
  if (actual == cudaMemcpyHostToHost && !is_capturing(stream)) {
    finish_stream(stream);
  }
}

void fill_now(std::byte* begin, int value, size_t bytes) {
  if (value != 0 || bytes <= kMostPoisonedBytes) {
    std::memset(begin, value, bytes);
    return;
  }
  // Pages that are given back read as zeros, and keep the allocation sparse.
  const size_t head = -reinterpret_cast<uintptr_t>(begin) % page_bytes();
  const size_t whole = (bytes - head) / page_bytes() * page_bytes();
  std::memset(begin, 0, head);
  ::madvise(begin + head, whole, MADV_DONTNEED);
  std::memset(begin + head + whole, 0, bytes - head - whole);
}

void fill(void* pointer, int value, size_t bytes, cudaStream_t stream) {
  if (bytes == 0) {
    return;
  }
  const Residence residence = checked_residence(pointer, bytes);
  demand(residence != Residence::pageable, cudaErrorInvalidValue, "cudaMemsetAsync was given pageable memory");
  enqueue(stream, [=] {
    check_still_allocated(pointer, bytes, residence);
    fill_now(static_cast<std::byte*>(pointer), value, bytes);
  });
}

}  // namespace

Residence residence_of(const void* pointer) {
  const Allocation* allocation = find(pointer);
  return allocation != nullptr ? allocation->residence : Residence::pageable;
}

bool lies_in_one_allocation(const void* pointer, size_t bytes) {
  const Allocation* allocation = find(pointer);
  return allocation != nullptr &&
         bytes <= allocation->data.size() - (static_cast<const std::byte*>(pointer) - allocation->data.data());
}

void open_device_memory() {
  for (const auto& [start, allocation] : the<Heap>().allocations) {
    protect(allocation, PROT_READ | PROT_WRITE);
  }
}

void close_device_memory() {
  for (const auto& [start, allocation] : the<Heap>().allocations) {
    protect(allocation, PROT_NONE);
  }
}

void check_red_zones() {
  for (const auto& [start, allocation] : the<Heap>().allocations) {
    demand(allocation.before.intact() && allocation.after.intact(), cudaErrorIllegalAddress,
           "something wrote just outside an allocation of {} bytes", allocation.data.size());
  }
}

void free_all_memory() {
  for (const auto& [start, allocation] : the<Heap>().allocations) {
    unmap(allocation);
  }
  the<Heap>() = {};
}

}  // namespace stoker::cuda_host

using namespace stoker::cuda_host;

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return runtime_call([&] { *pointer = allocate(Residence::device, bytes); });
}

cudaError_t cudaFree(void* pointer) {
  return runtime_call([&] { release(Residence::device, pointer); });
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return runtime_call([&] { *pointer = allocate(Residence::pinned, bytes); });
}

// The header's cudaMallocHost for typed pointers calls it.
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  return cudaMallocHost(pointer, bytes);
}

cudaError_t cudaFreeHost(void* pointer) {
  return runtime_call([&] { release(Residence::pinned, pointer); });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return runtime_call([&] {
    *free = free_device_bytes();
    *total = static_cast<size_t>(settings().card.memory_bytes);
  });
}

cudaError_t cudaMemcpyAsync(void* destination, const void* source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return runtime_call([&] { copy(destination, source, bytes, kind, stream); });
}

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t bytes, cudaStream_t stream) {
  return runtime_call([&] { fill(pointer, value, bytes, stream); });
}
