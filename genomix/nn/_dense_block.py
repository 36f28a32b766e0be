"""The 1-D DenseNet block."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from genomix.nn._backend import FusedLayer, as_residual
from genomix.nn._checks import beyond_limits, check_odd, check_positive, check_sequence
from genomix.nn._statistics import check_count, running_moments, unsupported_norms, update_running_statistics
from genomix.ops._dense_block import dense_block


class DenseBlock(FusedLayer):
    """Layers of BatchNorm, ReLU and a convolution, each reading all channels so far and adding `growth_rate`.

    Takes (batch, in_channels, length) and returns (batch, out_channels, length), the input's channels first,
    where out_channels is in_channels + num_layers * growth_rate.

    Args:
        kernel_size: odd; zero padding keeps the length.
        dilation: one for all layers, or one for each.
        backend: "auto", "fused", "portable" or "reference".
    """

    def __init__(
        self,
        in_channels: int,
        num_layers: int,
        growth_rate: int,
        kernel_size: int = 3,
        *,
        dilation: int | Sequence[int] = 1,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, num_layers=num_layers, growth_rate=growth_rate)
        check_odd(kernel_size)
        dilations = [dilation] * num_layers if isinstance(dilation, int) else list(dilation)
        if len(dilations) != num_layers:
            raise ValueError(f"dilation has {len(dilations)} values for {num_layers} layers")
        check_positive(dilation=min(dilations))
        self.in_channels, self.growth_rate, self.kernel_size = in_channels, growth_rate, kernel_size
        self.out_channels = in_channels + num_layers * growth_rate
        self.backend = backend
        widths = range(in_channels, self.out_channels, growth_rate)
        self.norms: Any = nn.ModuleList(nn.BatchNorm1d(width) for width in widths)
        self.activations = nn.ModuleList(nn.ReLU() for _ in widths)
        self.convs: Any = nn.ModuleList(
            nn.Conv1d(width, growth_rate, kernel_size, padding=d * (kernel_size // 2), dilation=d)
            for width, d in zip(widths, dilations, strict=True)
        )
        self._mark_parts()

    def extra_repr(self) -> str:
        return f"backend={self.backend!r}"

    def _unsupported(self) -> str | None:
        return unsupported_norms(self.norms) or beyond_limits(
            in_channels=(self.in_channels, 8, 8192), growth_rate=(self.growth_rate, 8, 8192)
        )

    def forward(self, x: Tensor) -> Tensor:
        check_sequence(self, x, self.in_channels)
        if x.dim() == 2:
            return self.forward(x[None])[0]
        if self._fuses(x, self.convs[0].weight):
            return self._fused(x)
        for norm, activation, conv in zip(self.norms, self.activations, self.convs, strict=True):
            x = torch.cat([x, conv(activation(norm(x)))], dim=1)
        return x

    def _fused(self, x: Tensor) -> Tensor:
        measured, count = self.norms[0].training, x.shape[0] * x.shape[2]
        check_count(self.norms[0], count, x)
        parameters = []
        for norm, conv in zip(self.norms, self.convs, strict=True):
            parameters += [norm.weight, norm.bias, conv.weight, conv.bias]
        if not measured:
            parameters += map(running_moments, self.norms)
        dilations, epsilons = [conv.dilation[0] for conv in self.convs], [norm.eps for norm in self.norms]
        output, *moments = dense_block(
            as_residual(x), parameters, dilations, epsilons, measured, *self._operand_settings(x)
        )
        if measured:
            update_running_statistics(self.norms, moments[-1], count)
        return output
