"""Time and memory of whole models, with random weights, under bf16 autocast.

    python -m benchmarks.models benchmarks/results/models.json --yeast DATA [--parts ...]

parts:
  genomix             the `enformer` preset with 5,313 tracks at batch 2
  enformer-pytorch    that package's model as shipped, with its human head: a different model for the same job
  conv                the `conv` preset from 100 kb to 1 Mb, at batch 1
  compiled-reference  the preset on the reference backend under torch.compile (only if asked: slow to start)
  compiled-genomix    the preset on the fused backend under torch.compile (likewise)
  busy                the share of a `genomix train` run of `small` in which the GPU works; needs --yeast
  profile             the preset's GPU time by kernel

"forward" is in evaluation mode without gradients; "with_backward" is in training mode, through a Poisson loss
to every parameter's gradient. Each is timed as called from Python and replayed as a CUDA graph. Memory
includes the weights. The JSON is saved after every part, and keeps what it has on other parts.
"""

import argparse
import gc
import json
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import yeast
from benchmarks.measure import Step, extra_bytes, kernel_microseconds, milliseconds
from benchmarks.peers import enformer_pytorch
from benchmarks.yeast import Row
from genomix import cli
from genomix.cli._compose import compose_runs
from genomix.data import Track, one_hot
from genomix.models import Metadata, SequenceModel
from genomix.models._precision import autocast
from genomix.nn import describe_backend, use_backend
from genomix.training._loop import Loop

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"
DTYPE = torch.bfloat16 if ON_GPU else torch.float32
BATCH, WINDOW, BIN_SIZE, TRACKS = 2, 196_608, 128, 5313
QUICK_WINDOW, QUICK_CROP = 1024, 2


def preset(name: str, tracks: int, overrides: Sequence[str] = ()) -> SequenceModel:
    ((_, config),) = compose_runs([f"model={name}", *overrides], multirun=False, config_dir=None)
    architecture = config["model"]
    del architecture["backend"]
    shape = {key: architecture.pop(key) for key in ("window", "bin_size", "crop")}
    named = tuple(Track(f"track{index}") for index in range(tracks))
    return SequenceModel(Metadata(**shape, tracks=named), architecture)


def our_enformer(quick: bool) -> SequenceModel:
    smaller = [f"model.window={QUICK_WINDOW}", f"model.crop={QUICK_CROP}", "model.attention_layers=1"]
    return preset("enformer", TRACKS, smaller * quick)


class PeerEnformer(nn.Module):
    """enformer-pytorch with genomix's order of axes."""

    def __init__(self, quick: bool) -> None:
        super().__init__()
        smaller = {"dim": 384, "depth": 1, "target_length": QUICK_WINDOW // BIN_SIZE - 2 * QUICK_CROP}
        build = enformer_pytorch().Enformer.from_hparams
        self.model = build(output_heads={"human": TRACKS}, **(smaller if quick else {}))

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x.mT, head="human").mT


def size(build: Callable[[], nn.Module], length: int) -> Row:
    """Operations are those of a batch's matrix products and convolutions, with a multiply-add as two."""
    with torch.device("meta"):
        model, x = build().eval(), torch.empty(BATCH, 4, length)
    with use_backend(model, "reference"), FlopCounterMode(display=False) as counter:
        output = model(x)
    return {
        "input": list(x.shape),
        "output": list(output.shape),
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "forward_gflop": round(counter.get_total_flops() / 1e9, 1),
    }


def each_pass(model: nn.Module, batch: int, length: int, measure: Callable[[Step], Row]) -> Row:
    """`measure` of a warm forward pass, and of one with backward."""
    x = one_hot(torch.randint(4, (batch, length), dtype=torch.uint8, device=DEVICE))
    parameters = list(model.parameters())

    def predict() -> Tensor:
        with autocast(DEVICE, DTYPE):
            return model(x)

    def with_backward() -> object:
        return torch.autograd.grad(F.poisson_nll_loss(predict().float(), counts, log_input=False), parameters)

    model.eval()
    forward = torch.no_grad()(predict)
    counts = torch.poisson(torch.ones_like(forward(), dtype=torch.float32))
    model.train()
    with_backward()
    model.eval()
    found = {"forward": measure(forward)}
    model.train()
    return found | {"with_backward": measure(with_backward)}


def cost(step: Step) -> Row:
    if not ON_GPU:
        return {}
    ms = milliseconds(step, calls=4, rounds=3)
    peak = torch.cuda.memory_allocated() + extra_bytes(step)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return {
        "ms": ms,
        "graph_ms": milliseconds(graph.replay, calls=4, rounds=3),
        "peak_mib": round(peak / 2**20),
    }


def by_kernel(step: Step) -> Row:
    kernels = kernel_microseconds(step) if ON_GPU else {}
    slowest_first = dict(sorted(kernels.items(), key=lambda item: -item[1]))
    return {"gpu_busy_us": round(sum(kernels.values())), "kernel_us": slowest_first}


@contextmanager
def tuned_convolutions() -> Iterator[None]:
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def full_scale(
    build: Callable[[bool], nn.Module],
    arguments: argparse.Namespace,
    *,
    backend: str = "auto",
    compiled: bool = False,
    measure: Callable[[Step], Row] = cost,
) -> Row:
    length = QUICK_WINDOW if arguments.quick else WINDOW
    with DEVICE:
        model = build(arguments.quick)
    with use_backend(model, backend), tuned_convolutions():
        if compiled:
            model.compile(dynamic=False)
        found = {"backend": describe_backend(model, DEVICE, DTYPE)} | each_pass(model, BATCH, length, measure)
    return size(partial(build, arguments.quick), length) | found


