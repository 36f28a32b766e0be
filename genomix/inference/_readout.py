"""From a model's raw outputs to chosen tracks, strand-averaged and in their original units."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from genomix._errors import InputError
from genomix.data._text import listed, name_list, shown
from genomix.data._track import TrackTransform, partner_indices
from genomix.models import SequenceModel


def _chosen_indices(model: SequenceModel, names: str | Sequence[str] | None) -> list[int]:
    index = {track.identifier: i for i, track in enumerate(model.metadata.tracks)}
    if names is None:
        return list(index.values())
    names = list(dict.fromkeys(name_list(names)))
    remedy = f"It has {listed(list(index))}"
    if not names:
        raise InputError("no track of the model was chosen", remedy=remedy)
    for name in names:
        if name not in index:
            raise InputError(f"the model has no track {shown(name)}", remedy=remedy)
    return [index[name] for name in names]


def _as_activation(function: Callable[[Tensor], Tensor]) -> nn.Module:
    """An elementwise function in a stock activation's class.

    DeepLIFT libraries choose rules by a module's exact class and treat all else as linear. Their rule for
    activations reads only input and output, so it is right for any elementwise function.
    """
    module = nn.Softplus()
    module.forward = function  # type: ignore[method-assign, assignment]
    return module


class Readout(nn.Module):
    """One-hot DNA (batch, 4, length) to (batch, chosen tracks, bins). A label model gives one bin."""

    computed: Tensor
    own_rows: Tensor
    partner_rows: Tensor

    def __init__(self, model: SequenceModel, tracks: str | Sequence[str] | None = None) -> None:
        super().__init__()
        metadata, chosen = model.metadata, _chosen_indices(model, tracks)
        partners = partner_indices(metadata.tracks)
        self.model = model
        self.tracks = tuple(metadata.tracks[i] for i in chosen)
        self.strand_count = 2 if metadata.reverse_complement else 1
        self.transform = TrackTransform(self.tracks, metadata.bin_size)
        self.to_original_units = _as_activation(self.transform.inverse)
        self.training = self.to_original_units.training = model.training

        computed = sorted({*chosen, *(partners[i] for i in chosen)})
        row = {track: i for i, track in enumerate(computed)}
        for name, indices in (
            ("computed", computed),
            ("own_rows", [row[i] for i in chosen]),
            ("partner_rows", [row[partners[i]] for i in chosen]),
        ):
            self.register_buffer(name, torch.tensor(indices, device=model.head.linear.weight.device), False)

    def strands(self, x: Tensor) -> Tensor:
        """Each sequence followed by its reverse complement, if the model knows both strands.

        They alternate because DeepLIFT pairs the first half of a batch with the second.
        """
        if self.strand_count == 1:
            return x
        return torch.stack([x.mT, x.mT.flip(1, 2)], 1).flatten(0, 1).mT

    def from_embedding(self, embedding: Tensor) -> Tensor:
        """`embedding` is the model's, of `strands(x)`."""
        raw = self.model.read_out(embedding, self.computed)
        raw = (raw.unsqueeze(2) if raw.dim() == 2 else raw).unflatten(0, (-1, self.strand_count))
        values = raw[:, 0].index_select(1, self.own_rows)
        if self.strand_count == 2:
            values = (values + raw[:, 1].index_select(1, self.partner_rows).flip(2)) / 2
        return self.to_original_units(values)

    def forward(self, x: Tensor) -> Tensor:
        return self.from_embedding(self.model.embed(self.strands(x)))


class TrackSum(nn.Module):
    """A model with one output, for attribution: one-hot DNA (batch, 4, length) to (batch, 1).

    The output is the sum of the tracks named in `tracks` (all by default) over `bins`, a slice of the model's
    output bins (all by default), with both strands averaged and in the tracks' original units.
    """

    def __init__(
        self, model: SequenceModel, *, tracks: str | Sequence[str] | None = None, bins: slice | None = None
    ) -> None:
        super().__init__()
        if not isinstance(bins, slice | None):
            raise TypeError(f"bins must be a slice, not {type(bins).__name__}")
        self._readout, self.bins = Readout(model, tracks), bins or slice(None)
        if model.metadata.task == "classes" and len(self._readout.tracks) == len(model.metadata.tracks):
            names = listed([track.identifier for track in model.metadata.tracks])
            raise InputError(
                "all classes together always sum to 1", remedy=f"Choose as tracks some of {names}"
            )
        self.training = model.training

    def _total(self, values: Tensor) -> Tensor:
        chosen = values[:, :, self.bins]
        if chosen.shape[2] == 0:
            raise InputError(f"{self.bins} holds none of the {values.shape[2]} output bins")
        return chosen.sum((1, 2)).unsqueeze(1)

    def forward(self, x: Tensor) -> Tensor:
        return self._total(self._readout(x))
