"""Times attention beside cuDNN and FlashAttention-2, as PyTorch ships them.

python attention.py [--kernels]

With --kernels it times other tilings too.
"""

import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import warpweave as ww
from warpweave.timing import gpu_seconds, rotation

# Batch, heads, KV heads, tokens and head size.
Shape = tuple[int, int, int, int, int]
PREFILL = [
    (16, 16, 16, 1024, 128),
    (4, 32, 8, 4096, 128),
    (1, 32, 8, 16384, 128),
    (4, 32, 32, 4096, 64),
    (4, 8, 8, 4096, 256),
    (64, 12, 12, 197, 64),
]
DECODE = [
    (1, 32, 8, 32768, 128),
    (16, 32, 8, 4096, 128),
    (128, 32, 8, 1024, 128),
    (32, 64, 8, 4096, 64),
]
PAGE = 16
PEERS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FA2": SDPBackend.FLASH_ATTENTION}
KERNELS = {
    64: [
        "wgmma 128x128",
        "wgmma 128x192",
        "wgmma 128x208",
        "wgmma 192x128",
        "mma.sync 128x128 warps=4",
    ],
    128: ["wgmma 128x128", "wgmma 128x176", "mma.sync 128x32 warps=4"],
    256: ["wgmma 128x80", "mma.sync 128x64"],
}
DECODE_KERNELS = [
    *(f"wgmma 64x{keys} stages={n} split" for keys in (32, 64, 128) for n in (2, 3)),
    "mma.sync 16x32 stages=3 split",
]

Call = Callable[..., Any]
ratios: dict[str, list[float]] = defaultdict(list)


