"""Layers on (batch, channels, length) tensors, each with a plain PyTorch path and fused CUDA kernels."""

from genomix.nn._backend import BackendError, FallbackWarning, describe_backend, use_backend
from genomix.nn._conv1d import Conv1d
from genomix.nn._dense_block import DenseBlock
from genomix.nn._gemv_fold import GemvFold
from genomix.nn._separable import DepthwiseSeparableBlock
from genomix.nn._tower import DilatedResidualTower

__all__ = [
    "BackendError",
    "Conv1d",
    "DenseBlock",
    "DepthwiseSeparableBlock",
    "DilatedResidualTower",
    "FallbackWarning",
    "GemvFold",
    "describe_backend",
    "use_backend",
]
