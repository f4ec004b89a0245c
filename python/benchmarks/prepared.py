"""Times Llama-3-8B's linear layers after `prepare`, beside the plain call.

python prepared.py
"""

import statistics
from functools import cache, partial

import torch
from torch import Tensor

import warpweave as ww
from warpweave import timing

# N and K.
LAYERS = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)]
MOST_ROWS = 8192
# About twice apart, and none a multiple of a tile.
ROWS = [1, 3, 7, 13, 27, 53, 107, 213, 427, 853, 1707, 3413, 6827]


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def compare(x: Tensor, weights: list[Tensor]) -> tuple[int, list[float]]:
    """The number of prepared kernels, and their time over the plain call's at each M."""
    prepare = cache(partial(ww.prepare, x, weights[0]))

    def plain(rows: Tensor, weight: Tensor) -> None:
        ww.linear(rows, weight)

    def prepared(rows: Tensor, weight: Tensor) -> None:
        prepare()
        plain(rows, weight)

    # Graphs are captured in this order, so the first keep the plain call's kernels.
    calls = {
        f"{call.__name__} {m}": [partial(call, x[:m], w) for w in weights]
        for call in (plain, prepared)
        for m in ROWS
    }
    times = timing.gpu_seconds(calls)
    return len(prepare()), [times[f"prepared {m}"] / times[f"plain {m}"] for m in ROWS]


def main() -> None:
    print(torch.cuda.get_device_name(), torch.__version__)
    for n, k in LAYERS:
        x = normal(MOST_ROWS, k)
        weights = timing.rotation(partial(normal, n, k), lambda w: int(w.nbytes))
        kernels, ratios = compare(x, weights)
        print(
            f"{n}x{k}: {kernels} kernels take {statistics.geometric_mean(ratios):.3f}",
            f"of the plain call's time, and {max(ratios):.3f} at worst",
            flush=True,
        )


if __name__ == "__main__":
    main()
