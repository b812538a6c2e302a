#include "plan/plan.h"

#include <algorithm>
#include <map>

namespace stoker {
namespace {

// Compiles the programs of a layout's ranks, with one choice.
class Compiler {
 public:
  Compiler(const Workload& workload, const Machine& machine, const Arrangement& arrangement, const FitChoice& choice,
           bool deterministic)
      : goal_(workload.goal), options_(workload.options) {
    options_.mesh.layout = arrangement.layout;
    options_ = with_choice(options_, choice, arrangement.share());
    options_.verified = false;
    options_.workspace_bytes = [&machine, deterministic](const Op& op, const Signature& signature) {
      return machine.workspace_bytes(op, signature, deterministic);
    };
  }

  int micro_batches() const { return options_.micro_batches; }

  Program of_rank(int rank) {
    options_.mesh.rank = rank;
    return goal_.compile(options_);
  }

 private:
  const FitGoal& goal_;
  CompileOptions options_;
};

// For each place in the pipeline, the first whose stages are like its own. Those run the same passes, and the first of
// them keeps the most micro-batches.
std::vector<int> first_alike(const Layout& layout, const std::vector<int>& blocks) {
  std::map<std::vector<int>, int> seen;
  std::vector<int> firsts;
  for (int place = 0; place < layout.pp; ++place) {
    std::vector<int> own = {static_cast<int>(place == 0), static_cast<int>(place == layout.pp - 1)};
    for (int stage = place; stage < layout.stages(); stage += layout.pp) {
      own.push_back(blocks[stage]);
    }
    firsts.push_back(seen.try_emplace(std::move(own), place).first->second);
  }
  return firsts;
}

void count_memory(const Program& program, Plan& plan) {
  const MemoryUse use(program, plan.room);
  plan.memory = use.total > plan.memory.total ? use : plan.memory;
  plan.needed = std::max(plan.needed, plan.room.needed_for(program));
  plan.shortfall = std::max(plan.shortfall, plan.room.shortfall_of(program));
  plan.most_on_host = std::max(plan.most_on_host, program.host_bytes);
}

// `programs` has one for each of the places that are `firsts`.
StepTime time_step(const std::map<int, Program>& programs, const std::vector<int>& firsts, int micro_batches,
                   const Speeds& speeds) {
  std::map<int, RankTimes> times;
  std::vector<const RankTimes*> by_place;
  by_place.reserve(firsts.size());
  for (const int place : firsts) {
    by_place.push_back(&times.try_emplace(place, programs.at(place), micro_batches, speeds).first->second);
  }
  return simulate(programs.at(0).mesh.layout, micro_batches, by_place, speeds);
}

Plan price_with(const Workload& workload, const Machine& machine, const Arrangement& arrangement,
                const FitChoice& choice, const std::vector<int>& blocks, bool deterministic) {
  const Layout& layout = arrangement.layout;
  const int in_stage = layout.ranks() / layout.pp;
  Plan plan = {{choice}, arrangement, deterministic, machine.room(layout.ranks())};
  Compiler compiler(workload, machine, arrangement, choice, deterministic);
  const std::vector<int> firsts = first_alike(layout, blocks);
  std::map<int, Program> programs;
  int fullest = 0;
  for (const int place : firsts) {
    if (!programs.contains(place)) {
      const Program& program = programs[place] = compiler.of_rank(place * in_stage);
      fullest = program.device_bytes() > plan.memory.total ? place : fullest;
      plan.flops_per_token = program.flops_per_token;
      count_memory(program, plan);
    }
  }
  // The ranks of a stage differ where a size does not divide: the first has the biases, and the last the larger shares.
  if (machine.is_here()) {
    for (int rank = 1; rank < layout.ranks(); ++rank) {
      count_memory(compiler.of_rank(rank), plan);
    }
  } else if (in_stage > 1) {
    count_memory(compiler.of_rank((fullest + 1) * in_stage - 1), plan);
  }
  plan.step = time_step(programs, firsts, compiler.micro_batches(), machine.speeds);
  plan.seconds = plan.step.breakdown.total();
  plan.seconds_as_train_runs = plan.seconds;
  if (machine.speeds.is_well_tuned()) {
    plan.seconds_as_train_runs =
        time_step(programs, firsts, compiler.micro_batches(), machine.speeds.as_train_runs()).breakdown.total();
  }
  plan.bill = Bill(workload, machine, arrangement, plan.seconds);
  return plan;
}

}  // namespace

Plan price(const Workload& workload, const Machine& machine, Arrangement arrangement, const FitChoice& choice,
           const std::vector<int>& blocks, bool may_be_deterministic) {
  arrangement.layout.zero = choice.zero;
  const bool deterministic = workload.deterministic.value_or(may_be_deterministic);
  Plan plan = price_with(workload, machine, arrangement, choice, blocks, deterministic);
  // As `train` gives determinism up before it refuses a run.
  const bool may_be_for_determinism = deterministic && plan.shortfall <= plan.room.bytes / kDeterminismMayTakeOneIn;
  if (!plan.fits() && may_be_for_determinism && !workload.deterministic && machine.device.kind == "cuda") {
    return price_with(workload, machine, arrangement, choice, blocks, false);
  }
  return plan;
}

FitChoice choose_as_train(const Workload& workload, const Machine& machine, const Arrangement& arrangement,
                          const FitSpace& space, bool deterministic) {
  const Room room = machine.room(arrangement.layout.ranks());
  const auto attempt = [&](const FitChoice& choice) {
    Compiler compiler(workload, machine, arrangement, choice, deterministic);
    FitTrial worst = {choice};
    for (int rank = 0; rank < arrangement.layout.ranks(); ++rank) {
      const Program program = compiler.of_rank(rank);
      const Schedule& step = program.schedules.at(kTrainStep);
      worst.shortfall = std::max(worst.shortfall, room.shortfall_of(program));
      worst.seconds =
          std::max(worst.seconds, rough_seconds(program, step, compiler.micro_batches(), *machine.fitting_speeds));
    }
    return worst;
  };
  return search_fit(space, attempt).best.choice;
}

}  // namespace stoker
