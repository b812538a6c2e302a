#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/portable.h"
#include "ir/graph.h"
#include "ir/space.h"

namespace stoker {

// The parts of the one allocation, in order. Buffers of the last two share bytes when their lives do not overlap.
enum class Region { weights, gradients, optimizer, fixed, saved, scratch };
inline constexpr int kRegions = 6;

inline bool is_transient(Region region) {
  return region >= Region::saved;
}

// Equal copies side by side: one for each layer, or two that alternate.
struct Buffer {
  std::string name;
  Region region = Region::scratch;
  int64_t bytes = 0;  // of one copy
  int64_t copies = 1;
  Space space = Space::device;
  int64_t offset = -1;  // in its space's allocation

  int64_t stride() const { return round_up(bytes, kAlignment); }
  int64_t total_bytes() const { return stride() * copies; }
};

// In repeat r of its routine, an operand lies `offset` bytes into copy (first_copy + r) % copies of its buffer.
struct Operand {
  TensorType type;
  int buffer = -1;
  int64_t first_copy = 0;
  int64_t offset = 0;
  int value = -1;  // which of the values that pass through a transient buffer this is, for the verifier

  explicit operator bool() const { return buffer >= 0; }
};

// In which turns of its routine an instruction runs.
enum class Turns { all, all_but_last, last };

struct Instruction {
  std::shared_ptr<const Op> op;  // null in an instruction that only waits
  Operands<Operand> operands;
  Operand workspace;
  // An op with an event runs on the side lane. An instruction with no op waits for the latest op with its event,
  // if there is one.
  int event = -1;
  Turns turns = Turns::all;
  // Unless this is empty, the instruction is left out of a micro-batch whose loss weights are all 0 in these rows.
  Interval chunk;

  Lane lane() const { return op && event >= 0 ? Lane::side : Lane::compute; }
  Signature signature() const;
  // Every operand that is present, the workspace too.
  std::vector<Operand> touched() const;
};

// Instructions that are stated once and run for each of several layers.
struct Routine {
  std::string name;
  std::vector<Instruction> instructions;
  int repeats = 1;
  int first_layer = 0;
  bool last_first = false;  // as in a backward pass

  int repeat_in(int turn) const { return last_first ? repeats - 1 - turn : turn; }
  // The turns in which an instruction runs.
  Interval turns_of(const Instruction& instruction) const;
};

// What a back end builds and launches as a whole, or in pieces if it has chunks that may be left out.
struct Segment {
  std::string name;
  std::vector<Routine> routines;

  // Visits each instruction of each repeat, in the order in which they run.
  void unroll(const std::function<void(const Instruction&, int repeat, int layer)>& visit) const;
};

struct Action {
  int segment = 0;
  int micro_batch = -1;  // that it works on, if any
  bool loads = false;    // that micro-batch's inputs go to the device first
  int frame = 0;         // of the saved region, which has one for each micro-batch that is under way
};

// Plain data, which a runner walks and a planner can simulate.
using Schedule = std::vector<Action>;

// Where all that a rank keeps of one parameter lies. Only `computed` is there if it is not trained, and of a weight
// that is kept in codes, its elements are bytes.
// Each operand holds the same run of the slice's elements: all of them, or under ZeRO the rank's share. The run may
// reach past the slice, into padding rows.
struct ParameterPlace {
  ParameterSpec spec;
  Slice slice;
  int64_t first_element = 0;  // of the run
  // The elements of the slice for which this rank answers, all within the run. Each element of a parameter has one
  // such rank, which counts it in the gradient's norm and supplies it to a save.
  Intervals primary;
  Operand computed;  // from which the model's ops get their weights
  Operand master;    // that the optimizer updates: an fp32 copy, or `computed` itself
  Operand gradient;
  Operand first_moment;
  Operand second_moment;  // none under Muon
  // For moments that are kept in bytes.
  Operand first_scales;
  Operand second_scales;
};

struct Constant {
  Operand place;
  Filler fill;
};

// All that one rank runs, and every byte that it needs.
struct Program {
  Mesh mesh;
  std::vector<Buffer> buffers;
  // Nothing in the scratch region outlasts its segment.
  std::vector<Segment> segments;
  std::map<std::string, Schedule> schedules;

  std::vector<ParameterSpec> model_parameters;  // all that are trained, in the same order on every rank
  std::vector<ParameterPlace> parameters;       // those of which this rank keeps a part
  std::vector<Constant> constants;
  // All inputs lie in one device buffer. The host buffer `staging` has a copy of it for each micro-batch.
  std::map<Input, Operand> inputs;
  Operand input_block;
  Operand staging;
  Intervals head_chunks;  // every Instruction::chunk; none unless this rank has a head that gathers the scored rows
  Operand result;         // in host memory: the Status record and the loads or, in generation, a row of logits
  TensorType loads;       // see Role::loads; absent in a dense model
  // The rounds of each variant of the schedules, rising. Those of the last carry any routes among the experts' ranks.
  std::vector<int> expert_rounds = {1};

  std::array<int64_t, kRegions> region_bytes{};  // on the device
  int64_t host_bytes = 0;
  int64_t host_frame_bytes = 0;  // of saved buffers that are offloaded
  int frames = 1;                // equal parts of the saved region; buffers' offsets are those of the first
  // Of the model's forward and backward pass, without any work that a layout adds. MFU counts these.
  double flops_per_token = 0;
  double flops_only_if_scored = 0;  // the part of those that a token without a loss weight is spared
  bool uses_muon = false;

  // Muon takes the blocks' matrices, and AdamW the rest.
  bool is_under_muon(const ParameterSpec& spec) const {
    return uses_muon && spec.is_matrix && spec.name.starts_with("blocks.");
  }
  // Adds a buffer, and returns the operand that is the whole of its first copy.
  Operand add_buffer(std::string name, Region region, TensorType type, int64_t copies = 1, Space space = Space::device);
  // In its space's allocation.
  int64_t address_of(const Operand& operand, int64_t repeat = 0, int frame = 0) const;
  int64_t device_bytes() const;
  double model_flops(int64_t tokens, int64_t scored) const {
    return flops_per_token * static_cast<double>(tokens) - flops_only_if_scored * static_cast<double>(tokens - scored);
  }
  // With no chunk left out.
  Work work(const Schedule& schedule) const;
  // Those in which the rank communicates, in an order that all ranks share.
  std::vector<Group> groups() const;
};

}  // namespace stoker
