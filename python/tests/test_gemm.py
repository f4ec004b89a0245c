"""`matmul` and `linear` against float64."""

import math
import random
import subprocess
import sys
import threading
from typing import Any

import ml_dtypes
import numpy as np
import pytest
import torch
from common import ACTIVATIONS, assert_near, normal

import warpweave as ww

E4M3 = torch.float8_e4m3fn


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5, 24), (24, 9)),
        ((24,), (24,)),
        ((24,), (3, 24, 8)),
        ((2, 3, 5, 24), (24,)),
        ((2, 3, 5, 24), (24, 8)),
        ((5, 24), (3, 24, 8)),
        ((2, 1, 5, 24), (3, 24, 8)),
        ((3, 5, 24), (1, 1, 24, 8)),
        ((0, 24), (24, 8)),
        ((0, 5, 24), (0, 24, 8)),
        ((5, 0), (0, 8)),
    ],
)
def test_shapes_are_pytorchs(device: str, left: Any, right: Any) -> None:
    a, b = normal(device, *left), normal(device, *right)
    got = ww.matmul(a, b)
    assert (got.dtype, got.device) == (a.dtype, a.device)
    assert_near(got, a.double() @ b.double())
    assert ww.matmul(a.to("meta"), b.to("meta")).shape == got.shape


def scrambled(device: str, shape: list[int], rng: random.Random) -> torch.Tensor:
    """A view with its dimensions stored in any order, with gaps, steps and repeats."""
    order = rng.sample(range(len(shape)), len(shape))
    steps = [rng.choice([0, 1, 1, 1, 1, 2]) for _ in shape]
    strides, size = [0] * len(shape), 1
    for mode in order:
        strides[mode] = size * steps[mode]
        size *= shape[mode] * max(steps[mode], 1) + rng.choice([0, 0, 3])
    return normal(device, size + 1).as_strided(shape, strides, rng.choice([0, 1]))


def test_any_strides_broadcast(device: str) -> None:
    rng = random.Random(1)
    for _ in range(25):
        m, n, k = (rng.choice([1, 3, 8]) for _ in range(3))
        batches = [[rng.choice([1, 2]) for _ in range(rng.randrange(3))] for _ in "ab"]
        a = scrambled(device, [*batches[0], m, k], rng)
        b = scrambled(device, [*batches[1], k, n], rng)
        product = a.double() @ b.double()
        c = scrambled(device, [rng.choice([1, size]) for size in product.shape], rng)
        assert_near(ww.matmul(a, b, c=c, beta=2), product + 2 * c.double())


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_epilogue(device: str, dtype: torch.dtype, activation: str | None) -> None:
    shapes = (2, 7, 40), (24, 40), (24,), (2, 7, 24)
    x, weight, bias, c = (normal(device, *shape, dtype=dtype) for shape in shapes)
    got = ww.linear(x, weight, bias, activation, c=c, alpha=0.25, beta=-2)
    before = x.double() @ weight.double().T / 4 - 2 * c.double() + bias.double()
    assert_near(got, ACTIVATIONS[activation](before))


@pytest.mark.parametrize("shape", [(), (1,), (1, 8), (5, 1), (5, 8)])
def test_a_bias_broadcasts(device: str, shape: tuple[int, ...]) -> None:
    x, weight, bias = (
        normal(device, 5, 16),
        normal(device, 8, 16),
        normal(device, *shape),
    )
    assert_near(ww.linear(x, weight, bias), x.double() @ weight.double().T + bias)


def test_wide_floats(device: str) -> None:
    shapes = (9, 20), (12, 20), (12,)
    x, weight, bias = (normal(device, *each, dtype=torch.float64) for each in shapes)
    expected = x @ weight.T + bias
    assert_near(ww.linear(x, weight, bias), expected)
    singles = x.float(), weight.float(), bias.float()
    assert_near(ww.linear(*singles, allow_tf32=True), expected)
    with pytest.raises(TypeError, match="allow_tf32=True"):
        ww.linear(*singles)
    torch.set_float32_matmul_precision("high")
    try:
        assert_near(ww.linear(*singles), expected)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_integers_are_exact(device: str) -> None:
    a = torch.randint(-128, 128, (9, 48), dtype=torch.int8)
    b = torch.randint(0, 256, (48, 20), dtype=torch.uint8)
    got = ww.matmul(a.to(device), b.to(device))
    assert torch.equal(got.cpu(), a.int() @ b.int())
    scale = torch.tensor(0.5, device=device)
    assert_near(ww.matmul(a.to(device), b.to(device), scale_a=scale), got / 2)


