"""From features to tracks or labels."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from genomix.models._metadata import Metadata

# Up to here a float32 product costs next to nothing; past it, it would be a good part of the whole model.
_MOST_FLOAT32_OUTPUTS = 256

Selection = Tensor | Sequence[int] | slice


class Head(nn.Module):
    """A linear layer, then softplus for counts, sigmoid for peaks or softmax for classes.

    Both methods work on the last axis and return at least float32.
    """

    spread: Tensor
    is_count: Tensor
    is_peak: Tensor

    def __init__(self, features: int, metadata: Metadata) -> None:
        super().__init__()
        kinds = [track.kind for track in metadata.tracks]
        self.linear = nn.Linear(features, len(kinds))
        # The typical size of each signed output, so that learning does not depend on the data's unit.
        self.register_buffer("spread", torch.ones(len(kinds)))
        self.register_buffer("is_count", torch.tensor([kind == "counts" for kind in kinds]), persistent=False)
        self.register_buffer("is_peak", torch.tensor([kind == "peaks" for kind in kinds]), persistent=False)
        self.kinds = frozenset(kinds)
        self.mixed = len(self.kinds) > 1
        self.softmax = nn.Softmax(dim=-1) if metadata.task == "classes" else None
        self.softplus = nn.Softplus() if "counts" in kinds else None
        self.sigmoid = nn.Sigmoid() if "peaks" in kinds and self.softmax is None else None

    def logits(self, features: Tensor, tracks: Selection = slice(None)) -> Tensor:
        weight, bias, spread = self.linear.weight[tracks], self.linear.bias[tracks], self.spread[tracks]
        precise = torch.promote_types(weight.dtype, torch.float32)
        if len(weight) > _MOST_FLOAT32_OUTPUTS:
            # cuBLAS has its fast kernels only for multiples of 8.
            padded = F.pad(weight, (0, 0, 0, missing)) if (missing := -len(weight) % 8) else weight
            product = F.linear(features, padded)[..., : len(weight)]
        else:
            with torch.autocast(features.device.type, enabled=False):
                product = F.linear(features.to(precise), weight.to(precise))
        return torch.addcmul(bias.to(precise), product, spread.to(precise))

    def activate(self, logits: Tensor, tracks: Selection = slice(None)) -> Tensor:
        if self.softmax is not None:
            return self.softmax(logits)
        outputs = logits
        for activation, applies in ((self.softplus, self.is_count), (self.sigmoid, self.is_peak)):
            if activation is not None:
                activated = activation(logits)
                outputs = torch.where(applies[tracks], activated, outputs) if self.mixed else activated
        return outputs

    def forward(self, features: Tensor, tracks: Selection = slice(None)) -> Tensor:
        if self.softmax is not None:  # Each class's probability needs every logit.
            return self.activate(self.logits(features))[..., tracks]
        return self.activate(self.logits(features, tracks), tracks)
