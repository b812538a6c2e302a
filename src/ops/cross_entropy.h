#pragma once

#include "ir/model.h"

// Logits are [rows, columns] with columns >= vocabulary. The columns past the vocabulary are padding: they may hold
// anything and never enter the softmax. Targets are int32 [rows, 1]; weights are fp32 [rows, 1].
// Column 0 is the id `first_id`. Where ranks share a vocabulary, a target may be another rank's, and so in no column.

namespace stoker {

// The head and its loss as one op, so that the logits of a whole micro-batch never exist.
// No back end runs it: `lower` turns it into a loop over chunks of rows.  updates: the Status, whose loss grows.
struct LinearCrossEntropy : NamedOp<LinearCrossEntropy> {
  static constexpr std::string_view kName = "linear_cross_entropy";
  // With an adapter, the logits gain low up^T. The bias is optional, and is padded as the table is.
  // With slots and sources, as a Dispatch takes them, the scored rows are first gathered into some of the chunks, and
  // the other chunks are left out. Targets and weights are then those of the gathered rows.
  enum In { x, table, targets, weights, low, up, bias, slots, sources };
  LinearCrossEntropy(int64_t entries, int64_t chunk) : vocabulary(entries), chunk_rows(chunk) {}
  int64_t vocabulary;
  int64_t chunk_rows;
  int64_t first_id = 0;
  Group sharers;          // of the vocabulary
  bool adds_loss = true;  // of the ranks that have the same rows, only the first does
  // Then every rank has the whole table, and finding the loss alone also counts the correct rows.
  bool classifies = false;

  Types output_types(const Types& inputs, const Types& updates) const override;
  double flops(const Signature& signature) const override;
  void shard(Sharding& pass) const override;
  // The loss is found here too, since the gradient needs the same logits.
  void backward(Backward& pass) const override;
  // Appends the ops that find the loss alone.
  void lower(const Operands<Value>& operands) const;
};

// outputs: fp32 [rows, 2], holding log(sum(exp(logits))) and the target's logit, or 0 if it is in no column.
// It stands apart from the gradient so that ranks which share a vocabulary can combine their statistics.
struct SoftmaxStatistics : NamedOp<SoftmaxStatistics> {
  static constexpr std::string_view kName = "softmax_statistics";
  enum In { logits, targets };
  explicit SoftmaxStatistics(int64_t entries, int64_t first = 0) : vocabulary(entries), first_id(first) {}
  int64_t vocabulary;
  int64_t first_id;

  Types output_types(const Types& inputs, const Types& updates) const override;
};

// inputs: the statistics of each of `parts` shares of a vocabulary, one after another: fp32 [parts x rows, 2].
// outputs: those of the whole vocabulary, fp32 [rows, 2].
struct MergeStatistics : NamedOp<MergeStatistics> {
  static constexpr std::string_view kName = "merge_statistics";
  explicit MergeStatistics(int64_t shares) : parts(shares) {}
  int64_t parts;

  Types output_types(const Types& inputs, const Types& updates) const override;
};

// outputs: weight x (softmax(logits) - one_hot(target)), of the logits' type.
// Padding columns, and rows of weight 0, are written as zeros.
struct CrossEntropyGradient : NamedOp<CrossEntropyGradient> {
  static constexpr std::string_view kName = "cross_entropy_gradient";
  enum In { logits, statistics, targets, weights };
  explicit CrossEntropyGradient(int64_t entries, int64_t first = 0) : vocabulary(entries), first_id(first) {}
  int64_t vocabulary;
  int64_t first_id;

  Types output_types(const Types& inputs, const Types& updates) const override;
  bool may_overwrite(int /*output*/, int input) const override { return input == logits; }
};

// updates: the Status, whose loss gains weight x (statistics[0] - statistics[1]) of each row whose weight is not 0.
// The sum is taken in fp64, in a fixed order.
struct SumLoss : NamedOp<SumLoss> {
  static constexpr std::string_view kName = "sum_loss";
  enum In { statistics, weights };

  Types output_types(const Types& inputs, const Types& updates) const override;
};

// updates: the Status, whose `correct` gains the weight of each row whose target has the greatest of the first
// `classes` logits, and among equals is the first. The sum is taken in fp64, in a fixed order. Rows of weight 0 are not
// read.
struct CountCorrect : NamedOp<CountCorrect> {
  static constexpr std::string_view kName = "count_correct";
  enum In { logits, targets, weights };
  explicit CountCorrect(int64_t entries) : classes(entries) {}
  int64_t classes;

  Types output_types(const Types& inputs, const Types& updates) const override;
};

// Ends a language model: its loss against the targets or, in a graph for generation, its logits.
// `table` comes from vocabulary_table(), and the optional `bias` from bias_for().
Value predict_tokens(const Scope& scope, Value x, Value table, Value bias = {});
// The parameter `bias` of a scope, with an element for each row of a head's table.
Value bias_for(const Scope& scope, Value table);
// Ends a classifier. The loader scores one row of each example, but with few labels, gathering those would cost as much
// as the logits of all rows. Parameters: `weight` [labels, in], and `bias`.
Value predict_labels(const Scope& scope, Value x, int64_t labels);

// The weight of a linear layer or of a head; empty for any other node.
Value weight_of(const Node& node);

}  // namespace stoker