@pytest.mark.parametrize(
    ("of_x", "of_weight"),
    [((), ()), ((6, 1), (136, 1)), ((6,), (1,)), ((6, 2), (2, 2))],
)
def test_scaled_fp8(device: str, of_x: Any, of_weight: Any) -> None:
    x, weight = normal(device, 6, 160, dtype=E4M3), normal(device, 136, 160, dtype=E4M3)
    bias = normal(device, 136)
    scale_a, scale_b = (torch.rand(of, device=device) + 0.5 for of in (of_x, of_weight))
    got = ww.linear(x, weight, bias, scale_a=scale_a, scale_b=scale_b)
    if of_weight == (2, 2):
        scale_a = scale_a.repeat_interleave(128, 1)[:, :160]
        scale_b = torch.kron(scale_b, torch.ones(128, 128, device=device))[:136, :160]
    elif of_x == (6,):
        scale_a = scale_a[:, None]
    assert got.dtype == torch.bfloat16
    assert_near(got, (x.double() * scale_a) @ (weight.double() * scale_b).T + bias)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_quantized_weights(device: str, dtype: torch.dtype) -> None:
    integers, zeros = torch.randint(0, 16, (40, 96)), torch.randint(0, 16, (40, 2))
    scales = 2.0 ** torch.randint(-3, 0, (40, 2))
    weight = ww.QuantizedWeight(
        integers, "u4", scales=scales, zeros=zeros, group_size=64
    )
    groups = torch.arange(96) // 64
    dense = ((integers - zeros[:, groups]) * scales[:, groups]).double()
    assert np.array_equal(weight.dequantize(dtype), dense)
    x, bias = normal(device, 2, 3, 96, dtype=dtype), normal(device, 40, dtype=dtype)
    assert_near(ww.linear(x, weight, bias), x.double() @ dense.to(device).T + bias)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_numpy_arrays_with_negative_strides(dtype: Any) -> None:
    rng = np.random.default_rng(0)
    x, weight, bias = (
        rng.integers(-3, 4, shape).astype(dtype) for shape in [(5, 32), (8, 16), (8,)]
    )
    x, weight, bias = x[::-1, ::-2], weight[::-1], bias[::-1]
    weight.flags.writeable = False
    got = ww.linear(x, weight, bias, "relu")
    assert isinstance(got, np.ndarray) and got.dtype == dtype
    expected = x.astype(float) @ weight.astype(float).T + bias.astype(float)
    assert np.array_equal(got.astype(float), np.maximum(expected, 0))


def test_numpy_scalars_are_arrays_of_one_value() -> None:
    a = np.ones((4, 16), ml_dtypes.float8_e4m3fn)
    got = ww.matmul(a, a.T, scale_a=np.float32(0.5), scale_b=np.float32(3))
    assert (got.astype(float) == 24).all()


def test_a_lazily_negated_tensor_is_negated() -> None:
    a, b = normal("cpu", 4, 8), normal("cpu", 8, 8)
    assert torch.equal(ww.matmul(torch._neg_view(a), b), -ww.matmul(a, b))


def test_beta_0_keeps_a_nan_out(device: str) -> None:
    a = normal(device, 8, 8)
    got = ww.matmul(a, a, c=torch.full_like(a, math.nan), beta=0)
    assert torch.equal(got, ww.matmul(a, a))


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"weight": normal("cpu", 8, 17)}, ValueError, r"\[4, 16\].*\[8, 17\]"),
        ({"weight": normal("cpu", 2, 8, 16)}, ValueError, "one or two dimensions"),
        ({"weight": normal("cpu")}, ValueError, "at least one dimension"),
        ({"weight": normal("cpu", 8, 16).half()}, TypeError, "bfloat16.*float16"),
        ({"weight": np.ones((8, 16), np.float16)}, TypeError, "`weight`.*ndarray"),
        ({"weight": [[1.0]]}, TypeError, "`weight`.*list"),
        ({"weight": None}, TypeError, "`weight`.*NoneType"),
        ({"weight": torch.ones(8, 16).bool()}, TypeError, "`weight` holds torch.bool"),
        ({"weight": normal("meta", 8, 16)}, ValueError, "`weight` is on meta.*cpu"),
        ({"bias": normal("cpu", 9)}, ValueError, r"`bias`.*\[9\].*N is 8"),
        ({"bias": normal("cpu", 8).half()}, TypeError, "`bias` holds float16"),
        ({"c": normal("cpu", 3, 8)}, ValueError, r"`c`.*\[3, 8\].*\[4, 8\]"),
        ({"scale_a": torch.ones(5)}, ValueError, r"`scale_a`.*\[5\].*\[4\]"),
        ({"scale_b": torch.ones(8).half()}, TypeError, "`scale_b` holds float16"),
        ({"activation": "tanh"}, ValueError, '"tanh".*"relu"'),
        ({"activation": torch.relu}, TypeError, "activation"),
        ({"out_dtype": torch.complex64}, TypeError, "complex64"),
        ({"dropout": 0.1}, TypeError, "dropout"),
    ],
)
def test_bad_input(change: Any, error: Any, words: str, requires_grad: bool) -> None:
    x = normal("cpu", 4, 16).requires_grad_(requires_grad)
    with pytest.raises(error, match=words):
        ww.linear(**{"x": x, "weight": normal("cpu", 8, 16), **change})


