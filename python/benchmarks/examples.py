"""Time the examples beside their peers on an H100, and check their results.

    cargo run --example export -- exports
    python python/benchmarks/examples.py exports

The method is that of `warpweave.timing`. To add an example, export it and give `EXAMPLES` its problem.
A file `NAME-ANYTHING.json` is timed as a variant of the example `NAME`, and
an entry `NAME ANYTHING` is one of several problems for it. A convolution's problem is in its file's name.
"""

import math
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import conv2d, scaled_dot_product_attention
from torch.nn.functional import rms_norm as torch_rms_norm

import warpweave as ww
from warpweave import timing

Tensor = Any
TOLERANCE = 5e-3
GROUP_SIZES = [9173, 301, 5820, 2047, 7409, 1133, 4100, 2785]


@dataclass
class Problem:
    """One set of inputs, and the ways to compute on it."""

    peer_name: str
    peer: Callable[[], object]
    arguments: dict[str, Any]
    output: Tensor
    expected: Callable[[], Tensor]
    flops: float | None = None
    rivals: dict[str, Callable[[], object]] = field(default_factory=dict)

    def size(self) -> int:
        values = self.arguments.values()
        return sum(value.nbytes for value in values if torch.is_tensor(value))


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


@cache
def exported(name: str) -> ww.Kernel:
    return ww.load_kernel(Path(sys.argv[1], name).with_suffix(".json"))


@cache
def compiled_softmax() -> Any:
    return torch.compile(lambda x: x.softmax(-1))


def gemm() -> Problem:
    a, b, d = (normal(4096, 4096) for _ in range(3))
    peer = partial(torch.mm, a, b.T, out=d)
    arguments = {"a": a, "b": b, "d": d}
    return Problem("cuBLAS", peer, arguments, d, lambda: a @ b.T, 2 * 4096**3)


def cute_gemm() -> Problem:
    problem = gemm()
    problem.peer_name = "ampere_gemm"
    problem.peer = partial(exported("ampere_gemm"), **problem.arguments)
    return problem


def gathered_gemm() -> Problem:
    a, b, d = normal(8192, 4096), normal(4096, 4096), normal(8192, 4096)
    rows = torch.randperm(8192, device="cuda")
    return Problem(
        "hopper_gemm",
        partial(exported("hopper_gemm"), a=a, b=b, d=d),
        {"rows": rows, "a": a, "b": b, "d": d},
        d,
        lambda: a[rows] @ b.T,
        2 * 8192 * 4096**2,
    )


def grouped_gemm() -> Problem:
    rows = sum(GROUP_SIZES)
    a, b, d = normal(rows, 4096), normal(8, 4096, 4096), normal(rows, 4096)
    groups = [slice(*ends) for ends in pairwise([0, *accumulate(GROUP_SIZES)])]

    def peer(out: Tensor) -> Tensor:
        for group, weights in zip(groups, b, strict=True):
            torch.mm(a[group], weights.T, out=out[group])
        return out

    return Problem(
        "cuBLAS for each group",
        lambda: peer(d),
        {
            "sizes": torch.tensor(GROUP_SIZES, dtype=torch.int32, device="cuda"),
            "a": a,
            "b": b.permute(1, 2, 0),
            "d": d,
        },
        d,
        lambda: peer(torch.empty_like(d)),
        2 * rows * 4096**2,
    )


def attention(d: int, causal: bool) -> Problem:
    q, k, v, o = (normal(4, 16, 4096, d) for _ in range(4))

    def peer() -> Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return scaled_dot_product_attention(q, k, v, is_causal=causal)

    tensors = {"q": q, "k": k, "v": v, "o": o}
    arguments = {name: x.flatten(0, 1).permute(1, 2, 0) for name, x in tensors.items()}
    flops = 4 * 64 * 4096**2 * d / (2 if causal else 1)
    return Problem("cuDNN", peer, arguments, o, peer, flops)


def transpose() -> Problem:
    x, y = (torch.randn(8192, 8192, device="cuda") for _ in range(2))
    return Problem("a copy", lambda: y.copy_(x), {"x": x, "y": y}, y, lambda: x.T)


def rms_norm() -> Problem:
    x, y, weight = normal(32768, 4096), normal(32768, 4096), normal(4096)
    arguments = {"x": x, "y": y, "weight": weight, "epsilon": 1e-6}
    expected = partial(torch_rms_norm, x, [4096], weight, 1e-6)
    return Problem("a copy", lambda: y.copy_(x), arguments, y, expected)


def softmax() -> Problem:
    x, y = normal(2048, 128256), normal(2048, 128256)
    problem = Problem(
        "a copy", lambda: y.copy_(x), {"x": x, "y": y}, y, lambda: x.softmax(-1)
    )
    problem.rivals["torch.compile"] = partial(compiled_softmax(), x)
    return problem


