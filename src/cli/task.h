#pragma once

#include <string>

#include "base/objective.h"
#include "cli/settings.h"
#include "data/masking.h"
#include "data/sequences.h"
#include "data/sources.h"
#include "models/architecture.h"
#include "text/tokenizer.h"

// How `task` is settled, and what it asks of the model, the tokenizer and the data.

namespace stoker {

// The one that is given; else `classify` if there is a `label-column`; else the model's own. Refuses a task that the
// model cannot do, and settings that the task cannot take. `architecture` is null if there is no model.
Objective choose_objective(const Settings& settings, const Architecture* architecture);

// The field in which all of these sources have a classifier's labels. `architecture` may be null.
std::string label_column_for(const Sources& sources, const Settings& settings, const Architecture* architecture);
// Has the sources read as the task needs them, and refuses those that it cannot use.
void fit_sources(Objective objective, const Settings& settings, const std::string& label_column, Sources& sources);
// For a task that was not given, where the data suggests another.
void remark_on_labels(const Sources& sources);

// Whether a classifier's config decides its labels, and not the data.
bool keeps_labels(const Architecture& architecture, bool is_trained);

// Refuses a tokenizer that lacks a token which the task needs. `vocabulary` is the model's.
Framing framing_of(Objective objective, const Tokenizer& tokenizer, const std::string& name, int64_t vocabulary);

// Refuses data that has only special tokens, on which no mask can fall.
void require_maskable(const TokenStream& data, const Framing& framing);

// As in "classify: 2926 texts with 77 labels, from "category"".
std::string describe_task(const Architecture& architecture, const Sources& sources, const Sequences& training);

}  // namespace stoker
