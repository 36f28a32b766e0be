"""Runs every kernel at awkward sizes, for compute-sanitizer to watch. See docs/kernels.md."""

import itertools
import sys
from functools import partial
from unittest import mock

import torch

from benchmarks.accuracy import MODES, evaluate
from genomix import jit
from genomix.nn import DilatedResidualTower
from tests.nn.gpu_checks import LAYERS, PATHS, prepared
from tests.nn.test_accuracy_gpu import DRAWS, drawn_case
from tests.nn.test_model_parts_gpu import PARTS, drawn_part


def run(cases):
    for (build, shape, mode, layout), backend in itertools.product(cases, PATHS):
        layer, x = prepared(build, shape, mode, layout)
        layer.backend = backend
        evaluate(layer, x, MODES[mode])
        torch.cuda.synchronize()
    print(f"ran {len(cases)} cases on each path")


def memcheck():
    settings = ("bf16", "last"), ("fp32", "first"), ("autocast", "last")
    cases = [(*layer, *setting) for layer in LAYERS.values() for setting in settings]
    run(cases + [drawn_case(kind, seed) for kind, seed in itertools.product(DRAWS, range(8))])
    run([drawn_part(kind, seed) for kind, seed in itertools.product(PARTS, range(12))])


def racecheck():
    """That tool is slow, so inputs are small, and a pretence of two multiprocessors makes the rings wrap."""
    layers = [(partial(DilatedResidualTower, 256, 150, 3, 1), (2, 256, 150))]
    for name in "block", "strided_conv", "dense_block":
        build, (_, channels, _) = LAYERS[name]
        layers.append((build, (1, channels, 450)))
    small = jit.target_of(torch.device("cuda"))._replace(multiprocessors=2)
    with mock.patch.object(jit, "planning_target", lambda: small):
        run([(*layer, "bf16", "last") for layer in layers])


if __name__ == "__main__":
    {"memcheck": memcheck, "racecheck": racecheck}[sys.argv[1]]()