def top_k() -> Problem:
    x, values = (torch.randn(65536, n, device="cuda") for n in (256, 8))
    indices = torch.empty_like(values, dtype=torch.int32)
    arguments = {"x": x, "values": values, "indices": indices}
    peer = partial(torch.topk, x, 8)
    return Problem("torch.topk", peer, arguments, values, lambda: peer().values)


def rope(apart: int) -> Problem:
    tokens = 16384
    x, y = normal(tokens * 40, 128), normal(tokens * 40, 128)
    (q, k), (q_out, cache) = (
        [part.view(tokens, -1, 128) for part in whole.split([tokens * 32, tokens * 8])]
        for whole in (x, y)
    )
    positions = torch.arange(tokens, device="cuda") % 4096
    angles = torch.randn(4096, 128, device="cuda")
    slots = torch.randperm(tokens, device="cuda")

    def turned(heads: Tensor) -> Tensor:
        cos, sin = angles[positions].view(tokens, 1, 2, -1, apart).unbind(2)
        a, b = heads.unflatten(2, (-1, 2, apart)).unbind(3)
        return torch.stack([a * cos - b * sin, a * sin + b * cos], 3).view(-1, 128)

    arguments = {"positions": positions, "slots": slots, "angles": angles}
    arguments |= {"q": q, "k": k, "q_out": q_out, "cache": cache}
    return Problem(
        "a copy",
        lambda: y.copy_(x),
        arguments,
        y,
        lambda: torch.cat(
            [turned(q), turned(k).view_as(k)[slots.argsort()].flatten(0, 1)]
        ),
    )


def scan() -> Problem:
    x, y = (torch.randn(16384, 4096, device="cuda") for _ in range(2))
    return Problem(
        "a copy", lambda: y.copy_(x), {"x": x, "y": y}, y, lambda: x.cumsum(1)
    )


def convolution(images: int, channels: int, size: int, stride: int) -> Problem:
    """3x3 filters, as many as there are channels, on square images."""
    x = normal(images, size, size, channels)
    filters, bias = normal(channels, 3, 3, channels), normal(channels).float()
    y = normal(images * math.ceil(size / stride) ** 2, channels)
    arguments: dict[str, Any] = {"x": x, "filters": filters, "bias": bias, "y": y}
    arguments |= {f"pad_{side}": 1 for side in ("top", "bottom", "left", "right")}
    arguments |= {"stride_h": stride, "stride_w": stride}
    arguments |= {"dilation_h": 1, "dilation_w": 1}
    # The peer has no bias and no ReLU to pay for.
    operands = (x.permute(0, 3, 1, 2), filters.permute(0, 3, 1, 2))
    peer = partial(conv2d, *operands, stride=stride, padding=1)

    def expected() -> Tensor:
        return (peer().permute(0, 2, 3, 1).flatten(0, 2) + bias).relu()

    return Problem("cuDNN", peer, arguments, y, expected, 18 * y.numel() * channels)


