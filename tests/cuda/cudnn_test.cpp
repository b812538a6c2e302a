// The real cuDNN builds, and compiles, the very graphs that a run would give it, for cards that are not here.
#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <memory>

#include "backends/cuda/flash_plan.h"
#include "backends/cuda/loader.h"
#include "plan/card_workspace.h"
#include "support/expect.h"

namespace {

int described_sm = 0;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
// cuDNN's front end asks cudart for the compute capability even when it is given one.
cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {};
  properties->major = described_sm / 10;
  properties->minor = described_sm % 10;
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming)

namespace stoker::cuda {
namespace {

// From the table of compute capabilities in NVIDIA's programming guide, and the cards' data sheets.
struct AbsentCard {
  int sm;
  int multiprocessors;
  int shared_kib;  // of a block that opts in
  int threads;     // of a multiprocessor
  int blocks;      // likewise
  int l2_mib;
};

constexpr AbsentCard kT4{75, 40, 64, 1024, 16, 4};
constexpr AbsentCard kA100{80, 108, 163, 2048, 32, 40};
constexpr AbsentCard kRtx4090{89, 128, 99, 1536, 24, 72};
constexpr AbsentCard kH100{90, 132, 227, 2048, 32, 50};
constexpr AbsentCard kB200{100, 148, 227, 2048, 32, 126};
constexpr AbsentCard kRtx5090{120, 170, 99, 1536, 24, 96};
constexpr AbsentCard kGb10{121, 48, 99, 1536, 24, 24};

// cuDNN wants every field, and newer versions the last two. The clocks and the memory are only plausible.
std::string description_of(const AbsentCard& card) {
  return fmt::format(R"({{
    "deviceName": "absent", "deviceVer": {}, "driverVer": {}, "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0,
    "multiProcessorCount": {}, "maxThreadsPerSM": {}, "maxCtasPerSM": {}, "maxRegistersPerSM": 65536,
    "warpSize": 32, "maxThreadsPerBlock": 1024, "regsPerBlock": 65536, "supportCoopLaunch": 1,
    "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
    "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": {}, "reservedSharedMemoryPerBlock": 1024,
    "l2CacheSize": {}, "totalGlobalMem": 80000000000, "smClockRateKHz": 1800000, "memClockRateKHz": 2500000,
    "memoryBusWidth": 5120, "oversizedSharedMemoryPerBlock": 0}})",
                     card.sm * 10, CUDART_VERSION, card.multiprocessors, card.threads, card.blocks,
                     card.shared_kib << 10, card.l2_mib << 20);
}

enum class Direction { forward, backward };

AttentionPass pass_for(const AttentionSpec& spec, int64_t sequences, Direction direction, DType dtype = DType::bf16) {
  const TensorType qkv{dtype, sequences * spec.length, spec.heads.width()};
  const Types outputs = Attention(spec).output_types({qkv, {}}, {});
  AttentionPass pass{spec, {qkv}, {outputs[Attention::y]}, {outputs[Attention::log_sums]}};
  if (direction == Direction::backward) {
    pass.dy = pass.y;
    pass.dqkv = pass.qkv;
  }
  return pass;
}

AttentionPass packed(AttentionPass pass, int64_t examples_in_each) {
  pass.example_starts = {{DType::i32, pass.sequences() * examples_in_each + 1, 1}};
  return pass;
}

int64_t planned_workspace(const AbsentCard& card, const AttentionPass& pass, bool deterministic) {
  DeviceInfo device;
  device.capability = card.sm;
  if (pass.backward()) {
    const Signature signature = {{pass.dy, pass.qkv, pass.y, pass.log_sums, pass.example_starts}, {pass.dqkv}};
    return workspace_on_card(AttentionBackward(pass.spec), signature, device, deterministic);
  }
  const Signature signature = {{pass.qkv, pass.example_starts}, {pass.y, pass.log_sums}};
  return workspace_on_card(Attention(pass.spec), signature, device, deterministic);
}

