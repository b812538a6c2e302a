#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace stoker {

// What a model's graph is built for.
struct Shape {
  int64_t sequences = 1;  // in a micro-batch
  int64_t length = 1;     // rows of each sequence
  DType dtype = DType::f32;
  float dropout = 0;
  // Above 0, the graph is for generation: attention keeps this many positions, and the head gives logits.
  int64_t cache_length = 0;
  int64_t head_chunk_rows = 0;  // the most rows of logits that exist at a time; 0 for no limit
  // Above 0, each sequence is packed with up to this many examples, which do not see each other.
  int64_t examples = 0;
  // Of a packed sequence's pairs, the mean share within an example. Only FLOPs depend on it.
  double attended = 1;
  // The data has rows that are not scored, even if it is not packed.
  bool has_unscored_rows = false;
  // Where experts lie on several ranks: what one rank can send another in a round, as a multiple of an even share,
  // and the rounds.
  double expert_capacity = 1.5;
  int expert_rounds = 1;

  int64_t tokens() const { return sequences * length; }
  int64_t positions() const { return cache_length > 0 ? cache_length : length; }
  bool skips_unscored_rows() const { return has_unscored_rows || examples > 0; }
};

// A stretch of the model that is stated, lowered and priced once, and runs `repeats` times with its own weights each.
struct Part {
  std::string name;
  std::shared_ptr<Graph> graph;  // shared by the stretches into which a pipeline cuts its repeats
  int repeats = 1;
  int first_layer = 0;  // the number that "{}" in its parameters' names takes in the first repeat
  Value stream_in;      // empty in the first part
  Value result;         // the stream for the next part; in the last part, logits or nothing

  // Set by autodiff.
  std::optional<size_t> backward_begin;  // the first node of the backward pass
  Value gradient_out;                    // of stream_in
};

// The place in a model where a layer is added: a graph, and the prefix of the layer's parameter names.
class Scope {
 public:
  Scope(Graph& graph, const Shape& shape, std::string path, float deviation)
      : graph_(&graph), shape_(shape), path_(std::move(path)), deviation_(deviation) {}

  Scope operator/(const std::string& name) const;
  // The same place, with another standard deviation for fresh matrices.
  Scope with_deviation(float deviation) const;
  // The top of the names, from which a part reaches a parameter that is tied to another part's.
  Scope root() const;

  Graph& graph() const { return *graph_; }
  const Shape& shape() const { return shape_; }
  const std::string& path() const { return path_; }

  Value input(Input which) const;
  Value matrix(const std::string& name, int64_t rows, int64_t columns, Split split, int64_t row_multiple = 1) const;
  Value vector(const std::string& name, int64_t size, float initial, Split split = Split::none) const;

 private:
  Value parameter(const ParameterSpec& spec) const;

  Graph* graph_;
  Shape shape_;
  std::string path_;
  float deviation_;
};

// A model's forward pass: a chain of parts, joined by one residual stream.
class Model {
 public:
  // `deviation` is the standard deviation of fresh matrices.
  Model(const Shape& shape, float deviation) : shape_(shape), deviation_(deviation) {}

  void stem(const std::function<Value(const Scope&)>& body);
  // Appends `count` layers, whose parameters are named "blocks.N.". Call it again for layers of another kind.
  void blocks(int count, const std::function<Value(const Scope&, Value)>& body);
  void head(const std::function<Value(const Scope&, Value)>& body);

  const Shape& shape() const { return shape_; }
  // Every parameter once, with its layer number filled in. Adapters' factors are not among them.
  std::vector<ParameterSpec> parameters() const;
  // The weights that have an adapter.
  std::vector<ParameterSpec> adapted_weights() const;
  // What an optimizer changes: the parameters that are not frozen, and the factors.
  std::vector<ParameterSpec> trained_parameters() const;

  std::vector<Part> parts;

 private:
  // A tied parameter comes twice.
  std::vector<ParameterSpec> uses_of_parameters() const;
  void add_part(Part part, const std::string& path, const std::function<Value(const Scope&, Value)>& body);

  Shape shape_;
  float deviation_;
  int layers_ = 0;
};

// `name` with `layer` in place of its "{}", if it has one.
std::string name_in_layer(const std::string& name, int layer);

}  // namespace stoker
