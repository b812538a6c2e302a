#pragma once

#include <memory>
#include <optional>

#include "cli/settings.h"
#include "data/masking.h"
#include "data/prepare.h"
#include "io/findings.h"
#include "runtime/job.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"
#include "train/model_source.h"
#include "train/stored_adapter.h"

namespace stoker {

// The model, the tokenizer and the data files that the settings name, made to agree with each other.
struct Inputs {
  enum class Use {
    tokenize,  // needs data, and of a model at most its tokenizer
    score,     // needs a model and data
    generate,  // needs a model and a tokenizer
    plan,      // takes what there is, and of a model only its config and, for text, its tokenizer
  };

  // `settings` must have their defaults. Reads no more of the data than it must to settle the tokenizer.
  Inputs(const Settings& settings, Use use, Findings* findings = nullptr);
  // To score, on all ranks. Rank 0 goes first, so that nothing is downloaded or read through once a rank.
  static Inputs on_job(const Settings& settings, Job& job, Findings& findings);

  const Architecture& architecture() const { return model->architecture; }
  // The model's stored weights, whose names and shapes are checked now, or fresh ones; and likewise its adapter's.
  // Heads that the model's folder lacks are fresh, which is announced unless a checkpoint is about to replace them.
  ParameterReader weights(uint64_t seed, int threads, bool resumes = false) const;
  // That of a fresh base: the one that the adapter was trained with, or else `seed`.
  uint64_t base_seed(uint64_t seed) const;
  // Where the model stops writing: at its own end ids or else the tokenizer's, and at the end of a chat's turn.
  TokenIds stop_ids() const;
  // Of the model. An adapter only starts a run, and is just held against that of rank 0.
  std::string fingerprint(Findings* findings) const;
  // Tokenizes what the cache lacks, and checks the ids against the model's vocabulary.
  PreparedData prepare(const Sources& sources, ShardCache& cache) const;
  // The same with a fingerprint, for `take_turns`. `setting` names the sources.
  CheckedData prepare_checked(const std::string& setting, const Sources& sources, ShardCache& cache) const;

  Sources data;
  Sources validation;
  std::optional<ModelSource> model;
  std::optional<StoredAdapter> adapter;
  bool is_trained = false;               // the model has weights, whether or not they were looked for
  std::unique_ptr<Tokenizer> tokenizer;  // null if nothing needs one and the model's folder has none
  std::string tokenizer_name;            // as it is recorded, so that it means the same from any working folder
  std::unique_ptr<ChatTemplate> chat;    // null if there is none, or nothing to render
  Text template_date;                    // if the template reads the date
  DataOptions data_options;
  Objective objective = Objective::causal;
  Framing framing;  // for an encoder, if there is a tokenizer

 private:
  Sources all_sources() const;
  void open_adapter(const Path& folder);
  void open_tokenizer(const Settings& settings, const Sources& sources, bool renders);
  void settle_task(const Settings& settings, Use use);
  void settle_head();
  ParameterReader stored_weights(ParameterReader fresh, bool resumes) const;

  bool has_new_labels_ = false;
};

// The files of `data` or `val-data`, read by the columns that the settings name.
Sources sources_of(const std::vector<std::string>& entries, const Settings& settings);
// `what` scores every sequence once, so a weight would have no effect.
void refuse_weights(const Texts& entries, std::string_view what);

}  // namespace stoker