// The workspace of the plan.
int64_t plan(const AbsentCard& card, const AttentionPass& pass, bool deterministic = true) {
  described_sm = card.sm;
  const FlashRequest request{form_for(pass, card.sm), deterministic, card.sm, description_of(card)};
  void* entry = load_symbol("libstoker_cudnn.so", "stoker_plan_flash");
  const std::unique_ptr<FlashPlan> built(reinterpret_cast<decltype(&stoker_plan_flash)>(entry)(&request));
  return built->workspace_bytes();
}

// The back end asks for the plan's workspace and its own parts around that, or for what its own kernel would need.
// Returns those bytes.
int64_t expect_priced(const AbsentCard& card, const AttentionPass& pass, bool deterministic) {
  SCOPED_TRACE(fmt::format("sm{}, {}, {} examples, {}, deterministic {}", card.sm, Attention(pass.spec).attributes(),
                           pass.examples(), pass.backward() ? "backward" : "forward", deterministic));
  check_layouts(layouts_of(pass));
  const int64_t asked = std::max(workspace_of(form_for(pass, card.sm), plan(card, pass, deterministic)).bytes,
                                 pass.backward() ? pass.log_sums.bytes() : 0);
  const int64_t planned = planned_workspace(card, pass, deterministic);
  EXPECT_GE(planned, asked);
  EXPECT_LE(planned, asked + asked / 50 + (64 << 10));
  return asked;
}

void expect_plans(const AbsentCard& card, const AttentionSpec& spec, int64_t sequences, bool deterministic = true) {
  for (const Direction direction : {Direction::forward, Direction::backward}) {
    expect_priced(card, pass_for(spec, sequences, direction), deterministic);
  }
}

constexpr AttentionSpec kGpt2{{12, 12, 64}, 1024, 0, 0.125F};
constexpr AttentionSpec kQwen{{14, 2, 64}, 1000, 0, 0.125F};
constexpr AttentionSpec kMistral{{32, 8, 128}, 8192, 4096, 0.0884F};
constexpr AttentionSpec kBert{.heads = {12, 12, 64}, .length = 512, .scale = 0.125F, .causal = false};

TEST(Cudnn, PlansGpt2OnAnH100) {
  expect_priced(kH100, pass_for(kGpt2, 64, Direction::forward), true);
}

TEST(Cudnn, OnlyDeterminismCostsALengthSquaredOnAnH100) {
  const AttentionPass pass = pass_for(kGpt2, 64, Direction::backward);
  const int64_t scores_bytes = 2 * pass.log_sums.elements() * kGpt2.length;
  EXPECT_GE(expect_priced(kH100, pass, true), scores_bytes);
  EXPECT_LT(expect_priced(kH100, pass, false), scores_bytes / 4);
}

TEST(Cudnn, PlansGroupsOfSevenWithARaggedLengthInFp16OnAnH100) {
  for (const Direction direction : {Direction::forward, Direction::backward}) {
    expect_priced(kH100, pass_for(kQwen, 8, direction, DType::f16), true);
  }
}

TEST(Cudnn, PlansTheSmallShapesOfTheStartUpTrial) {
  expect_plans(kH100, {{8, 2, 128}, 360, 24, kMistral.scale}, 2);
  EXPECT_NO_THROW(plan(kH100, pass_for({{8, 2, 128}, 616, 408, kMistral.scale}, 2, Direction::backward)));
}

TEST(Cudnn, PlansGroupsAndAWindowOnEveryCard) {
  for (const AbsentCard& card : {kA100, kRtx4090, kH100, kB200, kRtx5090}) {
    expect_plans(card, kMistral, 1, card.sm != 120);
  }
}

TEST(Cudnn, PlansAMiddleRunOfQueriesOnThreeGenerations) {
  constexpr AttentionSpec kMiddle{{4, 1, 128}, 8192, 0, kMistral.scale, {4096, 1664}};
  for (const AbsentCard& card : {kA100, kH100, kB200}) {
    expect_plans(card, kMiddle, 2);
  }
}

TEST(Cudnn, PlansARaggedRunOfQueriesInAWindowOnAnH100) {
  constexpr AttentionSpec kRagged{{2, 2, 64}, 1000, 300, 0.125F, {577, 239}};
  expect_plans(kH100, kRagged, 2);
}

