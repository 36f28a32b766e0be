// A length-preserving dilated convolution: output = epilogue(conv(prologue(input))).
// With the norm and GELU as prologue and a residual epilogue it is one whole layer of the tower; with neither
// it is a data gradient or a pointwise product.
//
// Tile: 2 x 64 steps of the walk by kWidth output channels; the input channels go by in chunks of 64. The
// halves lie `half_steps` apart, which for the window norm is whole samples, so they share gamma and beta.
// Warps 0-7: one warpgroup a half, matrix products and epilogue. The last warp streams the weights.
// Those between bring rows in: three that only copy, or six that also normalise and activate.
//
// Constants: Input, Operand, Output, Parameter, InputActivation, OutputActivation, kTaps, kWidth, kOther, kMoments,
// kWindow (moments for each sample and parameters for each element, rather than each row and each channel).
#include "common/epilogue.cuh"
#include "common/walk.cuh"
#include "ptx/wgmma.cuh"
#include "sm90/rings.cuh"
#include "sm90/row_lanes.cuh"

struct Arguments {
  const Input* input;
  const char* weights;
  const float2* input_moments;  // null, with no epsilon, if gamma and beta already include the normalisation
  const Parameter* gamma;
  const Parameter* beta;
  EpilogueArguments epilogue;
  Walk walk;
  float epsilon;
  int input_stride, input_channels;
  Divisor column_tiles;
  int half_steps, units;
  int reverse;  // start where the previous kernel ended, on rows still in L2
};

constexpr bool kPrologue = !kSame<InputActivation, Identity>;
// Adding the residual to the sums spreads its loads over the whole tile. The tensor cores round towards zero as
// they add, which fp32 outputs would notice.
constexpr bool kEarly = kOther == kResidual && sizeof(Output) == 2;
constexpr int kThreads = kPrologue ? 512 : 384, kRowWarps = kPrologue ? 6 : 3, kWeightWarp = kThreads / 32 - 1;
constexpr int kFeederRegisters = kPrologue && sizeof(Output) == 2 ? 80 : 72;
constexpr int kMatrixRegisters = kPrologue ? 256 - kFeederRegisters : 216;
// ptxas refuses one product with more sums than the registers that a thread starts with.
constexpr int kProductWidth = kPrologue && kWidth == 256 ? 128 : kWidth;

using Lanes = RowLanes<kRowWarps>;
constexpr int kHalfRows = 72, kPasses = kHalfRows / Lanes::kPassRows, kHalfBytes = kHalfRows * kRowBytes;
constexpr int kItems = 16 / sizeof(Input), kPieces = 8 / kItems;  // 64 fp32 channels are two 128-byte pieces
constexpr int kStageBytes = kProductWidth * kRowBytes, kProducts = kWidth / kProductWidth;
static_assert(64 + kTaps - 1 <= kHalfRows && (kPrologue || kSame<Input, Operand>));

// The next chunk, on its way to the prologue. A warp reads back only what it copied, so it needs no barriers.
// Without kWindow, gamma and beta are few enough to stay here throughout.
constexpr int kMaxChannels = 2048;
struct RawChunk {
  uint4 rows[kPasses][2][kPieces][32 * kRowWarps];
  Parameter affine[2][kWindow ? kHalfRows * kRowElements : kMaxChannels];  // gamma, then beta
};
constexpr int kSlots = !kPrologue ? 5 : sizeof(RawChunk) > 48 * 1024 ? 2 : 3;
constexpr int kRowMemory = kSlots * 2 * kHalfBytes + (kPrologue ? sizeof(RawChunk) : 0);
constexpr int kRoom = smaller(12, (kSharedBytes - 1024 - kMatrixWarps * kWidth * 4 - kRowMemory) / kStageBytes);
// When a chunk goes exactly once round the ring, ptxas hoists every stage's descriptor and spills.
constexpr int kStages = kPrologue && kRoom == kTaps * kProducts ? kRoom - 1 : kRoom;

using Weights = WeightRing<kStages, kStageBytes, 1>;
struct Shared {
  union {
    alignas(1024) char rows[kSlots][2][kHalfBytes];
    char row_memory[kRowMemory];  // the raw chunk follows the slots
  };
  alignas(1024) Weights weights;
  WarpTable<float, kWidth> biases[kMatrixWarps];
  Ring<kSlots> ring;
};

