// The two kinds of shared-memory queue between a Hopper kernel's warps.
#pragma once
#include "ptx/hopper.cuh"
#include "ptx/warp.cuh"

// Every Hopper kernel here has two warpgroups on the tensor cores. The warps after them feed them.
constexpr int kMatrixWarps = 8;
INLINE u32 feeder_thread() { return threadIdx.x - 32 * kMatrixWarps; }

// Slots that pass from writing warps to reading warps and back. Each side counts its own turns.
template <int kSlots> struct Ring {
  Barrier full[kSlots], empty[kSlots];

  INLINE void init(int writing_warps, int reading_warps) {
    for (int slot = 0; slot < kSlots; ++slot) full[slot].init(writing_warps), empty[slot].init(reading_warps);
  }
  INLINE int await_empty(u32 turn) { return empty[turn % kSlots].wait(~(turn / kSlots) & 1), turn % kSlots; }
  INLINE void publish(u32 turn) { fence_for_tensor_cores(), full[turn % kSlots].arrive_once_per_warp(); }
  INLINE int await_full(u32 turn) { return full[turn % kSlots].wait(turn / kSlots & 1), turn % kSlots; }
  INLINE void release(u32 turn) { empty[turn % kSlots].arrive_once_per_warp(); }
};

// Packed weights, streamed through both blocks of a cluster at once: each block fetches half of a stage for
// the pair, since L2 cannot feed every block alone. With two queues, each stage is for one warpgroup only.
constexpr int kClusterBlocks = 2;

template <int kStages, int kBytes, int kQueues> struct WeightRing {
  char stages[kStages][kBytes];
  Barrier full[kQueues][kStages], empty[kStages];

  INLINE void init() {
    for (int slot = 0; slot < kStages; ++slot) {
      for (int queue = 0; queue < kQueues; ++queue) full[queue][slot].init(1);
      empty[slot].init(kClusterBlocks * kMatrixWarps / kQueues);
    }
  }

  struct Writer {  // one thread
    WeightRing& ring;
    u32 slot = 0, parity = 1;

    INLINE void push(const char* stage, int queue = 0) {
      const int share = blockIdx.x % kClusterBlocks * (kBytes / kClusterBlocks);
      ring.empty[slot].wait(parity);
      ring.full[queue][slot].arrive_expecting(kBytes);
      multicast(ring.stages[slot] + share, stage + share, kBytes / kClusterBlocks, ring.full[queue][slot], 0b11);
      advance();
    }
    // The peer's last releases may still be on their way, and one that finds its block gone is a fault.
    INLINE void await_releases() {
#pragma unroll 1
      for (int i = 0; i < kStages; ++i) ring.empty[slot].wait(parity), advance();
    }
    INLINE void advance() {
      if (++slot == kStages) slot = 0, parity ^= 1;
    }
  };

  struct Reader {  // a warpgroup
    WeightRing& ring;
    int queue = 0;
    u32 slot = 0, parities = 0;  // a bit a slot, since a queue does not visit every slot on every lap

    INLINE void skip(int count) { slot = (slot + count) % kStages; }
    INLINE int pop() {
      const int taken = slot;
      ring.full[queue][taken].wait(parities >> taken & 1);
      parities ^= 1 << taken, slot = taken + 1 == kStages ? 0 : taken + 1;
      return taken;
    }
    INLINE void release(int taken) {
      if (threadIdx.x % 32 < kClusterBlocks) ring.empty[taken].arrive_in_block(threadIdx.x % 32);
    }
  };
};