TEST(Cudnn, PlansBidirectionalExamplesAndARunOfTheirQueries) {
  AttentionSpec run = kBert;
  run.only = {256, 128};
  for (const Direction direction : {Direction::forward, Direction::backward}) {
    expect_priced(kH100, packed(pass_for(kBert, 32, direction), 2), true);
    expect_priced(kB200, packed(pass_for(run, 8, direction), 16), true);
  }
}

TEST(Cudnn, PlansPackedSequencesWithABiasOnCardsWithoutTheRaggedForm) {
  AttentionSpec short_bert = kBert;
  short_bert.length = 72;
  for (const Direction direction : {Direction::forward, Direction::backward}) {
    expect_priced(kA100, packed(pass_for(kBert, 32, direction), 2), true);
    expect_priced(kRtx5090, packed(pass_for(kMistral, 1, direction), 64), false);
  }
  expect_priced(kRtx4090, packed(pass_for(short_bert, 32, Direction::backward, DType::f16), 2), false);
}

TEST(Cudnn, IsNotAskedForAnUnmaskedBackwardPassWithAPartOfATileAndThePlannerKnows) {
  AttentionSpec spec = kBert;
  spec.length = 192;
  const AttentionPass pass = pass_for(spec, 2, Direction::backward);
  EXPECT_TRUE(throws<Error>([&] { plan(kH100, pass); }, "with no mask"));
  EXPECT_EQ(planned_workspace(kH100, pass, true), pass.log_sums.bytes());
}

// The tests above hold the planner to their shapes too.
TEST(Cudnn, AsksForLittleLessWorkspaceThanThePlannerCounts) {
  constexpr AttentionSpec kRunInAWindow{{4, 2, 64}, 1000, 300, 0.125F, {577, 239}};
  expect_priced(kH100, packed(pass_for(kMistral, 2, Direction::backward), 64), false);
  expect_priced(kH100, packed(pass_for(kRunInAWindow, 2, Direction::forward), 8), true);
  expect_priced(kH100, packed(pass_for(kRunInAWindow, 2, Direction::backward), 8), true);
  expect_priced(kB200, packed(pass_for(kQwen, 8, Direction::forward), 200), true);
  expect_priced(kB200, packed(pass_for(kQwen, 3, Direction::backward), 16), true);
  expect_priced(kB200, pass_for(kGpt2, 8, Direction::backward), true);
}

TEST(Cudnn, IsNotAskedForPackedPassesThatItServesBadlyAndThePlannerKnows) {
  const auto expect_refused = [](const AbsentCard& card, const AttentionSpec& spec, bool deterministic,
                                 std::string_view reason) {
    const AttentionPass pass = packed(pass_for(spec, 2, Direction::backward), 16);
    EXPECT_TRUE(throws<Error>([&] { plan(card, pass, deterministic); }, reason));
    EXPECT_EQ(planned_workspace(card, pass, deterministic), pass.log_sums.bytes()) << reason;
  };
  expect_refused(kA100, {kGpt2.heads, 8200, 0, 1}, false, "at most 8192");
  expect_refused(kRtx4090, {kGpt2.heads, 100, 0, 1}, false, "multiple of 8");
  expect_refused(kRtx5090, {kGpt2.heads, 1024, 0, 1, {512, 512}}, false, "share no head");
  expect_refused(kH100, {{2, 2, 40}, 128, 0, 1}, false, "multiple of 16");
  expect_refused(kH100, kMistral, true, "64.0 GiB for each packed sequence");
}

TEST(Cudnn, IsNotAskedForADeterministicBackwardPassOnSm12x) {
  for (const AbsentCard& card : {kRtx5090, kGb10}) {
    EXPECT_TRUE(throws<Error>([&] { plan(card, pass_for(kGpt2, 1, Direction::backward)); }, "no deterministic"));
  }
}

TEST(Cudnn, IsNotAskedForMoreSequencesOrExamplesThanItCanRun) {
  constexpr AttentionSpec kShort{{2, 2, 64}, 128, 0, 0.125F};
  const auto check = [](const AttentionPass& pass) { check_known_faults({.pass = pass, .sm = 90}, 91900); };
  EXPECT_NO_THROW(check(pass_for(kShort, 65535, Direction::forward)));
  EXPECT_TRUE(throws<Error>([&] { check(pass_for(kShort, 65536, Direction::forward)); }, "at most 65535"));
  EXPECT_TRUE(throws<Error>([&] { check(packed(pass_for(kShort, 1024, Direction::forward), 64)); }, "at most 65535"));
}

