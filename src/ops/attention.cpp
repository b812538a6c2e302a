#include "ops/attention.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "ir/backward.h"
#include "ops/context_attention.h"
#include "ops/shape_rules.h"
#include "ops/sharding.h"

namespace stoker {
namespace {

TensorType mixed_type(const Op& op, const AttentionSpec& spec, const TensorType& qkv) {
  require(spec.heads.queries % spec.heads.key_values == 0, "{} query heads cannot share {} key heads",
          spec.heads.queries, spec.heads.key_values);
  expect_type(op, qkv, {qkv.dtype, qkv.rows, spec.heads.width()});
  return {qkv.dtype, qkv.rows, spec.heads.query_width()};
}

// Two products over the pairs that the mask allows. Masked pairs are no useful work, so MFU does not count them.
double forward_flops(const AttentionSpec& spec, int64_t rows) {
  const double pairs = spec.pairs_before(spec.queries().end()) - spec.pairs_before(spec.queries().first);
  // An example may be shorter than the window.
  const AttentionSpec without_window = {.length = spec.length, .causal = spec.causal};
  const double within_examples = spec.attended * without_window.pairs_before(spec.length);
  const double share = std::min(1.0, within_examples / spec.pairs_before(spec.length));
  const int64_t sequences = rows / spec.length;
  return 4.0 * pairs * share * static_cast<double>(sequences * spec.heads.query_width());
}

AttentionSpec usual_spec(const Shape& shape, const Heads& heads) {
  return {.heads = heads,
          .length = shape.positions(),
          .scale = static_cast<float>(1 / std::sqrt(static_cast<double>(heads.size))),
          .attended = shape.attended};
}

Value attend_in_batch(const Scope& scope, const AttentionSpec& spec, Value qkv) {
  const Value starts = scope.shape().examples > 0 ? scope.input(Input::example_starts) : Value{};
  return scope.graph().apply(Attention(spec), {qkv, starts})[Attention::y];
}

}  // namespace

Interval AttentionSpec::keys_seen_by(Interval positions, int64_t rows) const {
  const int64_t first = window > 0 ? std::max<int64_t>(positions.first - window + 1, 0) : 0;
  return {first, (causal ? positions.end() : rows) - first};
}

double AttentionSpec::pairs_before(int64_t end) const {
  if (!causal) {
    return static_cast<double>(end) * static_cast<double>(length);
  }
  const auto reach = static_cast<double>(window > 0 ? std::min(end, window) : end);
  return reach * static_cast<double>(end) - reach * (reach - 1) / 2;
}

std::string Attention::attributes() const {
  const std::string queries =
      spec.only.count > 0 ? fmt::format(" queries={}..{}", spec.only.first, spec.only.end() - 1) : "";
  const std::string mask = spec.causal ? fmt::format("window={}", spec.window) : "bidirectional";
  return fmt::format("heads={}/{}x{} length={} {}{}", spec.heads.queries, spec.heads.key_values, spec.heads.size,
                     spec.length, mask, queries);
}

Types Attention::output_types(const Types& inputs, const Types& updates) const {
  expect_counts(*this, inputs, 2, updates, 0);
  const int64_t rows = inputs[qkv].rows;
  require(rows % spec.length == 0, "{} rows are not whole sequences of {}", rows, spec.length);
  require(spec.queries().first >= 0 && spec.queries().end() <= spec.length, "queries outside a sequence of {}",
          spec.length);
  require(spec.causal || spec.window == 0, "bidirectional attention cannot have a window of {}", spec.window);
  const TensorType& starts = inputs[example_starts];
  expect_optional(*this, starts, {DType::i32, starts.rows, 1});
  require(!starts.present() || starts.rows > rows / spec.length, "{} examples cannot fill {} sequences",
          starts.rows - 1, rows / spec.length);
  return {mixed_type(*this, spec, inputs[qkv]), {DType::f32, rows / spec.length * spec.heads.queries, spec.length}};
}

double Attention::flops(const Signature& signature) const {
  return forward_flops(spec, signature.inputs[qkv].rows);
}

Intervals Attention::columns_for(int64_t /*columns*/, const Group& tensor) const {
  return head_columns(spec.heads, tensor);
}

void Attention::shard(Sharding& pass) const {
  AttentionSpec own = spec;
  own.heads = heads_of_rank(spec.heads, pass.tensor().size());
  const Group context = pass.mesh().context();
  const Value rows = pass.as_is(qkv);
  const Value starts = pass.as_is(example_starts);
  const Value mixed = context.size() == 1 ? pass.graph().apply(Attention(own), {rows, starts})[y]
                                          : attend_across(context, own, rows, starts);
  pass.set_output(y, mixed, Placement::columns, {pass.columns(qkv)[0]});
}

void Attention::backward(Backward& pass) const {
  const Values inputs = {pass.output_gradient(y), pass.input(qkv), pass.output(y), pass.output(log_sums),
                         pass.input(example_starts)};
  pass.add_input_gradient(qkv, pass.graph().apply(AttentionBackward(spec), inputs)[0]);
}

Types AttentionBackward::output_types(const Types& inputs, const Types& updates) const {
  expect_counts(*this, inputs, 5, updates, 0);
  const Types forward = Attention(spec).output_types({inputs[qkv], inputs[example_starts]}, {});
  expect_type(*this, inputs[dy], forward[Attention::y]);
  expect_type(*this, inputs[y], forward[Attention::y]);
  expect_type(*this, inputs[log_sums], forward[Attention::log_sums]);
  return {inputs[qkv]};
}

// Kernels also compute the scores again, which is their choice and not the model's work.
double AttentionBackward::flops(const Signature& signature) const {
  return 2 * forward_flops(spec, signature.inputs[qkv].rows);
}

Types CachedAttention::output_types(const Types& inputs, const Types& updates) const {
  expect_counts(*this, inputs, 2, updates, 1);
  require(spec.causal, "only causal attention can generate");
  expect_type(*this, inputs[positions], {DType::i32, inputs[qkv].rows, 1});
  expect_type(*this, updates[0], {inputs[qkv].dtype, spec.length, 2 * spec.heads.key_width()});
  return {mixed_type(*this, spec, inputs[qkv])};
}

Value attention(const Scope& scope, Value qkv, const Heads& heads, int64_t window, float scale) {
  const Shape& shape = scope.shape();
  AttentionSpec spec = usual_spec(shape, heads);
  spec.window = window < shape.positions() ? window : 0;
  spec.scale = scale != 0 ? scale : spec.scale;
  if (shape.cache_length == 0) {
    return attend_in_batch(scope, spec, qkv);
  }
  const Value cache = scope.graph().declare_once({.type = {shape.dtype, shape.cache_length, 2 * heads.key_width()},
                                                  .role = Role::cache,
                                                  .name = (scope / "cache").path()});
  return scope.graph().apply(CachedAttention(spec), {qkv, scope.input(Input::positions)}, {cache})[0];
}

Value bidirectional_attention(const Scope& scope, Value qkv, Heads heads) {
  require(scope.shape().cache_length == 0, "only causal attention can generate");
  AttentionSpec spec = usual_spec(scope.shape(), heads);
  spec.causal = false;
  return attend_in_batch(scope, spec, qkv);
}

}  // namespace stoker