def peer_full_scale(arguments: argparse.Namespace) -> Row:
    enformer_pytorch()  # Its import makes tensors, so it comes before a default device is set.
    return full_scale(PeerEnformer, arguments)


def conv_scaling(arguments: argparse.Namespace) -> Row:
    with DEVICE:
        model = preset("conv", tracks=4)
    lengths = (6400, 12_800) if arguments.quick else (100_000, 200_000, 400_000, 700_000, 1_000_000)
    return {
        "backend": describe_backend(model, DEVICE, DTYPE),
        "lengths": {length: each_pass(model, 1, length, cost) for length in lengths},
    }


def covered(spans: Iterable[tuple[int, int]]) -> int:
    """The length of the spans' union."""
    total = reached = 0
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def busy_share(arguments: argparse.Namespace) -> Row:
    """Profile the second round of a run: its steps, then its validation and checkpoint.

    The profiler slows the host, so the first round's time for a step is given too.
    """
    overrides = [*yeast.MODELS["small"], *yeast.PROTOCOL, *yeast.QUICK * arguments.quick, *arguments.set]
    overrides += ["trainer.log_every_n_steps=1", "trainer.val_check_interval=2"] * arguments.quick
    ((_, config),) = compose_runs(overrides, multirun=False, config_dir=None)
    steps = config["trainer"]["val_check_interval"]
    overrides.append(f"trainer.max_steps={2 * steps}")
    kind = DEVICE.type.upper()
    profiler = torch.profiler.profile(activities=[getattr(torch.profiler.ProfilerActivity, kind)])
    moments: dict[str, int] = {}
    validate, save = Loop._validate, Loop._save

    def note(moment: str) -> None:
        if ON_GPU:
            torch.cuda.synchronize()
        moments[moment] = time.time_ns()  # The profiler's clock.

    def noting_validate(loop: Loop, *others: Any) -> Any:
        note("validation")
        return validate(loop, *others)

    def profiling_save(loop: Loop) -> None:
        save(loop)
        if loop.progress.step == steps:
            profiler.start()
            note("start")
        else:
            note("end")
            profiler.stop()

    watched = mock.patch.multiple(Loop, _validate=noting_validate, _save=profiling_save)
    with tempfile.TemporaryDirectory() as scratch, watched:
        if cli.main(["train", *yeast.data_overrides(arguments.yeast), *overrides, f"output_dir={scratch}"]):
            raise RuntimeError("genomix train failed")
        seconds = {int(row["step"]): float(row["seconds"]) for row in yeast.history(Path(scratch))}
    # The raw events, as `profiler.events()` takes many seconds over a hundred thousand kernels.
    spans = [
        (event.start_ns(), event.end_ns())
        for event in profiler.profiler.kineto_results.events()
        if event.device_type().name == kind and not event.is_user_annotation()
    ]
    start, validation, end = (moments[moment] for moment in ("start", "validation", "end"))
    in_steps = covered(span for span in spans if span[0] < validation)
    unprofiled = [step for step in seconds if step < steps]
    first, last = unprofiled[0], unprofiled[-1]
    plain_ms = round(1e3 * (seconds[last] - seconds[first]) / (last - first), 3) if last > first else None
    return {
        "overrides": overrides,
        "busy_share": round(covered(spans) / (end - start), 3),
        "busy_share_between_validations": round(in_steps / (validation - start), 3),
        "busy_ms_a_step": round(in_steps / steps / 1e6, 3),
        "ms_a_step": round((validation - start) / steps / 1e6, 3),
        "ms_a_step_unprofiled": plain_ms,
        "validation_and_checkpoint_ms": round((end - validation) / 1e6),
    }


# In running order: a process stays slower once the profiler has run in it.
PARTS: dict[str, Callable[[argparse.Namespace], Row]] = {
    "genomix": partial(full_scale, our_enformer),
    "enformer-pytorch": peer_full_scale,
    "conv": conv_scaling,
    "compiled-reference": partial(full_scale, our_enformer, backend="reference", compiled=True),
    "compiled-genomix": partial(full_scale, our_enformer, compiled=True),
    "busy": busy_share,
    "profile": partial(full_scale, our_enformer, measure=by_kernel),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output", type=Path, metavar="JSON")
    usual = [part for part in PARTS if not part.startswith("compiled")]
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=usual, metavar="PART")
    parser.add_argument("--yeast", type=Path, metavar="DATA", help="holds genome.fa.gz and targets.tsv")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides for `busy`")
    parser.add_argument("--quick", action="store_true", help="check the script at small sizes, on a CPU too")
    arguments = parser.parse_args(argv)
    if "busy" in arguments.parts and arguments.yeast is None:
        parser.error("the part `busy` needs --yeast")
    if not (ON_GPU or arguments.quick):
        parser.error("without an NVIDIA GPU, only --quick runs")
    failures = 0
    for part in (part for part in PARTS if part in arguments.parts):
        gc.collect()  # The last part's model must not count towards this one's memory.
        started = time.monotonic()
        try:
            found = PARTS[part](arguments)
        except Exception:  # The other parts are still worth having.
            traceback.print_exc()
            failures += 1
            continue
        yeast.record(arguments.output, part, {"quick": arguments.quick} | found)
        print(f"{part} ({time.monotonic() - started:.0f} s): {json.dumps(found)[:900]}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