TEST(Cudnn, IsNotAskedForTheGradientsOfALoneQuery) {
  constexpr AttentionSpec kLast{{2, 2, 64}, 128, 0, 0.125F, {127, 1}};
  EXPECT_TRUE(throws<Error>([&] { plan(kH100, pass_for(kLast, 1, Direction::backward)); }, "more than one query"));
}

TEST(Cudnn, VersionsWithKnownFaultsAreRefused) {
  struct Row {
    int sm;
    FlashRequest request;
    size_t refused;
    size_t accepted;
    std::string_view reason;
  };
  const FlashRequest forward{pass_for(kGpt2, 1, Direction::forward)};
  const FlashRequest backward{pass_for(kGpt2, 1, Direction::backward)};
  const FlashRequest ragged{pass_for(kQwen, 1, Direction::backward)};
  const FlashRequest last_run{pass_for({{2, 2, 64}, 512, 0, 1, {384, 128}}, 1, Direction::forward)};
  const FlashRequest ragged_run{pass_for({{2, 2, 64}, 512, 0, 1, {0, 300}}, 1, Direction::backward)};
  const FlashRequest examples{packed(pass_for(kQwen, 1, Direction::backward), 4)};
  for (Row row :
       {Row{90, forward, 91000, 90900, "known faults"}, Row{80, backward, 91001, 91002, "known faults"},
        Row{120, forward, 91800, 91801, "9.18.1"}, Row{121, forward, 91800, 91801, "9.18.1"},
        Row{100, backward, 91800, 91801, "no deterministic"}, Row{90, ragged, 91500, 91600, "multiple of 128"},
        Row{90, ragged_run, 91500, 91600, "multiple of 128"}, Row{90, last_run, 90501, 90600, "9.6"},
        Row{100, last_run, 90700, 90701, "9.7.1"}, Row{90, examples, 90501, 90600, "9.6"}}) {
    row.request.sm = row.sm;
    EXPECT_TRUE(throws<Error>([&] { check_known_faults(row.request, row.refused); }, row.reason));
    EXPECT_NO_THROW(check_known_faults(row.request, row.accepted)) << row.reason;
  }
  EXPECT_NO_THROW(check_known_faults({.pass = backward.pass, .deterministic = false, .sm = 100}, 91800));
}

TEST(Cudnn, ARefusalIsAnErrorWithItsReason) {
  EXPECT_TRUE(throws<Error>([] { plan(kT4, pass_for(kGpt2, 1, Direction::forward)); }, "Ampere"));
  const AttentionSpec wide{{2, 2, 256}, 128, 0, 1};
  EXPECT_TRUE(throws<Error>([&] { plan(kA100, pass_for(wide, 1, Direction::backward)); }, "128"));
}

// Element (sequence, head, position, feature) must be where the ops' layout of a row puts it.
TEST(FlashLayouts, AddressTheFusedTensor) {
  const FlashLayouts layouts = layouts_of(pass_for(kQwen, 8, Direction::forward));
  const auto at = [](const HeadsLayout& layout, std::array<int64_t, 4> index) {
    int64_t offset = layout.first;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      EXPECT_LT(index[axis], layout.sizes[axis]);
      offset += index[axis] * layout.strides[axis];
    }
    return offset;
  };
  EXPECT_EQ(at(layouts.queries, {7, 13, 999, 63}), 7999 * 1152 + 895);
  EXPECT_EQ(at(layouts.keys, {3, 1, 5, 2}), 3005 * 1152 + 896 + 66);
  EXPECT_EQ(at(layouts.values, {7, 1, 999, 63}), 8000 * 1152 - 1);
  EXPECT_EQ(at(layouts.y, {3, 13, 5, 2}), 3005 * 896 + 834);
  EXPECT_EQ(at(layouts.log_sums, {3, 13, 5, 0}), (3 * 14 + 13) * 1000 + 5);
}

