// BERT (Devlin et al., 2019), with the head that predicts masked tokens or the one that classifies a text.

#include <algorithm>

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

struct Bert : PlainTransformer {
  int64_t types = 0;
  int32_t padding_id = kNoId;
  int64_t labels = 0;  // 0 if it predicts masked tokens
};

Value embed(const Scope& s, const Bert& c) {
  Value x = token_embedding(s / "tokens", c.vocabulary, c.hidden, c.padding_id);
  x = x + type_embedding(s / "types", c.types, c.hidden);
  x = x + position_embedding(s / "positions", c.positions, c.hidden);
  return dropout(s / "tokens", layer_norm(s / "embedding_norm", x, c.norm_eps));
}

Value block(const Scope& s, Value x, const Bert& c) {
  Value qkv = linear(s / "qkv", x, c.heads.width(), Split::columns, Bias::yes);
  Value out = linear(s / "out", bidirectional_attention(s, qkv, c.heads), c.hidden, Split::rows, Bias::yes);
  x = layer_norm(s / "attention_norm", x + dropout(s / "out", out), c.norm_eps);

  Value up = linear(s / "up", x, c.ffn, Split::columns, Bias::yes);
  Value down = linear(s / "down", activation(up, c.activation), c.hidden, Split::rows, Bias::yes);
  return layer_norm(s / "mlp_norm", x + dropout(s / "down", down), c.norm_eps);
}

Value masked_head(const Scope& s, Value x, const Bert& c) {
  x = activation(linear(s / "transform", x, c.hidden, Split::none, Bias::yes), c.activation);
  x = layer_norm(s / "final_norm", x, c.norm_eps);
  Value table = vocabulary_table(s / "tokens", c.vocabulary, c.hidden);
  return predict_tokens(s, x, table, bias_for(s / "vocabulary", table));
}

// All rows are pooled, and only each example's first is scored. That is under 1% of BERT-base's work, and it leaves
// the rows where every layout expects them.
Value classifier_head(const Scope& s, Value x, const Bert& c) {
  x = activation(linear(s / "pooler", x, c.hidden, Split::none, Bias::yes), ActivationKind::tanh);
  return predict_labels(s / "head", x, c.labels);
}

Model build(const Bert& c, Shape shape) {
  shape.has_unscored_rows = true;
  Model model(shape, c.deviation);
  model.stem([&](const Scope& s) { return embed(s, c); });
  model.blocks(c.layers, [&](const Scope& s, Value x) { return block(s, x, c); });
  model.head([&](const Scope& s, Value x) { return c.labels > 0 ? classifier_head(s, x, c) : masked_head(s, x, c); });
  return model;
}

WeightNames weight_names(const Bert& c) {
  const std::string layer = "bert.encoder.layer.{}.";
  return {.layers = {{"tokens", {{"bert.embeddings.word_embeddings"}}},
                     {"types", {{"bert.embeddings.token_type_embeddings"}}},
                     {"positions", {{"bert.embeddings.position_embeddings"}}},
                     {"embedding_norm", {{"bert.embeddings.LayerNorm"}}},
                     {"blocks.{}.qkv",
                      {{layer + "attention.self.query", c.hidden},
                       {layer + "attention.self.key", c.hidden},
                       {layer + "attention.self.value", c.hidden}}},
                     {"blocks.{}.out", {{layer + "attention.output.dense"}}},
                     {"blocks.{}.attention_norm", {{layer + "attention.output.LayerNorm"}}},
                     {"blocks.{}.up", {{layer + "intermediate.dense"}}},
                     {"blocks.{}.down", {{layer + "output.dense"}}},
                     {"blocks.{}.mlp_norm", {{layer + "output.LayerNorm"}}},
                     {"transform", {{"cls.predictions.transform.dense"}}},
                     {"final_norm", {{"cls.predictions.transform.LayerNorm"}}},
                     {"vocabulary", {{"cls.predictions"}}},
                     {"pooler", {{"bert.pooler.dense"}}},
                     {"head", {{c.labels > 0 ? "classifier" : "cls.predictions.decoder"}}}},
          .optional_prefix = "bert.",
          .tied_head = c.labels > 0 ? "" : "cls.predictions.decoder.weight",
          .tied_embedding = c.labels > 0 ? "" : "bert.embeddings.word_embeddings.weight",
          .buffers = {"embeddings.position_ids", "embeddings.token_type_ids"},
          .second_names = {{"cls.predictions.bias", "cls.predictions.decoder.bias"}},
          .heads = {"cls.predictions", "cls.seq_relationship", "pooler", "classifier", "qa_outputs"},
          .classifier = "classifier"};
}

