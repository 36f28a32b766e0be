// The whole separable block, output = x + project_back(gelu(depthwise(pointwise(x)))), with the expanded
// tensor kept in registers and shared memory.
//
// Tile: 128 steps of the walk (136 with the halo) by all channels; the expanded channels go by in chunks of
// 64. Warps 0-7: two warpgroups take turns, so that one is on the tensor cores while the other filters. In
// turn t a warpgroup projects chunks t - 3 and t - 2 onto its half of the output channels, expands chunk t,
// then filters and activates it for both. Warps 8-10 copy the window in. Warp 11 streams the weights.
//
// Constants: Operand, Output, kTaps, kWidth, kOther.
#include "common/epilogue.cuh"
#include "sm90/transposed_tile.cuh"

struct Arguments {
  const Operand* input;
  const char* pointwise_weights;
  const char* projection_weights;
  const float* input_magnitude;
  const float* pointwise_magnitude;
  const FoldedFilter* filters;
  EpilogueArguments epilogue;  // its input is the hidden tensor
  Walk walk;
  int chunks, tiles;
};

constexpr int kSteps = 4 * kRun, kHalo = 8, kHiddenSlots = 3, kHiddenBlockBytes = 64 * kRowBytes;
using InputWindow = Window<kSteps + kHalo, kWidth>;
constexpr int kStageBytes = kWidth / 2 * kRowBytes;
constexpr int kWindows = kWidth == 256 ? 1 : 2, kStages = kWidth == 256 ? 6 : 12;
static_assert(kTaps - 1 <= kHalo);

using Weights = WeightRing<kStages, kStageBytes, 2>;
struct Shared {
  InputWindow windows[kWindows];
  // A row is one expanded channel. Column m of block b is step 32 * (m / 16) + 16 * b + m % 16, an order
  // that the filtering threads can store without bank conflicts.
  alignas(1024) char hidden[kHiddenSlots][2][kHiddenBlockBytes];
  alignas(1024) Weights weights;
  WarpTable<FoldedFilter, 16> filters[kMatrixWarps];
  WarpTable<float, kWidth / 2> biases[kMatrixWarps];
  Ring<kWindows> window_ring;
  Ring<kHiddenSlots> hidden_ring;
};

INLINE int first_projected(int turn) { return max(turn - 3, 0); }
INLINE int end_projected(const Arguments& args, int turn) { return min(max(turn - 1, 0), args.chunks); }
INLINE int turn_count(const Arguments& args) { return args.chunks + 3; }
INLINE int stages_in(const Arguments& args, int turn) {
  return end_projected(args, turn) - first_projected(turn) + (turn < args.chunks ? 2 : 0);
}

INLINE void feed_window(const Arguments& args, Shared& shared) {
  u32 round = 0;
  for (int tile = blockIdx.x; tile < args.tiles; tile += gridDim.x, ++round) {
    const InputWindow::Rows rows(args.walk, tile * kSteps - kTaps / 2);
    if (round && kWindows == 1) rows.prefetch(args.input, args.epilogue.channels);
    shared.windows[shared.window_ring.await_empty(round)].copy(rows, args.input, args.epilogue.channels);
    commit_copies();
    // A residual that is not the operand itself has not been read yet.
    if constexpr (kOther == kResidual && !kSame<Output, Operand>)
      rows.prefetch((const Output*)args.epilogue.other, args.epilogue.channels);
    await_copies<0>();
    shared.window_ring.publish(round);
  }
}

INLINE void feed_weights(const Arguments& args, Shared& shared) {
  Weights::Writer writer{shared.weights};
  for (int tile = blockIdx.x; tile < args.tiles; tile += gridDim.x)
    for (int turn = 0; turn < turn_count(args); ++turn) {
      const int group = turn % 2;
      for (int chunk = first_projected(turn); chunk < end_projected(args, turn); ++chunk)
        writer.push(args.projection_weights + (group * args.chunks + chunk) * kStageBytes, group);
      for (int half = 0; half < 2 && turn < args.chunks; ++half)
        writer.push(args.pointwise_weights + (2 * turn + half) * kStageBytes, group);
    }
  writer.await_releases();
}

