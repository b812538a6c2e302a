#include "runtime/runner.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "base/error.h"
#include "runtime/head_rows.h"

namespace stoker {

Runner::Runner(Backend& backend, Program program) : backend_(backend), program_(std::move(program)) {
  const Seat seat = job().seat();
  require(seat.rank == program_.mesh.rank && seat.ranks == program_.mesh.layout.ranks(),
          "rank {} of {} was given the program of rank {} of {}", seat.rank, seat.ranks, program_.mesh.rank,
          program_.mesh.layout.ranks());
  job().together([&] { allocate(); });
  backend.connect(program_.groups());
  job().together([&] { build(); });
}

Runner::Runner(Runner& owner, Program guest)
    : backend_(owner.backend_),
      program_(std::move(guest)),
      device_(owner.device_),
      host_(backend_.allocate(Space::host, program_.host_bytes)) {
  // As a new allocation would be.
  const std::vector<std::byte> zeros(1 << 16);
  for (const Buffer& buffer : program_.buffers) {
    const int64_t bytes = buffer.space == Space::device && buffer.region == Region::fixed ? buffer.total_bytes() : 0;
    for (int64_t done = 0; done < bytes; done += std::ssize(zeros)) {
      backend_.write(device_.get() + buffer.offset + done, zeros.data(), std::min(std::ssize(zeros), bytes - done));
    }
  }
  write_constants();
  build();
}

void Runner::allocate() {
  device_ = backend_.allocate(Space::device, program_.device_bytes());
  host_ = backend_.allocate(Space::host, program_.host_bytes);
  write_constants();
}

void Runner::write_constants() {
  for (const Constant& constant : program_.constants) {
    std::vector<float> values(constant.place.type.elements());
    constant.fill(values);
    write(constant.place, 0, values);
  }
}

void Runner::build() {
  for (const auto& [name, schedule] : program_.schedules) {
    for (const Action& action : schedule) {
      if (std::vector<Piece>& pieces = built_[{action.segment, action.frame}]; pieces.empty()) {
        pieces = build(program_.segments[action.segment], action.frame);
      }
    }
  }
}

Tensor Runner::bind(const Operand& operand, int64_t repeat, int frame) const {
  if (!operand) {
    return {};
  }
  const Allocation& allocation = is_on_host(operand) ? host_ : device_;
  return {operand.type, allocation.get() + program_.address_of(operand, repeat, frame)};
}

std::vector<Runner::Piece> Runner::build(const Segment& segment, int frame) const {
  std::vector<Piece> pieces(1);
  std::vector<Call> calls;
  std::map<int, int> awaited;  // by event, the latest call that has no wait yet
  segment.unroll([&](const Instruction& instruction, int repeat, int layer) {
    if (instruction.chunk != pieces.back().chunk) {
      pieces.back().executable = backend_.build(std::exchange(calls, {}));
      pieces.push_back({instruction.chunk});
      awaited.clear();
    }
    Call call = {instruction.operands.map([&](const Operand& operand) { return bind(operand, repeat, frame); })};
    call.op = instruction.op.get();
    const Tensor workspace = bind(instruction.workspace, repeat);
    call.workspace = {workspace.data, static_cast<size_t>(workspace.bytes())};
    call.layer = layer;
    call.segment = segment.name;
    call.lane = instruction.lane();
    if (call.op == nullptr) {
      const auto latest = awaited.extract(instruction.event);
      if (!latest) {
        return;
      }
      call.waits_for = latest.mapped();
    } else if (call.lane == Lane::side) {
      awaited[instruction.event] = static_cast<int>(calls.size());
    }
    calls.push_back(std::move(call));
    pieces.back().origins.emplace_back(&instruction, layer);
  });
  pieces.back().executable = backend_.build(std::move(calls));
  return pieces;
}

template <typename T>
std::span<T> Runner::staged(int micro_batch, Input input) const {
  const auto found = program_.inputs.find(input);
  if (found == program_.inputs.end()) {
    return {};
  }
  require(micro_batch < program_.buffers[program_.staging.buffer].copies, "there is no micro-batch {}", micro_batch);
  std::byte* first = bind(program_.staging, micro_batch).data + found->second.offset;
  return {reinterpret_cast<T*>(first), found->second.type.bytes() / sizeof(T)};
}

void Runner::stage_bytes(int micro_batch, Input input, std::span<const std::byte> bytes) {
  require(program_.head_chunks.empty() || (input != Input::targets && input != Input::loss_weights),
          "this head gathers its rows, so its targets and weights must be staged together");
  if (const std::span<std::byte> place = staged<std::byte>(micro_batch, input); !place.empty()) {
    require(bytes.size() <= place.size(), "{} bytes for an input of {}", bytes.size(), place.size());
    std::ranges::copy(bytes, place.begin());
  }
}

void Runner::stage_targets(int micro_batch, std::span<const int32_t> targets, std::span<const float> weights) {
  if (program_.head_chunks.empty()) {
    stage(micro_batch, Input::targets, targets);
    stage(micro_batch, Input::loss_weights, weights);
    return;
  }
  place_scored_rows(program_.head_chunks, targets, weights,
                    {staged<int32_t>(micro_batch, Input::head_slots), staged<int32_t>(micro_batch, Input::head_sources),
                     staged<int32_t>(micro_batch, Input::targets), staged<float>(micro_batch, Input::loss_weights)});
}

void Runner::set_listener(std::function<void(const TimedCall&)> listener) {
  listener_ = std::move(listener);
  listening_ = {};
}

void Runner::run(const std::string& schedule, int micro_batches) {
  require(program_.mesh.layout.ranks() == 1 || micro_batches == program_.buffers[program_.staging.buffer].copies,
          "ranks that communicate cannot leave out a micro-batch");
  const Tensor block = bind(program_.input_block, 0);
  for (const Action& action : program_.schedules.at(schedule)) {
    if (action.micro_batch >= micro_batches) {
      continue;
    }
    if (action.loads && block.bytes() > 0) {
      backend_.upload(block.data, bind(program_.staging, action.micro_batch).data, block.bytes());
    }
    timed_launches_ += listener_ ? 1 : 0;
    for (const Piece& piece : built_.at({action.segment, action.frame})) {
      if (is_left_out(piece, action.micro_batch)) {
        continue;
      }
      if (listener_) {
        launch_timed(piece, action);
      } else {
        piece.executable->launch();
      }
    }
  }
  backend_.synchronize();
}

// By the very weights that the device gets, so that what is left out would have added only zeros.
bool Runner::is_left_out(const Piece& piece, int micro_batch) const {
  if (piece.chunk.count == 0) {
    return false;
  }
  const auto weights = staged<float>(micro_batch, Input::loss_weights).subspan(piece.chunk.first, piece.chunk.count);
  return std::ranges::all_of(weights, [](float weight) { return weight == 0; });
}

void Runner::launch_timed(const Piece& piece, const Action& action) {
  const double start = listening_.seconds();
  const std::vector<TimeSpan> spans = piece.executable->launch_timed();
  for (size_t index = 0; index < spans.size(); ++index) {
    const auto [work, layer] = piece.origins[index];
    const TimeSpan span = {start + spans[index].start, start + spans[index].end};
    listener_({work, &program_.segments[action.segment], timed_launches_, action.micro_batch, layer, span});
  }
}

std::byte* Runner::elements_at(const Operand& tensor, int64_t first, size_t count) const {
  require(first >= 0 && first + static_cast<int64_t>(count) <= tensor.type.elements(),
          "{} elements from {} lie outside a tensor of {}", count, first, tensor.type.elements());
  return bind(tensor, 0).data + first * size_of(tensor.type.dtype);
}

int Runner::host_threads() const {
  // A GPU's rank has no threads of its own, and a share of its host's.
  constexpr int kMostBesideGpu = 8;
  const int own = backend_.info().threads;
  return own > 0 ? own : std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, kMostBesideGpu);
}