def compressed(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Prune `a` to 2:4. Give it, and its values and metadata as `SparseMatrix` lays them out."""
    rows, columns = a.shape
    chunks = a.float().view(rows, -1, 4)
    kept = chunks.abs().topk(2).indices.sort().values
    values = chunks.gather(2, kept)
    pruned = torch.zeros_like(chunks).scatter(2, kept, values)
    nibbles = kept[..., 0] | kept[..., 1] << 2
    # Lane 4g + t has rows g and g + 8 of 16-bit elements, and one of those of 8-bit ones.
    if a.element_size() == 2:
        words = nibbles.view(rows // 16, 2, 8, -1, 4, 4).permute(0, 3, 2, 4, 1, 5)
    else:
        words = nibbles.view(rows // 16, 2, 8, -1, 2, 8).permute(0, 3, 2, 4, 1, 5)
    pairs = words.reshape(rows // 16, -1, 2)
    metadata = (pairs[..., 0] | pairs[..., 1] << 4).to(torch.uint8).view(torch.uint32)
    return (
        pruned.view(rows, columns).to(a.dtype),
        values.view(rows, -1).to(a.dtype),
        metadata,
    )


def sparse_gemm(dtype: torch.dtype, size: int) -> Problem:
    a, values, metadata = compressed(normal(size, size).to(dtype))
    b, d = normal(size, size).to(dtype), normal(size, size)
    one = torch.ones((), device="cuda")
    peer: Callable[[], object] = partial(torch.mm, a, b.T, out=d)
    if dtype != torch.bfloat16:
        peer = partial(torch._scaled_mm, a, b.T, one, one, out_dtype=d.dtype)
    arguments = {"a": values, "metadata": metadata, "b": b, "d": d}
    problem = Problem(
        "dense cuBLAS",
        peer,
        arguments,
        d,
        lambda: a.bfloat16() @ b.bfloat16().T,
        2 * size**3,
    )
    try:
        options = {} if dtype == d.dtype else {"out_dtype": d.dtype}
        rival = partial(torch._cslt_sparse_mm, torch._cslt_compress(a), b.T, **options)
        rival()
        problem.rivals["cuSPARSELt"] = rival
    except RuntimeError as why:
        print(f"cuSPARSELt is left out: {why}")
    return problem


EXAMPLES: dict[str, Callable[[], Problem]] = {
    "hopper_gemm": gemm,
    "ampere_gemm": gemm,
    "grouped_gemm": grouped_gemm,
    "attention_128": partial(attention, 128, causal=False),
    "attention_128_causal": partial(attention, 128, causal=True),
    "attention_64": partial(attention, 64, causal=False),
    "attention_64_causal": partial(attention, 64, causal=True),
    "transpose": transpose,
    "rms_norm": rms_norm,
    "cute_gemm": cute_gemm,
    "gathered_gemm": gathered_gemm,
    "softmax": softmax,
    "top_k": top_k,
    "rope_neighbours": partial(rope, 1),
    "rope_halves": partial(rope, 64),
    "scan": scan,
    "sparse_bf16 4096": partial(sparse_gemm, torch.bfloat16, 4096),
    "sparse_bf16 8192": partial(sparse_gemm, torch.bfloat16, 8192),
    "sparse_e4m3 4096": partial(sparse_gemm, torch.float8_e4m3fn, 4096),
    "sparse_e4m3 8192": partial(sparse_gemm, torch.float8_e4m3fn, 8192),
}


def error(kernel: ww.Kernel, problem: Problem) -> float:
    problem.output.fill_(math.nan)
    kernel(**problem.arguments)
    expected = problem.expected().float()
    return float((problem.output - expected).norm() / expected.norm())


def compare(make: Callable[[], Problem], files: list[Path]) -> tuple[bool, float]:
    """Print a line for the peer and for each kernel.

    Tell whether all were right, and the first one's speed as a share of the peer's.
    """
    problems = timing.rotation(make, Problem.size)
    first = problems[0]
    kernels = {file.stem: ww.load_kernel(file) for file in files}
    errors = {name: error(kernel, first) for name, kernel in kernels.items()}
    calls = {first.peer_name: [problem.peer for problem in problems]}
    for name in first.rivals:
        calls[name] = [problem.rivals[name] for problem in problems]
    for name, kernel in kernels.items():
        calls[name] = [partial(kernel, **problem.arguments) for problem in problems]
    medians = timing.gpu_seconds(calls)
    work, unit = (first.flops, "TFLOP/s") if first.flops else (first.size(), "TB/s")
    for name, median in medians.items():
        line = f"{name:<48} {median * 1e6:8.1f} us {work / median / 1e12:7.2f} {unit}"
        if name in errors:
            ratio = medians[first.peer_name] / median
            line += f"  {ratio:.3f} of {first.peer_name}, error {errors[name]:.1e}"
        print(line, flush=True)
    speed = medians[first.peer_name] / medians[files[0].stem]
    return all(each < TOLERANCE for each in errors.values()), speed


def main() -> None:
    exports = sorted(Path(sys.argv[1]).glob("*.json")) if len(sys.argv) == 2 else []
    if not exports:
        sys.exit(
            "usage: examples.py FOLDER, after `cargo run --example export -- FOLDER`"
        )
    cudnn = torch.backends.cudnn.version()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {cudnn}")
    torch.backends.cudnn.benchmark = True
    examples = dict(EXAMPLES)
    for file in exports:
        if sizes := re.fullmatch(r"convolution_(\d+)x(\d+)x(\d+)x(\d+)", file.stem):
            examples[file.stem] = partial(convolution, *map(int, sizes.groups()))
    right = True
    convolutions = []
    for title, make in examples.items():
        name = title.split()[0]
        if files := [file for file in exports if file.stem.split("-")[0] == name]:
            print(f"\n{title}")
            is_right, speed = compare(make, sorted(files, key=lambda file: file.stem))
            right &= is_right
            if name.startswith("convolution"):
                convolutions.append(speed)
    if convolutions:
        mean, least = geometric_mean(convolutions), min(convolutions)
        print(f"\nconvolution: geometric mean {mean:.3f}, least {least:.3f}")
    sys.exit(0 if right else f"a relative error is not below {TOLERANCE}")


if __name__ == "__main__":
    main()
