#include "compile/compile.h"

#include <algorithm>

#include "base/error.h"
#include "compile/layouts.h"
#include "compile/lower_experts.h"
#include "compile/offload.h"
#include "compile/place.h"
#include "compile/quantize.h"
#include "compile/recompute.h"
#include "compile/replication.h"
#include "compile/schedule.h"
#include "compile/side_work.h"
#include "compile/update.h"
#include "ir/rounds.h"
#include "ir/verify.h"
#include "ops/experts.h"

namespace stoker {
namespace {

void count_flops(const CompileOptions& options, Purpose purpose, Program& program) {
  Shape shape = options.shape;
  shape.attended = options.attended_by_tokens;
  const std::vector<Stage> whole = stages_of(options.build(shape), {}, purpose);
  double flops = 0;
  for (const Part& part : whole[0].parts) {
    flops += flops_of(part) * part.repeats;
  }
  double in_chunks = 0;
  for (const Node& node : whole[0].parts.back().graph->nodes) {
    in_chunks += node.chunk.count > 0 ? node.op->flops(signature_of(node)) : 0;
  }
  const auto tokens = static_cast<double>(options.shape.tokens());
  program.flops_per_token = flops / tokens;
  program.flops_only_if_scored = in_chunks / tokens;
}

// A program in the making. It starts from the parameters of the model of one shape, which all others share.
class Builder {
 public:
  Builder(const CompileOptions& settings, const Shape& shape, Purpose purpose)
      : options(settings), buckets(start(shape, purpose)), emitter(program, buckets, options.reuse) {}

  std::vector<Stage> stages_for(const Shape& shape, Purpose purpose) const {
    std::vector<Stage> own = stages_of(options.build(shape), options.mesh, purpose, options.precision);
    for (Stage& stage : own) {
      recompute(stage, options.recompute);
      std::ranges::for_each(stage.parts, drop_unread_codes);
    }
    return own;
  }

  int add(Segment segment) {
    if (!program.head_chunks.empty()) {
      wait_before_chunks(segment);
    }
    return add_segment(program, std::move(segment));
  }

  // `first`, then the passes of all micro-batches, then `last`; with a variant for each number of rounds.
  void add_schedules(const std::string& name, int first, Shape shape, Purpose purpose, const std::vector<int>& last) {
    for (const int rounds : program.expert_rounds) {
      shape.expert_rounds = rounds;
      const bool is_at_hand = program.schedules.empty();
      const std::vector<Stage> own = is_at_hand ? stages : stages_for(shape, purpose);
      std::map<int, StageSegments> segments;
      for (const Stage& stage : own) {
        segments[stage.index] = add_stage(stage, rounds);
      }
      Schedule& actions = program.schedules[in_rounds(name, rounds)];
      actions = schedule_passes(program, emitter, segments, own[0].stream, options.micro_batches);
      actions.insert(actions.begin(), {first});
      for (const int segment : last) {
        actions.push_back({segment});
      }
    }
  }

  Program finish() {
    program.staging =
        program.add_buffer("staging", Region::fixed, program.input_block.type, options.micro_batches, Space::host);
    add_workspaces();
    place_buffers(program, options.reuse);
    if (options.verified) {
      verify(program);
    }
    return std::move(program);
  }

  const CompileOptions& options;
  Program program;
  std::vector<Stage> stages;
  Buckets buckets;
  Emitter emitter;

 private:
  Buckets start(const Shape& shape, Purpose purpose) {
    const Model model = options.build(shape);
    program.mesh = options.mesh;
    program.model_parameters = model.trained_parameters();
    if (const Experts* layer = experts_in(model)) {
      program.loads = {DType::f64, layer->spec.layers, layer->spec.count};
      program.expert_rounds = expert_rounds_of(model, options.mesh.layout);
      if (!options.all_rounds && program.expert_rounds.size() > 2) {
        program.expert_rounds.resize(2);
      }
    }
    stages = stages_for(shape, purpose);
    program.uses_muon = options.optimizer.muon.has_value();
    const StateForm form = {options.optimizer.state, options.offload.optimizer ? Space::host : Space::device};
    return bucket_parameters(stages, tied_parameters(model), form, program);
  }

