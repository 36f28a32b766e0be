"""Finds the kernels for `genomix build`, by running modules on the CPU and recording their launches.

A kernel's variant depends on widths, types and layouts but not on batch or length, so short inputs will do.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from omegaconf import OmegaConf
from torch import Tensor, nn

from genomix import jit
from genomix.cli._compose import compose_runs
from genomix.data import one_hot
from genomix.data._packaged import packaged_folder
from genomix.models import Backbone, SequenceModel
from genomix.models._precision import autocast, compute_dtype
from genomix.nn import (
    Conv1d,
    DenseBlock,
    DepthwiseSeparableBlock,
    DilatedResidualTower,
    GemvFold,
    use_backend,
)

_CPU = torch.device("cpu")
_BATCH, _POSITIONS = 2, 16
_NOT_ARCHITECTURE = ("_target_", "window", "crop", "backend")


class Workload(NamedTuple):
    module: nn.Module
    x: Tensor
    any_input: bool = False  # whether x may also come in the other layout, or in the autocast type


def _dna(length: int) -> Tensor:
    return one_hot(torch.zeros(_BATCH, length, dtype=torch.uint8))


def of_model(model: SequenceModel) -> Workload:
    trunk, metadata = model.trunk, model.metadata
    return Workload(
        trunk, _dna(_POSITIONS * metadata.bin_size if type(trunk) is Backbone else metadata.window)
    )


def presets() -> Iterator[Workload]:
    for file in sorted((packaged_folder("conf") / "model").glob("*.yaml")):
        if not OmegaConf.missing_keys(OmegaConf.load(file)):  # The others wait for a user's class or file.
            ((_, config),) = compose_runs([f"model={file.stem}"], False, None)
            settings = {key: value for key, value in config["model"].items() if key not in _NOT_ARCHITECTURE}
            # Attention layers all launch the same kernels, and hold most of a large model's weights.
            settings["attention_layers"] = min(settings["attention_layers"], 1)
            trunk = Backbone(**settings)
            yield Workload(trunk, _dna(_POSITIONS * trunk.bin_size))


def benchmark_layers() -> list[Workload]:
    def on(layer: nn.Module, *shape: int) -> Workload:
        return Workload(layer, torch.zeros(_BATCH, *shape), any_input=True)

    return [
        on(DilatedResidualTower(256, 64, 3, 8), 256, 64),
        on(DilatedResidualTower(512, None, 3, 1, norm="channel"), 512, 64),
        on(DepthwiseSeparableBlock(256, 512, 9), 256, 64),
        on(Conv1d(64, 128, 3, padding=1, activation="gelu"), 64, 64),
        on(Conv1d(64, 128, 3, stride=3, dilation=4, activation="gelu"), 64, 64),
        on(Conv1d(4, 256, 15, padding=7, activation="gelu"), 4, 64),
        on(DenseBlock(64, 6, 32), 64, 64),
        on(GemvFold(8192, 64), 8192),
    ]


def _layouts(x: Tensor) -> list[Tensor]:
    return [x.contiguous(), x.mT.contiguous().mT] if x.dim() == 3 else [x]


def _exercise(module: nn.Module, x: Tensor, dtype: torch.dtype) -> None:
    """Predict, attribute with frozen parameters, and train."""
    with torch.no_grad(), autocast(_CPU, dtype):
        module.eval()(x)
    for trains in (False, True):
        module.train(trains).requires_grad_(trains)
        with autocast(_CPU, dtype):
            output = module(x.detach().requires_grad_())
        output.backward(torch.zeros_like(output))
    module.zero_grad()


def launched(
    workloads: Sequence[Workload],
    capabilities: Sequence[int],
    precisions: Sequence[str],
    backend: str = "auto",
) -> list[jit.Variant]:
    """Each variant that the workloads launch on such GPUs, once."""
    found: list[jit.Variant] = []
    for capability, precision, (module, x, any_input) in itertools.product(
        capabilities, precisions, workloads
    ):
        dtype = compute_dtype(precision, _CPU)
        inputs = [*_layouts(x.to(dtype)), *_layouts(x)] if any_input else [x]
        with jit.recording(capability) as launches, use_backend(module, backend):
            for each in inputs:
                _exercise(module, each, dtype)
        found += launches
    return list(dict.fromkeys(found))


def one_of_every_kernel(capabilities: Sequence[int], precisions: Sequence[str]) -> list[jit.Variant]:
    """The first variant of each source file on each architecture that can launch it."""
    first: dict[tuple[str, str], jit.Variant] = {}
    workloads = [workload._replace(any_input=False) for workload in benchmark_layers()]
    workloads.append(Workload(Backbone(bin_size=2, tower_layers=0, attention_layers=1), _dna(_POSITIONS)))
    # Some kernels serve only fp32, and on Hopper some only the portable backend.
    for backend in ("fused", "portable"):
        for variant in launched(workloads, capabilities, [*precisions, "fp32"], backend):
            first.setdefault((variant.name, variant.architecture), variant)
    return list(first.values())
