// GPT-2 (Radford et al., 2019). GPT-3 is the same model at other sizes, but for its sparse attention.

#include <cmath>

#include "models/plain_transformer.h"
#include "ops/activation.h"
#include "ops/add.h"
#include "ops/attention.h"
#include "ops/cross_entropy.h"
#include "ops/dropout.h"
#include "ops/embedding.h"
#include "ops/linear.h"
#include "ops/norm.h"

namespace stoker {
namespace {

struct Gpt2 : PlainTransformer {
  float score_scale = 1;
  bool scale_by_depth = false;  // the scores of layer i, from 1, are also divided by i
  bool tied = true;
};

Value block(const Scope& s, Value x, const Gpt2& c, float score_scale) {
  // The layers that write to the residual stream start smaller, so that its variance does not grow with depth.
  const Scope residual = s.with_deviation(c.deviation / std::sqrt(2.0F * c.layers));

  Value qkv =
      linear(s / "qkv", layer_norm(s / "attention_norm", x, c.norm_eps), c.heads.width(), Split::columns, Bias::yes);
  Value mixed = attention(s, qkv, c.heads, /*window=*/0, score_scale);
  x = x + dropout(s / "out", linear(residual / "out", mixed, c.hidden, Split::rows, Bias::yes));

  Value up = linear(s / "up", layer_norm(s / "mlp_norm", x, c.norm_eps), c.ffn, Split::columns, Bias::yes);
  Value down = linear(residual / "down", activation(up, c.activation), c.hidden, Split::rows, Bias::yes);
  return x + dropout(s / "down", down);
}

Model build(const Gpt2& c, const Shape& shape) {
  Model model(shape, c.deviation);
  model.stem([&](const Scope& s) {
    Value tokens = token_embedding(s / "tokens", c.vocabulary, c.hidden);
    return dropout(s / "tokens", tokens + position_embedding(s / "positions", c.positions, c.hidden));
  });
  const int alike = c.scale_by_depth ? 1 : c.layers;
  for (int layer = 0; layer < c.layers; layer += alike) {
    model.blocks(alike, [&](const Scope& s, Value x) { return block(s, x, c, c.score_scale / (layer + 1.0F)); });
  }
  model.head([&](const Scope& s, Value x) {
    x = layer_norm(s / "final_norm", x, c.norm_eps);
    return predict_tokens(s, x, vocabulary_table(s / (c.tied ? "tokens" : "head"), c.vocabulary, c.hidden));
  });
  return model;
}

WeightNames weight_names(const Gpt2& c) {
  return {.layers = {{"tokens", {{"transformer.wte"}}},
                     {"positions", {{"transformer.wpe"}}},
                     {"blocks.{}.attention_norm", {{"transformer.h.{}.ln_1"}}},
                     {"blocks.{}.qkv", {{"transformer.h.{}.attn.c_attn"}}, /*transposed=*/true},
                     {"blocks.{}.out", {{"transformer.h.{}.attn.c_proj"}}, /*transposed=*/true},
                     {"blocks.{}.mlp_norm", {{"transformer.h.{}.ln_2"}}},
                     {"blocks.{}.up", {{"transformer.h.{}.mlp.c_fc"}}, /*transposed=*/true},
                     {"blocks.{}.down", {{"transformer.h.{}.mlp.c_proj"}}, /*transposed=*/true},
                     {"final_norm", {{"transformer.ln_f"}}},
                     {"head", {{"lm_head"}}}},
          .optional_prefix = "transformer.",
          .tied_head = c.tied ? "lm_head.weight" : "",
          .tied_embedding = c.tied ? "transformer.wte.weight" : "",
          .buffers = {".attn.bias", ".attn.masked_bias"}};
}

}  // namespace

Family read_gpt2(Config& config) {
  config.alias("hidden_size", "n_embd");
  config.alias("max_position_embeddings", "n_positions");
  config.alias("num_attention_heads", "n_head");
  config.alias("num_hidden_layers", "n_layer");

  Gpt2 c;
  c.vocabulary = config.integer("vocab_size", 50257, 1, kMaxVocabulary);
  c.positions = config.integer("n_positions", 1024, 1, kMaxPositions);
  c.hidden = config.integer("n_embd", 768, 1, kMaxHidden);
  c.ffn = config.size_or_derived("n_inner", 4 * c.hidden, kMaxFeedForward);
  c.layers = static_cast<int>(config.integer("n_layer", 12, 1, kMaxLayers));
  c.heads = read_equal_heads(config, "n_head", c.hidden, "n_embd");
  c.activation = config.activation("activation_function", "gelu_new");
  c.norm_eps = static_cast<float>(config.number("layer_norm_epsilon", 1e-5, kMinNormEps, 1));
  c.deviation = static_cast<float>(config.number("initializer_range", 0.02, 0, 1));
  const bool scaled = config.flag("scale_attn_weights", true);
  c.score_scale = scaled ? 1 / std::sqrt(static_cast<float>(c.heads.size)) : 1;
  c.scale_by_depth = config.flag("scale_attn_by_inverse_layer_idx", false);
  if (!scaled || c.scale_by_depth) {
    // The default attention of Transformers 4 drops both fields, and would give an export other logits.
    config.set("_attn_implementation", "\"eager\"");
  }
  c.tied = config.flag("tie_word_embeddings", true);
  for (const char* rate : {"embd_pdrop", "attn_pdrop", "resid_pdrop"}) {
    config.keep_rate(rate);
  }

  return {.sizes = c.sizes(),
          .names = weight_names(c),
          .build = [c](const Shape& shape) { return build(c, shape); },
          .default_begin_id = 50256,
          .default_end_id = 50256};
}

}  // namespace stoker