def test_bad_quantized_weights() -> None:
    with pytest.raises(ValueError, match="`integers` has 9.*-8 to 7"):
        ww.QuantizedWeight(np.full((4, 64), 9), "s4")
    with pytest.raises(ValueError, match="`scales`"):
        ww.QuantizedWeight(np.ones((4, 64)), scales=np.ones((4, 3)), group_size=32)
    weight = ww.QuantizedWeight(np.ones((4, 64)))
    with pytest.raises(TypeError, match="`x` is float32"):
        ww.linear(torch.ones(1, 64), weight)
    with pytest.raises(ValueError, match="K is 63 in one and 64"):
        ww.linear(normal("cpu", 1, 63), weight)


def test_other_threads_run_during_a_simulation() -> None:
    a, during = np.ones((128, 128), np.float16), []
    ww.matmul(a, a)
    interval = sys.getswitchinterval()
    # A thread now loses the GIL only by releasing it.
    sys.setswitchinterval(1000)
    try:
        worker = threading.Thread(target=lambda: during.append(ww.matmul(a, a)))
        worker.start()
        was_running = not during
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert was_running and during[0][0, 0] == 128


def test_a_problem_past_the_simulators_limit_is_a_fault() -> None:
    a = np.ones((64, 64), np.float16)
    ww.configure_simulator(step_limit=100)
    try:
        with pytest.raises(ww.Fault, match="the limit is 100"):
            ww.matmul(a, a)
    finally:
        ww.configure_simulator()


def test_pytorch_is_not_imported_unless_it_is_used() -> None:
    script = """
import sys, numpy, warpweave as ww
ww.configure_simulator(target="sm_80")
assert ww.matmul(*[numpy.ones((8, 8), "float16")] * 2)[0, 0] == 8
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_layout() -> None:
    value = ww.layout("zipped_divide((8,8):(8,1), (4,2))")
    assert str(value) == repr(value) == "((4,2),(2,4)):((8,1),(32,2))"
    assert "<svg" in str(value._repr_svg_()) and value == ww.layout(str(value))
    with pytest.raises(ValueError, match="no function"):
        ww.layout("divvy(4:1)")


def test_a_prepared_layer_has_a_few_kernels_and_right_results(device: str) -> None:
    x, weight = normal(device, 600, 72), normal(device, 40, 72)
    names = ww.prepare(x, weight, activation="relu")
    assert 1 <= len(names) <= 12
    assert all("_relu" in name for name in names)
    for rows in (1, 37):
        result = ww.linear(x[:rows], weight, activation="relu")
        assert_near(result, (x[:rows].double() @ weight.double().T).relu())


def test_a_prepared_layer_has_no_bias_that_changes_with_the_rows() -> None:
    x, weight = normal("cpu", 6, 72), normal("cpu", 40, 72)
    for shape in ((6, 40), (6, 1)):
        with pytest.raises(ValueError, match="one vector: pass a matrix as `c`"):
            ww.prepare(x, weight, normal("cpu", *shape))


def test_a_function_times_the_kernels_on_trial(device: str) -> None:
    x, weight = normal(device, 3, 88), normal(device, 24, 88)
    asked: list[int] = []

    def seconds(rows: int) -> float:
        result = ww.linear(x[:rows], weight)
        assert_near(result, x[:rows].double() @ weight.double().T)
        asked.append(rows)
        # The last that is tried is the fastest.
        return 0.5 ** asked.count(rows)

    names = ww.prepare(x, weight, timed=seconds)
    assert sorted(set(asked)) == [1, 2, 3] and asked.count(1) > 1
    assert names != ww.prepare(x, weight)


def test_a_timing_that_fails_is_reported() -> None:
    x, weight = normal("cpu", 2, 88), normal("cpu", 32, 88)
    with pytest.raises(ZeroDivisionError):
        ww.prepare(x, weight, timed=lambda rows: 1 / (rows - 1))
    with pytest.raises(ValueError, match="at M = 1 gave NaN seconds"):
        ww.prepare(x, weight, timed=lambda _: math.nan)
    with pytest.raises(ValueError, match="on a GPU"):
        ww.prepare(x, weight, timed=True)


@pytest.mark.gpu
def test_a_layer_is_timed_with_all_its_arguments() -> None:
    x, weight = normal("cuda", 2, 3, 2048), normal("cuda", 4096, 2048)
    c, scale = normal("cuda", 3, 4096), torch.full((2, 3), 0.5, device="cuda")
    assert len(ww.prepare(x, weight, c=c, scale_a=scale, timed=True)) <= 12
    result = ww.linear(x, weight, c=c, scale_a=scale)
    assert_near(result, x.double() @ weight.double().T / 2 + c.double())

    integers = np.random.default_rng(0).integers(-8, 8, (4096, 8192), np.int8)
    packed, x = ww.QuantizedWeight(integers, "s4"), normal("cuda", 2, 8192)
    assert len(ww.prepare(x, packed, timed=True)) <= 12
    exact = x.double() @ torch.from_numpy(integers).cuda().double().T
    assert_near(ww.linear(x, packed), exact)
