// The middle of the separable block's backward. From x and the output's gradient it recomputes the expansion,
// and writes the expansion's gradient and, for the parameters' gradients, the hidden tensor and each block's
// sums for the depthwise filter. Plain products finish the job.
//
// Tile: a window of 128 steps, of which the middle 112 are owned; the expanded channels go by in chunks of
// 64. Warps 0-7: two warpgroups take alternate chunks. The weights' rows are ordered so that a thread has
// two neighbouring channels. Warps 8-10 copy both windows in. Warp 11 streams the weights.
//
// Constants: Operand, kTaps, kWidth, kParameterGradients.
#include "sm90/transposed_tile.cuh"

struct Arguments {
  const Operand* input;
  const Operand* output_gradient;
  const char* pointwise_weights;
  const char* projection_weights;  // transposed
  Operand* hidden;
  Operand* expanded_gradient;
  float* partials;  // (block, each tap and then the bias, expanded channel)
  const FoldedFilter* filters;
  Walk walk;  // with gaps of kTaps - 1, so that no step sees two samples
  int channels, expanded_channels, chunks, tiles;
};

constexpr int kSteps = 4 * kRun, kHalo = 8, kOwned = kSteps - 2 * kHalo, kReach = kTaps / 2;
using InputWindow = Window<kSteps, kWidth>;
constexpr int kStageBytes = kWidth / 2 * kRowBytes;
constexpr int kWindows = kWidth == 256 ? 1 : 2, kStages = kWidth == 256 ? 5 : 10;
static_assert(2 * kReach <= kHalo);

using Weights = WeightRing<kStages, kStageBytes, 2>;
struct Shared {
  InputWindow input[kWindows], output_gradient[kWindows];
  alignas(1024) Weights weights;
  WarpTable<FoldedFilter, 16> filters[kMatrixWarps];
  Ring<kWindows> window_ring;
};

INLINE void feed_windows(const Arguments& args, Shared& shared) {
  u32 round = 0;
  for (int tile = blockIdx.x; tile < args.tiles; tile += gridDim.x, ++round) {
    const InputWindow::Rows rows(args.walk, tile * kOwned - kHalo);
    if (round && kWindows == 1)
      rows.prefetch(args.input, args.channels), rows.prefetch(args.output_gradient, args.channels);
    const int slot = shared.window_ring.await_empty(round);
    shared.input[slot].copy(rows, args.input, args.channels);
    shared.output_gradient[slot].copy(rows, args.output_gradient, args.channels);
    commit_copies();
    await_copies<0>();
    shared.window_ring.publish(round);
  }
}

INLINE void feed_weights(const Arguments& args, Shared& shared) {
  Weights::Writer writer{shared.weights};
  for (int tile = blockIdx.x; tile < args.tiles; tile += gridDim.x)
    for (int chunk = 0; chunk < args.chunks; ++chunk)
      for (int i = 0; i < 4; ++i)
        writer.push((i < 2 ? args.pointwise_weights : args.projection_weights) + (2 * chunk + i % 2) * kStageBytes,
                    chunk % 2);
  writer.await_releases();
}

// A run with kReach steps from each neighbour. The window's ends have none, which spoils only its halo.
INLINE void widen(float (&wide)[kRun + 2 * kReach], float (&sums)[kSteps / 2], int h) {
#pragma unroll
  for (int j = 0; j < kRun; ++j) wide[kReach + j] = run_item(sums, h, j);
#pragma unroll
  for (int j = 0; j < kReach; ++j) {
    wide[j] = from_previous_run(wide[kRun + j]);
    wide[kRun + kReach + j] = from_next_run(wide[kReach + j]);
  }
}

// Stores a pair of channels for each step of a run; the steps that are stored are consecutive rows.
struct RunWriter {
  Operand* origin;
  u32 stored;
  int stride, offset = 0;

