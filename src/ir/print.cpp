#include "ir/print.h"

#include <fmt/core.h>

namespace stoker {
namespace {

std::string list_operands(const Program& program, const std::vector<Operand>& operands) {
  std::string list;
  for (const Operand& operand : operands) {
    if (operand) {
      const std::string offset = operand.offset > 0 ? fmt::format("+{}", operand.offset) : "";
      list += fmt::format("{}{}{} {}", list.empty() ? "" : ", ", program.buffers[operand.buffer].name, offset,
                          to_string(operand.type));
    }
  }
  return list;
}

std::string describe(const Program& program, const Instruction& instruction) {
  if (!instruction.op) {
    return fmt::format("wait for event {}", instruction.event);
  }
  const std::string attributes = instruction.op->attributes();
  std::string line = fmt::format("{}{}({})", instruction.op->name(), attributes.empty() ? "" : "<" + attributes + ">",
                                 list_operands(program, instruction.operands.inputs));
  if (!instruction.operands.outputs.empty()) {
    line += " -> " + list_operands(program, instruction.operands.outputs);
  }
  if (!instruction.operands.updates.empty()) {
    line += " updates " + list_operands(program, instruction.operands.updates);
  }
  if (instruction.lane() == Lane::side) {
    line += fmt::format(" on the side lane, as event {}", instruction.event);
  }
  if (instruction.turns != Turns::all) {
    line += instruction.turns == Turns::last ? ", in the last turn" : ", in all turns but the last";
  }
  if (instruction.chunk.count > 0) {
    line +=
        fmt::format(", if any of the rows {} to {} is scored", instruction.chunk.first, instruction.chunk.end() - 1);
  }
  return line;
}

}  // namespace

std::string to_string(const Program& program) {
  constexpr const char* kRegionNames[kRegions] = {"weights", "gradients", "optimizer", "fixed", "saved", "scratch"};
  std::string text;
  for (const Buffer& buffer : program.buffers) {
    text += fmt::format("buffer {}: {} x {} bytes at {}, {}\n", buffer.name, buffer.copies, buffer.bytes, buffer.offset,
                        buffer.space == Space::host ? "host" : kRegionNames[static_cast<int>(buffer.region)]);
  }
  for (const Segment& segment : program.segments) {
    text += fmt::format("segment {}\n", segment.name);
    for (const Routine& routine : segment.routines) {
      text += fmt::format("  {} x {}{}\n", routine.name, routine.repeats, routine.last_first ? ", last first" : "");
      for (const Instruction& instruction : routine.instructions) {
        text += "    " + describe(program, instruction) + "\n";
      }
    }
  }
  for (const auto& [name, schedule] : program.schedules) {
    text += "schedule " + name + ":";
    for (const Action& action : schedule) {
      text += action.loads ? fmt::format(" load({})", action.micro_batch) : "";
      text += " " + program.segments[action.segment].name;
      text += program.frames > 1 && action.micro_batch >= 0 ? fmt::format("@{}", action.frame) : "";
    }
    text += "\n";
  }
  return text;
}

}  // namespace stoker