// A cluster's unit of work is two row tiles, one a block, under the same weights.
struct Tile {
  int step, column;
  INLINE Tile(const Arguments& args, int unit) {
    if (args.reverse) unit = args.units - 1 - unit;
    column = remainder_of(unit, args.column_tiles);
    step = (quotient(unit, args.column_tiles) * kClusterBlocks + blockIdx.x % kClusterBlocks) * 64;
  }
};
INLINE int first_unit() { return blockIdx.x / kClusterBlocks; }
INLINE int unit_stride() { return gridDim.x / kClusterBlocks; }
INLINE int chunk_count(const Arguments& args) { return ceil_div(args.input_channels, kRowElements); }

INLINE Place look_up(const Arguments& args, int unit, int half) {
  const int row = Lanes::row_to_look_up();
  const bool needed = unit < args.units && row < 64 + kTaps - 1;
  return locate(args.walk, needed ? Tile(args, unit).step + half * args.half_steps + row - kTaps / 2 : -1);
}

// The chunk to copy next. Past the last one, its rows are all padding.
struct CopyCursor {
  const Arguments& args;
  int unit = first_unit(), chunk = 0;
  Place places[2] = {look_up(args, unit, 0), look_up(args, unit, 1)};

  INLINE RowSource<kPieces> source() const {
    return {args.input, args.input_stride, args.input_channels, chunk * kRowElements};
  }
  INLINE void advance() {
    if (++chunk < chunk_count(args)) return;
    chunk = 0, unit += unit_stride(), places[0] = look_up(args, unit, 0), places[1] = look_up(args, unit, 1);
  }
};

INLINE void feed_plain_rows(const Arguments& args, Shared& shared) {
  constexpr int kCopiesAhead = 3;
  const int turns = ceil_div(args.units - first_unit(), unit_stride()) * chunk_count(args);
  CopyCursor cursor{args};
#pragma unroll 1
  for (int turn = 0; turn < turns + kCopiesAhead; ++turn) {
    if (turn >= kCopiesAhead) await_copies<kCopiesAhead - 1>(), shared.ring.publish(turn - kCopiesAhead);
    if (turn < turns) {
      const auto source = cursor.source();
      auto& slot = shared.rows[shared.ring.await_empty(turn)];
#pragma unroll
      for (int i = 0; i < 2 * kPasses; ++i)
        source.copy(Lanes::of_pass(cursor.places[i % 2].row, i / 2), slot[i % 2] + Lanes::own_offset(i / 2), 0);
      cursor.advance();
    }
    commit_copies();
  }
}

// L1 answers in order, so a plain load would wait for every copy ahead of it to come back from DRAM. Gamma and beta
// are therefore held in shared memory or copied along with the rows, a chunk ahead, and moments are loaded a chunk before their tile.
struct RowActivator {
  const Arguments& args;
  RawChunk& raw;
  CopyCursor next{args};
  float2 moments[2] = {{0.f, 1.f}, {0.f, 1.f}};

  INLINE static int own_channel(int piece) { return 32 * piece + threadIdx.x % 8 * kItems; }
  INLINE const Parameter* parameters(int which) const { return which ? args.beta : args.gamma; }

  INLINE void copy(const RowSource<kPieces>& source, int pass) {
#pragma unroll
    for (int half = 0; half < 2; ++half)
      source.copy(Lanes::of_pass(next.places[half].row, pass), (char*)&raw.rows[pass][half][0][feeder_thread()],
                  sizeof(raw.rows[0][0][0]));
#pragma unroll
    for (int which = 0; which < 2 && kWindow; ++which) {
      const RowSource<sizeof(Parameter) / 2> affine(parameters(which), args.input_channels, args.input_channels,
                                                    next.chunk * kRowElements);
      char* const row = (char*)&raw.affine[which][Lanes::own_row(pass) * kRowElements];
      affine.copy(Lanes::of_pass(next.places[0].position, pass), row + threadIdx.x % 8 * 16, kRowBytes);
    }
    commit_copies();
  }