  template <int kCount> INLINE void write(int first, const float (&pairs)[kCount][2]) {
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      const bool wanted = stored >> first + j & 1;
      Packed<Operand, 2>::from(pairs[j]).store_if(wanted, origin + offset);
      if (wanted) offset += stride;
    }
  }
};

// Adds a quad's sums for two channels to the block's partials. Each address has one thread, whose additions
// arrive in order, so the totals are repeatable.
INLINE void add_to_partials(const Arguments& args, float (&sums)[2][kTaps + 1], int channel, bool first) {
  const int h = threadIdx.x % 2;
  float* const partials = args.partials + blockIdx.x * (kTaps + 1) * args.expanded_channels + channel + h;
  float totals[kTaps + 1];
#pragma unroll
  for (int k = 0; k <= kTaps; ++k)
    totals[k] = (h ? sums[1][k] : sums[0][k]) + __shfl_xor_sync(~0u, h ? sums[0][k] : sums[1][k], 1);
#pragma unroll
  for (int k = 0; k <= kTaps; ++k) totals[k] += __shfl_xor_sync(~0u, totals[k], 2);
  if (channel >= args.expanded_channels || threadIdx.x % 4 > 1) return;
  if (first) {
#pragma unroll
    for (int k = 0; k <= kTaps; ++k) partials[k * args.expanded_channels] = totals[k];
  } else {
#pragma unroll
    for (int k = 0; k <= kTaps; ++k)
      asm volatile("red.global.add.f32 [%0], %1;" ::"l"(partials + k * args.expanded_channels), "f"(totals[k])
                   : "memory");
  }
}

// kBatch steps of both channels, filtered from `first` on. Taps go round the outside, so that neighbouring
// instructions do not wait for each other.
constexpr int kBatch = 4;
template <bool kReversed>
INLINE void add_filtered(float (&sums)[kBatch][2], const FoldedFilter (&filters)[2],
                         const float (&wide)[2][kRun + 2 * kReach], int first) {
#pragma unroll
  for (int i = 0; i < kTaps * 2 * kBatch; ++i) {
    const int k = i / (2 * kBatch), h = i / kBatch % 2, j = i % kBatch;
    sums[j][h] = fmaf(filters[h].taps[kReversed ? kTaps - 1 - k : k], wide[h][first + j + k], sums[j][h]);
  }
}

