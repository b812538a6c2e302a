#pragma once

#include <functional>
#include <span>
#include <string>

#include "base/stopwatch.h"
#include "ir/program.h"
#include "runtime/backend.h"

namespace stoker {

// One run of an instruction, in seconds from when the listener was set.
struct TimedCall {
  const Instruction* work;
  const Segment* segment;
  int64_t launch;  // the same for all calls of one run of a segment
  int micro_batch;
  int layer;
  TimeSpan span;
};

// A program on a device: its one allocation, and its segments, ready to launch. Nothing allocates after construction.
class Runner {
 public:
  // All ranks make theirs at the same time. If one has no room, all throw.
  Runner(Backend& backend, Program program);
  // For a program of one rank that has been lodged in the owner's (see lodge.h), until that runs again.
  Runner(Runner& owner, Program guest);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  const Program& program() const { return program_; }
  Job& job() const { return backend_.job(); }
  // For work beside the program, such as preparing weights.
  int host_threads() const;

  // Sets an input of a micro-batch for the next `run`. An input that the program does not use is passed over.
  template <typename T>
  void stage(int micro_batch, Input input, std::span<const T> values) {
    stage_bytes(micro_batch, input, std::as_bytes(values));
  }
  // Likewise for all inputs of the head, from the target and the loss weight of each token.
  void stage_targets(int micro_batch, std::span<const int32_t> targets, std::span<const float> weights);

  // Walks a schedule and waits for its end, which is the only time that the host waits for the device.
  // Only the first `micro_batches` run, since one that holds only padding adds nothing. Ranks that
  // communicate must run them all.
  void run(const std::string& schedule, int micro_batches);
  // While there is a listener, `run` times every call, for which it waits after each segment and does without graphs.
  // Ranks that communicate must all have one, or none.
  void set_listener(std::function<void(const TimedCall&)> listener);
  // The program's result, as the last `run` left it.
  Tensor result() const { return bind(program_.result, 0); }

  // Elements first, first + 1, ... of a lasting tensor, converted from or to its type.
  void write(const Operand& tensor, int64_t first, std::span<const float> values);
  void read(const Operand& tensor, int64_t first, std::span<float> values);

 private:
  // Consecutive instructions of a segment that run, or are left out, together.
  struct Piece {
    Interval chunk;
    std::unique_ptr<Executable> executable;
    std::vector<std::pair<const Instruction*, int>> origins;  // of each call, with its layer
  };

  bool is_on_host(const Operand& operand) const { return program_.buffers[operand.buffer].space == Space::host; }
  Tensor bind(const Operand& operand, int64_t repeat, int frame = 0) const;
  std::vector<Piece> build(const Segment& segment, int frame) const;
  void allocate();
  void write_constants();
  void build();
  std::byte* elements_at(const Operand& tensor, int64_t first, size_t count) const;
  // An input's place in host memory; empty if the program does not use it.
  template <typename T>
  std::span<T> staged(int micro_batch, Input input) const;
  void stage_bytes(int micro_batch, Input input, std::span<const std::byte> bytes);
  bool is_left_out(const Piece& piece, int micro_batch) const;
  void launch_timed(const Piece& piece, const Action& action);

  Backend& backend_;
  Program program_;
  Allocation device_;
  Allocation host_;
  std::map<std::pair<int, int>, std::vector<Piece>> built_;  // by segment and frame
  std::function<void(const TimedCall&)> listener_;
  Stopwatch listening_;
  int64_t timed_launches_ = 0;
};

}  // namespace stoker
