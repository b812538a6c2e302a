#include "ir/verify.h"

#include <algorithm>

#include "base/error.h"

namespace stoker {
namespace {

struct Range {
  Space space;
  int64_t begin;
  int64_t end;

  bool overlaps(const Range& other) const { return space == other.space && begin < other.end && other.begin < end; }
  bool operator==(const Range&) const = default;
};

enum class Use { input, output, update, workspace };

// What some bytes hold.
struct Content {
  int value;
  int64_t repeat;
  int micro_batch;
  Interval chunk;  // if not empty, they hold the value only if that chunk has run

  bool operator==(const Content&) const = default;
};

struct Access {
  const Buffer* buffer;
  Range range;
  Use use;
  int slot;
  Content content;

  bool conflicts_with(const Access& other) const {
    return (use != Use::input || other.use != Use::input) && range.overlaps(other.range);
  }
};

// Which value each byte of the transient regions holds.
class Contents {
 public:
  void write(const Access& access) {
    split_at(access.range.begin);
    split_at(access.range.end);
    pieces_.erase(pieces_.lower_bound(access.range.begin), pieces_.lower_bound(access.range.end));
    pieces_[access.range.begin] = {access.range.end, access.content};
  }

  bool hold(const Access& access) {
    split_at(access.range.begin);
    for (int64_t at = access.range.begin; at < access.range.end;) {
      const auto piece = pieces_.find(at);
      if (piece == pieces_.end() || piece->second.content != access.content) {
        return false;
      }
      at = piece->second.end;
    }
    return true;
  }

 private:
  struct Piece {
    int64_t end;
    Content content;
  };

  void split_at(int64_t address) {
    const auto after = pieces_.lower_bound(address);
    if (after != pieces_.begin() && std::prev(after)->second.end > address) {
      Piece& piece = std::prev(after)->second;
      pieces_[address] = piece;
      piece.end = address;
    }
  }

  std::map<int64_t, Piece> pieces_;
};

class Walker {
 public:
  explicit Walker(const Program& program) : program_(program) {}

  void walk(const Action& action) {
    const Segment& segment = program_.segments.at(action.segment);
    action_ = action;
    loaded_ = action.loads ? action.micro_batch : loaded_;
    require(action.micro_batch < 0 || action.micro_batch == loaded_, "{} runs on the inputs of another micro-batch",
            segment.name);
    require(action.frame < program_.frames, "{} runs in a frame that is not there", segment.name);
    segment.unroll([&](const Instruction& instruction, int repeat, int /*layer*/) {
      if (instruction.op) {
        run(instruction, repeat);
      } else {
        wait(instruction.event);
      }
    });
    require(running_.empty(), "{} ends without waiting for its side work", segment.name);
  }

 private:
  struct SideWork {
    int event;
    std::vector<Access> accesses;
  };

  std::vector<Access> accesses_of(const Instruction& instruction, int repeat) const {
    std::vector<Access> accesses;
    const auto gather = [&](const std::vector<Operand>& operands, Use use) {
      for (int slot = 0; slot < std::ssize(operands); ++slot) {
        const Operand& operand = operands[slot];
        if (!operand) {
          continue;
        }
        const Buffer& buffer = program_.buffers.at(operand.buffer);
        require(operand.offset >= 0 && operand.offset + operand.type.bytes() <= buffer.bytes, "{} reaches outside {}",
                instruction.op->name(), buffer.name);
        const int64_t begin = program_.address_of(operand, repeat, action_.frame);
        const Range range = {buffer.space, begin, begin + operand.type.bytes()};
        accesses.push_back(
            {&buffer, range, use, slot, {operand.value, operand.first_copy + repeat, action_.micro_batch}});
      }
    };
    gather(instruction.operands.inputs, Use::input);
    gather(instruction.operands.updates, Use::update);
    gather(instruction.operands.outputs, Use::output);
    gather({instruction.workspace}, Use::workspace);
    return accesses;
  }

  static void check_aliases(const Op& op, const std::vector<Access>& accesses) {
    for (size_t later = 0; later < accesses.size(); ++later) {
      for (size_t earlier = 0; earlier < later; ++earlier) {
        const Access& a = accesses[earlier];
        const Access& b = accesses[later];
        const bool in_place =
            a.use == Use::input && b.use == Use::output && a.range == b.range && op.may_overwrite(b.slot, a.slot);
        require(in_place || !a.conflicts_with(b), "{} overwrites {} with {}", op.name(), a.buffer->name,
                b.buffer->name);
      }
    }
  }

