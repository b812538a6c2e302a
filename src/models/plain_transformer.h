#pragma once

#include <string>

#include "models/config.h"
#include "models/family.h"
#include "ops/heads.h"

namespace stoker {

// What GPT-2 and BERT share: learned positions, layer norms, a key for each head, and an MLP without a gate.
struct PlainTransformer {
  int64_t vocabulary = 0;
  int64_t positions = 0;
  int64_t hidden = 0;
  int64_t ffn = 0;
  int layers = 0;
  Heads heads;
  ActivationKind activation{};
  float norm_eps = 0;
  float deviation = 0;

  ModelSizes sizes() const { return {vocabulary, hidden, layers, positions, /*learned_positions=*/true}; }
};

// Heads that share out the width `hidden`, which the config gives as `hidden_key`.
inline Heads read_equal_heads(Config& config, const std::string& key, int64_t hidden, const std::string& hidden_key) {
  const int64_t count = config.integer(key, 12, 1, kMaxHeads);
  if (hidden % count != 0) {
    config.reject(key, "is {}, which does not divide the `{}` of {}", count, hidden_key, hidden);
  }
  return {count, count, hidden / count};
}

}  // namespace stoker
