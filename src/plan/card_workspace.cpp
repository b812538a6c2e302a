#include "plan/card_workspace.h"

#include <algorithm>

#include "base/portable.h"
#include "ops/attention.h"
#include "ops/grouped_linear.h"
#include "ops/quantize.h"
#include "plan/room.h"
#include "runtime/cudnn_limits.h"
#include "runtime/gpu_grids.h"

namespace stoker {
namespace {

// A card without CUDA is taken to have libraries as good as an H100's.
int capability_or_like(int capability) {
  return capability > 0 ? capability : 90;
}

// These products are our own kernels' work.
bool is_grouped(const Op& op) {
  return op.name() == GroupedLinear::kName || op.name() == GroupedInputGradient::kName ||
         op.name() == GroupedWeightGradient::kName;
}

// The sizes of a call of attention, as the CUDA back end describes it to cuDNN.
struct CudnnCall {
  CudnnCall(const Op& op, const Signature& signature, int capability)
      : spec(spec_of(op)),
        backward(op.name() == AttentionBackward::kName),
        biased(cudnn_needs_bias(op, signature, capability)),
        packed(signature.inputs.back().present() && !biased),
        sequences(signature.inputs[0].rows / spec.length),
        examples(packed ? signature.inputs.back().rows - 1 : sequences),
        queries(spec.queries().count),
        keys(spec.keys().end() - spec.keys().first / gpu::kCudnnTile * gpu::kCudnnTile) {}

  int64_t padded_rows() const { return round_up(sequences * spec.length, gpu::kCudnnTile); }
  int64_t log_sum_bytes() const { return 4 * spec.heads.queries * (packed ? padded_rows() : sequences * queries); }
  // The gradient of all scores, in 16 bits, as if each example filled a sequence.
  int64_t score_bytes() const {
    return 2 * examples * spec.heads.queries * round_up(queries, gpu::kCudnnTile) * round_up(keys, gpu::kCudnnTile);
  }

  AttentionSpec spec;
  bool backward;
  bool biased;
  bool packed;
  int64_t sequences;
  int64_t examples;
  int64_t queries;
  int64_t keys;
};

bool cudnn_repeats(const CudnnCall& call, int capability) {
  const bool too_large = call.packed && call.score_bytes() / call.sequences > gpu::kMostPackedScoreBytes;
  return !call.backward || (capability < 120 && (capability >= 100 || !too_large));
}

// The sums of a backward pass. Shared keys and values get a gradient for each query head, which are then added up.
int64_t gradient_sum_bytes(const CudnnCall& call, int capability, bool deterministic) {
  const Heads& heads = call.spec.heads;
  const int64_t scores = deterministic && capability < 100 ? call.score_bytes() : 0;
  if (call.packed) {
    // All are fp32, and have the pitch of the fused tensor.
    const int64_t copies = (heads.group() > 1 ? 2 * heads.group() : 0) + (deterministic ? 0 : 1);
    return scores + 4 * copies * call.padded_rows() * heads.width();
  }
  const int64_t features = call.sequences * heads.query_width();
  const int64_t element_bytes = deterministic && capability >= 100 ? 4 : 2;
  const int64_t shared = heads.group() > 1 ? 2 * element_bytes * features * call.keys : 0;
  if (deterministic) {
    return scores + shared;
  }
  // In fp32: of the queries' gradient, and on the cards with less shared memory of as much again.
  const bool has_more_sums = capability < 90 || capability >= 120;
  return shared + 4 * features * (call.queries + (has_more_sums ? call.keys : 0));
}

int64_t attention_workspace(const Op& op, const Signature& signature, int capability, bool deterministic) {
  const CudnnCall call(op, signature, capability);
  const int64_t plain = call.backward ? signature.inputs[AttentionBackward::log_sums].bytes() : 0;
  if (!cudnn_serves(op, signature, capability) || (deterministic && !cudnn_repeats(call, capability))) {
    return plain;
  }
  // The ragged form adds our tables, and cuDNN's descriptors of each example.
  const int64_t bookkeeping = call.packed ? 20'480 + call.examples * (call.backward ? 1024 : 320) : 1024;
  const int64_t copied_log_sums = call.packed || call.queries < call.spec.length ? call.log_sum_bytes() : 0;
  const int64_t sums = call.backward ? call.log_sum_bytes() + gradient_sum_bytes(call, capability, deterministic) : 0;
  const int64_t bias = call.biased ? call.sequences * (4 + 2 * call.queries * call.keys) : 0;
  return std::max(plain, bookkeeping + copied_log_sums + sums + bias);
}

}  // namespace

bool is_attention(const Op& op) {
  return op.name() == Attention::kName || op.name() == AttentionBackward::kName;
}

const AttentionSpec& spec_of(const Op& op) {
  const auto* forward = op_cast<Attention>(op);
  return forward != nullptr ? forward->spec : static_cast<const AttentionBackward&>(op).spec;
}

bool cublas_serves(const Op& product, const Signature& signature) {
  const auto lie_on_packs = [](const Types& types) {
    return std::ranges::all_of(types, [](const TensorType& type) { return type.row_bytes() % gpu::kPackBytes == 0; });
  };
  // Codes are padded.
  return (product.name() == ScaledProduct::kName || lie_on_packs(signature.inputs)) &&
         lie_on_packs(signature.outputs) && lie_on_packs(signature.updates);
}

bool cudnn_needs_bias(const Op& attention, const Signature& signature, int capability) {
  return signature.inputs.back().present() &&
         gpu::takes_biased_form(spec_of(attention), capability_or_like(capability));
}

bool cudnn_serves(const Op& attention, const Signature& signature, int capability) {
  capability = capability_or_like(capability);
  const CudnnCall call(attention, signature, capability);
  const int64_t size = call.spec.heads.size;
  if (call.packed && (!gpu::has_ragged_form(capability) || size % 16 != 0)) {
    return false;
  }
  if (call.backward && !call.packed && !call.biased && !call.spec.causal && call.keys % gpu::kCudnnTile != 0) {
    return false;
  }
  return capability >= 80 && signature.inputs[0].dtype != DType::f32 && size % 8 == 0 &&
         size <= (capability == 90 ? 256 : 128);
}

int64_t workspace_on_card(const Op& op, const Signature& signature, const DeviceInfo& card, bool deterministic) {
  const int capability = capability_or_like(card.capability);
  if (is_attention(op)) {
    return attention_workspace(op, signature, capability, deterministic);
  }
  if (op.flops(signature) > 0 && !is_grouped(op)) {
    return cublas_serves(op, signature) ? gpu::blas_workspace_bytes(capability) : 0;
  }
  return gpu::kernel_workspace_bytes(op, signature, card.multiprocessors);
}

bool affords_determinism(const Op& op, const Signature& signature, const DeviceInfo& card, int64_t room_bytes) {
  if (op.name() != AttentionBackward::kName || !cudnn_serves(op, signature, card.capability)) {
    return true;
  }
  return cudnn_repeats(CudnnCall(op, signature, card.capability), capability_or_like(card.capability)) &&
         workspace_on_card(op, signature, card, true) <= room_bytes / kDeterminismMayTakeOneIn;
}

}  // namespace stoker