  // A stage's segments stand together, which is what lets the stages of a rank lie over each other in a frame.
  StageSegments add_stage(const Stage& stage, int rounds) {
    const bool trains = stage.purpose == Purpose::training;
    const std::string number =
        in_rounds(options.mesh.layout.virtual_stages > 1 ? std::to_string(stage.index) : "", rounds);
    const std::string forward = (trains ? "forward" : "evaluate") + number;
    const std::string backward = "backward" + number;
    Passes passes = emitter.emit(stage, (trains ? "train" : "evaluate") + number);
    if (trains && options.offload.activations) {
      passes = offload_activations(std::move(passes), program, emitter);
    }
    Replication replication(options.mesh, stage, buckets.all, emitter);
    const bool several = options.micro_batches > 1;

    const auto add_if_any = [&](const std::string& name, std::vector<Routine> routines) {
      return routines.empty() ? -1 : add({name, std::move(routines)});
    };
    StageSegments segments;
    segments.before = add_if_any("gather_for_" + forward, replication.before_passes(passes));
    segments.after = add_if_any("sum_of_" + backward, replication.after_passes(passes));
    const bool first_differs = several && replication.first_forward_differs();
    segments.first_forward = add({(first_differs ? "first_" : "") + forward, replication.forward(passes, true)});
    segments.forward = first_differs ? add({forward, replication.forward(passes, false)}) : segments.first_forward;
    if (trains) {
      const bool last_differs = several && replication.last_backward_differs();
      segments.last_backward = add({(last_differs ? "last_" : "") + backward, replication.backward(passes, true)});
      segments.backward = last_differs ? add({backward, replication.backward(passes, false)}) : segments.last_backward;
    }
    return segments;
  }

  void add_workspaces() {
    for (Segment& segment : program.segments) {
      for (Routine& routine : segment.routines) {
        for (Instruction& work : routine.instructions) {
          const int64_t bytes = work.op ? options.workspace_bytes(*work.op, work.signature()) : 0;
          if (bytes > 0) {
            const std::string name = fmt::format("{}.{}.{}_workspace", segment.name, routine.name, work.op->name());
            work.workspace = program.add_buffer(name, Region::scratch, {DType::u8, 1, bytes});
          }
        }
      }
    }
  }
};

}  // namespace

Program compile_training(const CompileOptions& options, const AdamWSettings& optimizer) {
  Builder builder(options, options.shape, Purpose::training);
  Program& program = builder.program;
  Emitter& emitter = builder.emitter;
  const int begin = builder.add(begin_segment(emitter));
  std::vector<Bucket> trained = builder.buckets.all;
  std::erase_if(trained, [](const Bucket& bucket) { return bucket.is_frozen(); });
  const int reduce = builder.add(reduce_segment(program, emitter, trained));
  const int update = builder.add(update_segment(program, emitter, trained, optimizer, options));
  builder.add_schedules(kTrainStep, begin, options.shape, Purpose::training, {reduce, update});

  Shape without_dropout = options.shape;
  without_dropout.dropout = 0;
  const int report = builder.add(report_segment(program, emitter));
  builder.add_schedules(kEvaluate, begin, without_dropout, Purpose::inference, {report});
  count_flops(options, Purpose::training, program);
  return builder.finish();
}

Program compile_evaluation(const CompileOptions& options) {
  Builder builder(options, options.shape, Purpose::inference);
  Program& program = builder.program;
  const int begin = builder.add(begin_segment(builder.emitter));
  const int report = builder.add(report_segment(program, builder.emitter));
  builder.add_schedules(kEvaluate, begin, options.shape, Purpose::inference, {report});
  count_flops(options, Purpose::inference, program);
  return builder.finish();
}

Program compile_generation(const CompileOptions& options) {
  require(options.shape.cache_length > 0 && options.shape.sequences == 1 && options.mesh.layout.ranks() == 1,
          "generation takes one sequence, one rank and a cache");
  Shape one_token = options.shape;
  one_token.length = 1;
  Builder builder(options, one_token, Purpose::inference);
  Program& program = builder.program;

  Stage prefill = builder.stages_for(options.shape, Purpose::inference)[0];
  prefill.parts.pop_back();  // Nobody reads the logits of a prompt.
  program.schedules[kPrefill] = {{builder.add({"prefill", builder.emitter.emit(prefill, "prefill").forward}), 0, true}};

  const Stage& decode = builder.stages[0];
  const Operand logits = program.add_buffer("logits", Region::fixed, decode.parts.back().result.type());
  std::vector<Routine> routines = builder.emitter.emit(decode, "decode", logits).forward;
  routines.push_back({"logits", {copy_to_host(program, logits)}});
  program.schedules[kDecode] = {{builder.add({"decode", std::move(routines)}), 0, true}};
  return builder.finish();
}

}  // namespace stoker
