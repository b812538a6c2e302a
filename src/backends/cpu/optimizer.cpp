#include <algorithm>
#include <cmath>

#include "ir/records.h"
#include "ops/adamw.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/optimizer.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

// Short stretches in fp32, and those in fp64, so that the error does not grow with the size of the bucket.
double sum_of_squares(View values, int64_t begin, int64_t end) {
  constexpr int64_t kStretch = 64 * kLanes;
  double total = 0;
  for (int64_t first = begin; first < end; first += kStretch) {
    Floats squares = splat(0);
    for_each_vector(first, std::min(end, first + kStretch), [&](int64_t i, int64_t count) {
      const Floats value = load(values, i, count);
      squares = hn::MulAdd(value, value, squares);
    });
    total += sum_of(squares);
  }
  return total;
}

Task squared_norm(const SquaredNorm& /*op*/, const Call& call, Resources& resources) {
  const View gradients = view_of(call.inputs[0]);
  auto* status = call.updates[0].as<Status>();
  const Parts parts(call.inputs[0].elements(), 16384);
  auto* sums = reinterpret_cast<double*>(resources.take_bytes(parts.count() * int64_t{sizeof(double)}));
  return [=] {
    parallel_for(parts.count(), [&](int64_t part, int /*thread*/) {
      sums[part] = sum_of_squares(gradients, parts.begin(part), parts.end(part));
    });
    for (int64_t part = 0; part < parts.count(); ++part) {
      status->squared_norm += sums[part];
    }
  };
}

struct Bucket {
  View weights;
  View gradients;
  View first_moments;
  View second_moments;
  View rounded;
};

HWY_FLATTEN void update_range(Bucket bucket, const AdamWSettings& settings, const Controls& controls, double clip,
                              double decay, int64_t begin, int64_t end) {
  const auto constant = [](double value) { return splat(static_cast<float>(value)); };
  const Floats clipping = constant(clip);
  const Floats beta1 = constant(settings.beta1);
  const Floats beta2 = constant(settings.beta2);
  const Floats first_share = constant(1 - settings.beta1);
  const Floats second_share = constant(1 - settings.beta2);
  const Floats shrink = constant(1 - controls.learning_rate * decay);
  const Floats step_size = constant(static_cast<double>(controls.learning_rate) / controls.first_correction);
  const Floats unbias = constant(1 / std::sqrt(static_cast<double>(controls.second_correction)));
  const Floats eps = splat(settings.eps);
  for_each_vector(begin, end, [&](int64_t i, int64_t count) {
    const Floats g = load(bucket.gradients, i, count) * clipping;
    const Floats m = hn::MulAdd(beta1, load(bucket.first_moments, i, count), first_share * g);
    const Floats v = hn::MulAdd(beta2, load(bucket.second_moments, i, count), second_share * g * g);
    const Floats direction = m / hn::MulAdd(hn::Sqrt(v), unbias, eps);
    const Floats w = hn::NegMulAdd(step_size, direction, load(bucket.weights, i, count) * shrink);
    store(splat(0), bucket.gradients, i, count);
    store(m, bucket.first_moments, i, count);
    store(v, bucket.second_moments, i, count);
    store(w, bucket.weights, i, count);
    if (bucket.rounded) {
      store(w, bucket.rounded, i, count);
    }
  });
}

Task adamw(const AdamW& op, const Call& call, Resources& /*resources*/) {
  const auto* controls = call.inputs[AdamW::controls].as<const Controls>();
  const auto* status = call.inputs[AdamW::status].as<const Status>();
  const Bucket bucket = {view_of(call.updates[AdamW::weights]), view_of(call.updates[AdamW::gradients]),
                         view_of(call.updates[AdamW::first_moments]), view_of(call.updates[AdamW::second_moments]),
                         view_of(call.updates[AdamW::rounded])};
  const int64_t elements = call.updates[AdamW::weights].elements();
  return [=, settings = op.settings, decayed = op.decayed] {
    const double clip = gradient_factor(*controls, *status, settings.max_norm);
    parallel_ranges(elements, 1, [&](int64_t begin, int64_t end) {
      if (!std::isfinite(status->squared_norm)) {
        clear_row(bucket.gradients.at(0, begin), end - begin);
        return;
      }
      const int64_t border = std::clamp(decayed, begin, end);
      update_range(bucket, settings, *controls, clip, settings.weight_decay, begin, border);
      update_range(bucket, settings, *controls, clip, 0, border, end);
    });
  };
}

void add_optimizer(KernelTable& table) {
  table.add(squared_norm);
  table.add(adamw);
}

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

HWY_EXPORT(add_optimizer);

void add_optimizer_kernels(KernelTable& table) {
  HWY_DYNAMIC_DISPATCH(add_optimizer)(table);
}

}  // namespace stoker::cpu
#endif
