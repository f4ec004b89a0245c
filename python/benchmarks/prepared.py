"""Times Llama-3-8B's linear layers after `prepare`, beside the plain call.

python prepared.py
"""

import statistics
from functools import partial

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


def seconds(x: Tensor, weights: list[Tensor]) -> list[float]:
    calls = {str(m): [partial(ww.linear, x[:m], w) for w in weights] for m in ROWS}
    return list(timing.gpu_seconds(calls).values())


def main() -> None:
    print(torch.cuda.get_device_name(), torch.__version__)
    for n, k in LAYERS:
        x = normal(MOST_ROWS, k)
        weights = timing.rotation(partial(normal, n, k), lambda w: int(w.nbytes))
        plain = seconds(x, weights)
        kernels = ww.prepare(x, weights[0])
        times = zip(seconds(x, weights), plain, strict=True)
        ratios = [prepared / unprepared for prepared, unprepared in times]
        print(
            f"{n}x{k}: {len(kernels)} kernels take {statistics.geometric_mean(ratios):.3f}",
            f"of the plain call's time, and {max(ratios):.3f} at worst",
            flush=True,
        )


if __name__ == "__main__":
    main()
