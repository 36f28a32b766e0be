"""The convolutional stages of the backbone.

Each takes and returns (batch, channels, length) with channels last in strides, and says how local it is:
output position `i` depends on input positions `[(i - reach) * stride, (i + reach + 1) * stride)`.
"""

from torch import Tensor, nn

from genomix.nn import Conv1d, DepthwiseSeparableBlock, DilatedResidualTower
from genomix.nn._norms import PooledBatchNorm


class Stem(nn.Module):
    """Motif detectors: a wide convolution over the bases, an optional norm, and GELU."""

    def __init__(self, width: int, kernel_size: int, norm: bool) -> None:
        super().__init__()
        self.stride, self.reach = 1, kernel_size // 2
        self.conv = Conv1d(4, width, kernel_size, padding=self.reach, activation=None if norm else "gelu")
        self.norm = PooledBatchNorm(width, gelu=True) if norm else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        # Layers keep the layout that they are given, and here it is cheapest to change.
        return self.norm(self.conv(x.mT.contiguous().mT))


class PoolingStage(nn.Module):
    """Pool, normalise, change the width if asked, and apply a separable block."""

    def __init__(self, before: int, width: int, stride: int, kernel_size: int, expansion: int) -> None:
        super().__init__()
        self.stride, self.reach = stride, kernel_size // 2
        self.norm = PooledBatchNorm(before, stride)
        self.widen = nn.Identity() if before == width else nn.Linear(before, width)
        self.block = DepthwiseSeparableBlock(width, expansion * width, kernel_size)

    def forward(self, x: Tensor) -> Tensor:
        return self.block(self.widen(self.norm(x).mT).mT)


class TowerStage(nn.Module):
    """The dilated tower, with dropout on what it adds."""

    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.stride, self.reach = 1, 2**layers - 1
        self.tower = DilatedResidualTower(width, None, 3, layers - 1, norm="channel", residual="layer")
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        y = self.tower(x)
        return x + self.dropout(y - x) if self.training and self.dropout.p else y
