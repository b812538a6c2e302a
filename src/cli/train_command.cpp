#include <string>

#include "base/console.h"
#include "base/units.h"
#include "cli/agreement.h"
#include "cli/commands.h"
#include "cli/device.h"
#include "cli/layout_choice.h"
#include "cli/layout_report.h"
#include "cli/resume.h"
#include "cli/run_announcement.h"
#include "cli/run_setup.h"
#include "cli/run_watch.h"
#include "cli/setting_table.h"
#include "ir/print.h"
#include "train/algorithms.h"
#include "train/export.h"
#include "train/loop.h"
#include "train/parameters.h"
#include "train/stop_request.h"
#include "train/turns.h"

namespace stoker {
namespace {

Decay decay_named(const std::string& name) {
  const std::map<std::string, Decay> decays = {
      {"cosine", Decay::cosine}, {"constant", Decay::constant}, {"linear", Decay::linear}, {"wsd", Decay::wsd}};
  return decays.at(name);
}

LoopOptions loop_options(const RunSetup& run, const RunForecast& forecast) {
  const Settings& settings = run.settings;
  return {
      .steps = run.record.steps,
      .rate = {*settings.lr, settings.min_lr.value_or(0), *settings.warmup_steps, run.record.steps,
               decay_named(*settings.schedule)},
      .optimizer = run.optimizer(),
      .seed = static_cast<uint64_t>(*settings.seed),
      .eval_every = settings.eval_every.value_or(0),
      .peak_flops = forecast.peak_flops_of_job,
      .scales_loss = settings.precision == name_of(Precision::fp16),
  };
}

// A log that a full disk has cut short must not pass an earlier step off as the last.
MetricsSummary final_metrics(const RunSetup& run) {
  const MetricsSummary all = summarize_metrics(run.folder.metrics());
  return all.last_step == run.record.steps ? all : MetricsSummary{.tokens_per_s = all.tokens_per_s, .mfu = all.mfu};
}

std::string summary_of(const RunSetup& run, const MemoryUse& memory) {
  const MetricsSummary metrics = final_metrics(run);
  return JsonObject()
             .integer("steps", run.record.steps)
             .number("loss", metrics.loss)
             .number("val_loss", metrics.val_loss)
             .number("val_accuracy", metrics.val_accuracy)
             .number("tokens_per_s", metrics.tokens_per_s)
             .number("mfu", metrics.mfu)
             .object("memory", memory.json())
             .integer("host_bytes", memory.host)
             .object("layout", layout_json(run.layout, run.settings))
             .integer("parameters", run.inputs.architecture().parameter_count())
             .integer("trained_parameters", run.inputs.architecture().trained_parameter_count())
             .string("device", run.record.machine)
             .string("model", run.result_folder().string())
             .text() +
         "\n";
}

void print_outcome(const RunSetup& run) {
  if (*run.settings.json) {
    print_result(read_file(run.folder.summary()));
    return;
  }
  const MetricsSummary metrics = final_metrics(run);
  std::string text = fmt::format("Trained {} steps", run.record.steps);
  text += metrics.loss ? fmt::format(", to a loss of {:.4f}", *metrics.loss) : "";
  text += metrics.val_loss ? fmt::format(" (validation {:.4f})", *metrics.val_loss) : "";
  text += metrics.val_accuracy ? fmt::format(", {:.1f}% accurate in validation", 100 * *metrics.val_accuracy) : "";
  text += metrics.tokens_per_s ? fmt::format(", at {} tokens/s", format_count(*metrics.tokens_per_s)) : "";
  print_result(fmt::format("{}.\nThe {} is in {}\n", text, run.result_folder().filename().string(),
                           printable(run.result_folder().string())));
}

bool has_all_steps(const RunSetup& run) {
  return run.folder.checkpoint() && run.folder.checkpoint()->progress().step == run.record.steps;
}

// The summary is the last thing that a run writes.
bool is_finished(const RunSetup& run) {
  bool finished = false;
  run.job.together([&] {
    finished = run.job.leads() && has_all_steps(run) && std::filesystem::exists(run.folder.summary()) &&
               std::filesystem::exists(run.result_folder()) &&
               recorded_settings(*run.folder.checkpoint()).save_dtype == run.settings.save_dtype;
    // An adapter names its base, which may have moved.
    finished = finished && (run.record.base_signature.empty() ||
                            recorded_settings(*run.folder.checkpoint()).model == run.settings.model);
  });
  return run.job.maximum(finished ? 1 : 0) == 1;
}

bool report_is_behind(const RunFolder& folder) {
  std::error_code absent;
  return std::filesystem::last_write_time(folder.report(), absent) < std::filesystem::last_write_time(folder.summary());
}

Progress progress_of(const RunSetup& run) {
  return run.folder.checkpoint() ? run.folder.checkpoint()->progress() : Progress{};
}

// A run keeps the algorithms that it began with, also on a machine whose cache has others.
void record_algorithms(RunSetup& run) {
  Algorithms& algorithms = run.record.algorithms;
  if (run.folder.checkpoint()) {
    algorithms = run.folder.checkpoint()->run().algorithms;
  }
  if (auto* tuner = dynamic_cast<Tuner*>(run.backend.get())) {
    algorithms = settle_algorithms(*tuner, run.job, run.fitted.program, algorithms);
  }
}

SaveTarget save_target_of(const RunSetup& run) {
  return {run.folder.checkpoints(), run.record, run.inputs.tokenizer.get(), *run.settings.keep};
}

DiskUse disk_use_of(const RunSetup& run, const RunForecast& forecast) {
  const int64_t done = progress_of(run).step;
  return {.checkpoint_bytes = state_bytes_of(run.fitted.program),
          .model_bytes = export_bytes(run.inputs.architecture(), dtype_named(*run.settings.save_dtype)),
          .steps = {done, run.record.steps - done},
          .step_seconds = forecast.outline.planned_step_seconds};
}

// Returns 0, or the signal that stopped it.
int take_steps(RunSetup& run, const RunForecast& forecast, Runner& runner, Observer& observer, RunLog* log) {
  const Progress progress = progress_of(run);
  Saver saver(save_target_of(run), {run.settings.save_every}, runner, progress.step, log);
  // With no step to take, nothing else would record the new settings.
  if (has_all_steps(run) && run.folder.checkpoint()->run().settings != run.record.settings) {
    saver.save_last(progress);
  }
  return run_training(runner, run.training_batches(), run.validation_batches(), loop_options(run, forecast), progress,
                      {log, saver, observer});
}

// A signal lets it end, since Slurm's warning usually leaves time enough. Returns that signal, or 0.
int finish(RunSetup& run, const MemoryUse& memory, Runner& runner, RunLog* log) {
  const StopRequest stop;
  export_trained(run.result_folder(), run.inputs.architecture(), runner,
                 {.dtype = dtype_named(*run.settings.save_dtype),
                  .tokenizer = run.inputs.tokenizer.get(),
                  .generation_config = run.record.generation_config,
                  .base_model = run.inputs.model->name,
                  .base_record = {run.record.base_signature, run.inputs.base_seed(*run.settings.seed)}});
  on_leader(run.job, [&] {
    log->flush();
    write_file(run.folder.summary(), summary_of(run, memory));
    write_report(run.folder);
  });
  return static_cast<int>(run.job.maximum(stop.signal()));
}

}  // namespace

int train_command(const Request& request) {
  Job& job = *request.job;
  check_same_build(job);
  const Settings given = settings_on_job(request, kTrain);
  RunSetup run(given, request.own_file ? request.flags : given, job);
  if (*run.settings.profile && has_all_steps(run)) {
    on_leader(job, [] { warn("--profile has nothing to time, since this run has taken all its steps."); });
  }
  if (*run.settings.print_program) {
    on_leader(job, [&] { print_result(to_string(run.fitted.program)); });
    return 0;
  }
  if (is_finished(run)) {
    notice("this run is finished already. A greater {} extends it.",
           run.settings.epochs ? "--epochs" : "--steps or --tokens");
    on_leader(job, [&] {
      if (report_is_behind(run.folder)) {
        write_report(run.folder);
      }
      print_outcome(run);
    });
    return 0;
  }
  const RunForecast forecast(run);
  RunSamples samples(run, forecast.device.speeds.memory);
  on_leader(job, [&] {
    announce(run, forecast.memory);
    check_disk(save_target_of(run), {run.settings.save_every}, disk_use_of(run, forecast));
  });

  record_algorithms(run);
  Runner runner(*run.backend, std::move(run.fitted.program));
  job.together([&] {
    if (run.folder.checkpoint()) {
      run.folder.checkpoint()->restore(runner, run.initial_weights);
    } else {
      load_weights(runner, run.initial_weights);
    }
  });
  run.initial_weights = {};

  // All input has been accepted. Only from here on does anything change in the run's folder.
  std::unique_ptr<RunLog> log;
  on_leader(job, [&] {
    run.folder.begin(run.record.settings);
    log = std::make_unique<RunLog>(run.folder.path(), progress_of(run).step);
  });
  run.cache.keep();
  RunWatch watch(run, forecast, samples, runner, progress_of(run).step, log.get());
  int signal = 0;
  try {
    signal = take_steps(run, forecast, runner, watch, log.get());
    if (signal != 0) {
      watch.note_stop(signal);
      return 128 + signal;
    }
    signal = finish(run, forecast.memory, runner, log.get());
  } catch (const std::exception& error) {
    watch.note_stop(0, error.what());
    throw;
  }
  on_leader(job, [&] { print_outcome(run); });
  return signal != 0 ? 128 + signal : 0;
}

}  // namespace stoker
