#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/precision.h"
#include "ir/op.h"
#include "ir/space.h"
#include "runtime/job.h"

namespace stoker {

struct Tensor : TensorType {
  std::byte* data = nullptr;  // null for an optional operand that is left out

  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

// An op bound to its memory. Addresses never change, and all that does change from step to step lies behind them.
struct Call : Operands<Tensor> {
  const Op* op = nullptr;          // null in a call that only waits
  std::span<std::byte> workspace;  // at least Backend::workspace_bytes; holds anything at first, and nothing lasts
  int layer = 0;
  std::string_view segment;  // its name, for profilers
  Lane lane = Lane::compute;
  int waits_for = -1;  // the index of an earlier call on the side lane, which ends before this one starts

  Signature signature() const {
    return map([](const Tensor& tensor) { return static_cast<TensorType>(tensor); });
  }
};

// In seconds.
struct TimeSpan {
  double start = 0;
  double end = 0;
};

// A fixed list of calls, ready to run again and again. It must not outlive its back end, ops or memory.
class Executable {
 public:
  virtual ~Executable() = default;
  // Queues the calls behind all earlier work. May return before they end.
  virtual void launch() = 0;
  // The same work, on the same lanes. Waits for its end, and returns when each call ran, from the start of the first.
  // A call that only waits spans its wait.
  virtual std::vector<TimeSpan> launch_timed() = 0;
};

// Zeroed memory that starts on kAlignment, and is freed with the last pointer to it, before the back end goes.
using Allocation = std::shared_ptr<std::byte>;

struct BackendOptions {
  int threads = 0;  // on a CPU; 0 for every core that the process may use
  bool graphs = true;
  bool deterministic = true;  // the same bits in every run, even where that costs memory or speed
  // The ranks of a machine take a GPU each, or share its cores and its memory. The job must outlive the back end.
  Job* job = &solo_job();
};

struct DeviceInfo {
  std::string kind;  // "cpu", "cuda" or "cuda-host"
  std::string name;  // of the processor or card
  int threads = 0;   // on a CPU
  int64_t free_bytes = 0;
  int64_t promised_bytes = 0;  // that a library will take later, and that `free_bytes` leaves out
  std::vector<Precision> precisions = {Precision::fp32};  // those that it can run, in the order of kPrecisions
  Precision automatic = Precision::fp32;                  // the fastest of fp32, fp16 and bf16
  int64_t head_chunk_rows = 0;  // the rows of logits to make at a time: enough to keep the matmuls efficient
  int capability = 0;           // of a GPU: 90 for sm90
  int multiprocessors = 0;      // likewise
  int64_t total_bytes = 0;      // likewise

  bool has(Precision precision) const;
  void leave_room_for_nccl();
};

// What the CUDA back end makes of a card on which all memory is free.
DeviceInfo describe_gpu(std::string name, int capability, int multiprocessors, int64_t total_bytes);

// What a GPU says of itself at a moment. Empty where it does not say.
struct Sensors {
  std::optional<double> watts;
  std::optional<double> celsius;
  std::optional<double> clock_share;  // of its greatest
  std::optional<double> used_bytes;   // by all processes
  // Why it has lowered its clock.
  bool too_hot = false;
  bool at_power_limit = false;
  bool braked = false;  // by its hardware, for heat or for want of power
};

// A device that runs ops. One thread drives it.
class Backend {
 public:
  explicit Backend(Job& job = solo_job()) : job_(&job) {}
  virtual ~Backend() = default;

  Job& job() const { return *job_; }
  virtual DeviceInfo info() const = 0;
  // The dense FLOP/s that MFU is a share of, where that can be measured; otherwise 0. A GPU's is in the catalogue.
  virtual double peak_flops(Precision /*precision*/) { return 0; }

  virtual Sensors sensors() { return {}; }

  // The scratch memory that a call needs, libraries' workspaces included. Nothing else may be allocated to run it.
  virtual int64_t workspace_bytes(const Op& op, const Signature& signature) = 0;
  // Whether a call would take a much slower kernel only because the back end is deterministic. Asking prints nothing,
  // whereas `workspace_bytes` warns of it.
  virtual bool slowed_by_determinism(const Op& /*op*/, const Signature& /*signature*/) { return false; }
  // Throws an InputError that gives the size if there is not enough.
  virtual Allocation allocate(Space space, int64_t bytes) = 0;
  // Opens the groups in which calls will communicate; each serves one lane only. All ranks call it at the same time.
  virtual void connect(const std::vector<Group>& /*groups*/) {}
  // Neither runs the calls nor touches their operands. The last call on the side lane must be waited for in the list.
  virtual std::unique_ptr<Executable> build(std::vector<Call> calls) = 0;

  // Queues a copy from allocated host memory to device memory. The source must stay as it is until `synchronize`.
  virtual void upload(std::byte* device, const std::byte* host, int64_t bytes) = 0;
  // Waits for all queued work.
  virtual void synchronize() = 0;

  // Copies between device memory and any memory of the process, after all queued work. Done on return.
  virtual void write(std::byte* device, const void* source, int64_t bytes) = 0;
  virtual void read(void* destination, const std::byte* device, int64_t bytes) = 0;

 private:
  Job* job_;
};

}  // namespace stoker