using Expanded = float[(kSteps + kHalo) / 2];
constexpr bool kScaled = kSame<Output, float> && kSame<Operand, f16>;

INLINE float expansion_unscale(const Arguments& args) {
  return kScaled ? unscale_of(args.input_magnitude) * unscale_of(args.pointwise_magnitude) : 1.f;
}

INLINE void pad_gaps(const Arguments& args, Expanded& expanded, int first_step, const FoldedFilter* filters) {
  first_step = computed_here(first_step);
  const u32 present = present_steps(args.walk, first_step);
  const u32 past_runs =
      __ballot_sync(~0u, locate(args.walk, first_step + kSteps + threadIdx.x % 32).row >= 0) >> threadIdx.x % 4 * 2;
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const float padding = -filters[8 * h].pointwise_bias * __frcp_rn(expansion_unscale(args));
#pragma unroll
    for (int j = 0; j < kRun + 2; ++j)
      if (!((j < kRun ? present : past_runs) >> j % kRun & 1)) run_item(expanded, h, j) = padding;
  }
}

// Filters and activates this thread's run of one channel.
INLINE void filter_run(const Arguments& args, Expanded& expanded, int h, const FoldedFilter filter,
                       char (&hidden)[2][kHiddenBlockBytes]) {
  const float hidden_scale = kScaled ? scale_of(args.epilogue.input_magnitude) : 1.f;
  const u32 thread = computed_here(threadIdx.x), quad_lane = thread % 4,
            row = thread % 128 / 32 * 16 + thread % 32 / 4 + 8 * h;
  float inputs[kRun + kTaps - 1], taps[kTaps];
#pragma unroll
  for (int j = 0; j < kRun; ++j) inputs[j] = run_item(expanded, h, j);
#pragma unroll
  for (int k = 0; k < kTaps; ++k) taps[k] = filter.taps[k] * (Gelu::kInputScale * expansion_unscale(args));
  const float bias = Gelu::kInputScale * filter.bias;
#pragma unroll
  for (int piece = 0; piece < 4; ++piece) {
    if (piece == 2) {
#pragma unroll
      for (int j = 0; j < kTaps - 1; ++j) {
        const float next_run = from_next_run(inputs[j]),
                    past_runs = from_quad_lane(run_item(expanded, h, kRun + j % 2), j / 2);
        inputs[kRun + j] = quad_lane == 3 ? past_runs : next_run;
      }
    }
    float values[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float filtered = bias;
#pragma unroll
      for (int k = 0; k < kTaps; ++k) filtered = fmaf(taps[k], inputs[8 * piece + i + k], filtered);
      values[i] = Gelu::rescaled(filtered) * hidden_scale;
    }
    Packed<Operand, 8>::from(values).store(hidden[piece / 2] + swizzled(row, 2 * quad_lane + piece % 2));
  }
}

// One warpgroup's turns.
struct Worker {
  const Arguments& args;
  Shared& shared;
  int warp;
  Weights::Reader weights{shared.weights, warp / 4};
  u32 round = 0;
  int held_stage = -1, held_chunk = -1;
  float sums[2][kWidth / 4];

  INLINE u32 hidden_turn(int chunk) const { return round * args.chunks + chunk; }

  // Lets go of what the finished products read, and notes what the running ones do.
  INLINE void hold(int stage, int chunk) {
    if (held_stage >= 0) weights.release(held_stage);
    if (held_chunk >= 0) shared.hidden_ring.release(hidden_turn(held_chunk));
    held_stage = stage, held_chunk = chunk;
  }

