// Copies a (batch, channels, length) tensor between any strides and types, optionally scaled, and fills any
// extra channels of the destination with zeros.
//
// Tile: kChannels channels by 4,096 / kChannels positions, through shared memory so that both sides move along their own fast axis.
//
// Constants: Source, Destination, kAdds, kChannels.
#include "common/scaling.cuh"
#include "ptx/warp.cuh"

struct Strides {
  i64 sample, channel, position;
};

struct Arguments {
  const Source* source;
  Destination* destination;
  const Destination* addend;  // with kAdds; laid out like the destination
  const float* magnitude;
  Strides source_strides, destination_strides;
  int source_channels, channels, length;
};

constexpr int kThreads = 256, kPasses = 16, kPositions = kThreads * kPasses / kChannels;

// A thread's kPasses elements of the tile: one place on the fast axis, evenly spread along the slow one.
template <bool kChannelsLast> struct Column {
  static constexpr int kFast = kChannelsLast ? kChannels : kPositions, kSlowStep = kThreads / kFast;
  i64 first, step;
  int count;

  INLINE Column(const Strides& strides, int sample, int first_channel, int first_position, int channels, int length) {
    const int channel = first_channel + channel_of(0), position = first_position + position_of(0);
    first = sample * strides.sample + channel * strides.channel + position * strides.position;
    step = kSlowStep * (kChannelsLast ? strides.position : strides.channel);
    count = channel < channels && position < length
                ? ceil_div(kChannelsLast ? length - position : channels - channel, kSlowStep)
                : 0;
  }
  INLINE static int slow(int pass) { return threadIdx.x / kFast + kSlowStep * pass; }
  INLINE static int channel_of(int pass) { return kChannelsLast ? threadIdx.x % kFast : slow(pass); }
  INLINE static int position_of(int pass) { return kChannelsLast ? slow(pass) : threadIdx.x % kFast; }
};

template <bool kSourceChannelsLast, bool kDestinationChannelsLast>
INLINE void copy_tile(const Arguments& args, float (&tile)[kChannels][kPositions + 1]) {
  const int channel_tiles = ceil_div(args.channels, kChannels), position_tiles = ceil_div(args.length, kPositions);
  const int channel = blockIdx.x % channel_tiles * kChannels,
            position = blockIdx.x / channel_tiles % position_tiles * kPositions;
  const int sample = blockIdx.x / channel_tiles / position_tiles;
  const Column<kSourceChannelsLast> from(args.source_strides, sample, channel, position, args.source_channels,
                                         args.length);
  const Column<kDestinationChannelsLast> to(args.destination_strides, sample, channel, position, args.channels,
                                            args.length);
  await_previous_kernel();

  Source loaded[kPasses] = {};
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass)
    if (pass < from.count) loaded[pass] = args.source[from.first + pass * from.step];
  Destination addends[kPasses] = {};
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass)
    if (kAdds && pass < to.count) addends[pass] = args.addend[to.first + pass * to.step];
  const float scale = scale_of(args.magnitude);
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass)
    tile[from.channel_of(pass)][from.position_of(pass)] = to_float(loaded[pass]) * scale;
  __syncthreads();
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    const float value = tile[to.channel_of(pass)][to.position_of(pass)];
    if (pass < to.count)
      args.destination[to.first + pass * to.step] =
          from_float<Destination>(kAdds ? value + to_float(addends[pass]) : value);
  }
}

// The layouts are run-time values because at length 1 a view can change which one a tensor seems to have.
extern "C" __global__ void __launch_bounds__(kThreads) genomix_relayout(const __grid_constant__ Arguments args) {
  __shared__ float tile[kChannels][kPositions + 1];
  const bool to_last = args.destination_strides.channel == 1;
  if (args.source_strides.channel == 1)
    to_last ? copy_tile<true, true>(args, tile) : copy_tile<true, false>(args, tile);
  else
    to_last ? copy_tile<false, true>(args, tile) : copy_tile<false, false>(args, tile);
}