def peer(backend: Any, q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Any:
    with sdpa_kernel(backend):
        heads = (each.transpose(1, 2) for each in (q, k, v))
        return scaled_dot_product_attention(
            *heads, is_causal=causal, enable_gqa=True
        ).transpose(1, 2)


def paged(k: Tensor, v: Tensor, lengths: list[int]) -> dict[str, Tensor]:
    """The arguments of `flash_attn_with_kvcache`, with the pages in shuffled order."""
    caches = [
        torch.nn.functional.pad(each, (0, 0, 0, 0, 0, -k.shape[1] % PAGE))
        for each in (k, v)
    ]
    k_pages, v_pages = (each.view(-1, PAGE, *k.shape[2:]) for each in caches)
    order = torch.randperm(len(k_pages), device="cuda")
    return {
        "k_cache": k_pages[order],
        "v_cache": v_pages[order],
        "block_table": order.argsort().int().view(len(k), -1),
        "cache_seqlens": torch.tensor(lengths, dtype=torch.int32, device="cuda"),
    }


def inputs(shape: Shape, queries: int, lengths: list[int]) -> list[dict[str, Any]]:
    batch, heads, kv_heads, tokens, size = shape

    def make() -> dict[str, Any]:
        q, grad = torch.randn(
            2, batch, queries, heads, size, dtype=torch.bfloat16, device="cuda"
        )
        k, v = torch.randn(
            2, batch, tokens, kv_heads, size, dtype=torch.bfloat16, device="cuda"
        )
        return {"qkv": (q, k, v), "grad": grad, "cache": paged(k, v, lengths)}

    return rotation(make, lambda each: sum(tensor.nbytes for tensor in each["qkv"]))


def forward(function: Call, each: dict[str, Any], **options: Any) -> list[Any]:
    return [function(*each["qkv"], **options)]


def both_passes(function: Call, each: dict[str, Any], **options: Any) -> list[Any]:
    leaves = [tensor.detach().requires_grad_() for tensor in each["qkv"]]
    return [*torch.autograd.grad(function(*leaves, **options), leaves, each["grad"])]


def from_pages(each: dict[str, Any], **options: Any) -> list[Any]:
    return [ww.flash_attn_with_kvcache(each["qkv"][0], **each["cache"], **options)]


def measure(
    title: str, work: float, calls: dict[str, Call], sets: list[Any]
) -> dict[str, float]:
    """Prints and returns `work` per second, once every result is near the first."""
    wanted = next(iter(calls.values()))(sets[0])
    for name, call in calls.items():
        for got, right in zip(call(sets[0]), wanted, strict=True):
            error = float((got.float() - right.float()).norm() / right.float().norm())
            if not error < 1e-2:
                raise AssertionError(f"{title}: {name} differs by {error}")
    seconds = gpu_seconds(
        {name: [partial(call, each) for each in sets] for name, call in calls.items()}
    )
    rates = {name: work / each for name, each in seconds.items()}
    print(
        f"{title}:",
        "; ".join(f"{name} {rate:.4g}" for name, rate in rates.items()),
        flush=True,
    )
    return rates


def contenders(passes: Call, **options: Any) -> Iterator[tuple[str, Call]]:
    for name, backend in PEERS.items():
        yield name, partial(passes, partial(peer, backend), **options)
    yield "ours", partial(passes, ww.flash_attn_func, **options)


def label(shape: Shape) -> str:
    return "{}x{}/{}x{}x{}".format(*shape)


def prefill(shape: Shape, causal: bool, kernels: list[str]) -> None:
    batch, heads, _, tokens, size = shape
    sets = inputs(shape, tokens, [tokens] * batch)
    work = 4e-12 * batch * heads * tokens**2 * size / (1 + causal)
    title = f"{label(shape)} {'causal' if causal else 'full'}"
    calls = dict(contenders(forward, causal=causal))
    calls["pages"] = partial(from_pages, causal=causal)
    for kernel in ["mma.sync", *kernels]:
        calls[kernel] = partial(
            forward, ww.flash_attn_func, causal=causal, kernel=kernel
        )
    rates = measure(f"{title} forward, TFLOP/s", work, calls, sets)
    ratios["forward"].append(rates["ours"] / max(rates[name] for name in PEERS))
    ratios["prefill from pages, to contiguous"].append(rates["pages"] / rates["ours"])
    ratios["mma.sync, to FA2"].append(rates["mma.sync"] / rates["FA2"])
    calls = dict(contenders(both_passes, causal=causal))
    rates = measure(f"{title} both passes, TFLOP/s", 3.5 * work, calls, sets)
    ratios["both passes"].append(rates["ours"] / max(rates[name] for name in PEERS))


def paged_calls(kernels: list[str]) -> dict[str, Call]:
    others = {kernel: partial(from_pages, kernel=kernel) for kernel in kernels}
    return {"pages": from_pages, **others}


def decode(shape: Shape, kernels: list[str]) -> None:
    batch, _, kv_heads, tokens, size = shape
    calls = dict(contenders(forward)) | paged_calls(kernels)
    work, sets = (
        4e-12 * batch * tokens * kv_heads * size,
        inputs(shape, 1, [tokens] * batch),
    )
    rates = measure(f"{label(shape)} decode, TB/s", work, calls, sets)
    ratios["decode from pages"].append(
        rates["pages"] / max(rates[name] for name in PEERS)
    )


def uneven_decode(kernels: list[str]) -> None:
    lengths = [32768, 16384, 8192, 4096, *range(64, 64 * 29, 64)]
    sets = inputs((len(lengths), 32, 8, lengths[0], 128), 1, lengths)
    title = "32 sequences of 64 to 32768 keys, 32/8x128 decode, TB/s"
    measure(title, 4e-12 * sum(lengths) * 8 * 128, paged_calls(kernels), sets)


def main() -> None:
    tries = "--kernels" in sys.argv
    print(
        torch.cuda.get_device_name(), torch.__version__, torch.backends.cudnn.version()
    )
    for shape in DECODE:
        decode(shape, DECODE_KERNELS if tries else [])
    uneven_decode(DECODE_KERNELS if tries else [])
    for shape in PREFILL:
        for causal in (False, True):
            prefill(shape, causal, KERNELS[shape[-1]] if tries else [])
    for name, each in ratios.items():
        print(
            f"{name}: geometric mean {statistics.geometric_mean(each):.3f}, worst {min(each):.3f}"
        )


if __name__ == "__main__":
    main()
