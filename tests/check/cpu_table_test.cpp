// The table on the CPU back end, as it is and with ops that are slightly wrong.

#include <gtest/gtest.h>

#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "check/trial.h"
#include "ops/activation.h"
#include "ops/adamw.h"
#include "ops/attention.h"
#include "ops/cross_entropy.h"
#include "ops/dispatch.h"
#include "ops/dropout.h"
#include "ops/embedding.h"
#include "ops/head_norm.h"
#include "ops/norm.h"
#include "ops/regroup.h"

namespace stoker {
namespace {

class OnCpu : public testing::TestWithParam<std::string> {};

// Three threads split few shapes evenly.
TEST_P(OnCpu, EveryCasePasses) {
  for (const CaseResult& result : check_ops(*make_cpu_backend({.threads = 3}), {.op = GetParam()})) {
    EXPECT_TRUE(result.passed()) << to_string(result);
  }
}

// A name that holds another is checked along with that one.
std::vector<std::string> op_filters() {
  const std::vector<std::string> ops = checked_ops();
  std::vector<std::string> filters = ops;
  for (const std::string& op : ops) {
    std::erase_if(filters, [&](const std::string& name) { return name != op && name.find(op) != std::string::npos; });
  }
  return filters;
}

INSTANTIATE_TEST_SUITE_P(Ops, OnCpu, testing::ValuesIn(op_filters()),
                         [](const testing::TestParamInfo<std::string>& filter) { return filter.param; });

// The CPU back end, but it runs each SomeOp with altered attributes.
template <typename SomeOp>
class AlteredBackend : public Backend {
 public:
  explicit AlteredBackend(void (*alter)(SomeOp&)) : alter_(alter) {}

  DeviceInfo info() const override { return cpu_->info(); }
  double peak_flops(Precision precision) override { return cpu_->peak_flops(precision); }
  int64_t workspace_bytes(const Op& op, const Signature& signature) override {
    return cpu_->workspace_bytes(*altered(&op), signature);
  }
  Allocation allocate(Space space, int64_t bytes) override { return cpu_->allocate(space, bytes); }
  std::unique_ptr<Executable> build(std::vector<Call> calls) override {
    calls[0].op = altered(calls[0].op);
    return cpu_->build(std::move(calls));
  }
  void upload(std::byte* device, const std::byte* host, int64_t bytes) override { cpu_->upload(device, host, bytes); }
  void synchronize() override { cpu_->synchronize(); }
  void write(std::byte* device, const void* source, int64_t bytes) override { cpu_->write(device, source, bytes); }
  void read(void* destination, const std::byte* device, int64_t bytes) override {
    cpu_->read(destination, device, bytes);
  }

 private:
  const Op* altered(const Op* op) {
    if (op_cast<SomeOp>(*op) == nullptr) {
      return op;
    }
    op_ = std::make_unique<SomeOp>(*op_cast<SomeOp>(*op));
    alter_(*op_);
    return op_.get();
  }

  void (*alter_)(SomeOp&);
  std::unique_ptr<SomeOp> op_;
  std::unique_ptr<Backend> cpu_ = make_cpu_backend({.threads = 1});
};

// Whether, in each type that the op has cases in, some case finds wrong values.
template <typename SomeOp>
bool is_caught(void (*alter)(SomeOp&)) {
  AlteredBackend<SomeOp> backend(alter);
  const auto finds_it = [&](const checking::Case& test) {
    const CaseResult result = checking::run_case(backend, test).front();
    return result.error > result.tolerance;
  };
  int types = 0;
  int caught = 0;
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    std::vector<checking::Case> cases = checking::all_cases(dtype);
    std::erase_if(cases, [](const checking::Case& test) { return test.op->name() != SomeOp::kName; });
    types += cases.empty() ? 0 : 1;
    caught += std::ranges::any_of(cases, finds_it) ? 1 : 0;
  }
  return types > 0 && caught == types;
}

TEST(Table, CatchesSmallMistakesInEveryType) {
  EXPECT_TRUE(
      is_caught<AttentionBackward>([](AttentionBackward& op) { op.spec.window += op.spec.window > 30 ? 1 : 0; }));
  EXPECT_TRUE(is_caught<Attention>([](Attention& op) { op.spec.causal = true; }));
  EXPECT_TRUE(is_caught<CachedAttention>([](CachedAttention& op) { op.spec.scale *= 1.01F; }));
  EXPECT_TRUE(is_caught<Activation>(
      [](Activation& op) { op.kind = op.kind == ActivationKind::gelu_erf ? ActivationKind::gelu_tanh : op.kind; }));
  EXPECT_TRUE(is_caught<Norm>([](Norm& op) { op.eps *= 1.01F; }));
  EXPECT_TRUE(is_caught<HeadNorm>([](HeadNorm& op) { op.eps *= 1.01F; }));
  EXPECT_TRUE(is_caught<SoftmaxStatistics>(
      [](SoftmaxStatistics& op) { op.vocabulary = op.vocabulary == 50'257 ? 50'304 : op.vocabulary; }));
  EXPECT_TRUE(is_caught<AdamW>([](AdamW& op) { op.decayed = op.decayed / 4 * 4; }));
  EXPECT_TRUE(is_caught<AdamW>([](AdamW& op) { op.settings.eps *= 1.1F; }));
  EXPECT_TRUE(is_caught<AdamW>([](AdamW& op) { op.settings.beta2 = static_cast<float>(op.settings.beta2); }));
}

TEST(Table, CatchesMistakesInRouting) {
  EXPECT_TRUE(is_caught<GateBackward>([](GateBackward& op) { op.spec.slope *= 1.02F; }));
  EXPECT_TRUE(is_caught<CountRoutes>([](CountRoutes& op) { op.rows.first_row -= op.rows.first_row > 0 ? 1 : 0; }));
  EXPECT_TRUE(is_caught<SortRoutes>([](SortRoutes& op) { op.round = std::min<int64_t>(op.round, 1); }));
  EXPECT_TRUE(is_caught<CheckCapacity>([](CheckCapacity& op) { ++op.room; }));
}

TEST(Table, CatchesMistakesAtTheBordersOfARanksShare) {
  EXPECT_TRUE(is_caught<Embedding>([](Embedding& op) { ++op.held.count; }));
  EXPECT_TRUE(is_caught<EmbeddingBackward>([](EmbeddingBackward& op) { ++op.held.count; }));
  EXPECT_TRUE(is_caught<EmbeddingBackward>(
      [](EmbeddingBackward& op) { op.frozen_id += op.frozen_id == kNoId ? 0 : static_cast<int32_t>(op.held.first); }));
  EXPECT_TRUE(is_caught<SoftmaxStatistics>([](SoftmaxStatistics& op) { op.first_id += op.first_id > 0 ? 1 : 0; }));
  EXPECT_TRUE(is_caught<CrossEntropyGradient>([](CrossEntropyGradient& op) { op.first_id = 0; }));
  EXPECT_TRUE(is_caught<Dropout>([](Dropout& op) { op.first_row = op.first_row / 4 * 4; }));
  EXPECT_TRUE(is_caught<MergeStatistics>([](MergeStatistics& op) { op.parts = std::min<int64_t>(op.parts, 64); }));
  EXPECT_TRUE(is_caught<Regroup>([](Regroup& op) {
    for (std::vector<int64_t>& sources : op.sources) {
      sources.resize(std::min<size_t>(sources.size(), 4));
    }
  }));
}

}  // namespace
}  // namespace stoker
