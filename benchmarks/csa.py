"""CSA beside TensorLy's `partial_tucker` and pyttb's `hosvd`."""

from functools import partial
from math import prod

import numpy as np

from benchmarks.case import Case


def ours(ranks):
    from multilinear import CSA

    def fit(x):
        csa = CSA(ranks).fit(x)
        return csa.factors_, csa.n_iter_

    return fit


def tensorly(ranks, dtype, **options):
    from tensorly.decomposition import partial_tucker

    def fit(x):
        modes = list(range(1, x.ndim))
        (_, factors), errors = partial_tucker(
            x.astype(dtype), list(ranks), modes, init="random", random_state=0, **options
        )
        return factors, len(errors)

    return fit


def pyttb(ranks):
    from pyttb import hosvd, tensor

    def fit(x):
        # pyttb is column-major. Handing it the transpose spares it a reordering, and is several
        # times faster than passing the array as it is.
        transposed = tensor(x.T.astype(float), copy=False)
        # Colour, a short last mode, goes after the modes that shrink the data.
        order = sorted(range(x.ndim - 1), key=lambda mode: transposed.shape[mode] < 8)
        found = hosvd(
            transposed, 0, verbosity=0, ranks=[*ranks[::-1], len(x)], dimorder=[*order, x.ndim - 1]
        )
        return found.factor_matrices[-2::-1], 1

    return fit


def measure(x, result):
    factors = [np.linalg.qr(factor.astype(float))[0] for factor in result[0]]
    total = kept = 0.0
    for block in np.array_split(x, max(1, min(len(x), x.size // 10**7))):
        block = block.astype(float)
        total += np.vdot(block, block)
        for factor in factors:
            block = np.tensordot(block, factor, (1, 0))
        kept += np.vdot(block, block)
    size = len(x) * prod(u.shape[1] for u in factors) + sum(u.size for u in factors)
    return float(np.sqrt(1 - kept / total)), size


def operations(shape, result):
    """Each mode of each sweep projects the data once and forms one symmetric Gram matrix."""
    (rows, columns), sweeps = result
    per_element = sum(
        other.shape[1] * (2 + len(factor) / len(other))
        for factor, other in ((rows, columns), (columns, rows))
    )
    return sweeps * prod(shape) * per_element


def case(data, ranks, target):
    contenders = {
        "multilinear": partial(ours, ranks),
        "pyttb hosvd": partial(pyttb, ranks),
        "TensorLy, 2 sweeps": partial(tensorly, ranks, np.float32, n_iter_max=2),
        "TensorLy, converged": partial(tensorly, ranks, np.float64, tol=1e-8, n_iter_max=30),
    }
    name = f"csa {data} {'x'.join(map(str, ranks))}"
    flops = operations if len(ranks) == 2 else None
    return Case(name, data, contenders, measure, target, "TensorLy, converged", flops)


CASES = [
    case("orl", (20, 20), 10),
    case("fei-280", (20, 20), 15),
    case("fei-280", (100, 100), 10),
    case("fei-1400", (20, 20), 15),
    case("fei-1400", (100, 100), 10),
    case("yaleb", (30, 30), 2),
    case("colour", (40, 30, 2), 2),
    case("tiles", (4, 4), 2),
    case("tiny", (8, 6), 2),
]
