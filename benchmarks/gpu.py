"""The fits on a GPU, beside TensorLy, PyTorch and scikit-learn on the same one, and the CPU.

Usage: python -m benchmarks.gpu [DEVICE [IMAGES]]   (cuda and 1400 by default; needs PyTorch)
"""

import os
import sys
from functools import partial
from importlib.util import find_spec

os.environ["SCIPY_ARRAY_API"] = "1"  # scikit-learn takes no tensors without it.

import numpy as np
import sklearn.decomposition
import tensorly
import torch
from tensorly.decomposition import partial_tucker

import multilinear as ml
from benchmarks.data import fei_like
from benchmarks.worker import best_time
from multilinear.engine.arrays import namespace, to_host

COMPONENTS = 50

# Every job ends by fetching its bases, which waits for the device.


def our_csa(x, rank, device=None):
    return ml.CSA((rank, rank), device=device).fit(x).factors_


def tensorly_csa(x, rank, device=None):
    """Two sweeps from a random start are its quickest way to this error."""
    x = floats(x, device)
    with tensorly.backend_context("pytorch" if torch.is_tensor(x) else "cupy"):
        (_, factors), _ = partial_tucker(
            x, [rank, rank], [1, 2], n_iter_max=2, init="random", random_state=0
        )
    return list(map(to_host, factors))


def our_pca(x, device=None):
    return [ml.PCA(COMPONENTS, device=device).fit(x).components_.T]


def torch_pca(x, device=None):
    rows = floats(x, device).flatten(1)
    return [to_host(torch.pca_lowrank(rows, COMPONENTS + 10, niter=4)[2][:, :COMPONENTS])]


def sklearn_pca(x, device=None):
    rows = floats(x, device).reshape(len(x), -1)
    pca = sklearn.decomposition.PCA(
        COMPONENTS, svd_solver="randomized", power_iteration_normalizer="QR", random_state=0
    )
    with sklearn.config_context(array_api_dispatch=True):
        return [to_host(pca.fit(rows).components_).T]


def floats(x, device):
    """Bytes cross to the device, and become floats there."""
    x = x if device is None else torch.asarray(x).to(device)
    return namespace(x).astype(x, namespace(x).float32)


def relative_error(x, bases):
    """In float64. One basis is PCA's, and two are CSA's."""
    x = x.double()
    total = x.square().sum()
    bases = [torch.linalg.qr(torch.asarray(np.array(u, float)).to(x.device))[0] for u in bases]
    if len(bases) == 1:
        x = (x - x.mean(dim=0)).flatten(1)
    kept = x @ bases[0] if len(bases) == 1 else bases[0].T @ x @ bases[1]
    return float(((x.square().sum() - kept.square().sum()) / total).sqrt())


def main():
    device = torch.device(sys.argv[1] if sys.argv[1:] else "cuda")
    host = fei_like(int(sys.argv[2]) if sys.argv[2:] else 1400)
    resident = torch.asarray(host).to(device)
    places = {"a PyTorch tensor": (resident, None), "NumPy, with `device=`": (host, device)}
    if device.type == "cuda" and find_spec("cupy"):
        import cupy

        places["a CuPy array"] = (cupy.asarray(host), None)
    jobs = {
        f"CSA, ranks {rank}": (
            partial(our_csa, rank=rank),
            {"TensorLy": partial(tensorly_csa, rank=rank)},
        )
        for rank in (20, 100)
    }
    peers = {"`torch.pca_lowrank`": torch_pca, "scikit-learn": sklearn_pca}
    jobs[f"PCA, {COMPONENTS} components"] = (our_pca, peers)
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else device, "\n")
    print("| Fit | From | Ours, ms | On the CPU | Peer | Its ms | Lead | Our error over its |")
    print("| --- " * 8 + "|")
    for name, (ours, peers) in jobs.items():
        on_cpu = best_time(partial(ours, host))[0]
        for place, (x, target) in places.items():
            seconds, found = best_time(partial(ours, x, device=target), 5)
            for peer, theirs in peers.items():
                if theirs is torch_pca and "CuPy" in place:
                    continue
                its_seconds, expected = best_time(partial(theirs, x, device=target))
                ratio = relative_error(resident, found) / relative_error(resident, expected)
                print(
                    f"| {name} | {place} | {1000 * seconds:.0f} | {1000 * on_cpu:.0f} | {peer} | "
                    f"{1000 * its_seconds:.0f} | {its_seconds / seconds:.1f} | {ratio:.6f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
