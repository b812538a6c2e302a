// The CUDA back end on the stand-in. sanitized/ runs the whole table of op cases.

#include <set>
#include <utility>
#include <vector>

#include "check/check.h"
#include "cuda_host/bench.h"
#include "cuda_host/fixture.h"
#include "ops/add.h"
#include "ops/grouped_linear.h"
#include "ops/memory.h"

namespace stoker::cuda_host {
namespace {

class CudaBackend : public OnStandIn {
 protected:
  // Returns what the back end wrote to standard error.
  static std::string expect_right_products(const BackendOptions& options = {},
                                           const char* op = "linear_input_gradient") {
    ::testing::internal::CaptureStderr();
    const std::vector<CaseResult> results = check_ops(*open(options), {.op = op});
    std::string notices = ::testing::internal::GetCapturedStderr();
    EXPECT_FALSE(results.empty());
    for (const CaseResult& result : results) {
      EXPECT_TRUE(result.passed()) << to_string(result);
    }
    return notices;
  }

  // Of the input gradients of grouped products, in all formats.
  static int64_t steps_in_trials() {
    const int64_t before = counts.tensor_core_steps;
    for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
      const TensorType square = {dtype, 8, 8};
      const GroupedInputGradient op({dtype == DType::f32 ? Factors::tf32 : Factors::exact});
      open()->workspace_bytes(op, {{square, square, {DType::i32, 2, 1}}, {square}});
    }
    return std::exchange(counts.tensor_core_steps, before) - before;
  }

  // Doubles x, offloads it and fetches it back on the side lane, doubles something else meanwhile, and adds the two.
  static float offload(bool graphs, bool waits) {
    Bench bench(open({.graphs = graphs}));
    const TensorType type{DType::f32, 1, 1};
    const Tensor x = bench.tensor(type);
    const Tensor other = bench.tensor(type);
    const Tensor back = bench.tensor(type);
    const Tensor host = bench.tensor(type, Space::host);
    const Tensor batch = bench.tensor(type, Space::host);
    const Add add;
    const Copy copy;
    std::vector<Call> calls = {{{{x, x}, {x}}, &add},     {{{x}, {host}}, &copy},           {{{host}, {back}}, &copy},
                               {{{x, x}, {other}}, &add}, {{{other, back}, {other}}, &add}, {}};
    calls[1].lane = Lane::side;
    calls[2].lane = Lane::side;
    calls[waits ? 4 : 5].waits_for = 2;
    const auto executable = bench->build(calls);

    *batch.as<float>() = 1;
    bench->upload(x.data, batch.data, type.bytes());
    executable->launch();
    executable->launch();
    float result = 0;
    bench->read(&result, other.data, sizeof(result));
    return result;
  }
};

TEST_F(CudaBackend, UsesCublasLtAndGraphsOnlyAsAsked) {
  for (const bool graphs : {true, false}) {
    restart(2);
    EXPECT_EQ(expect_right_products({.graphs = graphs}).find("warning"), std::string::npos);
    EXPECT_EQ(counts.graph_launches > 0, graphs);
    EXPECT_GT(counts.matmuls, 4) << "more than the trial of each type";
  }
}

TEST_F(CudaBackend, FallsBackOnItsOwnMatmulAndSaysSo) {
  for (const Fault fault : {Fault::no_algorithm, Fault::refused_matmul, Fault::wrong_matmul}) {
    restart(3);
    settings().fault = fault;
    const std::string notices = expect_right_products();
    EXPECT_NE(notices.find("cuBLASLt is not used for fp32"), std::string::npos) << notices;
    EXPECT_NE(notices.find("cuBLASLt is not used for bf16"), std::string::npos) << notices;
    EXPECT_EQ(counts.matmuls, fault == Fault::wrong_matmul ? 4 : 0);
  }
}

TEST_F(CudaBackend, EachCardHasItsFormatsAndCublasLtTakesThemAll) {
  using enum Precision;
  const std::vector<std::pair<const char*, std::vector<Precision>>> cards = {
      {"sm75", {fp32, fp16}},
      {"sm80", {fp32, tf32, fp16, bf16}},
      {"sm89", {fp32, tf32, fp16, bf16, fp8}},
      {"sm100", {fp32, tf32, fp16, bf16, fp8, mxfp8, nvfp4}}};
  for (const auto& [name, formats] : cards) {
    settings().card = card_named(name);
    const DeviceInfo device = open()->info();
    EXPECT_EQ(device.precisions, formats);
    EXPECT_EQ(device.automatic, device.has(bf16) ? bf16 : fp16);
    EXPECT_EQ(expect_right_products({}, device.has(fp8) ? "scaled_product" : "linear_input_gradient").find("warning"),
              std::string::npos)
        << name;
  }
}

TEST_F(CudaBackend, ScaledProductsFallBackToo) {
  settings().card = card_named("sm120");
  settings().fault = Fault::wrong_matmul;
  const std::string notices = expect_right_products({}, "scaled_product");
  for (const std::string format : {"fp8", "mxfp8", "nvfp4"}) {
    EXPECT_NE(notices.find("cuBLASLt is not used for fp32 = " + format + " gradient"), std::string::npos) << notices;
  }
}

TEST_F(CudaBackend, GroupedProductsUseTheTensorCoresWithoutBankConflicts) {
  EXPECT_EQ(expect_right_products({}, "grouped").find("warning"), std::string::npos);
  EXPECT_GT(counts.tensor_core_steps, 3 * steps_in_trials()) << "more than the trials of the three products";
  EXPECT_EQ(counts.bank_conflicts, 0);
}

TEST_F(CudaBackend, GroupedProductsFallBackOnThePlainKernelAndSaySo) {
  settings().fault = Fault::wrong_matmul;
  const std::string notices = expect_right_products({}, "grouped_input_gradient");
  for (const std::string format : {"tf32", "bf16", "fp16"}) {
    EXPECT_NE(notices.find("not used for grouped_input_gradient in " + format + ": in a trial"), std::string::npos)
        << notices;
  }
}

TEST_F(CudaBackend, TheSideLaneStartsAfterEarlierWorkAndEndsBeforeItsWait) {
  for (const bool graphs : {true, false}) {
    std::set<float> ordered;
    std::set<float> racing;
    for (int seed = 0; seed < 24; ++seed) {
      restart(seed);
      ordered.insert(offload(graphs, true));
      racing.insert(offload(graphs, false));
    }
    EXPECT_EQ(ordered, std::set{12.0F});
    EXPECT_GT(racing.size(), 1) << "a wait that comes too late must show";
  }
}

}  // namespace
}  // namespace stoker::cuda_host
