#include "compile/emit.h"

#include <algorithm>

#include "base/error.h"
#include "ir/records.h"
#include "ops/memory.h"

namespace stoker {
namespace {

Operand at_copy(Operand operand, int64_t copy) {
  operand.first_copy = copy;
  return operand;
}

Routine copying(std::string name, const Operand& from, const Operand& to) {
  return {std::move(name), {instruction(Copy{}, {.inputs = {from}, .outputs = {to}})}};
}

}  // namespace

// Where a part finds the residual stream and its gradient, and where it leaves them.
struct Ends {
  Operand stream_in;
  Operand result;
  Operand gradient_in;
  Operand gradient_out;
};

class Emitter::PartEmitter {
 public:
  PartEmitter(Emitter& emitter, const Part& part, std::string name, const Ends& ends)
      : emitter_(emitter),
        part_(part),
        graph_(*part.graph),
        name_(std::move(name)),
        ends_(ends),
        backward_begin_(part.backward_begin.value_or(graph_.nodes.size())) {
    find_lives();
    pin(part.result, ends.result);
    pin(part.gradient_out, ends.gradient_out);
    // From the end, so that a chain of in-place ops works where its last value has to be.
    for (size_t node = graph_.nodes.size(); node-- > 0;) {
      place_outputs(node);
    }
  }

  Routine forward() { return routine(0, backward_begin_, false); }
  Routine backward() { return routine(backward_begin_, graph_.nodes.size(), true); }

 private:
  struct Life {
    size_t first;
    size_t last;
  };

  void find_lives() {
    for (size_t node = 0; node < graph_.nodes.size(); ++node) {
      const Operands<Value>& operands = graph_.nodes[node].operands;
      for (const Values* list : {&operands.inputs, &operands.outputs, &operands.updates}) {
        for (const Value value : *list) {
          if (value) {
            lives_.try_emplace(graph_.root(value).id, Life{node, node}).first->second.last = node;
          }
        }
      }
    }
  }

  bool is_saved(Value value) const {
    const Life& life = lives_.at(value.id);
    return life.first < backward_begin_ && life.last >= backward_begin_;
  }

  void pin(Value value, const Operand& place) {
    if (value) {
      require(graph_.info(value).role == Role::temporary, "{} passes on a value that it did not compute", name_);
      places_[value.id] = place;
    }
  }

  void place_outputs(size_t index) {
    const Node& node = graph_.nodes[index];
    for (int slot = 0; slot < std::ssize(node.operands.outputs); ++slot) {
      const Value output = node.operands.outputs[slot];
      if (!output) {
        continue;
      }
      const Value whole = graph_.root(output);
      if (!places_.contains(whole.id)) {
        const bool saved = is_saved(whole);
        places_[whole.id] = emitter_.transient(fmt::format("{}.{}{}", name_, node.op->name(), whole.id),
                                               saved ? Region::saved : Region::scratch, whole.type(),
                                               saved || !emitter_.reuse_ ? part_.repeats : 1);
      }
      if (emitter_.reuse_ && whole == output) {
        compute_in_place(index, slot);
      }
    }
  }

  // Lets an input that dies here be born in the output's buffer, if the op can work that way.
  void compute_in_place(size_t index, int output_slot) {
    const Node& node = graph_.nodes[index];
    const Values& inputs = node.operands.inputs;
    for (int slot = 0; slot < std::ssize(inputs); ++slot) {
      const Value input = inputs[slot];
      if (input && node.op->may_overwrite(output_slot, slot) && graph_.info(input).role == Role::temporary &&
          lives_.at(input.id).last == index && !is_saved(input) && !places_.contains(input.id) &&
          std::count(inputs.begin(), inputs.end(), input) == 1) {
        Operand place = places_.at(node.operands.outputs[output_slot].id);
        place.value = emitter_.values_++;
        places_[input.id] = place;
        return;
      }
    }
  }

  const ParameterOperands& parameter(const ValueInfo& info) const {
    return emitter_.buckets_.by_parameter.at(name_in_layer(info.name, part_.first_layer));
  }

  Operand operand_for(Value value) {
    if (!value) {
      return {};
    }
    const ValueInfo& info = graph_.info(value);
    switch (info.role) {
      case Role::temporary:
        return places_.at(value.id);
      case Role::view: {
        Operand rows = operand_for(graph_.root(value));
        rows.offset += info.first_row * info.type.row_bytes();
        rows.type = info.type;
        return rows;
      }
      case Role::input:
        return emitter_.input(info.input, info.type);
      case Role::constant:
        return emitter_.lasting(info.name, info.type, 1, info.fill);
      case Role::parameter:
        return parameter(info).weights;
      case Role::gradient:
        return parameter(info).gradient;
      case Role::cache:
        return emitter_.lasting(name_in_layer(info.name, part_.first_layer), info.type, part_.repeats);
      case Role::status:
        return emitter_.status();
      case Role::loads:
        return emitter_.loads();
      case Role::stream_in:
        return ends_.stream_in;
      case Role::gradient_in:
        return ends_.gradient_in;
    }
    fail("a value of no known role");
  }

