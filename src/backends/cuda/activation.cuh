#pragma once

#include "backends/cuda/pack.cuh"
#include "ops/activation.h"

// Activations and their gradients, for the kernels that store them and for those that only measure or code them.

namespace stoker::cuda {

struct Curve {
  float value;
  float slope;
};

// With tanhf or an exact division, these kernels would wait on arithmetic and not on memory.
__device__ __forceinline__ float sigmoid(float x) {
  return __fdividef(1.0F, 1.0F + __expf(-x));
}

// x sigmoid(z), where z is a function of x. Since 1 + tanh(u) = 2 sigmoid(2u), the tanh form of GELU is one too.
__device__ __forceinline__ Curve self_gated(float x, float z, float z_slope) {
  const float gate = sigmoid(z);
  return {x * gate, gate + x * gate * (1.0F - gate) * z_slope};
}

__device__ __forceinline__ Curve gelu_tanh(float x) {
  constexpr float kLinear = 1.5957691216F;  // 2 sqrt(2 / pi)
  constexpr float kCubic = 0.044715F * kLinear;
  return self_gated(x, x * (kLinear + kCubic * x * x), kLinear + 3.0F * kCubic * x * x);
}

__device__ __forceinline__ Curve gelu_erf(float x) {
  constexpr float kRootHalf = 0.7071067812F;
  constexpr float kDensityAtZero = 0.3989422804F;
  const float share = 0.5F * (1.0F + erff(x * kRootHalf));
  return {x * share, share + x * kDensityAtZero * __expf(-0.5F * x * x)};
}

__device__ __forceinline__ Curve silu(float x) {
  return self_gated(x, x, 1.0F);
}

__device__ __forceinline__ Curve relu(float x) {
  return {x < 0.0F ? 0.0F : x, x > 0.0F ? 1.0F : 0.0F};
}

// It sees one row of each example, so it can afford tanhf, which stays exact near 0.
__device__ __forceinline__ Curve hyperbolic_tangent(float x) {
  const float value = tanhf(x);
  return {value, 1.0F - value * value};
}

template <int N>
struct Curves {
  Pack<N> values;
  Pack<N> slopes;
};

template <Curve (*kFunction)(float), int N>
__device__ __forceinline__ Curves<N> curves_of(const Pack<N>& x) {
  Curves<N> curves;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const Curve curve = kFunction(x[i]);
    curves.values[i] = curve.value;
    curves.slopes[i] = curve.slope;
  }
  return curves;
}

// One branch for the whole pack, so that the arithmetic of its elements overlaps.
template <int N>
__device__ __forceinline__ Curves<N> curves_at(ActivationKind kind, const Pack<N>& x) {
  switch (kind) {
    case ActivationKind::gelu_tanh:
      return curves_of<gelu_tanh>(x);
    case ActivationKind::gelu_erf:
      return curves_of<gelu_erf>(x);
    case ActivationKind::silu:
      return curves_of<silu>(x);
    case ActivationKind::tanh:
      return curves_of<hyperbolic_tangent>(x);
    case ActivationKind::relu:
      break;
  }
  return curves_of<relu>(x);
}

template <int N>
struct GateGradients {
  Pack<N> of_gate;  // of x itself, if there is no gate
  Pack<N> of_up;
};

// Zeros for those that are not needed.
template <int N, typename T>
struct Fetched {
  Stored<N, T> x;  // the gates, if there are any
  Stored<N, T> ups;
  Stored<N, T> dy;
};

// `at` is an offset in the activation's result, or in dy, and `input` that of its gate in x.
template <typename T>
struct Activated {
  ActivationKind kind;
  const T* x;
  const T* dy;  // null in the forward pass
  int64_t up;   // the distance from a gate to its up value; 0 if there is no gate

  __device__ __forceinline__ int64_t input_of(int64_t at) const { return up == 0 ? at : at + at / up * up; }

  template <int N>
  __device__ __forceinline__ Fetched<N, T> fetch_forward(int64_t input) const {
    return {fetch<N>(x, input), fetch<N>(x, input + up, up != 0), {}};
  }

  template <int N>
  __device__ __forceinline__ Fetched<N, T> fetch_backward(int64_t at, int64_t input) const {
    return {fetch<N>(x, input), fetch<N>(x, input + up, up != 0), fetch<N>(dy, at)};
  }

  template <int N>
  __device__ __forceinline__ Pack<N> values(const Fetched<N, T>& fetched) const {
    const Pack<N> gates = curves_at(kind, fetched.x.unpack()).values;
    return up != 0 ? gates * fetched.ups.unpack() : gates;
  }

  template <int N>
  __device__ __forceinline__ GateGradients<N> gradients(const Fetched<N, T>& fetched) const {
    const Curves<N> curves = curves_at(kind, fetched.x.unpack());
    const Pack<N> through_curve = fetched.dy.unpack() * curves.slopes;
    if (up == 0) {
      return {through_curve, {}};
    }
    return {through_curve * fetched.ups.unpack(), fetched.dy.unpack() * curves.values};
  }
};

template <typename T>
Activated<T> activated(ActivationKind kind, bool gated, const Tensor& x, const Tensor& dy = {}) {
  return {kind, x.as<T>(), dy.as<T>(), gated ? x.columns / 2 : 0};
}

}  // namespace stoker::cuda
