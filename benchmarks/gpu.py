"""CSA at the FEI size on a GPU, beside TensorLy on its PyTorch backend, and against the CPU.

Usage: python -m benchmarks.gpu [DEVICE [IMAGES]]   (cuda and 1400 by default; needs PyTorch)
"""

import sys
from functools import partial

import tensorly
import torch
from tensorly.decomposition import partial_tucker

import multilinear as ml
from benchmarks.csa import measure
from benchmarks.data import fei_like
from benchmarks.worker import best_time


def theirs(x, rank, device):
    floats = torch.asarray(x).to(device).float()
    (_, factors), _ = partial_tucker(
        floats, [rank, rank], [1, 2], n_iter_max=2, init="random", random_state=0
    )
    return [factor.cpu().numpy() for factor in factors]


def ours(x, rank, device):
    return ml.CSA((rank, rank), device=device).fit(x).factors_


def main():
    device = torch.device(sys.argv[1] if sys.argv[1:] else "cuda")
    host = fei_like(int(sys.argv[2]) if sys.argv[2:] else 1400)
    resident = torch.asarray(host).to(device)
    tensorly.set_backend("pytorch")
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else device, "\n")
    print("| Rank | Bytes start on | Seconds | TensorLy | Lead | Error over its | Over the CPU's |")
    print("| --- " * 7 + "|")
    for rank in (20, 100):
        on_cpu = measure(host, (ours(host, rank, None),))[0]
        for place, x in (("the host", host), ("the device", resident)):
            # Both sides end by fetching their factors, which waits for the device.
            (seconds, found), (peer, expected) = (
                best_time(partial(fit, x, rank, device), 5) for fit in (ours, theirs)
            )
            error = measure(host, (found,))[0]
            print(
                f"| {rank} | {place} | {seconds:.3f} | {peer:.3f} | {peer / seconds:.1f}x | "
                f"{error / measure(host, (expected,))[0]:.6f} | {error / on_cpu:.6f} |"
            )


if __name__ == "__main__":
    main()
