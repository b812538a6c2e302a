#pragma once

#include <string>

#include "text/tokenizer.h"
#include "train/model_source.h"

// What the `tokenizer` setting names, and how that is held against the model.

namespace stoker {

// Whether it is `bytes` or `chars`.
bool is_built_in(const std::string& tokenizer);

// So that it means the same from any working folder. Refuses a name that stands for nothing.
std::string canonical_tokenizer(const std::string& name);

// Fresh weights have no meaning yet, so their vocabulary and end id can follow the tokenizer.
void adopt_tokenizer(ModelSource& model, const Tokenizer& tokenizer, bool built_in);

// Of what is legal, but seldom meant.
void warn_of_mismatch(const Architecture& architecture, const Tokenizer& tokenizer);

// Trained weights only make sense with the ids that they were trained on.
void check_against_own_tokenizer(const ModelSource& model, const Tokenizer& tokenizer, const std::string& name);

}  // namespace stoker
