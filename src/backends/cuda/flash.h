#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "backends/cuda/device.h"
#include "backends/cuda/flash_plan.h"

namespace stoker::cuda {

class Trial;

// Throws an Error with the reason if it has no plan.
using FlashPlanner = std::function<std::unique_ptr<FlashPlan>(const FlashRequest&)>;

std::unique_ptr<FlashPlan> plan_with_cudnn(const FlashRequest& request);

// Attention through cuDNN, or through the plain kernel where it does not serve.
class Flash {
 public:
  // Without a planner, the plain kernel does everything.
  Flash(Device& device, FlashPlanner planner, bool deterministic);

  // Needs only the types of `pass`, and returns the bytes of workspace. The first pass of each kind is tried here
  // against the plain kernel.
  int64_t prepare(const AttentionPass& pass);
  // Whether cuDNN would serve but for determinism. It gives no warning.
  bool slowed_by_determinism(const AttentionPass& pass);
  void run(const Queue& queue, const AttentionPass& pass, std::span<std::byte> workspace);

 private:
  struct Choice {
    std::unique_ptr<FlashPlan> plan;  // null where the plain kernel serves
    std::string refusal;              // why, if that deserves a warning
    bool for_determinism = false;
  };

  const Choice& choose(const AttentionPass& pass);
  Choice attempt(const AttentionPass& pass, bool deterministic);
  std::unique_ptr<FlashPlan> plan(const AttentionPass& pass, bool deterministic) const;
  void try_accuracy(Trial& trial, const AttentionPass& like, bool deterministic);
  void try_repeating(Trial& trial, const AttentionPass& like);

  Device& device_;
  FlashPlanner planner_;
  bool deterministic_;
  std::map<std::string, std::optional<std::string>> faults_;  // of the trial of each kind and mode
  std::map<std::string, Choice> choices_;                     // by shape
  std::set<std::string> warnings_;
};

// False for every op but attention.
bool slowed_by_determinism(const Op& op, const Signature& signature, Device& device);

}  // namespace stoker::cuda
