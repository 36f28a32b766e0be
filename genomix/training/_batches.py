"""Which samples each process loads, and their way to the device."""

import signal
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

Batch = dict[str, Tensor]


def training_samples(steps: range, size: int, rank: int, world_size: int) -> Iterator[range]:
    """Sample numbers follow from the step alone, which is what lets a run resume anywhere."""
    for step in steps:
        first = (step * world_size + rank) * size
        yield range(first, first + size)


def evaluation_samples(count: int, size: int, rank: int = 0, world_size: int = 1) -> list[range]:
    """This process's share of the batches. No sample is repeated to make the shares equal."""
    return [range(first, min(first + size, count)) for first in range(0, count, size)][rank::world_size]


def load_batches(
    dataset: Any, samples: Iterable[range], device: torch.device, workers: int = 0
) -> Generator[Batch, None, None]:
    """Batches on `device`. Close the generator if it has workers and is not run to its end."""
    # With thousands of tracks, their transforms would take a worker many times as long as the reading.
    dataset, finish = dataset._in_two_halves()
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=samples,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        worker_init_fn=_leave_signals_to_the_parent,
    )
    batches = iter(loader)
    try:
        for batch in batches:
            moved = {name: values.to(device, non_blocking=True) for name, values in batch.items()}
            yield moved | {"targets": finish(moved["targets"])}
    finally:
        if workers:  # They ignore the SIGTERM that Python would send them at exit.
            batches._shutdown_workers()  # type: ignore[attr-defined]


def _leave_signals_to_the_parent(_worker: int) -> None:
    # A scheduler signals every process of a job, and a dead worker would crash the run before it had saved.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
