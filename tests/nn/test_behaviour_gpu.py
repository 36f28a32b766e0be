"""The fused layers inside the rest of PyTorch."""

import copy
import os
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from benchmarks.accuracy import MODES, evaluate
from genomix.nn import DepthwiseSeparableBlock, DilatedResidualTower, FallbackWarning, use_backend
from tests.nn.gpu_checks import LAYERS, PATHS, assert_accurate, kernels_run_by, prepared

pytestmark = pytest.mark.gpu
each_layer = pytest.mark.parametrize("name", LAYERS)


def fused(name, backend="fused", mode="bf16"):
    layer, x = prepared(*LAYERS[name], mode)
    layer.backend = backend
    return layer, x


def gradients(call, layer, x):
    x = x.detach().requires_grad_()
    output = call(x)
    upstream = torch.linspace(-1, 1, output.numel(), device="cuda").view(output.shape).to(output.dtype)
    return [output.detach(), *torch.autograd.grad(output, [x, *layer.parameters()], upstream)]


def assert_identical(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "backend", "kernel", "count"),
    [
        ("window_tower", "auto", "genomix_sm90_conv", 5),
        ("block", "auto", "genomix_sm90_separable", 1),
        ("window_tower", "portable", "genomix_sm80_conv", 5),
    ],
)
def test_the_forward_runs_our_kernels_and_no_others(name, backend, kernel, count):
    if "sm90" in kernel and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    layer, x = fused(name, backend)
    kernels = kernels_run_by(lambda: layer(x))
    assert kernels.count(kernel) == count
    assert all(name.startswith("genomix_") for name in kernels)


@each_layer
@pytest.mark.parametrize("backend", PATHS)
def test_forward_and_backward_repeat_bit_for_bit(name, backend):
    layer, x = fused(name, backend)
    first = gradients(layer, layer, x)
    for _ in range(5):
        torch.full((1 << 26,), torch.nan, device="cuda")  # freed at once, to poison what the kernels allocate
        assert_identical(gradients(layer, layer, x), first)


@pytest.mark.parametrize("name", ["window_tower", "block"])
def test_the_first_call_in_a_process_is_accurate(name):
    script = f"from tests.nn.gpu_checks import *; assert_accurate(*prepared(*LAYERS[{name!r}]))"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2], timeout=120)


@each_layer
def test_compiles_as_one_graph(name):
    layer, x = fused(name)
    compiled = torch.compile(layer, fullgraph=True)
    torch._dynamo.reset()
    assert_identical(gradients(compiled, layer, x), gradients(layer, layer, x))


