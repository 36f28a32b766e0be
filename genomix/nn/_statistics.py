"""What a fused layer must do in place of its `BatchNorm1d` modules."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def unsupported_norms(norms: Sequence[Any]) -> str | None:
    if any(n.training != norms[0].training or n.momentum is None or not n.track_running_stats for n in norms):
        return "its batch norms are not all in one mode, with a momentum and running statistics"
    return None


def check_count(norm: Any, count: int, x: Tensor) -> None:
    if norm.training and count == 1:
        raise ValueError(
            f"BatchNorm needs more than one value a channel in training, but got {tuple(x.shape)}"
        )


def running_moments(norm: Any) -> Tensor:
    return torch.stack([norm.running_mean, norm.running_var], dim=1).float()


def update_running_statistics(norms: Sequence[Any], moments: Tensor, count: int) -> None:
    """`moments`, (channels, 2), are of `count` values each. A norm's channels are a prefix of them."""
    torch._foreach_add_([norm.num_batches_tracked for norm in norms], 1)
    if count == 0:
        return
    mean, variance = moments.unbind(1)
    batch = torch.stack([mean, variance * (count / (count - 1))]).to(norms[0].running_mean.dtype).unbind()
    running = [statistic for norm in norms for statistic in (norm.running_mean, norm.running_var)]
    latest = [statistic[: norm.num_features] for norm in norms for statistic in batch]
    torch._foreach_lerp_(running, latest, [norm.momentum for norm in norms for _ in batch])
