#pragma once

#include "ops/attention.h"
#include "runtime/backend.h"

// What the CUDA back end would do with an op on a card that is not here.

namespace stoker {

bool is_attention(const Op& op);
// Of such an op.
const AttentionSpec& spec_of(const Op& op);

// If not, the op takes a kernel of our own, without tensor cores.
bool cublas_serves(const Op& product, const Signature& signature);
bool cudnn_serves(const Op& attention, const Signature& signature, int capability);
// Whether cuDNN would take packed sequences whole, with a bias, and so also compute the scores between examples.
bool cudnn_needs_bias(const Op& attention, const Signature& signature, int capability);

// Exact for our own kernels and for cuBLASLt. For cuDNN it is a little over what version 9.19 asks for.
int64_t workspace_on_card(const Op& op, const Signature& signature, const DeviceInfo& card, bool deterministic);
// Whether `deterministic = auto` would put up with this op, given so much memory.
bool affords_determinism(const Op& op, const Signature& signature, const DeviceInfo& card, int64_t room_bytes);

}  // namespace stoker
