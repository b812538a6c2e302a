#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/op.h"

namespace stoker {

class Graph;

// A handle to a tensor of a graph. The default one stands for an optional operand that is left out.
struct Value {
  Graph* graph = nullptr;
  int id = -1;

  explicit operator bool() const { return graph != nullptr; }
  TensorType type() const;
  bool operator==(const Value&) const = default;
};

using Values = std::vector<Value>;

// What the loader supplies for each micro-batch. All but the last two are [tokens, 1].
enum class Input {
  tokens,           // int32
  positions,        // int32, from 0 in each sequence, or in each example of a packed one
  targets,          // int32, for the rows of the head
  loss_weights,     // fp32, likewise; 0 for a row that is not scored
  head_slots,       // int32: where the head gathers the scored rows, its row for each token, or -1
  head_sources,     // int32: and the token for each of its rows, or -1
  token_order,      // int32: the rows, stably sorted by token
  position_order,   // int32: the rows, stably sorted by position
  token_types,      // int32: the segment of its example that a token belongs to, from 0
  type_order,       // int32: the rows, stably sorted by token type
  balance_weights,  // fp32: 1 / (the step's sequences x the tokens of this one); 0 for padding, and only for that
  example_starts,   // int32 [sequences x Shape::examples + 1, 1]; see Batch
  controls,         // a Controls record
};

// The axis along which a tensor-parallel layout cuts a layer: its output features, or its input features.
enum class Split { none, columns, rows };

// Fresh weights: `mean` plus normal noise.
struct Init {
  float mean = 0;
  float deviation = 0;
};

enum class Use { trained, frozen, factor /* of an adapter, and so trained */ };

// How a frozen matrix is kept, if not in the run's type. See ops/coded_weights.h.
enum class WeightCode { none, int8, nf4 };

// The layer computes as if each module's rows of its weight had `scale` x B A added, with a B and an A of their own.
struct LowRank {
  std::string name;  // that its factors' names begin with
  int64_t rank = 0;  // 0 for no adapter
  float scale = 1;
  Intervals modules;
};

struct ParameterSpec {
  std::string name;  // "{}" stands for the layer; two uses of one name are one tied parameter
  int64_t rows = 0;  // 1 for a vector
  int64_t columns = 0;
  int64_t row_multiple = 1;  // of the rows that a rank allocates; the extra ones stay zero and are never saved
  bool is_matrix = false;    // and so subject to weight decay
  Init init;
  Split split = Split::none;
  Use use = Use::trained;
  WeightCode code = WeightCode::none;
  LowRank adapter;
  int64_t experts = 0;     // above 0, it is the matrices of so many experts, one under another
  bool is_router = false;  // whose choices rounding would change, so that it is never kept or multiplied in codes

  int64_t elements() const { return rows * columns; }
  bool is_frozen() const { return use == Use::frozen; }
  // Of its adapter: the modules' A [rank, columns] one under another, and likewise their B [rows, rank].
  ParameterSpec down_factor() const;
  ParameterSpec up_factor() const;
};

// What one rank has of a parameter: these rows and columns, closed up into a dense matrix.
struct Slice {
  Intervals rows;
  Intervals columns;

  int64_t elements() const { return count_of(rows) * count_of(columns); }
};

// Elements of a slice that all ranks of a group hold alike.
struct Duplicate {
  Interval elements;
  Group group;
  bool partial = false;  // each rank finds only a part of their gradient, and not all of it
};

enum class Role {
  temporary,    // made by a node
  view,         // some rows of `parent`
  input,        // from the loader
  constant,     // fp32, filled once at start-up, and shared by name
  parameter,    // in the precision of the run
  gradient,     // the fp32 sum for the parameter `parent`
  cache,        // lasts from one call to the next, one for each layer
  status,       // the Status record
  loads,        // fp64 [layers, experts]: the routes to each expert, which follow the Status record
  stream_in,    // the residual stream from the part before
  gradient_in,  // the gradient of this part's result, from the part after
};

using Filler = std::function<void(std::span<float>)>;

struct ValueInfo {
  TensorType type;
  Role role = Role::temporary;
  std::string name;
  int parent = -1;          // of a view or a gradient
  int64_t first_row = 0;    // of a view
  Input input{};            // of an input
  ParameterSpec parameter;  // of a parameter
  Filler fill;              // of a constant
  Slice slice;              // of a parameter
  Duplicate duplicate;      // of a parameter
};

struct Node {
  std::shared_ptr<const Op> op;
  Operands<Value> operands;
  Interval chunk;  // see Instruction
};

// Ops in the order in which they run. Values point at their graph, so it stays where it is.
class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  Value declare(ValueInfo info);
  // The one value with that role and name, declared on first use.
  Value declare_once(ValueInfo info);
  Value rows_of(Value whole, int64_t first_row, int64_t rows);

  // Appends a node. Its outputs are new values, or those of `into` where it names one.
  Values append(std::shared_ptr<const Op> op, Values inputs, Values updates = {}, const Values& into = {});

  template <typename SomeOp>
  Values apply(SomeOp op, Values inputs, Values updates = {}, const Values& into = {}) {
    return append(std::make_shared<const SomeOp>(std::move(op)), std::move(inputs), std::move(updates), into);
  }

  const ValueInfo& info(Value value) const { return values_.at(value.id); }
  ValueInfo& edit(Value value) { return values_.at(value.id); }
  // The value itself, or for a view the value whose rows it shows.
  Value root(Value value);
  Values values();

  std::vector<Node> nodes;

 private:
  std::vector<ValueInfo> values_;
};

Signature signature_of(const Node& node);

}  // namespace stoker
