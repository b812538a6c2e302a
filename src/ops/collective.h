#pragma once

#include "ir/graph.h"

namespace stoker {

// With n ranks, "block i" is the i-th of n equal runs of rows. Sums are of any floating-point type.
enum class CollectiveKind {
  all_reduce,      // the sum over all ranks, with the same bits on each
  all_gather,      // block i of the output is rank i's input
  reduce_scatter,  // rank i's output is the sum of every rank's block i
  all_to_all,      // block j of rank i's output is block i of rank j's input
};

// It has either one input and one output, or one update, in which it works in place: an all-gather then reads its
// rank's block, and a reduce-scatter writes that block and may leave anything in the others. An all-to-all cannot.
struct Collective : NamedOp<Collective> {
  static constexpr std::string_view kName = "collective";
  Collective(CollectiveKind what, Group among) : kind(what), group(std::move(among)) {}
  CollectiveKind kind;
  Group group;

  std::string attributes() const override;
  Types output_types(const Types& inputs, const Types& updates) const override;
  bool may_overwrite(int /*output*/, int /*input*/) const override { return kind == CollectiveKind::all_reduce; }
  const Group* among() const override { return &group; }
  // Its dual. That of an all-reduce is nothing, since every rank goes on to compute the same gradient.
  void backward(Backward& pass) const override;
};

// outputs: its input, which all ranks hold alike and each puts to another use, so that its gradient is an all-reduce.
// No back end runs it: it is dropped after autodiff.
struct FanOut : NamedOp<FanOut> {
  static constexpr std::string_view kName = "fan_out";
  explicit FanOut(Group among) : group(std::move(among)) {}
  Group group;

  Types output_types(const Types& inputs, const Types& updates) const override;
  void backward(Backward& pass) const override;
};

// Sends to and receives from both neighbours in a ring, all at once, so that no order of ranks can deadlock. Every
// operand is optional. In a ring of two both neighbours are one rank, and messages pair up in the order of the slots.
struct Exchange : NamedOp<Exchange> {
  static constexpr std::string_view kName = "exchange";
  enum In { to_next, to_previous };
  enum Out { from_previous, from_next };
  Exchange(Group among, Types arriving) : ring(std::move(among)), received(std::move(arriving)) {}
  Group ring;
  Types received;

  // The places in the ring of the ranks that a slot goes to, and comes from.
  int destination(int input) const { return (ring.index + (input == to_next ? 1 : ring.size() - 1)) % ring.size(); }
  int source(int output) const { return destination(output == from_previous ? to_previous : to_next); }

  Types output_types(const Types& inputs, const Types& updates) const override;
  const Group* among() const override { return &ring; }
};

// `x` itself in a group of one.
Value collective(CollectiveKind kind, const Group& group, Value x);

}  // namespace stoker