INLINE void compute(const Arguments& args, Shared& shared, int warp) {
  const int group = warp / 4, quad_lane = threadIdx.x % 4, expanded_channels = args.expanded_channels;
  const u32 owned = quad_lane == 0 ? ~0u << kHalo : quad_lane == 3 ? ~0u >> kHalo : ~0u;
  Weights::Reader weights{shared.weights, group};
  u32 round = 0;
  for (int tile = blockIdx.x; tile < args.tiles; tile += gridDim.x, ++round) {
    const int first_step = tile * kOwned - kHalo;
    const u32 present = present_steps(args.walk, first_step), stored = present & owned;
    const bool has_gaps = !unbroken(args.walk, first_step, kSteps);
    const i64 first_row = locate(args.walk, first_step + quad_lane * kRun + __ffs(stored) - 1).row;
#pragma unroll 1
    for (int chunk = 0; chunk < args.chunks; ++chunk) {
      if (chunk % 2 != group) {
        weights.skip(4);
        continue;
      }
      float expanded[kSteps / 2], gradient[kSteps / 2];
      shared.filters[warp].fetch(args.filters + chunk * 64 + warp % 4 * 16);
      const int slot = shared.window_ring.await_full(round);
      int held = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int stage = weights.pop();
        if (i < 2)
          shared.input[slot].multiply_half<Operand>(expanded, shared.weights.stages[stage], i);
        else
          shared.output_gradient[slot].multiply_half<Operand>(gradient, shared.weights.stages[stage], i - 2);
        await_products<1>();
        if (i) weights.release(held);
        held = stage;
      }
      const int channel = chunk * 64 + warp % 4 * 16 + threadIdx.x % 32 / 4 * 2;
      const bool inside = channel < expanded_channels;
      const FoldedFilter* own_filters = shared.filters[warp].landed() + channel % 16;
      const FoldedFilter filters[2] = {own_filters[0], own_filters[1]};
      await_products<0>();
      pin(expanded), pin(gradient);
      weights.release(held);
      if (chunk + 2 >= args.chunks) shared.window_ring.release(round);

      if (has_gaps) {
        const u32 gaps = ~computed_here(present);
#pragma unroll
        for (int i = 0; i < 2 * kRun; ++i)
          if (gaps >> i / 2 & 1) run_item(expanded, i % 2, i / 2) = -filters[i % 2].pointwise_bias;
      }
      float wide[2][kRun + 2 * kReach], filter_sums[2][kTaps + 1] = {};  // the taps', then the bias's
      widen(wide[0], expanded, 0), widen(wide[1], expanded, 1);
      const i64 first_item = first_row * expanded_channels + channel;
      RunWriter hidden{computed_here(args.hidden + first_item), computed_here(inside ? stored : 0), expanded_channels};
#pragma unroll
      for (int first = 0; first < kRun; first += kBatch) {
        float values[kBatch][2], counted[kBatch][2];
#pragma unroll
        for (int i = 0; i < 2 * kBatch; ++i) values[i / 2][i % 2] = filters[i % 2].bias;
        add_filtered<false>(values, filters, wide, first);
#pragma unroll
        for (int i = 0; i < 2 * kBatch; ++i) {
          const int j = i / 2, h = i % 2, step = first + j;
          const float slope = run_item(gradient, h, step) *= Gelu::slope(values[j][h]);
          counted[j][h] = (step >= kHalo || quad_lane != 0) && (step < kRun - kHalo || quad_lane != 3) ? slope : 0.f;
          values[j][h] = Gelu::value(values[j][h]);
        }
        if constexpr (kParameterGradients) {
#pragma unroll
          for (int i = 0; i < 2 * kBatch * (kTaps + 1); ++i) {
            const int k = i % (kTaps + 1), h = i / (kTaps + 1) % 2, j = i / (2 * (kTaps + 1));
            filter_sums[h][k] = k < kTaps ? fmaf(counted[j][h], wide[h][first + j + k % kTaps], filter_sums[h][k])
                                          : filter_sums[h][k] + counted[j][h];
          }
          hidden.write(first, values);
        }
      }
      if constexpr (kParameterGradients) {
#pragma unroll
        for (int i = 0; i < 2 * kTaps; ++i)
          filter_sums[i % 2][i / 2] =
              fmaf(filter_sums[i % 2][kTaps], filters[i % 2].pointwise_bias, filter_sums[i % 2][i / 2]);
        add_to_partials(args, filter_sums, channel, round == 0);
      }

      widen(wide[0], gradient, 0), widen(wide[1], gradient, 1);
      RunWriter expanded_gradient{computed_here(args.expanded_gradient + first_item),
                                  computed_here(inside ? stored : 0), expanded_channels};
#pragma unroll
      for (int first = 0; first < kRun; first += kBatch) {
        float values[kBatch][2] = {};
        add_filtered<true>(values, filters, wide, first);
        expanded_gradient.write(first, values);
      }
    }
  }
}

extern "C" __global__ void __cluster_dims__(kClusterBlocks, 1, 1) __launch_bounds__(kThreads, 1)
    genomix_sm90_separable_backward(const __grid_constant__ Arguments args) {
  Shared& shared = dynamic_shared<Shared>();
  if (threadIdx.x == 0) shared.window_ring.init(kRowWarps, kMatrixWarps), shared.weights.init();
  sync_cluster();
  await_previous_kernel();
  const int warp = warp_index();
  if (warp < kMatrixWarps) {
    grow_registers<232>();
    compute(args, shared, warp);
  } else {
    shrink_registers<40>();
    if (warp != kWeightWarp)
      feed_windows(args, shared);
    else if (threadIdx.x % 32 == 0)
      feed_weights(args, shared);
  }
  sync_cluster();
}
