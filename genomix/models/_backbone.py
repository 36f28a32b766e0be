"""The Enformer-style trunk."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from genomix._errors import InputError
from genomix.models._attention import TransformerLayer
from genomix.models._stages import PoolingStage, Stem, TowerStage
from genomix.nn._norms import LayerNorm
from genomix.nn._rotary import rotations


def _prime_factors(number: int) -> list[int]:
    factors, divisor = [], 2
    while number > 1:
        if number % divisor:
            divisor += 1
        else:
            factors.append(divisor)
            number //= divisor
    return factors


def require_integers(least: int, **values: object) -> None:
    for name, value in values.items():
        if type(value) is not int or value < least:
            raise InputError(f"model.{name} must be a whole number of at least {least}, not {value!r}")


class Backbone(nn.Module):
    """One-hot DNA (batch, 4, length) to features (batch, features, length / bin_size).

    `stages` holds the local part in order: a stem, one pooling stage for each prime factor of `bin_size`,
    and the dilated tower. `finish` is the rest: transformer layers and a pointwise layer.

    `widths` gives the stem's width and then each pooling stage's; its last entry serves all that remain.
    """

    def __init__(
        self,
        *,
        bin_size: int,
        widths: Sequence[int] = (128,),
        stem_kernel: int = 15,
        stem_norm: bool = True,
        block_kernel: int = 9,
        block_expansion: int = 2,
        tower_layers: int = 6,
        attention_layers: int = 2,
        attention_width: int | None = None,
        attention_heads: int = 4,
        head_width: int = 32,
        features: int = 256,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        require_integers(1, bin_size=bin_size, stem_kernel=stem_kernel, block_kernel=block_kernel)
        require_integers(1, block_expansion=block_expansion, attention_heads=attention_heads)
        require_integers(1, head_width=head_width, features=features)
        require_integers(0, tower_layers=tower_layers, attention_layers=attention_layers)
        if stem_kernel % 2 == 0 or block_kernel % 2 == 0 or head_width % 2:
            raise InputError(
                "model.stem_kernel and model.block_kernel must be odd, and model.head_width even"
            )
        if not isinstance(stem_norm, bool):
            raise InputError(f"model.stem_norm must be true or false, not {stem_norm!r}")
        if not isinstance(dropout, int | float) or not 0 <= dropout < 1:
            raise InputError(f"model.dropout must be at least 0 and below 1, not {dropout!r}")
        strides = _prime_factors(bin_size)
        if not isinstance(widths, Sequence) or not 0 < len(widths) <= len(strides) + 1:
            raise InputError(
                f"model.widths must be a list of 1 to {len(strides) + 1} numbers for bins of {bin_size} bp, "
                f"not {widths!r}"
            )
        for width in widths:
            require_integers(1, widths=width)
        widths = [*widths, *[widths[-1]] * (len(strides) + 1 - len(widths))]
        wide = widths[-1] if attention_width is None else attention_width
        require_integers(1, attention_width=wide)

        self.bin_size, self.head_width = bin_size, head_width
        self.checkpointing = False
        self.stages = nn.ModuleList([Stem(widths[0], stem_kernel, stem_norm)])
        for before, width, stride in zip(widths, widths[1:], strides, strict=False):
            self.stages.append(PoolingStage(before, width, stride, block_kernel, block_expansion))
        if tower_layers:
            self.stages.append(TowerStage(widths[-1], tower_layers, dropout))
        self.widen = nn.Identity() if wide == widths[-1] else nn.Linear(widths[-1], wide)
        self.attention = nn.ModuleList(
            TransformerLayer(wide, attention_heads, head_width, dropout) for _ in range(attention_layers)
        )
        self.norm = LayerNorm(wide)
        self.pointwise = nn.Linear(wide, features)
        self.activation = nn.GELU()

    @property
    def reach(self) -> int | None:
        """How many bases on each side of a bin can affect it; None if attention lets every base do so."""
        if self.attention:
            return None
        reach = 0
        for stage in reversed(list(self.stages)):
            reach = (reach + stage.reach) * stage.stride  # type: ignore[assignment, operator]
        return reach

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1] % self.bin_size:
            raise ValueError(f"the length must be a multiple of {self.bin_size}, not {x.shape[-1]}")
        for stage in self.stages:
            x = self._run(stage, x)
        return self.finish(x)

    def finish(self, x: Tensor) -> Tensor:
        """Everything after `stages`. Without attention layers it treats each position by itself."""
        x = self.widen(x.mT)
        if self.attention:
            turns = rotations(x.shape[1], self.head_width, x)
            for layer in self.attention:
                x = self._run(layer, x, turns)
        return self.activation(self.pointwise(self.norm(x))).mT

    def _run(self, layer: nn.Module, *inputs: Tensor) -> Tensor:
        if not (self.checkpointing and torch.is_grad_enabled()):
            return layer(*inputs)
        if torch.compiler.is_compiling():  # A compiled graph does not repeat side effects.
            return checkpoint(layer, *inputs, use_reentrant=False)
        return checkpoint(
            layer, *inputs, use_reentrant=False, context_fn=lambda: (nullcontext(), _statistics_frozen(layer))
        )


@contextmanager
def _statistics_frozen(layer: nn.Module) -> Iterator[None]:
    """A recomputed batch must not enter the running statistics a second time."""
    momenta = {norm: norm.momentum for norm in layer.modules() if isinstance(norm, nn.BatchNorm1d)}
    try:
        for norm in momenta:
            norm.momentum = 0.0
        yield
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
