#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "io/files.h"
#include "runtime/runner.h"
#include "text/tokenizer.h"
#include "train/loss_scale.h"
#include "train/state_files.h"
#include "train/stored_weights.h"

namespace stoker {

// How far a run has come. The order of data and all random numbers follow from the step.
struct Progress {
  int64_t step = 0;
  int64_t updates = 0;  // the steps that were not skipped
  int64_t tokens = 0;
  LossScale loss_scale;  // only fp16 uses it
};

// What a run is: all that a resume checks, and all that an export needs beside the weights.
struct RunRecord {
  std::string settings;              // the text of run.toml
  std::vector<std::string> derived;  // the settings that the user left to Stoker
  int64_t steps = 0;
  int64_t first_steps = 0;  // its length before any extension
  std::string machine;
  std::string model_fingerprint;
  std::string tokenizer_fingerprint;
  std::string data_fingerprint;
  std::string validation_fingerprint;
  std::string config;
  std::string generation_config;
  std::string base_signature;                     // with an adapter
  std::map<std::string, std::string> algorithms;  // of its matmuls on a GPU; see settle_algorithms
};

// A checkpoint whose files all match the checksums of its manifest.
class Checkpoint {
 public:
  // Refuses a folder that is damaged, or of a newer format.
  explicit Checkpoint(const Path& folder);

  const Path& folder() const { return folder_; }
  const Progress& progress() const { return progress_; }
  const RunRecord& run() const { return run_; }

  // Those that were trained.
  ParameterReader weights() const;
  // Null if the run had none.
  std::unique_ptr<Tokenizer> tokenizer() const;
  // Loads the rank's part of the weights and of the optimizer's state. It waits for no other rank.
  // Frozen weights are not saved, and come from `base`.
  void restore(Runner& runner, const ParameterReader& base = {}) const;

 private:
  friend std::optional<Checkpoint> latest_checkpoint(const Path& checkpoints, Job& job);
  friend std::optional<RunRecord> peek_run(const Path& checkpoints);

  Checkpoint() = default;
  void read_manifest(const Path& folder);
  // Each rank checks other files.
  void check_files(const Seat& seat) const;
  // Collective. What is wrong with the folder; empty if it is whole.
  std::string open_together(const Path& folder, Job& job);
  ParameterReader state(const std::string& stem) const;

  Path folder_;
  Progress progress_;
  RunRecord run_;
  std::string checksum_;
  std::map<std::string, std::string> files_;  // the checksum of each
};

// Collective. The newest whole checkpoint in a run's `checkpoints` folder, the same on all ranks; empty if it holds
// none at all. Damaged ones are named and passed over, and if all are damaged that is refused.
std::optional<Checkpoint> latest_checkpoint(const Path& checkpoints, Job& job = solo_job());

// The record in the newest manifest that can be read. No other file is checked, and nothing is reported.
std::optional<RunRecord> peek_run(const Path& checkpoints);

Path checkpoint_of_step(const Path& checkpoints, int64_t step);
// The folders step-N, newest first.
std::map<int64_t, Path, std::greater<>> list_checkpoints(const Path& checkpoints);

// Of a checkpoint's tensors, which are in fp32 whatever the run keeps them in. Muon has no second moments.
int64_t state_bytes_of(const Program& program);

// The parts of a checkpoint; see CheckpointWriter. The first is collective.
WrittenFiles write_checkpoint_state(const Path& folder, Runner& runner);
void write_tokenizer_and_manifest(const Path& folder, const Progress& progress, const RunRecord& run,
                                  std::map<std::string, std::string> checksums, const Tokenizer* tokenizer);

}  // namespace stoker