  INLINE void project(int turn) {
    if (turn) weights.skip(stages_in(args, turn - 1));
#pragma unroll 1
    for (int chunk = first_projected(turn); chunk < end_projected(args, turn); ++chunk) {
      const Descriptor left(shared.hidden[shared.hidden_ring.await_full(hidden_turn(chunk))]);
      const int stage = weights.pop();
      const Descriptor right(shared.weights.stages[stage]);
      begin_products();
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int k = i / 2, block = i % 2;
        product<true>(Operand{}, sums[block], left + (block * kHiddenBlockBytes + 16 * k * kRowBytes), right + 32 * k,
                      chunk | k);
      }
      commit_products();
      await_products<1>();
      hold(stage, chunk);
    }
  }

  INLINE void expand_and_filter(int chunk, int first_step) {
    Expanded expanded;
    const InputWindow& window = shared.windows[shared.window_ring.await_full(round)];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int stage = weights.pop();
      window.multiply_half<Operand>(expanded, shared.weights.stages[stage], half);
      await_products<1>();
      hold(stage, -1);
    }
    const FoldedFilter* filters = shared.filters[warp].landed() + threadIdx.x % 32 / 4;
    auto& hidden = shared.hidden[shared.hidden_ring.await_empty(hidden_turn(chunk))];
    const bool has_gaps = !unbroken(args.walk, first_step, kSteps + kHalo);
    await_products<0>();
    pin(expanded);
    hold(-1, -1);
    if (chunk + 2 >= args.chunks) shared.window_ring.release(round);
    if (has_gaps) pad_gaps(args, expanded, first_step, filters);
#pragma unroll
    for (int h = 0; h < 2; ++h) filter_run(args, expanded, h, filters[8 * h], hidden);
    shared.hidden_ring.publish(hidden_turn(chunk));
  }

  INLINE void run() {
    const int group = warp / 4, lane = threadIdx.x % 32, first_channel = group * kWidth / 2;
    shared.biases[warp].fetch(args.epilogue.bias + first_channel);
    for (int tile = blockIdx.x; tile < args.tiles; tile += gridDim.x, ++round) {
      int turn = group;
#pragma unroll 1
      for (; turn < args.chunks; turn += 2) {
        shared.filters[warp].fetch(args.filters + turn * 64 + warp % 4 * 16);
        project(turn);
        expand_and_filter(turn, tile * kSteps - kTaps / 2);
      }
      const int row = locate(args.walk, tile * kSteps + warp % 4 * 32 + lane).row;
      using Half = Epilogue<Output, kWidth / 2, Identity, kOther, false>;
      Half upper(args.epilogue, from_lane(row, lane / 4), from_lane(row, lane / 4 + 8), first_channel);
      Half lower(args.epilogue, from_lane(row, lane / 4 + 16), from_lane(row, lane / 4 + 24), first_channel);
#pragma unroll 1
      for (; turn < turn_count(args); turn += 2) {
        project(turn);
        await_products<0>();
        hold(-1, -1);
      }
      if (turn == turn_count(args)) weights.skip(stages_in(args, turn - 1));
      await_products<0>();
      pin(sums[0]), pin(sums[1]);
      const float* biases = shared.biases[warp].landed();
      upper.finish(sums[0], biases, Gelu::kOutputScale), lower.finish(sums[1], biases, Gelu::kOutputScale);
    }
  }
};

extern "C" __global__ void __cluster_dims__(kClusterBlocks, 1, 1) __launch_bounds__(kThreads, 1)
    genomix_sm90_separable(const __grid_constant__ Arguments args) {
  Shared& shared = dynamic_shared<Shared>();
  if (threadIdx.x == 0) {
    shared.window_ring.init(kRowWarps, kMatrixWarps), shared.hidden_ring.init(kMatrixWarps / 2, kMatrixWarps);
    shared.weights.init();
  }
  sync_cluster();
  await_previous_kernel();
  const int warp = warp_index();
  if (warp < kMatrixWarps) {
    grow_registers<232>();
    Worker{args, shared, warp}.run();
  } else {
    shrink_registers<40>();
    if (warp != kWeightWarp)
      feed_window(args, shared);
    else if (threadIdx.x % 32 == 0)
      feed_weights(args, shared);
  }
  sync_cluster();
}