// The encoder under any other head of Transformers' can be trained on masked tokens, or be given a classifier.
Objective read_objective(Config& config) {
  constexpr std::string_view kClassifier = "BertForSequenceClassification";
  constexpr std::string_view kOthers[] = {"BertForMaskedLM",         "BertModel",
                                          "BertForPreTraining",      "BertForNextSentencePrediction",
                                          "BertForMultipleChoice",   "BertForTokenClassification",
                                          "BertForQuestionAnswering"};
  bool classifies = false;
  for (const std::string& name : config.texts("architectures", {})) {
    if (name != kClassifier && std::ranges::count(kOthers, name) == 0) {
      config.reject("architectures", "holds \"{}\", but the bert architectures that Stoker has are {} and {}", name,
                    kOthers[0], kClassifier);
    }
    classifies = classifies || name == kClassifier;
  }
  config.set("architectures", fmt::format("[\"{}\"]", classifies ? kClassifier : kOthers[0]));
  return classifies ? Objective::classify : Objective::masked;
}

std::vector<std::string> read_labels(Config& config) {
  constexpr std::string_view kOneLabel = "\"single_label_classification\"";
  config.forbid("problem_type", "Stoker's classifiers give each text one label", kOneLabel);
  config.set("problem_type", kOneLabel);
  return config.labels();
}

}  // namespace

Family read_bert(Config& config) {
  const Objective objective = read_objective(config);
  config.forbid("is_decoder", "Stoker's BERT is an encoder", "false");
  config.forbid("position_embedding_type", "Stoker's BERT has absolute positions", "\"absolute\"");
  config.forbid("tie_word_embeddings", "Stoker's BERT predicts tokens with its embedding", "true");

  Bert c;
  c.vocabulary = config.integer("vocab_size", 30522, 1, kMaxVocabulary);
  c.positions = config.integer("max_position_embeddings", 512, 1, kMaxPositions);
  c.types = config.integer("type_vocab_size", 2, 1, kMaxPositions);
  c.hidden = config.integer("hidden_size", 768, 1, kMaxHidden);
  c.ffn = config.integer("intermediate_size", 3072, 1, kMaxFeedForward);
  c.layers = static_cast<int>(config.integer("num_hidden_layers", 12, 1, kMaxLayers));
  c.heads = read_equal_heads(config, "num_attention_heads", c.hidden, "hidden_size");
  c.activation = config.activation("hidden_act", "gelu");
  c.norm_eps = static_cast<float>(config.number("layer_norm_eps", 1e-12, kMinNormEps, 1));
  c.deviation = static_cast<float>(config.number("initializer_range", 0.02, 0, 1));
  if (const std::vector<int32_t> ids = config.token_ids("pad_token_id", 0, c.vocabulary); ids.size() == 1) {
    c.padding_id = ids[0];
    config.set("pad_token_id", std::to_string(ids[0]));
  }
  for (const char* rate : {"hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout"}) {
    config.keep_rate(rate);
  }
  const std::vector<std::string> labels =
      objective == Objective::classify ? read_labels(config) : std::vector<std::string>();
  c.labels = std::ssize(labels);

  return {.sizes = c.sizes(),
          .names = weight_names(c),
          .build = [c](const Shape& shape) { return build(c, shape); },
          .objective = objective,
          .labels = labels};
}

}  // namespace stoker
