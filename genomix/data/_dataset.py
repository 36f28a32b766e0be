"""What the datasets share: whole batches by sample number, in an order that needs no saved state."""

import abc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

Batch = dict[str, np.ndarray]


class BatchedDataset(abc.ABC):
    """A map-style dataset. An integer gives one sample, and a sequence of them a whole batch."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def _batch(self, numbers: Sequence[int]) -> Batch: ...

    def _in_two_halves(self) -> tuple["BatchedDataset", Callable[[Any], Any]]:
        """A dataset that leaves its targets unfinished, and what finishes them on any device."""
        return self, lambda targets: targets

    def __getitem__(self, numbers: int | Sequence[int]) -> Batch:
        if isinstance(numbers, int | np.integer):
            return {key: values[0] for key, values in self._batch([int(numbers)]).items()}
        return self._batch([int(number) for number in numbers])

    def __iter__(self) -> Iterator[Batch]:
        return (self[number] for number in range(len(self)))


class Schedule:
    """An endless run of shuffled epochs, as a pure function of the seed and the sample number."""

    def __init__(self, size: int, seed: int) -> None:
        self._size, self._seed = size, seed
        self._epoch = -1

    def draw(self, number: int) -> tuple[int, float, bool]:
        """A sample's item, a number from -1 to 1 for its shift, and a coin for its strand."""
        if number < 0:
            raise IndexError(f"sample number {number} is negative")
        epoch, place = divmod(number, self._size)
        if epoch != self._epoch:
            random = np.random.default_rng([self._seed % 2**64, epoch])
            self._items = random.permutation(self._size)
            self._uniforms = random.uniform(-1, 1, (self._size, 2))
            self._epoch = epoch
        shift, coin = self._uniforms[place].tolist()
        return int(self._items[place]), shift, coin < 0
