#include "models/tuning.h"

#include <algorithm>

#include "base/error.h"
#include "base/names.h"
#include "ops/cross_entropy.h"

namespace stoker {
namespace {

// A tied head has the embedding's parameter, and still a name of its own.
std::string layer_of(const Node& node, const Part& part) {
  const std::string& name = part.graph->info(weight_of(node)).name;
  return &node == &part.graph->nodes.back() && !name.starts_with("blocks.") ? "head" : name.substr(0, name.rfind('.'));
}

std::vector<LinearModule> modules_of(const Node& node, const Part& part, const WeightNames& names) {
  const auto layer = std::ranges::find(names.layers, layer_of(node, part), &LayerNames::layer);
  require(layer != names.layers.end(), "the layer {} has no stored name", layer_of(node, part));
  std::vector<LinearModule> modules;
  Interval rows;
  for (const StoredModule& module : layer->modules) {
    rows = {rows.end(), module.features > 0 ? module.features : part.graph->info(weight_of(node)).parameter.rows};
    modules.push_back({module.name, layer->layer, rows, layer->transposed});
  }
  return modules;
}

}  // namespace

bool LinearModule::is_picked_by(const std::string& target) const {
  return target == "all-linear" ? is_in_block() : ("." + name).ends_with("." + target);
}

std::vector<LinearModule> linear_modules(const Model& model, const WeightNames& names) {
  std::vector<LinearModule> all;
  for (const Part& part : model.parts) {
    for (const Node& node : part.graph->nodes) {
      for (LinearModule& module : weight_of(node) ? modules_of(node, part, names) : std::vector<LinearModule>()) {
        if (std::ranges::count(all, module.name, &LinearModule::name) == 0) {
          all.push_back(std::move(module));
        }
      }
    }
  }
  return all;
}

void apply_tuning(Model& model, const Tuning& tuning, const WeightNames& names) {
  if (!tuning.freezes()) {
    return;
  }
  for (const Part& part : model.parts) {
    Graph& graph = *part.graph;
    for (const Value value : graph.values()) {
      if (graph.info(value).role == Role::parameter) {
        ParameterSpec& parameter = graph.edit(value).parameter;
        parameter.use = Use::frozen;
        parameter.code = parameter.experts > 0 ? tuning.base : WeightCode::none;
      }
    }
    for (const Node& node : graph.nodes) {
      for (const LinearModule& module : weight_of(node) ? modules_of(node, part, names) : std::vector<LinearModule>()) {
        ParameterSpec& weight = graph.edit(weight_of(node)).parameter;
        weight.code = module.is_in_block() ? tuning.base : WeightCode::none;
        if (tuning.modules.contains(module.name)) {
          weight.adapter = {module.layer, tuning.rank, tuning.scale(), weight.adapter.modules};
          weight.adapter.modules.push_back(module.rows);
        }
      }
    }
  }
}

std::set<std::string> pick_modules(const std::vector<LinearModule>& modules, const std::vector<std::string>& targets,
                                   bool has_experts) {
  std::set<std::string> all;
  for (const LinearModule& module : modules) {
    all.insert(module.name);
  }
  std::set<std::string> picked;
  for (const std::string& target : targets) {
    if (std::ranges::none_of(modules, [&](const LinearModule& module) { return module.is_picked_by(target); })) {
      refuse(
          "--lora-targets names \"{}\", which is no linear layer of this model{}. It has {}; all-linear takes those of "
          "the blocks.",
          target, has_experts ? " outside its experts and routers, which take no adapter" : "",
          list_names(targets_for(modules, all), "and"));
    }
    for (const LinearModule& module : modules) {
      if (module.is_picked_by(target)) {
        picked.insert(module.name);
      }
    }
  }
  return picked;
}

std::vector<std::string> targets_for(const std::vector<LinearModule>& modules, const std::set<std::string>& picked) {
  std::vector<std::string> targets;
  for (const LinearModule& module : modules) {
    if (!picked.contains(module.name)) {
      continue;
    }
    const std::string name = "." + module.name;
    size_t dot = name.rfind('.');
    const auto is_taken_wrongly = [&](const LinearModule& other) {
      return other.is_picked_by(name.substr(dot + 1)) && !picked.contains(other.name);
    };
    while (dot > 0 && std::ranges::any_of(modules, is_taken_wrongly)) {
      dot = name.rfind('.', dot - 1);
    }
    if (std::ranges::count(targets, name.substr(dot + 1)) == 0) {
      targets.push_back(name.substr(dot + 1));
    }
  }
  return targets;
}

}  // namespace stoker