TEST(FlashLayouts, OfARunSpanItsQueriesAndTheTilesOfKeysThatTheySee) {
  using Axes = std::array<int64_t, 4>;
  const FlashLayouts layouts = layouts_of(pass_for({kQwen.heads, 1000, 300, 1, {577, 239}}, 8, Direction::forward));
  EXPECT_EQ(layouts.queries.first, 577 * 1152);
  EXPECT_EQ(layouts.queries.sizes, (Axes{8, 14, 239, 64}));
  EXPECT_EQ(layouts.y.first, 577 * 896);
  EXPECT_EQ(layouts.keys.first, 256 * 1152 + 896);
  EXPECT_EQ(layouts.values.first, 256 * 1152 + 1024);
  EXPECT_EQ(layouts.values.sizes, (Axes{8, 2, 560, 64}));
  EXPECT_EQ(layouts.values.strides, (Axes{1'152'000, 64, 1152, 1}));
  EXPECT_EQ(layouts.log_sums.strides, (Axes{3346, 239, 1, 1}));
  EXPECT_TRUE(layouts.oblong());
  EXPECT_FALSE(layouts_of(pass_for({kQwen.heads, 1000, 0, 1, {0, 577}}, 8, Direction::forward)).oblong());
}

TEST(FlashLayouts, OfABidirectionalRunSpanAllKeys) {
  AttentionSpec run = kBert;
  run.only = {256, 128};
  const FlashLayouts layouts = layouts_of(pass_for(run, 8, Direction::forward));
  EXPECT_EQ(layouts.keys.first, 768);
  EXPECT_EQ(layouts.keys.sizes, (std::array<int64_t, 4>{8, 12, 512, 64}));
}

TEST(FlashLayouts, OfPackedSequencesLeaveTheRowsToTheOffsets) {
  using Axes = std::array<int64_t, 4>;
  const FlashLayouts layouts =
      layouts_of(packed(pass_for({kQwen.heads, 1000, 0, 1, {577, 239}}, 8, Direction::forward), 5));
  EXPECT_EQ(layouts.queries.first, 0);
  EXPECT_EQ(layouts.values.first, 1024);
  EXPECT_EQ(layouts.queries.sizes, (Axes{40, 14, 239, 64}));
  EXPECT_EQ(layouts.keys.sizes, (Axes{40, 2, 816, 64}));
  EXPECT_EQ(layouts.log_sums.strides, (Axes{3346, 1, 14, 1}));
}

TEST(FlashLayouts, ThoseThatCudnnWouldMisreadAreRefused) {
  const auto refused = [](const auto& spoil, std::string_view reason) {
    FlashLayouts layouts = layouts_of(pass_for(kQwen, 8, Direction::forward));
    spoil(layouts);
    return throws<Error>([&] { check_layouts(layouts); }, reason);
  };
  EXPECT_TRUE(refused([](FlashLayouts& layouts) { layouts.keys.strides[2] += 4; }, "16 bytes"));
  EXPECT_TRUE(refused([](FlashLayouts& layouts) { layouts.values.first += 4; }, "16 bytes"));
  EXPECT_TRUE(refused([](FlashLayouts& layouts) { layouts.log_sums.dtype = DType::bf16; }, "must be fp32"));
  EXPECT_TRUE(refused([](FlashLayouts& layouts) { layouts.log_sums.sizes[2] = 500; }, "must be dense"));
  EXPECT_TRUE(refused([](FlashLayouts& layouts) { layouts.y.strides[1] = 32; }, "heads of the result overlap"));
  EXPECT_TRUE(refused([](FlashLayouts& layouts) { layouts.keys.first -= 64; }, "keys and values overlap"));
  EXPECT_TRUE(refused([](FlashLayouts& layouts) { layouts.queries.dtype = DType::f32; }, "16 bits"));
  const AttentionPass narrow_heads = pass_for({{4, 2, 20}, 64, 0, 1}, 1, Direction::forward);
  EXPECT_TRUE(throws<Error>([&] { check_layouts(layouts_of(narrow_heads)); }, "16 bytes"));
}

}  // namespace
}  // namespace stoker::cuda
