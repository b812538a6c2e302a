#include "backends/cuda/flash_plan.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace stoker::cuda {
namespace {

enum Axis { sequence, head, position, feature };

// With more, a plan is built but does not run. A trial has too few to show that.
constexpr int64_t kMostSequences = 65535;

void check_no_overlap(std::string_view name, const HeadsLayout& layout) {
  std::array<std::pair<int64_t, int64_t>, 4> axes;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    axes[axis] = {layout.strides[axis], layout.sizes[axis]};
  }
  std::ranges::sort(axes);
  int64_t extent = 1;
  for (const auto& [stride, size] : axes) {
    require(size == 1 || stride >= extent, "the heads of the {} overlap", name);
    extent += stride * (size - 1);
  }
}

void check_heads(std::string_view name, const HeadsLayout& layout) {
  require(size_of(layout.dtype) == 2, "it computes in 16 bits only");
  for (const int64_t elements :
       {layout.first, layout.strides[sequence], layout.strides[head], layout.strides[position]}) {
    require(elements * size_of(layout.dtype) % 16 == 0, "the heads of the {} do not lie on 16 bytes", name);
  }
  check_no_overlap(name, layout);
}

int64_t start_in_row(const HeadsLayout& layout) {
  return layout.first % layout.strides[position];
}

int64_t end_in_row(const HeadsLayout& layout) {
  return start_in_row(layout) + (layout.sizes[head] - 1) * layout.strides[head] + layout.sizes[feature];
}

// In all other cases the front end either refuses, or sizes the backward pass's workspace as if every example filled a
// sequence. An example without keys gives NaN before version 9.25, but only in its queries, of which ours have none.
void check_ragged(const FlashRequest& request, size_t cudnn_version) {
  require(gpu::has_ragged_form(request.sm),
          "on this card, packed sequences need a length that is a multiple of 8 and at most {}, and ranks that share "
          "no head",
          gpu::kLongestBiased);
  require(cudnn_version >= 90600, "for packed sequences it needs version 9.6 or later");
  const AttentionPass& pass = request.pass;
  require(pass.spec.heads.size % 16 == 0, "for packed sequences it needs a head size that is a multiple of 16");
  if (pass.backward() && request.deterministic && request.sm < 100) {
    const FlashLayouts layouts = layouts_of(pass);
    const int64_t scores =
        round_up(layouts.queries.sizes[position], kCudnnTile) * round_up(layouts.keys.sizes[position], kCudnnTile);
    const int64_t bytes = 2 * pass.examples() * pass.spec.heads.queries * scores / pass.sequences();
    require(bytes <= gpu::kMostPackedScoreBytes,
            "its deterministic backward pass would take {} for each packed sequence",
            format_bytes(static_cast<double>(bytes)));
  }
}

}  // namespace

AttentionPass form_for(AttentionPass pass, int sm) {
  if (pass.packed() && gpu::takes_biased_form(pass.spec, sm)) {
    pass.example_starts = {};
    pass.bias = {{pass.qkv.dtype, pass.qkv.rows, pass.spec.length}};
  }
  return pass;
}

FlashLayouts layouts_of(const AttentionPass& pass) {
  const Heads& heads = pass.spec.heads;
  const int64_t length = pass.spec.length;
  const Interval queries = pass.spec.queries();
  // The keys start on a tile, so that a run that ends on one has a whole number of them.
  const int64_t first_key = pass.spec.keys().first / kCudnnTile * kCudnnTile;
  const Interval keys = {first_key, pass.spec.keys().end() - first_key};
  const auto heads_in = [&](const Tensor& tensor, Interval positions, int64_t count, int64_t first_column) {
    return HeadsLayout{.dtype = tensor.dtype,
                       .sizes = {pass.examples(), count, positions.count, heads.size},
                       .strides = {length * tensor.columns, heads.size, tensor.columns, 1},
                       .first = (pass.packed() ? 0 : positions.first * tensor.columns) + first_column};
  };
  // Ragged ones have all heads of a row side by side.
  const int64_t head_stride = pass.packed() ? 1 : queries.count;
  const int64_t position_stride = pass.packed() ? heads.queries : 1;
  return {.queries = heads_in(pass.qkv, queries, heads.queries, 0),
          .keys = heads_in(pass.qkv, keys, heads.key_values, heads.query_width()),
          .values = heads_in(pass.qkv, keys, heads.key_values, heads.query_width() + heads.key_width()),
          .y = heads_in(pass.y, queries, heads.queries, 0),
          .log_sums = {.dtype = pass.log_sums.dtype,
                       .sizes = {pass.examples(), heads.queries, queries.count, 1},
                       .strides = {heads.queries * queries.count, head_stride, position_stride, 1}},
          .bias = {.dtype = pass.qkv.dtype,
                   .sizes = {pass.sequences(), 1, length, length},
                   .strides = {length * length, length * length, length, 1}},
          .ragged = pass.packed()};
}