  INLINE void fetch_moments() {
#pragma unroll
    for (int half = 0; half < 2 && args.input_moments; ++half)
      moments[half] = args.input_moments[kWindow ? next.places[half].sample : max(next.places[half].row, 0)];
  }

  INLINE void load_whole_affine() {
    for (int channel = 8 * feeder_thread(); channel < chunk_count(args) * kRowElements; channel += 8 * 32 * kRowWarps)
      for (int which = 0; which < 2; ++which)
        Packed<Parameter, 8>::load_or_zero(parameters(which) + channel, channel < args.input_channels)
            .store(raw.affine[which] + channel);
    asm volatile("bar.sync 1, %0;" ::"n"(32 * kRowWarps) : "memory");
  }

  INLINE void run(Shared& shared) {
    constexpr float kInputScale = InputActivation::kInputScale;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) copy(next.source(), pass);
    fetch_moments();
    if constexpr (!kWindow) load_whole_affine();
    float scales[2], shifts[2];  // of the row that this lane looks up; a zero scale marks padding
#pragma unroll 1
    for (u32 turn = 0; next.unit < args.units; ++turn) {
#pragma unroll
      for (int half = 0; half < 2 && next.chunk == 0; ++half) {
        scales[half] = next.places[half].row < 0 ? 0.f : kInputScale * rsqrtf(moments[half].y + args.epsilon);
        shifts[half] = -moments[half].x * scales[half];
      }
      const int chunk = next.chunk;
      next.advance();
      if (next.chunk == 0) fetch_moments();
      const auto source = next.source();
      auto& slot = shared.rows[shared.ring.await_empty(turn)];
      Packed<Parameter, kItems> affine[2][kPieces];
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        await_copies<kPasses - 1>();
        __syncwarp();
#pragma unroll
        for (int i = 0; i < 2 * kPieces && (kWindow || pass == 0); ++i)
          affine[i % 2][i / 2] = affine[0][0].load(
              raw.affine[i % 2] + (kWindow ? Lanes::own_row(pass) : chunk) * kRowElements + own_channel(i / 2));
        Packed<Input, kItems> inputs[2][kPieces];
#pragma unroll
        for (int i = 0; i < 2 * kPieces; ++i)
          inputs[i % 2][i / 2] = inputs[0][0].load(&raw.rows[pass][i % 2][i / 2][feeder_thread()]);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const float scale = Lanes::of_pass(scales[half], pass), shift = Lanes::of_pass(shifts[half], pass);
#pragma unroll
          for (int piece = 0; piece < kPieces; ++piece) {
            float values[kItems];
#pragma unroll
            for (int i = 0; i < kItems; ++i)
              values[i] = InputActivation::rescaled(fmaf(fmaf(inputs[half][piece][i], scale, shift),
                                                         affine[0][piece][i], kInputScale * affine[1][piece][i]));
            auto operand = Packed<Operand, kItems>::from(values);
            if (scale == 0.f) operand = {};
            const int byte = 2 * own_channel(piece);
            operand.store(slot[half] + Lanes::own_offset(pass, byte / 16) + byte % 16);
          }
        }
        __syncwarp();
        copy(source, pass);
      }
      shared.ring.publish(turn);
    }
    await_copies<0>();
  }
};

INLINE void feed_weights(const Arguments& args, Shared& shared) {
  Weights::Writer writer{shared.weights};
  const int stages = chunk_count(args) * kTaps * kProducts;
  for (int unit = first_unit(); unit < args.units; unit += unit_stride()) {
    const char* column = args.weights + i64(Tile(args, unit).column) * stages * kStageBytes;
    for (int stage = 0; stage < stages; ++stage) writer.push(column + stage * kStageBytes);
  }
  writer.await_releases();
}

