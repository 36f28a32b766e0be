// output = activation(gamma * normalised(input) + beta), where each kPool input rows count as their mean.
// Moments belong to rows and parameters to columns; for the window norm a row is a whole sample.
//
// Constants: Input, Operand, Parameter, Activation, kLanes, kPool.
#include "common/strip.cuh"

struct Arguments {
  const Input* input;
  const float2* moments;  // null if gamma and beta already include the normalisation
  const Parameter* gamma;
  const Parameter* beta;
  Operand* output;
  int rows, columns, input_stride;
  float epsilon;
};

extern "C" __global__ void __launch_bounds__(kThreads) genomix_norm_activate(const __grid_constant__ Arguments args) {
  constexpr int kUnroll = ceil_div(4, kPool);
  const Strip<kUnroll> strip(args.rows, args.columns);
  await_previous_kernel();
  const auto gamma = strip.load(args.gamma, 0, 0), beta = strip.load(args.beta, 0, 0);
  for (int base = strip.begin(); base < args.rows; base += strip.step()) {
    Pooled<Input, kPool> inputs[kUnroll];
    float2 moments[kUnroll];
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      inputs[u] = strip.template load_pooled<kPool>(args.input, args.input_stride, strip.row(base, u));
      moments[u] = args.moments ? args.moments[min(strip.row(base, u), args.rows - 1)] : float2{};
    }
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      const float scale = args.moments ? rsqrtf(moments[u].y + args.epsilon) : 1.f, shift = -moments[u].x * scale;
      float values[kItems];
#pragma unroll
      for (int i = 0; i < kItems; ++i)
        values[i] = Activation::value(fmaf(fmaf(inputs[u][i], scale, shift), gamma[i], beta[i]));
      strip.store(args.output, args.columns, strip.row(base, u), values);
    }
  }
}
