#include "plan/speeds.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "ops/attention.h"
#include "ops/grouped_linear.h"
#include "ops/quantize.h"
#include "plan/card_workspace.h"
#include "plan/catalogue.h"

namespace stoker {
namespace {

// Of the fp32 rate, for our own products and attention without tensor cores. No card has confirmed it.
constexpr double kPlainKernelShare = 0.3;

Speeds of_unlisted_gpu() {
  const Catalogue catalogue;
  Speeds speeds(catalogue.find("a100"), catalogue.constants);
  for (const Precision precision : {Precision::fp8, Precision::mxfp8, Precision::nvfp4}) {
    speeds.products[precision] = 2 * speeds.products[Precision::bf16];
  }
  return speeds;
}

// Multiprocessors share out a result in tiles, and the last wave of tiles leaves half of them idle.
double with_last_wave(double seconds, double tiles, int multiprocessors) {
  return seconds * (1 + 0.5 * multiprocessors / std::max<double>(tiles, 0.5 * multiprocessors));
}

// A fused kernel's work for each FLOP that the model counts, given the FLOP/s of one multiprocessor's products.
double attention_overhead(const Op& op, double rate) {
  constexpr double kTile = 128;
  // The softmax takes as long for each score whatever the head's size, and has not become faster with the tensor
  // cores. So it is worth one more feature of each head for every so many FLOP/s: 62 on an H100.
  constexpr double kRatePerFeature = 80e9;
  const AttentionSpec& spec = spec_of(op);
  const double keys = spec.attended * spec.pairs_before(spec.length) / static_cast<double>(spec.length);
  // Tiles that the diagonal or an example's border cuts are computed whole.
  const double masked_tiles = spec.causal || spec.attended < 1 ? 1 + kTile / keys : 1;
  const double softmax = 1 + rate / kRatePerFeature / static_cast<double>(spec.heads.size);
  // The backward pass computes the scores again: five products for the four that are counted.
  return masked_tiles * softmax * (op.name() == Attention::kName ? 1 : 1.25);
}

// Of the same attention on sequences that are each one example.
double unpacked_seconds(const Speeds& speeds, const Op& op, Signature signature) {
  AttentionSpec spec = spec_of(op);
  spec.attended = 1;
  signature.inputs.back() = {};
  return op.name() == Attention::kName ? speeds.op_seconds(Attention(spec), signature)
                                       : speeds.op_seconds(AttentionBackward(spec), signature);
}

// Null unless the op is a grouped product.
const Grouping* grouping_of(const Op& op) {
  if (const auto* forward = op_cast<GroupedLinear>(op)) {
    return &forward->grouping;
  }
  if (const auto* backward = op_cast<GroupedInputGradient>(op)) {
    return &backward->grouping;
  }
  const auto* of_weights = op_cast<GroupedWeightGradient>(op);
  return of_weights != nullptr ? &of_weights->grouping : nullptr;
}

// Of a library's rate, for our grouped kernel, whose instructions reach less and less of each newer data-centre card's.
// No card has confirmed these.
double share_of_own_tensor_kernel(int capability) {
  if (capability >= 100 && capability < 120) {
    return 0.25;
  }
  return capability == 90 || capability < 80 ? 0.55 : 0.8;
}

}  // namespace

Spread spread_of(const Group& group, const Layout& layout) {
  return {group.size(), group.size() > 1 ? group.ranks[1] - group.ranks[0] : 1, layout.ranks()};
}

Precision precision_of(const Op& op, const Signature& signature) {
  if (const auto* product = op_cast<ScaledProduct>(op)) {
    return product->left_coding.precision;
  }
  for (const Types* types : {&signature.inputs, &signature.outputs, &signature.updates}) {
    for (const TensorType& type : *types) {
      if (type.present() && (type.dtype == DType::bf16 || type.dtype == DType::f16)) {
        return type.dtype == DType::bf16 ? Precision::bf16 : Precision::fp16;
      }
    }
  }
  const Grouping* grouping = grouping_of(op);
  const bool rounds = grouping != nullptr ? grouping->factors == Factors::tf32
                                          : op.flops(signature) > 0 && op.attributes() == name_of(Precision::tf32);
  return rounds ? Precision::tf32 : Precision::fp32;
}

Speeds::Speeds(const Card& card, const Constants& shared)
    : constants(shared),
      memory(shared.memory_share * card.memory_rate),
      host(shared.pcie_share * card.host_rate),
      capability(card.capability),
      multiprocessors(card.multiprocessors),
      link(card.link),
      link_rate((card.link == Link::pcie ? shared.pcie_share : shared.link_share) * card.link_rate),
      domain(card.gpus_per_node),
      network_rate(shared.link_share * card.network_rate) {
  // Only a rack's links reach past a node.
  constexpr int kLargestBoard = 8;
  if (card.link != Link::pcie && card.domain > 0) {
    domain = card.domain > kLargestBoard ? card.domain : std::min(card.domain, card.gpus_per_node);
  }
  for (const auto& [precision, rate] : card.peak) {
    products[precision] = shared.matmul_share * card.best_rate(precision);
  }
}

Speeds::Speeds(const DeviceInfo& device) {
  if (device.kind != "cpu") {
    const Catalogue catalogue;
    const std::optional<Card> card = catalogue.match(device);
    *this = (card ? Speeds(*card, catalogue.constants) : of_unlisted_gpu()).as_train_runs();
    return;
  }
  well_tuned_ = false;
  for (const Precision precision : kPrecisions) {
    const bool is_fast = precision == Precision::bf16 && device.automatic == Precision::bf16;
    products[precision] = (is_fast ? 200e9 : 70e9) * device.threads;
  }
  memory = std::min(10e9 * device.threads, 100e9);
  host = 10e9;
  link_rate = 3e9;
  domain = std::numeric_limits<int>::max();
  // The side lane is a thread on the very cores that compute.
  constants = {.op_seconds = 2e-6, .hop_seconds = 20e-6, .contention = 1};
}

void Speeds::adopt(const Measurements& measured, double threads) {
  if (multiprocessors > 0) {
    // A burst on an idle card is what the catalogue's best rates are.
    const Precision narrow = measured.products.rbegin()->first;
    const double ratio = constants.matmul_share * measured.products.at(narrow) / products.at(narrow);
    for (auto& [precision, rate] : products) {
      rate *= ratio;
    }
    products[Precision::fp32] = constants.matmul_share * measured.products.at(Precision::fp32);
    constexpr double kCopyShareOfPaper = 0.9;
    memory = constants.memory_share * measured.copy_rate / kCopyShareOfPaper;
    return;
  }
  const double scale = threads / measured.threads;
  for (auto& [precision, rate] : products) {
    rate = scale * measured.products.at(measured.products.contains(precision) ? precision : Precision::fp32);
  }
  memory = scale * measured.copy_rate;
  host = memory / 2;
  // Each byte is copied into shared memory and out of it, by one thread, and then added.
  link_rate = measured.copy_rate / measured.threads / 4;
  for (OpTiming timing : measured.timings) {
    timing.seconds /= scale;
    timings_.emplace(timing.op, timing);
  }
}

Speeds Speeds::as_train_runs() const {
  Speeds plain = *this;
  plain.constants.overlap = 0;
  plain.well_tuned_ = false;
  return plain;
}

int Speeds::passes_per_reduction(const Layout& layout, int blocks_of_stage) const {
  return well_tuned_ && layout.virtual_stages > 1 && blocks_of_stage <= 2 ? layout.pp : 1;
}

double Speeds::op_seconds(const Op& op, const Signature& signature) const {
  return multiprocessors > 0 ? gpu_seconds(op, signature) : cpu_seconds(op, signature);
}

double Speeds::gpu_seconds(const Op& op, const Signature& signature) const {
  constexpr double kTileElements = 128 * 128;
  const Work work = op.work(signature);
  double computing = 0;
  if (grouping_of(op) != nullptr) {
    computing = grouped_seconds(op, signature);
  } else if (work.flops > 0) {
    const bool attends = is_attention(op);
    const bool on_tensor_cores = attends ? cudnn_serves(op, signature, capability) : cublas_serves(op, signature);
    const auto own = products.find(precision_of(op, signature));
    const double plain = kPlainKernelShare * products.at(Precision::fp32);
    const double share = attends ? constants.attention_share : 1;
    const double rate = on_tensor_cores && own != products.end() ? share * own->second : plain;
    const TensorType& result =
        attends ? signature.inputs[0] : (signature.outputs.empty() ? signature.updates : signature.outputs)[0];
    if (attends && on_tensor_cores && cudnn_needs_bias(op, signature, capability)) {
      return unpacked_seconds(*this, op, signature);
    }
    const double overhead = attends ? attention_overhead(op, rate / share / multiprocessors) : 1;
    computing = with_last_wave(work.flops * overhead / rate, static_cast<double>(result.elements()) / kTileElements,
                               multiprocessors);
  }
  // Computing and moving overlap, but not perfectly where they are of a size.
  return constants.op_seconds + std::hypot(computing, work.bytes / memory);
}

double Speeds::grouped_seconds(const Op& op, const Signature& signature) const {
  constexpr double kTile = 128;
  Signature matrices = signature;
  matrices.inputs.pop_back();
  const Precision precision = precision_of(op, signature);
  const bool on_tensor_cores =
      cublas_serves(op, matrices) && products.contains(precision) && (well_tuned_ || precision != Precision::fp32);
  const double rate = on_tensor_cores
                          ? (well_tuned_ ? 1 : share_of_own_tensor_kernel(capability)) * products.at(precision)
                          : kPlainKernelShare * products.at(Precision::fp32);
  const auto groups = static_cast<double>(signature.inputs.back().rows - 1);
  const double rows = static_cast<double>(signature.inputs[0].rows) * grouping_of(op)->filled;
  // The last tile of each group is half empty, but a weight gradient's tiles do not lie along the rows.
  const bool sums_rows = signature.outputs.empty();
  const double padded = sums_rows ? rows : rows + std::min(groups, rows) * kTile / 2;
  const double elements = sums_rows ? static_cast<double>(signature.updates[0].elements())
                                    : padded * static_cast<double>(signature.outputs[0].columns);
  return with_last_wave(op.flops(signature) * padded / rows / rate, elements / kTile / kTile, multiprocessors);
}

double Speeds::cpu_roofline(Precision precision, const Work& work) const {
  return constants.op_seconds + work.flops / products.at(precision) + work.bytes / memory;
}

// How far an op is from the roofline depends on its kernel and on the caches, so that is taken from the timings of the
// same op that are nearest in size.
double Speeds::cpu_seconds(const Op& op, const Signature& signature) const {
  const Work work = op.work(signature);
  const Precision precision = precision_of(op, signature);
  const auto [first, end] = timings_.equal_range(op.name());
  const std::string attributes = first == end ? "" : op.attributes();
  double weights = 0;
  double sum = 0;
  for (auto entry = first; entry != end; ++entry) {
    const OpTiming& timing = entry->second;
    const double size = std::log((work.bytes + 1) / timing.work.bytes);
    const double intensity = work.flops > 0 ? std::log(work.flops / (timing.work.flops + 1)) - size : 0;
    const double distance = 0.25 + size * size + 4 * intensity * intensity + (attributes == timing.attributes ? 0 : 2) +
                            (precision == timing.precision ? 0 : 1000);
    weights += 1 / (distance * distance);
    sum += std::log(timing.seconds / cpu_roofline(timing.precision, timing.work)) / (distance * distance);
  }
  return cpu_roofline(precision, work) * (weights > 0 ? std::exp(sum / weights) : 1);
}

int Speeds::neighbours_in(const Spread& group) const {
  if (group.world <= domain) {
    return group.size;
  }
  // Of a rack of 72, a job that spans several takes 64, so that its groups stay whole.
  const int span = group.size * group.stride;
  const int used =
      domain > 8 && domain % span != 0 ? static_cast<int>(std::bit_floor(static_cast<unsigned>(domain))) : domain;
  if (used % span == 0) {
    return group.size;
  }
  // Some group of the job lies across a border, and the others wait for it.
  return std::clamp(used / group.stride, 1, std::max(1, group.size / 2));
}

double Speeds::link_among(int ranks) const {
  return link == Link::mesh ? link_rate * (ranks - 1) / std::max(1, domain - 1) : link_rate;
}

double Speeds::collective_seconds(CollectiveKind kind, double bytes, const Spread& group) const {
  if (group.size == 1) {
    return 0;
  }
  const int near = neighbours_in(group);
  const double each = bytes / group.size;
  const double inside = near > 1 ? 1 / link_among(near) : 0;
  const double outside = near < group.size ? 1 / network_rate : 0;
  // Rings pass every block by every rank, and leave a domain through the adapters of all its ranks at once.
  const double moving = kind == CollectiveKind::all_to_all
                            ? each * std::max((near - 1) * inside, (group.size - near) * outside)
                            : each * (group.size - 1) * std::max(inside, outside / near);
  const double once = constants.hop_seconds * std::log2(group.size) + moving;
  return kind == CollectiveKind::all_reduce ? 2 * once : once;
}

double Speeds::send_seconds(double bytes, const Spread& group) const {
  return constants.hop_seconds + bytes / (neighbours_in(group) == group.size ? link_among(2) : network_rate);
}

// An all-reduce cannot be cut into pieces that go with those of a product. Nor can products hide traffic that takes
// longer than they do, as it would over PCIe, and as a tensor group's would over the network.
double Speeds::exposed_of(CollectiveKind kind, const Spread& group) const {
  const bool is_fast = link != Link::pcie && (kind == CollectiveKind::all_to_all || neighbours_in(group) == group.size);
  return is_fast && kind != CollectiveKind::all_reduce ? 1 - constants.overlap : 1;
}

double Speeds::straggling(int ranks) const {
  return 1 + constants.straggling * std::log2(ranks);
}

}  // namespace stoker
