#include "plan/cuts.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "compile/layouts.h"
#include "ops/experts.h"
#include "plan/divisors.h"

namespace stoker {
namespace {

constexpr int kMostTensorRanks = 16;
constexpr int kMostContextRanks = 64;
constexpr int kMostExpertRanks = 64;
constexpr int kMostPipelineRanks = 64;
// With fewer tokens, a context rank's products are too small to be worth its collectives.
constexpr int64_t kFewestContextTokens = 2048;

template <typename Predicate>
std::vector<int> sizes_of(std::optional<int> fixed, int most, const Predicate& is_worth_trying) {
  if (fixed) {
    return {*fixed};
  }
  std::vector<int> sizes = {1};
  for (int size = 2; size <= most; ++size) {
    if (is_worth_trying(size)) {
      sizes.push_back(size);
    }
  }
  return sizes;
}

// Each cut again for each number of ranks that its experts can be dealt out among.
std::vector<Layout> with_expert_ranks(const std::vector<Layout>& cuts, const Model& model, std::optional<int> fixed,
                                      std::optional<int> gpus) {
  const Experts* layer = experts_in(model);
  const int64_t experts = layer != nullptr ? layer->spec.count : 1;
  std::vector<Layout> all;
  for (const int ep : sizes_of(fixed, kMostExpertRanks, [&](int ranks) { return experts % ranks == 0; })) {
    for (Layout cut : cuts) {
      cut.ep = ep;
      if (experts % ep == 0 && (!gpus || *gpus / cut.ranks() % ep == 0)) {
        all.push_back(cut);
      }
    }
  }
  return all;
}

}  // namespace

std::vector<Layout> cuts_to_try(const Workload& workload, const Machine& machine, std::optional<int> gpus) {
  const FixedAxes& fixed = workload.fixed;
  const Model model = workload.options.build(workload.options.shape);
  const int parts = std::accumulate(model.parts.begin(), model.parts.end(), 0,
                                    [](int sum, const Part& part) { return sum + part.repeats; });
  const int most = gpus.value_or(machine.most_gpus);
  const auto divides_gpus = [&](int64_t ranks) { return ranks <= most && (!gpus || *gpus % ranks == 0); };
  // With a few GPUs at hand, one that stands idle is worse than any layout.
  const bool must_use_all = gpus && workload.batch_is_fixed && workload.goal.batch_size % *gpus != 0;

  std::vector<int> tensors = sizes_of(fixed.tp, std::min(kMostTensorRanks, machine.speeds.domain), divides_gpus);
  std::erase_if(tensors, [&](int tp) {
    return tp == 1 ? fixed.sequence_parallel == true : !tensor_obstacle(workload.options.build({}), tp).empty();
  });
  const std::vector<int> contexts = sizes_of(fixed.cp, kMostContextRanks, [&](int cp) {
    const bool has_enough = workload.options.shape.length / cp >= kFewestContextTokens;
    return divides_gpus(cp) && (must_use_all || (std::has_single_bit(static_cast<unsigned>(cp)) && has_enough));
  });
  const std::vector<int> pipelines = sizes_of(fixed.pp, std::min(kMostPipelineRanks, parts - 1), [&](int pp) {
    // Unless the count is given, a deep pipeline is tried only if its slowest stage is shorter than the one's before.
    const auto longest = [&](int ranks) { return (parts + ranks - 2) / ranks; };
    return divides_gpus(pp) && (gpus || pp <= 8 || pp % 4 == 0 || longest(pp) < longest(pp - 1));
  });

  std::vector<Layout> cuts;
  for (const int pp : pipelines) {
    const auto has_blocks = [&](int rounds) { return pp > 1 && pp * rounds <= parts && rounds != 7; };
    for (const int rounds : sizes_of(fixed.virtual_stages, 8, has_blocks)) {
      for (const int tp : tensors) {
        for (const int cp : contexts) {
          if (divides_gpus(int64_t{tp} * pp * cp) && (pp > 1 || rounds == 1)) {
            cuts.push_back({.tp = tp, .pp = pp, .cp = cp, .virtual_stages = rounds});
          }
        }
      }
    }
  }
  return with_expert_ranks(cuts, model, fixed.ep, gpus);
}

std::vector<int> data_ranks_to_try(const Workload& workload, const Machine& machine, int ranks, int ep) {
  constexpr int64_t kFinest = 128;
  const int node = machine.gpus_per_node;
  const int64_t micro_batches = std::max<int64_t>(1, workload.goal.batch_size / workload.goal.micro_batch.value_or(1));
  const int64_t most = std::min<int64_t>(micro_batches, machine.most_gpus / ranks);
  const int64_t to_fill = std::lcm(node / std::gcd(node, ranks), ep);
  std::vector<int> counts;
  if (workload.batch_is_fixed) {
    for (const int64_t dp : divisors_of(micro_batches)) {
      if (dp <= most && (dp * ranks <= node || dp % to_fill == 0)) {
        counts.push_back(static_cast<int>(dp));
      }
    }
  } else {
    for (int dp = 1; dp < to_fill && dp * ranks <= node && dp <= most; ++dp) {
      counts.push_back(dp);
    }
    for (int64_t fills = 1; fills * to_fill <= most; fills += std::bit_floor<uint64_t>(1 + fills / kFinest)) {
      counts.push_back(static_cast<int>(fills * to_fill));
    }
  }
  std::erase_if(counts, [&](int dp) { return dp % ep != 0; });
  const FixedAxes& fixed = workload.fixed;
  const bool is_given =
      ranks == fixed.tp.value_or(1) * fixed.pp.value_or(1) * fixed.cp.value_or(1) && ep == fixed.ep.value_or(1);
  return counts.empty() && is_given && most >= ep ? std::vector{ep} : counts;
}

}  // namespace stoker
