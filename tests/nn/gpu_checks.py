from functools import partial

import torch

from benchmarks.accuracy import MODES, channels_last, compare, randomised
from genomix.nn import Conv1d, DenseBlock, DepthwiseSeparableBlock, DilatedResidualTower, GemvFold
from tests.nn import kinks

# Both raise rather than fall back, so a passing test has run the kernels.
PATHS = ["fused", "portable"]
LAYERS = {
    "window_tower": (partial(DilatedResidualTower, 256, 1026, 3, 4), (3, 256, 1026)),
    "channel_tower": (
        partial(DilatedResidualTower, 128, None, 3, 5, norm="channel", residual="layer"),
        (5, 128, 777),
    ),
    "block": (partial(DepthwiseSeparableBlock, 256, 512, 9), (3, 256, 1026)),
    "narrow_block": (partial(DepthwiseSeparableBlock, 128, 256, 9), (37, 128, 601)),
    "stem": (partial(Conv1d, 4, 256, 15, padding=7, activation="gelu"), (2, 4, 5000)),
    "strided_conv": (partial(Conv1d, 64, 128, 3, stride=3, dilation=4, activation="gelu"), (3, 64, 5000)),
    "dense_block": (partial(DenseBlock, 64, 3, 32, dilation=(1, 2, 5)), (3, 64, 1500)),
    "gemv_fold": (partial(GemvFold, 3072, 531, reduction="mean", scale=1.5), (179, 3072)),
}


def prepared(build, shape, mode="bf16", layout="last", seed=0):
    torch.manual_seed(seed)
    layer = randomised(build()).to("cuda", MODES[mode].parameters)
    if layout == "strided":
        x = torch.randn(*(2 * size + 1 for size in shape), device="cuda").to(MODES[mode].input)
        return layer, x[(slice(1, None, 2),) * len(shape)]
    x = torch.randn(shape, device="cuda").to(MODES[mode].input)
    return layer, channels_last(x) if layout == "last" and len(shape) == 3 else x


def assert_accurate(layer, x, mode="bf16", backend="fused", **options):
    comparisons = compare(layer, x, MODES[mode], backend, **options)
    if isinstance(layer, DenseBlock) and "x.grad" in comparisons:
        assert not options
        comparisons |= kinks.compare_gradients(layer, x, MODES[mode], backend)
    failures = [f"{name}: {found}" for name, found in comparisons.items() if not found.passes]
    assert not failures, "; ".join(failures)


def kernels_run_by(step):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
        torch.cuda.synchronize()
    return [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