void check_layouts(const FlashLayouts& layouts) {
  check_heads("queries", layouts.queries);
  check_heads("keys", layouts.keys);
  check_heads("values", layouts.values);
  check_heads("result", layouts.y);
  require(end_in_row(layouts.queries) <= start_in_row(layouts.keys) &&
              end_in_row(layouts.keys) <= start_in_row(layouts.values) &&
              end_in_row(layouts.values) <= layouts.values.strides[position],
          "the queries, keys and values overlap");
  require(layouts.log_sums.dtype == DType::f32, "its statistics must be fp32");
  // Before version 9.26, some backward kernels ignore their strides.
  const auto& sizes = layouts.log_sums.sizes;
  const std::array<int64_t, 4> by_head = {sizes[head] * sizes[position], sizes[position], 1, 1};
  const std::array<int64_t, 4> by_row = {sizes[head] * sizes[position], 1, sizes[head], 1};
  require(layouts.log_sums.strides == (layouts.ragged ? by_row : by_head), "its statistics must be dense");
}

// cuDNN takes only dense log sums: those of just the queries that attend or, in the ragged form, row by row.
FlashWorkspace workspace_of(const AttentionPass& pass, int64_t plan_bytes) {
  if (!pass.packed() && !pass.partial() && !pass.biased()) {
    return {.bytes = plan_bytes};
  }
  FlashWorkspace workspace = {.tables_offset = round_up(plan_bytes, kAlignment)};
  if (pass.biased()) {
    workspace.table_bytes = round_up(pass.sequences() * int64_t{sizeof(int32_t)}, kAlignment);
    workspace.bias_offset = workspace.tables_offset + workspace.table_bytes;
    workspace.bytes = workspace.bias_offset + pass.bias.bytes();
    return workspace;
  }
  if (pass.packed()) {
    workspace.table_bytes = round_up((pass.examples() + 1) * int64_t{sizeof(int64_t)}, kAlignment);
    workspace.log_sums = {DType::f32, pass.padded_rows(), pass.spec.heads.queries};
  } else {
    workspace.log_sums = {DType::f32, pass.log_sums.rows, pass.spec.queries().count};
  }
  workspace.log_sums_offset = workspace.tables_offset + RaggedTables::kCount * workspace.table_bytes;
  workspace.bytes = workspace.log_sums_offset + workspace.log_sums.bytes();
  return workspace;
}

// NVIDIA's TransformerEngine, or PyTorch, keeps away from most of the same.
void check_known_faults(const FlashRequest& request, size_t cudnn_version) {
  require(cudnn_version != 91000 && cudnn_version != 91001, "versions 9.10.0 and 9.10.1 have known faults in it");
  const bool is_sm12x = request.sm / 10 == 12;
  require(!is_sm12x || cudnn_version >= 91801, "on this card it needs version 9.18.1 or later");
  const FlashLayouts layouts = layouts_of(request.pass);
  require(layouts.queries.sizes[sequence] <= kMostSequences,
          "it takes at most {} sequences or packed examples at once, so use a smaller --micro-batch", kMostSequences);
  const bool causal = request.pass.spec.causal;
  require(!causal || !layouts.oblong() || cudnn_version >= (request.sm < 100 ? 90600 : 90701),
          "for ranks that share a head it needs version {} or later", request.sm < 100 ? "9.6" : "9.7.1");
  if (layouts.ragged) {
    check_ragged(request, cudnn_version);
  }
  if (!request.pass.backward()) {
    return;
  }
  // A lone query whose scores are all very low gives NaN in the gradients of keys and values.
  require(layouts.ragged || layouts.queries.sizes[position] > 1, "its backward pass needs more than one query");
  // The other forms have a padding mask, which hides what the last tile lacks.
  if (!layouts.ragged && !request.pass.biased() && layouts.keys.sizes[position] % kCudnnTile != 0) {
    // For these the front end copies lengths from a temporary on the host, which a CUDA graph would outlive.
    require(cudnn_version >= 91600, "before version 9.16 it needs a sequence length that is a multiple of 128");
    // With no mask it scores the keys that the last tile lacks as 0, which gives NaN where real scores are very low.
    require(causal, "with no mask it needs a sequence length that is a multiple of 128");
  }
  if (request.deterministic) {
    require(!is_sm12x, "it has no deterministic backward pass on this card");
    require(request.sm < 100 || cudnn_version >= 91801,
            "before version 9.18.1 it has no deterministic backward pass on this card");
  }
}

}  // namespace stoker::cuda