  void check_races(const Op& op, const std::vector<Access>& accesses) const {
    for (const SideWork& side : running_) {
      for (const Access& theirs : side.accesses) {
        for (const Access& ours : accesses) {
          require(!ours.conflicts_with(theirs), "{} on {} races with side work on {}", op.name(), ours.buffer->name,
                  theirs.buffer->name);
        }
      }
    }
  }

  void run(const Instruction& instruction, int repeat) {
    const Op& op = *instruction.op;
    const std::vector<Access> accesses = accesses_of(instruction, repeat);
    check_aliases(op, accesses);
    if (instruction.chunk.count > 0) {
      check_chunk(instruction);
    }
    if (instruction.lane() == Lane::side) {
      running_.push_back({instruction.event, accesses});
    } else {
      check_races(op, accesses);
    }
    for (const Access& access : accesses) {
      if (is_transient(access.buffer->region)) {
        follow(instruction, access);
      }
    }
  }

  void check_chunk(const Instruction& instruction) const {
    const Op& op = *instruction.op;
    require(action_.micro_batch >= 0 && std::ranges::count(program_.head_chunks, instruction.chunk) == 1,
            "{} belongs to no chunk of a micro-batch", op.name());
    require(running_.empty() && instruction.lane() == Lane::compute, "{} may be left out, and has side work beside it",
            op.name());
    require(op.among() == nullptr || op.among()->ranks == program_.mesh.tensor().ranks,
            "{} may be left out by only some of its ranks", op.name());
  }

  // What a chunk writes is there for that chunk alone, unless the bytes held the same value before.
  void follow(const Instruction& instruction, Access access) {
    Contents& contents = contents_[access.range.space];
    if (instruction.chunk.count > 0 && !contents.hold(access)) {
      access.content.chunk = instruction.chunk;
    }
    if (access.use == Use::input || access.use == Use::update) {
      require(contents.hold(access), "{} reads {}, which was overwritten or never written", instruction.op->name(),
              access.buffer->name);
    } else {
      contents.write(access);
    }
  }

  // The side lane keeps its order, so a wait also ends all that began before.
  void wait(int event) {
    const auto latest =
        std::find_if(running_.rbegin(), running_.rend(), [&](const SideWork& side) { return side.event == event; });
    running_.erase(running_.begin(), latest.base());
  }

  const Program& program_;
  Action action_;
  int loaded_ = -1;
  std::map<Space, Contents> contents_;
  std::vector<SideWork> running_;
};

void check_buffers(const Program& program) {
  const auto range_of = [](const Buffer& buffer) {
    return Range{buffer.space, buffer.offset, buffer.offset + buffer.total_bytes()};
  };
  for (const Buffer& buffer : program.buffers) {
    const int64_t limit = buffer.space == Space::host ? program.host_bytes : program.device_bytes();
    require(buffer.offset >= 0 && buffer.offset % kAlignment == 0 && range_of(buffer).end <= limit,
            "{} is misplaced at {}", buffer.name, buffer.offset);
    if (is_transient(buffer.region)) {
      require(buffer.space == Space::device || buffer.region == Region::saved,
              "{} is scratch, and so must lie on the device", buffer.name);
      continue;
    }
    for (const Buffer& other : program.buffers) {
      require(&other == &buffer || !range_of(buffer).overlaps(range_of(other)), "{} overlaps {}", buffer.name,
              other.name);
    }
  }
}

void check_types(const Routine& routine) {
  for (const Instruction& instruction : routine.instructions) {
    if (instruction.op) {
      const Signature signature = instruction.signature();
      require(instruction.op->output_types(signature.inputs, signature.updates) == signature.outputs,
              "the outputs of {} in {} break its shape rule", instruction.op->name(), routine.name);
    }
  }
}

// The calls of a communicator must come in one order on all ranks, and only a lane has an order.
void check_lanes(const Program& program) {
  std::map<std::string, Lane> lanes;
  for (const Segment& segment : program.segments) {
    for (const Routine& routine : segment.routines) {
      for (const Instruction& instruction : routine.instructions) {
        if (const Group* group = instruction.op ? instruction.op->among() : nullptr) {
          require(lanes.try_emplace(group->name, instruction.lane()).first->second == instruction.lane(),
                  "the group {} is used on both lanes", group->name);
        }
      }
    }
  }
}

}  // namespace

void verify(const Program& program) {
  check_buffers(program);
  check_lanes(program);
  for (const Segment& segment : program.segments) {
    std::for_each(segment.routines.begin(), segment.routines.end(), check_types);
  }
  for (const auto& [name, schedule] : program.schedules) {
    Walker walker(program);
    for (const Action& action : schedule) {
      walker.walk(action);
    }
  }
}

}  // namespace stoker
