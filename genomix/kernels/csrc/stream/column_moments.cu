// Partial sums and sums of squares of each column, taken about its first value. Each kPool rows count as their mean.
//
// Constants: Input, kLanes, kPool.
#include "common/strip.cuh"

struct Arguments {
  const Input* input;
  float* partials;  // (blockIdx.y, 2, column)
  int rows, columns, input_stride;
};

extern "C" __global__ void __launch_bounds__(kThreads) genomix_column_moments(const __grid_constant__ Arguments args) {
  constexpr int kUnroll = ceil_div(4, kPool);
  const Strip<kUnroll> strip(args.rows, args.columns);
  await_previous_kernel();
  const auto pivots = strip.load(args.input, 0, 0);
  float first[kItems] = {}, second[kItems] = {};
  for (int base = strip.begin(); base < args.rows; base += strip.step()) {
    Pooled<Input, kPool> values[kUnroll];
#pragma unroll
    for (int u = 0; u < kUnroll; ++u)
      values[u] = strip.template load_pooled<kPool>(args.input, args.input_stride, strip.row(base, u));
#pragma unroll
    for (int i = 0; i < kUnroll * kItems; ++i) {
      const bool counts = strip.has(strip.row(base, i / kItems));
      const float deviation = counts ? values[i / kItems][i % kItems] - pivots[i % kItems] : 0.f;
      first[i % kItems] += deviation, second[i % kItems] = fmaf(deviation, deviation, second[i % kItems]);
    }
  }
  strip.store_column_sums(args.partials, 2 * args.columns, first);
  strip.store_column_sums(args.partials + args.columns, 2 * args.columns, second);
}
