// Rotary positions: in each head, turns feature i and its partner half a head away by an angle that depends on
// i and the position. Columns from `turned_columns` on are copied. With a `direction` of -1 it turns back.
//
// Constants: Value, kLanes.
#include "common/strip.cuh"

struct Arguments {
  const Value* input;
  const float* cosines;  // (position, feature of half a head)
  const float* sines;
  Value* output;
  int rows, columns, turned_columns, length, half_head;
  float direction;
};

extern "C" __global__ void __launch_bounds__(kThreads) genomix_rotate(const __grid_constant__ Arguments args) {
  constexpr int kUnroll = 2;
  const Strip<kUnroll> strip(args.rows, args.columns);
  const bool turned = strip.column < args.turned_columns, second = strip.column / args.half_head % 2;
  const int to_partner = second ? -args.half_head : args.half_head, feature = strip.column % args.half_head;
  const float sign = second ? args.direction : -args.direction;
  await_previous_kernel();
  for (int base = strip.begin(); base < args.rows; base += strip.step()) {
    Packed<Value, kItems> own[kUnroll], partners[kUnroll];
    Packed<float, kItems> cosines[kUnroll], sines[kUnroll];
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      const int row = strip.row(base, u);
      const i64 angle = i64(row % args.length) * args.half_head + feature;
      own[u] = strip.load(args.input, args.columns, row);
      partners[u] = strip.load(turned ? args.input + to_partner : nullptr, args.columns, row);
      cosines[u] = Packed<float, kItems>::load_or_zero(args.cosines + angle, turned);
      sines[u] = Packed<float, kItems>::load_or_zero(args.sines + angle, turned);
    }
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      float values[kItems];
#pragma unroll
      for (int i = 0; i < kItems; ++i)
        values[i] = turned ? fmaf(own[u][i], cosines[u][i], sign * partners[u][i] * sines[u][i]) : own[u][i];
      strip.store(args.output, args.columns, strip.row(base, u), values);
    }
  }
}
