#include "ops/cross_entropy.h"

#include <algorithm>

#include "base/error.h"
#include "base/portable.h"
#include "ir/backward.h"
#include "ir/records.h"
#include "ops/collective.h"
#include "ops/dispatch.h"
#include "ops/linear.h"
#include "ops/memory.h"
#include "ops/shape_rules.h"
#include "ops/sharding.h"

namespace stoker {
namespace {

using Head = LinearCrossEntropy;

TensorType statistics_type(int64_t rows) {
  return {DType::f32, rows, 2};
}

// Where the gradients of a head go. Those that are not wanted are empty.
struct HeadGradients {
  Value x;
  Value table;
  Value low;
  Value up;
  Value bias;
};

// Even chunks, since a short last one would be a slow matmul; on 16 rows, so that each starts aligned.
// Where chunks can be left out, the last is cut into a half and two quarters, so that some choice of them has little
// more room than is needed. Smaller ones would spend their time on reading the table.
Intervals chunks_of(int64_t rows, int64_t most_rows, bool leaves_out) {
  constexpr int64_t kRowMultiple = 16;
  const int64_t each = round_up(ceil_div(rows, most_rows > 0 ? ceil_div(rows, most_rows) : 1), kRowMultiple);
  Intervals chunks;
  for (int64_t first = 0; first < rows; first += each) {
    chunks.push_back({first, std::min(each, rows - first)});
  }
  while (leaves_out && chunks.back().count > std::max(3 * most_rows / 8, kRowMultiple)) {
    const Interval last = chunks.back();
    const int64_t half = round_up(ceil_div(last.count, 2), kRowMultiple);
    chunks.back().count = half;
    chunks.push_back({last.first + half, last.count - half});
  }
  return chunks;
}

void append_chunk(const Head& op, const Operands<Value>& operands, const HeadGradients& gradients, Interval rows) {
  const Value table = operands.inputs[Head::table];
  const Value up = operands.inputs[Head::up];
  Graph& graph = *table.graph;
  const auto chunk_of = [&](Value whole) { return graph.rows_of(whole, rows.first, rows.count); };
  const Value x = chunk_of(operands.inputs[Head::x]);
  const Value targets = chunk_of(operands.inputs[Head::targets]);
  const Value weights = chunk_of(operands.inputs[Head::weights]);
  const Value low = up ? chunk_of(operands.inputs[Head::low]) : Value{};

  const Value change = up ? graph.apply(Linear{}, {low, up, {}, {}})[0] : Value{};
  const Value logits = graph.apply(Linear{}, {x, table, operands.inputs[Head::bias], change})[0];
  Value statistics = graph.apply(SoftmaxStatistics(op.vocabulary, op.first_id), {logits, targets})[0];
  if (op.sharers.size() > 1) {
    const Value of_all = collective(CollectiveKind::all_gather, op.sharers, statistics);
    statistics = graph.apply(MergeStatistics(op.sharers.size()), {of_all})[0];
  }
  if (op.adds_loss) {
    graph.apply(SumLoss{}, {statistics, weights}, operands.updates);
  }
  if (!gradients.x) {
    if (op.adds_loss && op.classifies) {
      graph.apply(CountCorrect(op.vocabulary), {logits, targets, weights}, operands.updates);
    }
    return;
  }
  const Value dlogits =
      graph.apply(CrossEntropyGradient(op.vocabulary, op.first_id), {logits, statistics, targets, weights})[0];
  graph.apply(LinearInputGradient{}, {dlogits, table}, {}, {chunk_of(gradients.x)});
  if (gradients.table) {
    graph.apply(LinearWeightGradient{}, {dlogits, x}, {gradients.table});
  }
  if (gradients.bias) {
    graph.apply(BiasGradient{}, {dlogits}, {gradients.bias});
  }
  if (up) {
    graph.apply(LinearInputGradient{}, {dlogits, up}, {}, {chunk_of(gradients.low)});
    graph.apply(LinearWeightGradient{}, {dlogits, low}, {gradients.up});
  }
}

void append_chunks(const Head& op, const Operands<Value>& operands, const HeadGradients& gradients) {
  const Value x = operands.inputs[Head::x];
  const bool leaves_out = static_cast<bool>(operands.inputs[Head::slots]);
  std::vector<Node>& nodes = x.graph->nodes;
  for (const Interval& rows : chunks_of(x.type().rows, op.chunk_rows, leaves_out)) {
    const size_t first = nodes.size();
    append_chunk(op, operands, gradients, rows);
    for (Node& node : std::span(nodes).subspan(first)) {
      node.chunk = leaves_out ? rows : Interval{};
    }
  }
}

// The operands, with the rows of `x` and `low` where the targets and weights have them.
Operands<Value> gathered(Operands<Value> operands) {
  Values& inputs = operands.inputs;
  for (Value* rows : {&inputs[Head::x], &inputs[Head::low]}) {
    if (*rows && inputs[Head::slots]) {
      *rows = rows->graph->apply(Dispatch{}, {*rows, inputs[Head::slots], inputs[Head::sources]})[0];
    }
  }
  return operands;
}

// For the chunks to write their rows of. It starts as zeros if some of them may be left out.
Value room_for_gradient(Backward& pass, int slot) {
  if (!pass.input(slot)) {
    return {};
  }
  const TensorType type = pass.input(slot).type();
  return pass.input(Head::slots) ? pass.graph().apply(Clear(type), {})[0] : pass.graph().declare({.type = type});
}

// Undoes the gathering, with zeros for the tokens that are not scored.
Value scattered(Backward& pass, Value gradient) {
  if (!gradient || !pass.input(Head::slots)) {
    return gradient;
  }
  return pass.graph().apply(Combine{}, {gradient, pass.input(Head::slots), pass.input(Head::sources), {}, {}})[0];
}

Value padded_like(Value bias, Value table) {
  if (bias) {
    bias.graph->edit(bias).type.columns = table.type().rows;
  }
  return bias;
}

void shard_by_vocabulary(LinearCrossEntropy own, Sharding& pass) {
  const Interval ids = pass.table_rows(Head::table);
  own.vocabulary = ids.count;
  own.first_id = ids.first;
  own.sharers = pass.tensor();
  own.adds_loss = pass.tensor().index == 0;
  const Value x = pass.fanned_out(Head::x);
  const Value table = pass.sliced(Head::table, {{ids}, {{0, pass.parameter(Head::table).columns}}});
  const Value bias = padded_like(pass.sliced(Head::bias, {{{0, 1}}, {ids}}), table);
  const Values inputs = {x,  table, pass.as_is(Head::targets), pass.as_is(Head::weights), {},
                         {}, bias,  pass.as_is(Head::slots),   pass.as_is(Head::sources)};
  pass.graph().apply(own, inputs, {pass.update(0)});
}

// Labels are few, and may be fewer than the ranks.
void shard_by_rows(LinearCrossEntropy own, Sharding& pass) {
  own.adds_loss = pass.tensor().index == 0 || pass.mesh().layout.sequence_parallel;
  const Value x = pass.stream(Head::x);
  const auto beside_x = [&](int slot) {
    return pass.graph().rows_of(pass.as_is(slot), pass.first_row(x), x.type().rows);
  };
  const Value table = pass.duplicated_on_stream(Head::table);
  const Value bias = padded_like(pass.duplicated_on_stream(Head::bias), table);
  const Values inputs = {x, table, beside_x(Head::targets), beside_x(Head::weights), {}, {}, bias, {}, {}};
  pass.graph().apply(own, inputs, {pass.update(0)});
}

void add_loss(const Scope& scope, const LinearCrossEntropy& head, Value x, Value table, Value bias) {
  Graph& graph = scope.graph();
  const Value status = graph.declare_once({.type = record_type<Status>(), .role = Role::status, .name = "status"});
  Values inputs = {x, table, scope.input(Input::targets), scope.input(Input::loss_weights), {}, {}, bias, {}, {}};
  if (scope.shape().skips_unscored_rows() && !head.classifies) {
    inputs[Head::slots] = scope.input(Input::head_slots);
    inputs[Head::sources] = scope.input(Input::head_sources);
  }
  graph.apply(head, inputs, {status});
}

}  // namespace

Types LinearCrossEntropy::output_types(const Types& inputs, const Types& updates) const {
  expect_counts(*this, inputs, 9, updates, 1);
  const Types logits = Linear{}.output_types({inputs[x], inputs[table], inputs[bias], {}}, {});
  const Types statistics = SoftmaxStatistics(vocabulary).output_types({logits[0], inputs[targets]}, {});
  return SumLoss{}.output_types({statistics[0], inputs[weights]}, updates);
}

double LinearCrossEntropy::flops(const Signature& signature) const {
  return Linear{}.flops({.inputs = {signature.inputs[x], signature.inputs[table]}});
}

// Sharding comes before adapting, so there is no adapter yet.
void LinearCrossEntropy::shard(Sharding& pass) const {
  if (classifies) {
    shard_by_rows(*this, pass);
  } else {
    shard_by_vocabulary(*this, pass);
  }
}

void LinearCrossEntropy::backward(Backward& pass) const {
  const Operands<Value> operands = gathered(pass.operands());
  const Value dx = room_for_gradient(pass, x);
  const Value dlow = room_for_gradient(pass, low);
  append_chunks(*this, operands,
                {dx, pass.parameter_gradient(table), dlow, pass.parameter_gradient(up), pass.parameter_gradient(bias)});
  pass.add_input_gradient(x, scattered(pass, dx));
  pass.add_input_gradient(low, scattered(pass, dlow));
}

void LinearCrossEntropy::lower(const Operands<Value>& operands) const {
  append_chunks(*this, gathered(operands), {});
}

Types SoftmaxStatistics::output_types(const Types& inputs, const Types& updates) const {
  expect_counts(*this, inputs, 2, updates, 0);
  require(vocabulary > 0 && vocabulary <= inputs[logits].columns, "{} logits for a vocabulary of {}",
          inputs[logits].columns, vocabulary);
  expect_type(*this, inputs[targets], {DType::i32, inputs[logits].rows, 1});
  return {statistics_type(inputs[logits].rows)};
}

Types MergeStatistics::output_types(const Types& inputs, const Types& updates) const {
  expect_counts(*this, inputs, 1, updates, 0);
  const int64_t rows = inputs[0].rows / parts;
  expect_type(*this, inputs[0], statistics_type(parts * rows));
  return {statistics_type(rows)};
}

Types CrossEntropyGradient::output_types(const Types& inputs, const Types& updates) const {
  expect_counts(*this, inputs, 4, updates, 0);
  const Types forward = SoftmaxStatistics(vocabulary).output_types({inputs[logits], inputs[targets]}, {});
  expect_type(*this, inputs[statistics], forward[0]);
  expect_type(*this, inputs[weights], {DType::f32, inputs[logits].rows, 1});
  return {inputs[logits]};
}

Types SumLoss::output_types(const Types& inputs, const Types& updates) const {
  expect_counts(*this, inputs, 2, updates, 1);
  const int64_t rows = inputs[statistics].rows;
  expect_type(*this, inputs[statistics], statistics_type(rows));
  expect_type(*this, inputs[weights], {DType::f32, rows, 1});
  expect_type(*this, updates[0], record_type<Status>());
  return {};
}

Types CountCorrect::output_types(const Types& inputs, const Types& updates) const {
  expect_counts(*this, inputs, 3, updates, 1);
  const Types statistics = SoftmaxStatistics(classes).output_types({inputs[logits], inputs[targets]}, {});
  return SumLoss{}.output_types({statistics[0], inputs[weights]}, updates);
}

Value predict_tokens(const Scope& scope, Value x, Value table, Value bias) {
  Graph& graph = scope.graph();
  if (scope.shape().cache_length > 0) {
    return graph.apply(Linear{}, {x, table, bias, {}})[0];
  }
  add_loss(scope, {graph.info(table).parameter.rows, scope.shape().head_chunk_rows}, x, table, bias);
  return {};
}

Value bias_for(const Scope& scope, Value table) {
  const ParameterSpec spec = scope.graph().info(table).parameter;
  return padded_like(scope.vector("bias", spec.rows, 0, spec.split), table);
}

Value predict_labels(const Scope& scope, Value x, int64_t labels) {
  // Tensor cores want rows of logits that start on 16 bytes.
  constexpr int64_t kRowMultiple = 8;
  const Value table = scope.matrix("weight", labels, x.type().columns, Split::none, kRowMultiple);
  LinearCrossEntropy head(labels, 0);
  head.classifies = true;
  add_loss(scope, head, x, table, bias_for(scope, table));
  return {};
}

Value weight_of(const Node& node) {
  if (op_cast<LinearCrossEntropy>(*node.op) != nullptr) {
    return node.operands.inputs[LinearCrossEntropy::table];
  }
  return op_cast<Linear>(*node.op) != nullptr ? node.operands.inputs[Linear::weight] : Value{};
}

}  // namespace stoker
