// Carries a gradient back through activation(gamma * normalised(input) + beta), and recomputes that activation
// for the weight gradient. Parameters belong to columns. Moments belong to rows, or with kBatchNorm to columns.
//
// The input's gradient needs two means over everything that was normalised together. If a block sees all of
// that, one launch does both kSums and kApply; otherwise the first launch sums and the second applies.
// Every output is optional. Each kPool input rows count as their mean.
//
// Constants: Stream, Gradient, Operand, Parameter, Activation, kLanes, kPool, kBatchNorm, kSums, kApply.
#include "common/strip.cuh"

struct Arguments {
  const Stream* input;
  const Gradient* gradient;
  const float2* moments;
  const Parameter* gamma;
  const Parameter* beta;
  Operand* activated;

  float* gamma_partials;  // (blockIdx.y, column)
  float* beta_partials;
  float2* row_partials;  // (row, warp of the row)

  const float2* row_means;
  const float* gamma_gradient;  // batch norm's sums; null if its moments were constants
  const float* beta_gradient;
  Stream* input_gradient;
  const Stream* first_addend;
  const Stream* second_addend;
  Stream* total;  // the input's gradient plus both addends

  int rows, columns, stream_stride;
  float epsilon;
};

extern "C" __global__ void __launch_bounds__(kThreads, 2)
    genomix_norm_backward(const __grid_constant__ Arguments args) {
  constexpr int kUnroll = ceil_div(kApply ? 2 : 4, sizeof(Stream) / 2 * ceil_div(kPool, 2));
  const Strip<kUnroll> strip(args.rows, args.columns);
  await_previous_kernel();
  const auto gamma = strip.load(args.gamma, 0, 0), beta = strip.load(args.beta, 0, 0);
  float gamma_sums[kItems] = {}, beta_sums[kItems] = {};
  float scale[kItems], shift[kItems];
  float2 means[kItems];  // of the normalised value's gradient, and of its product with that value
  if constexpr (kBatchNorm) {
    const auto gamma_gradient = strip.load(args.gamma_gradient, 0, 0),
               beta_gradient = strip.load(args.beta_gradient, 0, 0);
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const float2 moments = args.moments[strip.inside ? strip.column + i : 0];
      scale[i] = rsqrtf(moments.y + args.epsilon), shift[i] = -moments.x * scale[i];
      means[i] = {gamma[i] * beta_gradient[i] / args.rows, gamma[i] * gamma_gradient[i] / args.rows};
    }
  }

  for (int base = strip.begin(); base < args.rows; base += strip.step()) {
    Pooled<Stream, kPool> inputs[kUnroll];
    Packed<Stream, kItems> first_addends[kUnroll], second_addends[kUnroll];
    Packed<Gradient, kItems> gradients[kUnroll];
    float2 row_moments[kUnroll], row_means[kUnroll];
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      const int row = strip.row(base, u);
      inputs[u] = strip.template load_pooled<kPool>(args.input, args.stream_stride, row);
      gradients[u] = strip.load(args.gradient, args.columns, row);
      if constexpr (!kBatchNorm) row_moments[u] = args.moments[min(row, args.rows - 1)];
      if constexpr (!kBatchNorm && !kSums) row_means[u] = args.row_means[min(row, args.rows - 1)];
      if constexpr (kApply) {
        first_addends[u] = strip.load(args.first_addend, args.stream_stride, row);
        second_addends[u] = strip.load(args.second_addend, args.stream_stride, row);
      }
    }
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      const int row = strip.row(base, u);
      float normal[kItems], slope[kItems], values[kItems], first = 0.f, second = 0.f;
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        if constexpr (!kBatchNorm)
          scale[i] = rsqrtf(row_moments[u].y + args.epsilon), shift[i] = -row_moments[u].x * scale[i];
        normal[i] = fmaf(inputs[u][i], scale[i], shift[i]);
        const float affine = fmaf(normal[i], gamma[i], beta[i]),
                    affine_gradient = gradients[u][i] * Activation::slope(affine);
        values[i] = Activation::value(affine), slope[i] = affine_gradient * gamma[i];
        gamma_sums[i] = fmaf(affine_gradient, normal[i], gamma_sums[i]), beta_sums[i] += affine_gradient;
        first += slope[i], second = fmaf(slope[i], normal[i], second);
      }
      if constexpr (kApply) strip.store(args.activated, args.columns, row, values);

      if constexpr (kSums && kApply && !kBatchNorm) {
        const float2 sums = row_sums(first, second);
        const float share = __frcp_rn(args.columns);
        row_means[u] = {sums.x * share, sums.y * share};
      } else if constexpr (kSums && !kBatchNorm) {
        static_assert(kSums == kApply || kBatchNorm || kLanes == kThreads);
        const float2 sums = {lane_sum<32>(first), lane_sum<32>(second)};
        if (threadIdx.x % 32 == 0 && row < args.rows)
          args.row_partials[(i64(row) * gridDim.x + blockIdx.x) * (kThreads / 32) + threadIdx.x / 32] = sums;
      }
      if constexpr (kApply) {
#pragma unroll
        for (int i = 0; i < kItems; ++i) {
          const float2 mean = kBatchNorm ? means[i] : row_means[u];
          values[i] = scale[i] * (1.f / kPool) * fmaf(-normal[i], mean.y, slope[i] - mean.x);
        }
        strip.template store_repeated<kPool>(args.input_gradient, args.stream_stride, row, values);
#pragma unroll
        for (int i = 0; i < kItems; ++i) values[i] += first_addends[u][i] + second_addends[u][i];
        strip.store(args.total, args.stream_stride, row, values);
      }
    }
  }
  if (kSums && args.gamma_partials) {
    strip.store_column_sums(args.gamma_partials, args.columns, gamma_sums);
    strip.store_column_sums(args.beta_partials, args.columns, beta_sums);
  }
}
