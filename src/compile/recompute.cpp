#include "compile/recompute.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ops/dispatch.h"
#include "ops/norm.h"
#include "ops/quantize.h"

namespace stoker {
namespace {

// Other stretches of the same blocks share a part's graph.
void detach_graph(Part& part) {
  const std::shared_ptr<Graph> shared = std::exchange(part.graph, std::make_shared<Graph>());
  const auto own = [&](Value value) { return value ? Value{part.graph.get(), value.id} : value; };
  for (const Value value : shared->values()) {
    part.graph->declare(shared->info(value));
  }
  for (const Node& node : shared->nodes) {
    part.graph->nodes.push_back({node.op, node.operands.map(own), node.chunk});
  }
  part.stream_in = own(part.stream_in);
  part.result = own(part.result);
  part.gradient_out = own(part.gradient_out);
}

// A norm that also adds the residual keeps the sum, and gives the same result from that alone.
Node without_residual(Node node) {
  if (op_cast<Norm>(*node.op) != nullptr && node.operands.inputs[Norm::residual]) {
    node.operands.inputs[Norm::x] = std::exchange(node.operands.outputs[Norm::sum], {});
    node.operands.inputs[Norm::residual] = {};
  }
  return node;
}

// It reads a whole tensor for a number, or for two a row.
bool only_measures(const Node& node) {
  const auto* norm = op_cast<Norm>(*node.op);
  return op_cast<Greatest>(*node.op) != nullptr || (norm != nullptr && !norm->writes_y);
}

// The nodes in which routes travel among ranks, if they take several rounds. What those make is never kept, so that
// more rounds take no more memory.
Interval several_rounds_in(const Part& part) {
  const std::span<const Node> nodes = std::span(part.graph->nodes).first(part.backward_begin.value_or(0));
  if (std::ranges::none_of(nodes, [](const Node& node) { return starts_later_round(node.op.get()); })) {
    return {};
  }
  const auto name_of = [](const Node& node) { return node.op->name(); };
  const auto first = std::ranges::find(nodes, SortRoutes::kName, name_of);
  const auto last = std::ranges::find(nodes.rbegin(), nodes.rend(), Combine::kName, name_of);
  return {first - nodes.begin(), last.base() - first};
}

class Recomputer {
 public:
  Recomputer(const Part& part, RecomputeKind kind)
      : graph_(*part.graph), backward_(graph_.nodes.begin() + std::ssize(forward_of(part)), graph_.nodes.end()) {
    for (const Node& node : backward_) {
      for (const Value input : node.operands.inputs) {
        if (input) {
          at_hand_.insert(graph_.root(input).id);
        }
      }
    }
    const Interval rounds = several_rounds_in(part);
    for (int64_t index = 0; index < std::ssize(forward_of(part)); ++index) {
      const Node& forward = graph_.nodes[index];
      const bool must = kind == RecomputeKind::full || overlap(rounds, {index, 1}).count > 0;
      const Node node = must ? forward : without_residual(forward);
      if (must ? op_cast<Greatest>(*node.op) != nullptr : only_measures(node)) {
        keep(forward);
      } else if (can_run_twice(node) && (must || (kind == RecomputeKind::selective && is_cheap(node)))) {
        add_maker(node, part.result);
      }
    }
  }

  void rewrite() {
    graph_.nodes.resize(graph_.nodes.size() - backward_.size());
    for (const Node& node : backward_) {
      append(node);
    }
  }

 private:
  static std::span<const Node> forward_of(const Part& part) {
    return std::span(part.graph->nodes).first(part.backward_begin.value());
  }

  bool can_run_twice(const Node& node) const {
    return node.operands.updates.empty() &&
           std::ranges::all_of(node.operands.outputs, [&](Value out) { return !out || graph_.root(out) == out; });
  }

  // Nothing is gained by dropping a result if an input has to be kept in its place.
  bool is_cheap(const Node& node) const {
    const auto is_at_hand = [&](Value input) {
      return !input || graph_.info(graph_.root(input)).role != Role::temporary ||
             at_hand_.contains(graph_.root(input).id);
    };
    return node.op->flops(signature_of(node)) == 0 && node.op->among() == nullptr &&
           std::ranges::all_of(node.operands.inputs, is_at_hand);
  }

  void keep(const Node& node) {
    for (const Value output : node.operands.outputs) {
      at_hand_.insert(output.id);
    }
  }

  // The part's result is kept in any case, as the next part's input.
  void add_maker(const Node& node, Value result) {
    for (const Value output : node.operands.outputs) {
      if (output && output != result) {
        makers_[output.id] = node;
        at_hand_.insert(output.id);
      }
    }
  }

  void append(Node node) {
    for (Value& input : node.operands.inputs) {
      input = made_again(input);
    }
    graph_.nodes.push_back(std::move(node));
  }

  Value made_again(Value value) {
    if (!value || !makers_.contains(graph_.root(value).id)) {
      return value;
    }
    const int whole = graph_.root(value).id;
    if (!copies_.contains(whole)) {
      Node node = makers_.at(whole);
      for (Value& output : node.operands.outputs) {
        if (output) {
          const Value copy = graph_.declare({.type = output.type()});
          copies_[std::exchange(output, copy).id] = copy;
        }
      }
      append(std::move(node));
    }
    return graph_.rows_of(copies_.at(whole), graph_.info(value).first_row, value.type().rows);
  }

  Graph& graph_;
  std::vector<Node> backward_;
  std::set<int> at_hand_;        // in the backward pass, kept or made again
  std::map<int, Node> makers_;   // of the values that are not kept
  std::map<int, Value> copies_;  // of those that have been made again so far
};

void add_stretch(Stage& stage, Part part, Interval repeats, RecomputeKind kind) {
  if (repeats.count == 0) {
    return;
  }
  part.first_layer += static_cast<int>(repeats.first);
  part.repeats = static_cast<int>(repeats.count);
  if (repeats.first > 0) {
    part.name = fmt::format("block{}", part.first_layer);
  }
  if ((kind != RecomputeKind::none || several_rounds_in(part).count > 0) && stage.purpose == Purpose::training) {
    detach_graph(part);
    Recomputer(part, kind).rewrite();
  }
  stage.parts.push_back(std::move(part));
}

}  // namespace

void recompute(Stage& stage, const Recompute& plan) {
  const RecomputeKind lesser = plan.kind == RecomputeKind::full ? RecomputeKind::selective : RecomputeKind::none;
  const std::vector<Part> parts = std::exchange(stage.parts, {});
  int left = plan.kind == RecomputeKind::none ? Recompute::kAllBlocks : plan.blocks;
  for (const Part& part : parts) {
    if ((stage.first && &part == &parts.front()) || (stage.last && &part == &parts.back())) {
      stage.parts.push_back(part);
      continue;
    }
    const int taken = std::min(left, part.repeats);
    add_stretch(stage, part, {0, taken}, plan.kind);
    add_stretch(stage, part, {taken, part.repeats - taken}, lesser);
    left -= taken;
  }
}

}  // namespace stoker
