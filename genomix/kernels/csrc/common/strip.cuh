// How the memory-bound kernels cover a row-major matrix: a thread keeps eight columns and walks down the rows.
//
// kLanes threads lie side by side, and blockIdx.x picks their strip of columns. The rest of the block, and
// blockIdx.y, share out the rows, kUnroll to a thread at a time so that enough loads are in flight.
#pragma once
#include "ptx/warp.cuh"

constexpr int kThreads = 256, kItems = 8;

// The mean of kSize neighbouring rows.
template <class T, int kSize> struct Pooled {
  Packed<T, kItems> rows[kSize];

  INLINE float operator[](int i) const {
    float sum = rows[0][i];
#pragma unroll
    for (int j = 1; j < kSize; ++j) sum += rows[j][i];
    return kSize == 1 ? sum : sum * (1.f / kSize);
  }
};

template <int kUnroll> struct Strip {
  static constexpr int kRowsAcross = kThreads / kLanes, kRowsAtOnce = kRowsAcross * kUnroll;
  int rows, column;
  bool inside;

  INLINE Strip(int rows, int columns)
      : rows(rows),
        column((blockIdx.x * kLanes + threadIdx.x % kLanes) * kItems),
        inside(column < columns && (kThreads % kLanes == 0 || threadIdx.x < kRowsAcross * kLanes)) {}

  // The bounds are the same for the whole block, so the loop may synchronise.
  INLINE int begin() const { return blockIdx.y * kRowsAtOnce; }
  INLINE int step() const { return gridDim.y * kRowsAtOnce; }
  INLINE int row(int base, int u) const { return base + u * kRowsAcross + threadIdx.x / kLanes; }
  INLINE bool has(int row) const { return inside && row < rows; }

  template <class T> INLINE Packed<T, kItems> load(const T* matrix, i64 stride, int row) const {
    return Packed<T, kItems>::load_or_zero(matrix + row * stride + column, matrix && has(row));
  }
  template <class T> INLINE void store(T* matrix, i64 stride, int row, const float (&values)[kItems]) const {
    if (matrix && has(row)) Packed<T, kItems>::from(values).store(matrix + row * stride + column);
  }

  // For a matrix with kSize rows to each of the strip's.
  template <int kSize, class T> INLINE Pooled<T, kSize> load_pooled(const T* matrix, i64 stride, int row) const {
    Pooled<T, kSize> pooled;
#pragma unroll
    for (int j = 0; j < kSize; ++j)
      pooled.rows[j] = Packed<T, kItems>::load_or_zero(matrix + (i64(row) * kSize + j) * stride + column, has(row));
    return pooled;
  }
  template <int kSize, class T>
  INLINE void store_repeated(T* matrix, i64 stride, int row, const float (&values)[kItems]) const {
#pragma unroll
    for (int j = 0; j < kSize; ++j)
      if (matrix && has(row)) Packed<T, kItems>::from(values).store(matrix + (i64(row) * kSize + j) * stride + column);
  }

  // Adds up the block's threads that share a column, into row blockIdx.y of `partials`.
  INLINE void store_column_sums(float* partials, i64 stride, float (&sums)[kItems]) const {
    if constexpr (kRowsAcross > 1) {
      __shared__ float exchange[kItems][kThreads];
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kItems; ++i) exchange[i][threadIdx.x] = sums[i];
      __syncthreads();
      if (threadIdx.x >= kLanes) return;
      for (int other = threadIdx.x + kLanes; other < kRowsAcross * kLanes; other += kLanes)
#pragma unroll
        for (int i = 0; i < kItems; ++i) sums[i] += exchange[i][other];
    }
    if (inside) Packed<float, kItems>::from(sums).store(partials + blockIdx.y * stride + column);
  }
};

// Two sums over the kLanes threads of a row, given to all of them. Here kLanes must be a power of two.
INLINE float2 row_sums(float first, float second) {
  constexpr int kWarpLanes = smaller(kLanes, 32);
  float2 sums = {lane_sum<kWarpLanes>(first), lane_sum<kWarpLanes>(second)};
  if constexpr (kLanes > 32) {
    __shared__ float2 exchange[kThreads / 32];
    __syncthreads();
    if (threadIdx.x % 32 == 0) exchange[threadIdx.x / 32] = sums;
    __syncthreads();
    sums = {};
#pragma unroll
    for (int i = 0; i < kLanes / 32; ++i) {
      const float2 part = exchange[threadIdx.x / kLanes * (kLanes / 32) + i];
      sums.x += part.x, sums.y += part.y;
    }
  }
  return sums;
}
