#pragma once

#include <cuda_runtime.h>

#include <array>
#include <span>
#include <string>

#include "base/portable.h"
#include "ops/attention.h"
#include "runtime/backend.h"
#include "runtime/cudnn_limits.h"

// What the CUDA module and the cuDNN module know of each other. cuDNN has a module of its own, so that a machine
// without it loses nothing else.

namespace stoker::cuda {

using gpu::kCudnnTile;

// What cuDNN's ragged form reads in place of the examples' starts. It lies on the device. The biased form has only the
// counts, of whole sequences.
struct RaggedTables {
  static constexpr int kCount = 6;

  // For each example, and 0 for both if none of its queries attends.
  int32_t* query_counts = nullptr;
  int32_t* key_counts = nullptr;
  // In elements, for each example and for the end of the last.
  int64_t* query_offsets = nullptr;
  int64_t* key_offsets = nullptr;  // also of the values
  int64_t* y_offsets = nullptr;
  int64_t* log_sum_offsets = nullptr;
};

// One pass of attention, forward or backward.
struct AttentionPass {
  AttentionSpec spec;
  Tensor qkv;
  Tensor y;
  Tensor log_sums;
  Tensor dy;              // only in a backward pass
  Tensor dqkv;            // likewise
  Tensor example_starts;  // only if the sequences are packed
  RaggedTables tables;    // only in a packed or biased pass that is given to a FlashPlan
  Tensor bias;            // [rows, length], added to the scores of every head; see form_for

  bool backward() const { return dy.present(); }
  int64_t sequences() const { return qkv.rows / spec.length; }
  bool packed() const { return example_starts.present(); }
  bool biased() const { return bias.present(); }
  // A sequence that is not packed is one example.
  int64_t examples() const { return packed() ? example_starts.rows - 1 : sequences(); }
  // What cuDNN is told of a packed pass's rows, since its kernels work in whole tiles.
  int64_t padded_rows() const { return round_up(qkv.rows, kCudnnTile); }
  bool partial() const { return spec.queries().count < spec.length; }
  // A window that reaches from the last query to the start of the sequence hides nothing.
  int64_t window() const { return spec.window < spec.queries().end() ? spec.window : 0; }
};

// The pass as cuDNN gets it on that card. Where the ragged form does not serve, a packed pass becomes one on whole
// sequences, with a bias that hides the other examples' keys. That bias has no data yet.
AttentionPass form_for(AttentionPass pass, int sm);

// Some heads of a tensor, as cuDNN takes them. The axes are sequence, head, position and feature.
// In the ragged form the first axis counts examples, whose offsets replace its stride, and the positions are a limit.
struct HeadsLayout {
  DType dtype = DType::bf16;
  std::array<int64_t, 4> sizes{};
  std::array<int64_t, 4> strides{};
  int64_t first = 0;  // the element of the tensor at which they start
};

// Each also stands for its gradient. Under a causal mask, the last query has the position of the last key.
struct FlashLayouts {
  HeadsLayout queries;
  HeadsLayout keys;
  HeadsLayout values;
  HeadsLayout y;
  HeadsLayout log_sums;
  HeadsLayout bias;  // of one head, with keys for features; only in the biased form
  bool ragged = false;

  // Whether there are more keys than queries.
  bool oblong() const { return keys.sizes[2] > queries.sizes[2]; }
};

FlashLayouts layouts_of(const AttentionPass& pass);

// cuDNN builds plans for some layouts that its kernels then read wrongly. This throws an Error for those.
void check_layouts(const FlashLayouts& layouts);

// A pass's workspace: first the plan's own part, and then what we hand to the plan in another form than the op's.
struct FlashWorkspace {
  int64_t tables_offset = 0;
  int64_t table_bytes = 0;  // of each of the RaggedTables
  int64_t log_sums_offset = 0;
  TensorType log_sums;  // empty if the op's own serve
  int64_t bias_offset = 0;
  int64_t bytes = 0;
};

FlashWorkspace workspace_of(const AttentionPass& pass, int64_t plan_bytes);

struct FlashRequest {
  AttentionPass pass;  // from form_for; only its types matter
  bool deterministic = true;
  int sm = 0;
  // cuDNN's JSON description of a card, to plan for it where it is absent. Such a plan does not run.
  std::string absent_card;
};

// cuDNN also builds plans that are known to be faulty in some versions. This throws an Error for those.
void check_known_faults(const FlashRequest& request, size_t cudnn_version);

class FlashPlan {
 public:
  virtual ~FlashPlan() = default;
  virtual int64_t workspace_bytes() const = 0;
  // The log sums of `pass` lie as layouts_of(pass) says, and it writes only what those layouts cover.
  virtual void run(cudaStream_t stream, const AttentionPass& pass, std::byte* workspace) = 0;
};

}  // namespace stoker::cuda

// The one symbol that the cuDNN module exports. The caller owns the result. A refusal is an Error with cuDNN's reason.
extern "C" __attribute__((visibility("default"))) stoker::cuda::FlashPlan* stoker_plan_flash(
    const stoker::cuda::FlashRequest* request);