INLINE void multiply(const Arguments& args, Shared& shared, int warp) {
  const int half = warp / 4, lane = threadIdx.x % 32, chunks = chunk_count(args);
  Weights::Reader weights{shared.weights};
  u32 turn = 0;
  for (int unit = first_unit(); unit < args.units; unit += unit_stride()) {
    float sums[kWidth / 2];
    int held = 0;
    auto multiply_chunk = [&](bool continues) {
      const Descriptor left(shared.rows[shared.ring.await_full(turn)][half]);
#pragma unroll
      for (int i = 0; i < kTaps * kProducts; ++i) {
        const int tap = i / kProducts, stage = weights.pop();
        const Descriptor right(shared.weights.stages[stage]);
        auto& part = (float (&)[kProductWidth / 2]) sums[i % kProducts * kProductWidth / 2];
        begin_products();
#pragma unroll
        for (int k = 0; k < 4; ++k)
          product(Operand{}, part, left + (tap * kRowBytes + 32 * k), right + 32 * k, continues | tap | k);
        commit_products();
        await_products<1>();
        if (continues || i) weights.release(held);
        if (continues && !i) shared.ring.release(turn - 1);
        held = stage;
      }
      ++turn;
    };
    // With the first chunk apart, ptxas sees that the sums die in the epilogue, and reuses their registers.
    multiply_chunk(false);
    const Tile tile(args, unit);
    const int first_channel = tile.column * kWidth, step = tile.step + warp % 4 * 16 + lane % 16;
    const int row = locate(args.walk, step < args.half_steps ? step + half * args.half_steps : -1).row;
    shared.biases[warp].fetch(args.epilogue.bias + first_channel);
    auto finish_products = [&] { await_products<0>(), pin(sums); };
    constexpr float kGain = InputActivation::kOutputScale;
    auto finish_tile = [&](auto& epilogue) {
      finish_products();
      weights.release(held), shared.ring.release(turn - 1);
      if constexpr (kEarly) epilogue.add_early(sums, epilogue.kEarlyParts - 1, kGain);
      epilogue.finish(sums, shared.biases[warp].landed(), kGain);
    };
    using Finisher = Epilogue<Output, kWidth, OutputActivation, kEarly ? kEarlyResidual : kOther, kMoments>;
    const int upper_row = from_lane(row, lane / 4), lower_row = from_lane(row, lane / 4 + 8);
    if constexpr (kEarly) {
      Finisher epilogue(args.epilogue, upper_row, lower_row, first_channel);
#pragma unroll
      for (int chunk = 1; chunk < Finisher::kEarlyParts; ++chunk) {
        if (chunk < chunks) multiply_chunk(true);
        finish_products();  // the other warpgroup keeps the tensor cores busy meanwhile
        epilogue.add_early(sums, chunk - 1, kGain);
      }
#pragma unroll 1
      for (int chunk = Finisher::kEarlyParts; chunk < chunks; ++chunk) multiply_chunk(true);
      finish_tile(epilogue);
    } else {
#pragma unroll 1
      for (int chunk = 1; chunk < chunks; ++chunk) {
        // Any more or any earlier, and the tiles of all blocks would crowd each other out of L2.
        if (kOther != kNoOther && chunk + 1 == chunks && row >= 0 && lane < 16)
          prefetch_to_l2((const Output*)args.epilogue.other + i64(row) * args.epilogue.other_stride + first_channel,
                         min(min(kWidth, args.epilogue.channels - first_channel) * int(sizeof(Output)), 512));
        multiply_chunk(true);
      }
      Finisher epilogue(args.epilogue, upper_row, lower_row, first_channel);
      finish_tile(epilogue);
    }
  }
}

extern "C" __global__ void __cluster_dims__(kClusterBlocks, 1, 1) __launch_bounds__(kThreads, 1)
    genomix_sm90_conv(const __grid_constant__ Arguments args) {
  Shared& shared = dynamic_shared<Shared>();
  if (threadIdx.x == 0) shared.ring.init(kRowWarps, kMatrixWarps), shared.weights.init();
  sync_cluster();
  await_previous_kernel();
  const int warp = warp_index();
  if (warp < kMatrixWarps) {
    grow_registers<kMatrixRegisters>();
    multiply(args, shared, warp);
  } else {
    shrink_registers<kFeederRegisters>();
    if (warp < kMatrixWarps + kRowWarps) {
      if constexpr (kPrologue)
        RowActivator{args, *(RawChunk*)(shared.row_memory + sizeof(shared.rows))}.run(shared);
      else
        feed_plain_rows(args, shared);
    } else if (threadIdx.x == 32 * kWeightWarp)
      feed_weights(args, shared);
  }
  sync_cluster();
}
