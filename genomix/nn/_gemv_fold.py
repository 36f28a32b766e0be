"""A Linear whose outputs are summed, folded into one vector."""

import torch
from torch import Tensor, nn

from genomix.nn._backend import FusedLayer, autocast_type
from genomix.nn._checks import beyond_limits, check_choice, check_positive
from genomix.ops._gemv_fold import gemv_fold


class GemvFold(FusedLayer):
    """`scale * (linear(x) @ r)`, computed as `scale * (x @ (W.T @ r) + r @ b)` without forming `linear(x)`.

    Takes (..., in_features) and returns (...). `weight` and `bias` are those of `torch.nn.Linear`. The
    fold does not hold across a non-linearity.

    Args:
        reduction: "sum", "mean", or the (out_features,) weights r, which are learnt if given as a Parameter.
        backend: "auto", "fused", "portable" or "reference".
    """

    _uses_tensor_cores = False
    reduction_weights: Tensor | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        reduction: str | Tensor = "sum",
        scale: float = 1.0,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        check_positive(in_features=in_features, out_features=out_features)
        self.in_features, self.out_features, self.scale = in_features, out_features, scale
        self.backend = backend
        linear = nn.Linear(in_features, out_features, bias)
        self.weight: Tensor = linear.weight
        self.bias: Tensor | None = linear.bias
        self.reduction = "weights" if isinstance(reduction, Tensor) else reduction
        if not isinstance(reduction, Tensor):
            check_choice("reduction", reduction, ("sum", "mean"))
            self.register_buffer("reduction_weights", None)
        elif reduction.shape != (out_features,):
            raise ValueError(f"reduction must have shape ({out_features},), not {tuple(reduction.shape)}")
        elif isinstance(reduction, nn.Parameter):
            self.reduction_weights = reduction
        else:
            self.register_buffer("reduction_weights", reduction.detach().to(self.weight, copy=True))

    def extra_repr(self) -> str:
        settings = f"reduction={self.reduction!r}, scale={self.scale}, backend={self.backend!r}"
        return f"{self.in_features}, {self.out_features}, {settings}"

    def _unsupported(self) -> str | None:
        return beyond_limits(in_features=(self.in_features, 8, 2**30))

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() == 0 or x.shape[-1] != self.in_features:
            raise ValueError(
                f"GemvFold expects a tensor of shape (..., {self.in_features}), not {tuple(x.shape)}"
            )
        gain = self.scale / self.out_features if self.reduction == "mean" else self.scale
        weight, bias, reduction = self.weight, self.bias, self.reduction_weights
        if not self._fuses(x, weight):
            reduction = torch.full_like(weight[:, 0], gain) if reduction is None else gain * reduction
            return x @ (reduction @ weight) + (0 if bias is None else reduction @ bias)
        vectors = [vector for vector in (bias, reduction) if vector is not None]
        autocast = autocast_type(x)
        rows = x if x.dim() == 2 else x.contiguous().view(-1, self.in_features)
        output = gemv_fold(rows, [weight, *vectors], bias is not None, float(gain))[0]
        output = output if x.dim() == 2 else output.view(x.shape[:-1])
        return output if autocast is None else output.to(autocast)