void Runner::write(const Operand& tensor, int64_t first, std::span<const float> values) {
  std::byte* destination = elements_at(tensor, first, values.size());
  if (is_on_host(tensor)) {
    narrow(values, tensor.type.dtype, destination);
    return;
  }
  if (tensor.type.dtype == DType::f32) {
    backend_.write(destination, values.data(), static_cast<int64_t>(values.size_bytes()));
    return;
  }
  std::vector<std::byte> narrowed(values.size() * size_of(tensor.type.dtype));
  narrow(values, tensor.type.dtype, narrowed.data());
  backend_.write(destination, narrowed.data(), std::ssize(narrowed));
}

void Runner::read(const Operand& tensor, int64_t first, std::span<float> values) {
  const std::byte* source = elements_at(tensor, first, values.size());
  if (is_on_host(tensor)) {
    widen(source, tensor.type.dtype, values);
    return;
  }
  if (tensor.type.dtype == DType::f32) {
    backend_.read(values.data(), source, static_cast<int64_t>(values.size_bytes()));
    return;
  }
  std::vector<std::byte> narrowed(values.size() * size_of(tensor.type.dtype));
  backend_.read(narrowed.data(), source, std::ssize(narrowed));
  widen(narrowed.data(), tensor.type.dtype, values);
}

}  // namespace stoker
