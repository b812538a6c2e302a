#include "backends/cuda/flash.h"

#include <algorithm>
#include <set>
#include <utility>

#include "backends/cuda/biased.h"
#include "backends/cuda/loader.h"
#include "backends/cuda/plain_attention.h"
#include "backends/cuda/ragged.h"
#include "backends/cuda/trial.h"
#include "base/error.h"
#include "base/mute.h"
#include "base/portable.h"

namespace stoker::cuda {
namespace {

constexpr int64_t kShortWindow = 24;

// Passes of one kind differ only in their numbers of sequences and examples.
std::string kind_of(const AttentionPass& pass) {
  const AttentionSpec& spec = pass.spec;
  return fmt::format("{} {} {} {} {} {} {} {} {} {} {} {}", pass.backward(), pass.packed(), spec.causal,
                     name_of(pass.qkv.dtype), spec.heads.queries, spec.heads.key_values, spec.heads.size, spec.length,
                     pass.window(), spec.scale, spec.queries().first, spec.queries().count);
}

std::string shape_of(const AttentionPass& pass) {
  return fmt::format("{} {} {}", kind_of(pass), pass.sequences(), pass.examples());
}

bool starts_on_16_bytes(const AttentionPass& pass) {
  uintptr_t addresses = 0;
  for (const Tensor& tensor : {pass.qkv, pass.y, pass.log_sums, pass.dy, pass.dqkv}) {
    addresses |= reinterpret_cast<uintptr_t>(tensor.data);
  }
  return addresses % 16 == 0;
}

int64_t workspace_for(const FlashPlan& plan, const AttentionPass& pass, const Device& device) {
  return workspace_of(form_for(pass, device.card().sm), plan.workspace_bytes()).bytes;
}

void run_plan(FlashPlan& plan, const Queue& queue, const AttentionPass& pass, std::byte* workspace) {
  if (form_for(pass, queue.device.card().sm).biased()) {
    run_biased(plan, queue, pass, workspace);
    return;
  }
  if (pass.packed()) {
    run_ragged(plan, queue, pass, workspace);
    return;
  }
  if (!pass.partial()) {
    plan.run(queue.stream, pass, workspace);
    return;
  }
  const Interval queries = pass.spec.queries();
  const FlashWorkspace parts = workspace_of(pass, plan.workspace_bytes());
  AttentionPass dense = pass;
  dense.log_sums = {parts.log_sums, workspace + parts.log_sums_offset};
  clear_for_some_queries(queue, pass);
  if (pass.backward()) {
    copy_log_sums(queue, pass.log_sums, queries.first, dense.log_sums, 0, queries.count);
  }
  plan.run(queue.stream, dense, workspace);
  if (!pass.backward()) {
    copy_log_sums(queue, dense.log_sums, 0, pass.log_sums, queries.first, queries.count);
  }
}

// Drops whole tiles until at most `tiles` remain.
int64_t shortened(int64_t positions, int64_t tiles) {
  return std::min(positions, tiles * kCudnnTile + positions % kCudnnTile);
}

// Of two sequences. The first has an example of one row at each end, which a run of queries may leave out, and borders
// both inside a tile and on one. The second is one example, and two more are unused.
std::vector<int32_t> uneven_starts(const AttentionSpec& spec) {
  const Interval queries = spec.queries();
  const int64_t on_tile = std::min(round_up(queries.first + 1, kCudnnTile), spec.length);
  const std::set<int64_t> borders = {0, 1, queries.first + queries.count / 3, on_tile, spec.length - 1, spec.length};
  std::vector<int32_t> starts(borders.begin(), borders.end());
  starts.resize(starts.size() + 3, static_cast<int32_t>(2 * spec.length));
  return starts;
}

// A pass that keeps what selects cuDNN's kernel: the head size, the grouping, the packing, the kind of mask,
// and whether there are positions before and after the queries.
AttentionPass small_pass(Trial& trial, const AttentionPass& like, int64_t queries, int64_t window) {
  AttentionSpec spec = like.spec;
  spec.heads.key_values = std::min<int64_t>(like.spec.heads.key_values, 2);
  spec.heads.queries = spec.heads.key_values * like.spec.heads.group();
  spec.only = {shortened(like.spec.queries().first, 2), queries};
  spec.length = spec.only.end() + shortened(like.spec.length - like.spec.queries().end(), 1);
  spec.window = like.window() > 0 ? window : 0;
  const int64_t sequences = 2;
  const int64_t rows = sequences * spec.length;
  AttentionPass pass{.spec = spec,
                     .qkv = trial.random({like.qkv.dtype, rows, spec.heads.width()}),
                     .y = trial.random({like.qkv.dtype, rows, spec.heads.query_width()}),
                     .log_sums = trial.random({DType::f32, sequences * spec.heads.queries, spec.length}),
                     .example_starts = like.packed() ? trial.column_of(uneven_starts(spec)) : Tensor{}};
  if (like.backward()) {
    plain_attention(trial.queue(), pass, {});
    pass.dy = trial.random(pass.y);
    pass.dqkv = trial.random(pass.qkv);
  }
  return pass;
}

AttentionPass with_other_outputs(Trial& trial, AttentionPass pass) {
  if (pass.backward()) {
    pass.dqkv = trial.random(pass.dqkv);
  } else {
    pass.y = trial.random(pass.y);
    pass.log_sums = trial.random(pass.log_sums);
  }
  return pass;
}

void run_in_trial(Trial& trial, FlashPlan& plan, const AttentionPass& pass) {
  std::byte* workspace = trial.workspace(workspace_for(plan, pass, trial.queue().device)).data();
  try {
    run_plan(plan, trial.queue(), pass, workspace);
  } catch (const Error& error) {
    fail("in a trial, its plan did not run: {}", error.what());
  }
}

}  // namespace

std::unique_ptr<FlashPlan> plan_with_cudnn(const FlashRequest& request) {
  void* entry = nullptr;
  try {
    entry = load_symbol("libstoker_cudnn.so", "stoker_plan_flash");
  } catch (const InputError& error) {
    fail("{} (scripts/build fetches cuDNN; a package needs only pip install nvidia-cudnn-cu{} nvidia-cuda-nvrtc)",
         error.what(), CUDART_VERSION / 1000);
  }
  return std::unique_ptr<FlashPlan>(reinterpret_cast<decltype(&stoker_plan_flash)>(entry)(&request));
}

Flash::Flash(Device& device, FlashPlanner planner, bool deterministic)
    : device_(device), planner_(std::move(planner)), deterministic_(deterministic) {}

int64_t Flash::prepare(const AttentionPass& pass) {
  const Choice& choice = choose(pass);
  if (!choice.refusal.empty() && warnings_.insert(choice.refusal).second) {
    warn_of_own_rank(fmt::format("cuDNN is not used for attention: {}. Stoker's own kernel is, which is much slower.",
                                 choice.refusal));
  }
  return std::max(plain_attention_workspace(pass), choice.plan ? workspace_for(*choice.plan, pass, device_) : 0);
}

bool Flash::slowed_by_determinism(const AttentionPass& pass) {
  return choose(pass).for_determinism;
}

void Flash::run(const Queue& queue, const AttentionPass& pass, std::span<std::byte> workspace) {
  FlashPlan* found = choices_.at(shape_of(pass)).plan.get();
  if (found != nullptr && starts_on_16_bytes(pass)) {
    run_plan(*found, queue, pass, workspace.data());
  } else {
    plain_attention(queue, pass, workspace);
  }
}

const Flash::Choice& Flash::choose(const AttentionPass& pass) {
  const auto [found, is_new] = choices_.try_emplace(shape_of(pass));
  Choice& choice = found->second;
  // cuDNN's attention has no backward pass in fp32, and its forward pass would round to tf32.
  if (!is_new || !planner_ || pass.qkv.dtype == DType::f32) {
    return choice;
  }
  choice = attempt(pass, deterministic_);
  if (!choice.plan && deterministic_) {
    const Choice other = attempt(pass, false);
    choice.for_determinism = other.plan != nullptr;
    // If that is refused too, its reason is the one to give.
    choice.refusal = other.plan ? choice.refusal + "; it would serve with --no-deterministic" : other.refusal;
  }
  return choice;
}

Flash::Choice Flash::attempt(const AttentionPass& pass, bool deterministic) {
  const std::string kind = fmt::format("{} {}", kind_of(pass), deterministic);
  if (!faults_.contains(kind)) {
    Trial trial(device_);
    faults_[kind] = trial.fault_of([&] {
      try_accuracy(trial, pass, deterministic);
      if (deterministic && pass.backward()) {
        try_repeating(trial, pass);
      }
    });
  }
  if (const std::optional<std::string>& fault = faults_[kind]) {
    return {.refusal = *fault};
  }
  try {
    return {.plan = plan(pass, deterministic)};
  } catch (const Error& error) {
    // Only this number of sequences is refused.
    return {.refusal = error.what()};
  }
}

std::unique_ptr<FlashPlan> Flash::plan(const AttentionPass& pass, bool deterministic) const {
  check_layouts(layouts_of(pass));
  return planner_({.pass = form_for(pass, device_.card().sm), .deterministic = deterministic, .sm = device_.card().sm});
}

// The last tile is as ragged as the run's, and a window is so short that a key too many or too few stands out.
void Flash::try_accuracy(Trial& trial, const AttentionPass& like, bool deterministic) {
  // cuDNN also rounds the softmax's weights and their gradients to 16 bits, each by up to 2^-8.
  constexpr double kTolerance = 0x1p-5;
  const int64_t queries = shortened(like.spec.queries().count, 2);
  const AttentionPass expected = small_pass(trial, like, queries, std::min(like.window(), kShortWindow));
  const AttentionPass actual = with_other_outputs(trial, expected);
  const std::unique_ptr<FlashPlan> small_plan = plan(actual, deterministic);
  plain_attention(trial.queue(), expected, trial.workspace(plain_attention_workspace(expected)));
  run_in_trial(trial, *small_plan, actual);
  if (like.backward()) {
    trial.expect_close("gradient", actual.dqkv, expected.dqkv, kTolerance);
  } else {
    trial.expect_close("result", actual.y, expected.y, kTolerance);
    trial.expect_close("log of the softmax's sum", actual.log_sums, expected.log_sums, 1e-3);
  }
}

// A sum of two terms is the same in either order, so here the last queries see four tiles of keys, even in a window.
void Flash::try_repeating(Trial& trial, const AttentionPass& like) {
  const int64_t queries = 4 * kCudnnTile + like.spec.queries().count % kCudnnTile;
  const AttentionPass first = small_pass(trial, like, queries, 3 * kCudnnTile + kShortWindow);
  const AttentionPass second = with_other_outputs(trial, first);
  const std::unique_ptr<FlashPlan> small_plan = plan(first, true);
  run_in_trial(trial, *small_plan, first);
  run_in_trial(trial, *small_plan, second);
  require(trial.same_bits(first.dqkv, second.dqkv), "in a trial, its gradient had other bits in a second run");
}

}  // namespace stoker::cuda