@each_layer
def test_side_streams_and_cuda_graphs(name):
    layer, x = fused(name)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)  # a launch on any other stream would now read the old input
        x.mul_(2)
        on_side = gradients(layer, layer, x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        replayed = gradients(layer, layer, x)
    assert_identical(on_side, gradients(layer, layer, x))
    x.neg_()
    graph.replay()
    assert_identical(replayed, gradients(layer, layer, x))


def test_streams_that_compete_for_the_gpu():
    """Other work delays the signals within a cluster, which must all land before either block ends."""
    jobs = []
    for _ in range(4):
        cases = [prepared(LAYERS["narrow_block"][0], (32, 128, length)) for length in (4096, 1024, 512, 256)]
        cases.append(prepared(LAYERS["channel_tower"][0], (32, 128, 256)))
        for layer, _ in cases:
            layer.backend = "fused"
        expected = [gradients(layer, layer, x) for layer, x in cases]
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            found = [gradients(layer, layer, x) for layer, x in cases]
        jobs.append((stream, graph, cases, found, expected))
    for _ in range(100):
        for stream, graph, *_ in jobs * 3:
            with torch.cuda.stream(stream):
                graph.replay()
        torch.cuda.synchronize()
    for *_, found, expected in jobs:
        assert_identical(found, expected)


@each_layer
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(name, reentrant):
    layer, x = fused(name)
    expected = gradients(layer, layer, x)[1:]
    output = checkpoint(layer, x.requires_grad_(), use_reentrant=reentrant)
    output.backward(torch.linspace(-1, 1, output.numel(), device="cuda").view(output.shape).to(output.dtype))
    assert_identical([t.grad for t in (x, *layer.parameters())], expected)


@each_layer
def test_copies_and_pickles(name):
    layer, x = fused(name)
    expected = layer(x)
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert twin.backend == "fused"
        assert_identical(twin(x), expected)


def test_distributed_data_parallel(tmp_path):
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group(
        "gloo", init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1
    )
    try:
        for name in LAYERS:
            layer, x = fused(name)
            expected = torch.autograd.grad(layer(x).sum(), list(layer.parameters()))
            parallel = torch.nn.parallel.DistributedDataParallel(layer)
            parallel(x).sum().backward()
            assert_identical([p.grad for p in layer.parameters()], list(expected))
    finally:
        torch.distributed.destroy_process_group()


@each_layer
def test_weights_written_behind_autograd_are_used(name):
    layer, x = fused(name)
    layer(x)
    for parameter in layer.parameters():
        parameter.data.mul_(-0.5)
    assert_accurate(layer, x, gradient_scale=None)


@each_layer
@pytest.mark.parametrize("frozen", [slice(None), slice(0, None, 2), slice(1, 4)])
def test_frozen_parameters_leave_the_other_gradients_alone(name, frozen):
    layer, x = fused(name)
    everything = evaluate(layer, x, MODES["bf16"])
    for parameter in list(layer.parameters())[frozen]:
        parameter.requires_grad_(False)
    remaining = {
        key: value for key, value in evaluate(layer, x, MODES["bf16"]).items() if key.endswith(".grad")
    }
    assert_identical(remaining, {key: everything[key] for key in remaining})


@each_layer
def test_an_empty_batch(name):
    layer, x = fused(name)
    output, x_gradient, *others = gradients(layer, layer, x[:0])
    assert output.shape == (0, *layer(x).shape[1:])
    assert x_gradient.shape == x[:0].shape
    assert not any(gradient.any() for gradient in others)


@each_layer
@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize("mode", ["bf16", "fp32"])
def test_nan_spreads_exactly_as_far_as_it_should(name, backend, mode):
    layer, x = fused(name, backend, mode)
    x[1, ..., -3:] = torch.nan
    found = evaluate(layer, x, MODES[mode])
    with use_backend(layer, "reference"):
        expected = evaluate(copy.deepcopy(layer).cpu().double(), x.cpu().double(), MODES[mode])
    assert expected["output"].isnan().any()
    assert found["output"].isnan().cpu().equal(expected["output"].isnan())
    if name != "dense_block":  # whose batch norm ties the samples together
        assert not found["x.grad"][0].isnan().any()
        assert not found["x.grad"][2:].isnan().any()


@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize(
    "build",
    [
        partial(DilatedResidualTower, 256, None, 3, 1, norm="channel"),
        partial(DepthwiseSeparableBlock, 256, 128, 9),
    ],
    ids=["tower", "block"],
)
def test_the_last_sample_past_two_billion_elements(build, backend):
    if torch.cuda.mem_get_info()[0] < 45 * 2**30:
        pytest.skip("needs 45 GiB of free GPU memory")
    layer, last = prepared(build, (1, 256, 196608))
    assert_accurate(layer, last, backend=backend)
    layer.backend = backend
    x = torch.randn(44, 196608, 256, device="cuda", dtype=torch.bfloat16).mT
    assert x[:-1].numel() > 2**31
    x[-1:] = last

    def last_results(x):
        output = layer(x.requires_grad_())
        return [t[-1:].detach().clone() for t in (output, *torch.autograd.grad(output, x, x.detach()))]

    try:
        assert_identical(last_results(x), last_results(last))
    finally:
        del x
        torch.cuda.empty_cache()


@each_layer
def test_second_derivatives_name_the_reference_backend(name):
    layer, x = fused(name)
    with pytest.raises(RuntimeError, match="backend='reference'"):
        torch.autograd.grad(layer(x.requires_grad_()).sum(), x, create_graph=True)


def test_torch_func_falls_back_with_a_warning():
    layer, x = fused("block", "auto")
    with pytest.warns(FallbackWarning, match=r"torch\.func"):
        found = torch.func.grad(lambda x: layer(x).float().sum())(x)
    with use_backend(layer, "reference"):
        torch.testing.assert_close(found, torch.autograd.grad(layer(x.requires_grad_()).float().sum(), x)[0])


def test_fp32_follows_the_tf32_switch():
    layer, x = fused("block", "fused", "fp32")
    with (
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        pytest.raises(RuntimeError, match="TF32"),
    ):
        layer(x)
    assert layer(x).shape == x.shape
