#include "ir/model.h"

#include <set>

#include "base/error.h"
#include "base/portable.h"
#include "ir/records.h"

namespace stoker {

Scope Scope::operator/(const std::string& name) const {
  return {*graph_, shape_, path_.empty() ? name : path_ + "." + name, deviation_};
}

Scope Scope::with_deviation(float deviation) const {
  return {*graph_, shape_, path_, deviation};
}

Scope Scope::root() const {
  return {*graph_, shape_, "", deviation_};
}

Value Scope::input(Input which) const {
  constexpr const char* kNames[] = {"tokens",          "positions",      "targets",        "loss_weights", "head_slots",
                                    "head_sources",    "token_order",    "position_order", "token_types",  "type_order",
                                    "balance_weights", "example_starts", "controls"};
  const bool is_weight = which == Input::loss_weights || which == Input::balance_weights;
  const int64_t rows = which == Input::example_starts ? shape_.sequences * shape_.examples + 1 : shape_.tokens();
  const TensorType column = {is_weight ? DType::f32 : DType::i32, rows, 1};
  return graph_->declare_once({.type = which == Input::controls ? record_type<Controls>() : column,
                               .role = Role::input,
                               .name = kNames[static_cast<int>(which)],
                               .input = which});
}

Value Scope::matrix(const std::string& name, int64_t rows, int64_t columns, Split split, int64_t row_multiple) const {
  return parameter({(*this / name).path_, rows, columns, row_multiple, true, {0, deviation_}, split});
}

Value Scope::vector(const std::string& name, int64_t size, float initial, Split split) const {
  return parameter({(*this / name).path_, 1, size, 1, false, {initial, 0}, split});
}

Value Scope::parameter(const ParameterSpec& spec) const {
  return graph_->declare_once({.type = {shape_.dtype, round_up(spec.rows, spec.row_multiple), spec.columns},
                               .role = Role::parameter,
                               .name = spec.name,
                               .parameter = spec,
                               .slice = {{{0, spec.rows}}, {{0, spec.columns}}}});
}

void Model::stem(const std::function<Value(const Scope&)>& body) {
  require(parts.empty(), "the stem comes first");
  add_part({.name = "stem"}, "", [&](const Scope& scope, Value) { return body(scope); });
}

void Model::blocks(int count, const std::function<Value(const Scope&, Value)>& body) {
  if (count > 0) {
    const std::string name = layers_ == 0 ? "block" : fmt::format("block{}", layers_);
    add_part({.name = name, .repeats = count, .first_layer = layers_}, "blocks.{}", body);
    layers_ += count;
  }
}

void Model::head(const std::function<Value(const Scope&, Value)>& body) {
  add_part({.name = "head"}, "", body);
}

void Model::add_part(Part part, const std::string& path, const std::function<Value(const Scope&, Value)>& body) {
  part.graph = std::make_shared<Graph>();
  if (!parts.empty()) {
    part.stream_in = part.graph->declare({.type = parts.back().result.type(), .role = Role::stream_in});
  }
  part.result = body(Scope(*part.graph, shape_, path, deviation_), part.stream_in);
  parts.push_back(std::move(part));
}

std::vector<ParameterSpec> Model::uses_of_parameters() const {
  std::vector<ParameterSpec> all;
  for (const Part& part : parts) {
    const Values values = part.graph->values();
    for (int layer = part.first_layer; layer < part.first_layer + part.repeats; ++layer) {
      for (const Value value : values) {
        if (const ValueInfo& info = part.graph->info(value); info.role == Role::parameter) {
          ParameterSpec& spec = all.emplace_back(info.parameter);
          spec.name = name_in_layer(spec.name, layer);
          spec.adapter.name = name_in_layer(spec.adapter.name, layer);
        }
      }
    }
  }
  return all;
}

std::vector<ParameterSpec> Model::parameters() const {
  std::vector<ParameterSpec> all;
  std::set<std::string> seen;
  for (ParameterSpec& spec : uses_of_parameters()) {
    if (seen.insert(spec.name).second) {
      all.push_back(std::move(spec));
    }
  }
  return all;
}

std::vector<ParameterSpec> Model::adapted_weights() const {
  std::vector<ParameterSpec> all = uses_of_parameters();
  std::erase_if(all, [](const ParameterSpec& spec) { return spec.adapter.rank == 0; });
  return all;
}

std::vector<ParameterSpec> Model::trained_parameters() const {
  std::vector<ParameterSpec> all = parameters();
  if (std::erase_if(all, [](const ParameterSpec& spec) { return spec.is_frozen(); }) > 0) {
    for (const ParameterSpec& weight : adapted_weights()) {
      all.push_back(weight.down_factor());
      all.push_back(weight.up_factor());
    }
  }
  return all;
}

std::string name_in_layer(const std::string& name, int layer) {
  const size_t place = name.find("{}");
  return place == std::string::npos ? name : name.substr(0, place) + std::to_string(layer) + name.substr(place + 2);
}

}  // namespace stoker
