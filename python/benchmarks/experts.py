"""Times grouped GEMMs beside `torch._grouped_mm`, and the expert layer beside its two GEMMs.

python experts.py
"""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import warpweave as ww
from warpweave.timing import gpu_seconds

# Experts, rows, N and K. Each stack of weights outgrows L2 by itself.
GROUPED = [
    (8, 8192, 28672, 4096),
    (32, 16384, 4096, 7168),
    (128, 32768, 1536, 2048),
    (128, 32768, 2048, 768),
    (128, 512, 1536, 2048),
]
# Tokens, top-k, experts, H and I.
LAYERS = [(4096, 8, 128, 2048, 768), (4096, 2, 8, 4096, 14336)]


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def microseconds(calls: dict[str, Callable[[], Any]]) -> dict[str, float]:
    seconds = gpu_seconds({name: [call] for name, call in calls.items()})
    return {name: 1e6 * time for name, time in seconds.items()}


def check(got: Tensor, expected: Tensor) -> None:
    error = (got.float() - expected.float()).norm() / expected.float().norm()
    assert error < 1e-2, error


def four_bits(experts: int, n: int, k: int, dtype: str, group: int) -> ww.Layer:
    values = np.random.randint(-4, 5, (n, k), np.int8)
    scales = np.ones((n, k // group), np.float32)
    layer = ww.QuantizedWeight(values, dtype, scales=scales, group_size=group)
    return ww.Layer.stack([layer] * experts)


def grouped(experts: int, m: int, n: int, k: int) -> float:
    shares = (0.2 + torch.rand(experts)).cumsum(0)
    offs = (shares / shares[-1] * m).round().int().cuda()
    a, b, grad = normal(m, k), normal(experts, n, k).mT, normal(m, n)
    narrow = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn)
    scale_a = torch.ones(m, k // 128, device="cuda")
    scale_b = torch.ones(experts, k // 128, n // 128, device="cuda")
    calls: dict[str, Callable[[], Any]] = {
        "torch": partial(torch._grouped_mm, a, b, offs),
        "bf16": partial(ww.grouped_mm, a, b, offs),
        "fp8": partial(ww.grouped_mm, *narrow, offs, scale_a=scale_a, scale_b=scale_b),
        "gradient": partial(ww.grouped_mm, grad.T, a, offs),
    }
    check(calls["bf16"](), calls["torch"]())
    check(
        calls["fp8"](),
        torch._grouped_mm(narrow[0].bfloat16(), narrow[1].bfloat16(), offs),
    )
    is_streaming = m < 16 * experts
    if is_streaming:
        for name, form in {"mxfp4": ("e2m1", 32), "int4": ("s4", 128)}.items():
            weights = four_bits(experts, n, k, *form)
            calls[name] = partial(ww.grouped_mm, a, weights, offs)
        calls["copy"] = partial(torch.empty_like(b).copy_, b)
    times = microseconds(calls)
    print(
        f"{experts} experts, {m}x{n}x{k}:",
        *(f"{name} {time:.1f} us" for name, time in times.items()),
    )
    print(
        f"  over torch {times['torch'] / times['bf16']:.3f}, fp8 over bf16 {times['bf16'] / times['fp8']:.3f}"
    )
    if is_streaming:
        # A copy moves 32 bits for each weight. Packed weights have 16 for each group's scale.
        for name, bits in {"bf16": 16, "fp8": 8, "mxfp4": 4.5, "int4": 4.125}.items():
            print(f"  {name}: {bits / 32 * times['copy'] / times[name]:.3f} of a copy")
    return times["torch"] / times["bf16"]


def layer(tokens: int, top_k: int, experts: int, h: int, i: int) -> None:
    x, w13, w2 = (
        normal(tokens, h) / h**0.5,
        normal(experts, 2 * i, h),
        normal(experts, h, i),
    )
    weights, ids = torch.rand(tokens, experts, device="cuda").topk(top_k)
    order = ids.flatten().argsort()
    offs = ids.flatten().bincount(minlength=experts).cumsum(0).int()
    rows = x[order // top_k]
    hidden = ww.grouped_mm(rows, w13.mT, offs, activation="swiglu")
    products = ww.grouped_mm(hidden, w2.mT, offs)[order.argsort()]
    expected = (products.view(tokens, top_k, h) * weights[..., None]).sum(1)
    check(ww.moe(x, w13, w2, ids, weights), expected)
    times = microseconds(
        {
            "layer": partial(ww.moe, x, w13, w2, ids, weights),
            "first": partial(ww.grouped_mm, rows, w13.mT, offs),
            "second": partial(ww.grouped_mm, hidden, w2.mT, offs),
        }
    )
    ratio = times["layer"] / (times["first"] + times["second"])
    print(
        f"{top_k} of {experts} experts: {times['layer']:.1f} us, {ratio:.3f} of its GEMMs"
    )


def main() -> None:
    torch.manual_seed(0)
    print(torch.cuda.get_device_name(), torch.__version__)
    ratios = [grouped(*shape) for shape in GROUPED]
    print(
        f"geometric mean {statistics.geometric_mean(ratios):.3f}, worst {min(ratios):.3f}"
    )
    for shape in LAYERS:
        layer(*shape)


if __name__ == "__main__":
    main()