  Routine routine(size_t begin, size_t end, bool last_first) {
    Routine result = {part_.name, {}, part_.repeats, part_.first_layer, last_first};
    for (size_t index = begin; index < end; ++index) {
      const Node& node = graph_.nodes[index];
      const Operands<Operand> operands = node.operands.map([&](Value value) { return operand_for(value); });
      result.instructions.push_back({.op = node.op, .operands = operands, .chunk = node.chunk});
      if (Intervals& known = emitter_.program_.head_chunks;
          node.chunk.count > 0 && std::ranges::count(known, node.chunk) == 0) {
        known.push_back(node.chunk);
      }
    }
    return result;
  }

  Emitter& emitter_;
  const Part& part_;
  Graph& graph_;
  std::string name_;
  Ends ends_;
  size_t backward_begin_;
  std::map<int, Life> lives_;
  std::map<int, Operand> places_;
};

Emitter::Emitter(Program& program, const Buckets& buckets, bool reuse)
    : program_(program), buckets_(buckets), reuse_(reuse) {
  program.input_block = program.add_buffer("inputs", Region::fixed, {DType::u8, 1, 0});
}

Passes Emitter::emit(const Stage& stage, const std::string& name, const Operand& result) {
  const bool training = stage.purpose == Purpose::training;
  int64_t joints = stage.first ? 0 : 1;
  for (const Part& part : stage.parts) {
    joints += part.result ? part.repeats : 0;
  }
  // The backward pass reads the stream at every joint. Otherwise two copies take turns.
  const TensorType& type = stage.stream;
  const Operand stream = transient(name + ".stream", Region::saved, type, training || !reuse_ ? joints : 2);
  const Operand gradient =
      training ? transient(name + ".stream_gradient", Region::scratch, type, reuse_ ? 2 : joints) : Operand{};

  Passes passes;
  const auto add = [&](Routine forward, const std::function<Routine()>& backward) {
    passes.forward.push_back(std::move(forward));
    if (training) {
      passes.backward.insert(passes.backward.begin(), backward());
    }
  };
  int64_t joint = 0;
  if (!stage.first) {
    add(copying("receive", port(Port::from_previous, type), stream),
        [&] { return copying("send", gradient, port(Port::to_previous, type)); });
    ++joint;
  }
  for (const Part& part : stage.parts) {
    Ends ends = {at_copy(stream, joint - 1), at_copy(stream, joint), at_copy(gradient, joint),
                 at_copy(gradient, joint - 1)};
    if (result && &part == &stage.parts.back()) {
      ends.result = result;
    }
    PartEmitter emitter(*this, part, name + "." + part.name, ends);
    add(emitter.forward(), [&] { return emitter.backward(); });
    joint += part.repeats;
  }
  if (!stage.last) {
    add(copying("send", at_copy(stream, joint - 1), port(Port::to_next, type)),
        [&] { return copying("receive", port(Port::from_next, type), at_copy(gradient, joint - 1)); });
  }
  std::erase_if(passes.forward, [](const Routine& routine) { return routine.instructions.empty(); });
  return passes;
}

Operand Emitter::input(Input which, const TensorType& type) {
  if (!program_.inputs.contains(which)) {
    Buffer& block = program_.buffers[program_.input_block.buffer];
    program_.inputs[which] = {.type = type, .buffer = program_.input_block.buffer, .offset = block.stride()};
    block.bytes = block.stride() + type.bytes();
    program_.input_block.type.columns = block.bytes;
  }
  Operand place = program_.inputs[which];
  require(type.bytes() <= place.type.bytes(), "the model with the most rows must be emitted first");
  place.type = type;
  return place;
}

Operand Emitter::status() {
  Operand first = report();
  first.type = record_type<Status>();
  return first;
}

Operand Emitter::loads() {
  Operand rest = report();
  rest.type = program_.loads;
  rest.offset = sizeof(Status);
  return rest;
}

Operand Emitter::report() {
  return lasting("status", {DType::u8, 1, record_type<Status>().bytes() + program_.loads.bytes()}, 1);
}

Operand Emitter::port(Port which, const TensorType& type) {
  constexpr const char* kNames[] = {"from_previous", "to_next", "from_next", "to_previous"};
  return lasting(kNames[static_cast<int>(which)], type, 1);
}

Operand Emitter::alternating(const std::string& name, const TensorType& type, int repeats) {
  return transient(name, Region::scratch, type, reuse_ ? std::min(2, repeats) : repeats);
}

Operand Emitter::transient(const std::string& name, Region region, const TensorType& type, int64_t copies) {
  Operand place = program_.add_buffer(name, region, type, copies);
  place.value = values_++;
  return place;
}

Operand Emitter::lasting(const std::string& name, const TensorType& type, int64_t copies, const Filler& fill) {
  if (!lasting_.contains(name)) {
    lasting_[name] = program_.add_buffer(name, Region::fixed, type, copies);
    if (fill) {
      program_.constants.push_back({lasting_[name], fill});
    }
  }
  require(lasting_[name].type == type, "{} is used with two types", name);
  return lasting_[name];
}

}  // namespace stoker
