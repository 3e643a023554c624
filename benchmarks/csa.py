"""CSA beside TensorLy's `partial_tucker` and pyttb's `hosvd`."""

from functools import partial
from math import prod

import numpy as np

from benchmarks.case import OURS, Case, on_array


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
            x.astype(dtype, copy=False),
            list(ranks),
            modes,
            init="random",
            random_state=0,
            **options,
        )
        return factors, len(errors)

    return fit


def tensorly_at_our_error(ranks, x):
    """With the fewest sweeps that come within 1.0001 times our error, or else with 32."""
    allowed = 1.0001 * measure(x, ours(ranks)(x))[0]
    for sweeps in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32):
        fit = partial(tensorly(ranks, np.float32, n_iter_max=sweeps, tol=0), x)
        if measure(x, fit())[0] <= allowed:
            break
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


def floor(x, result):
    """One sweep: for each mode, a projection on another and a symmetric Gram matrix."""
    sides = [factor.shape for factor in result[0] if len(factor) > 4]
    per_element = sum(
        min(rank * (2 + own[0] / length) for length, rank in sides[:mode] + sides[mode + 1 :])
        for mode, own in enumerate(sides[:2])
    )
    return x.size * per_element * (1 + (x.itemsize > 4)), 2 * x.nbytes


def case(data, ranks, target=2):
    contenders = {
        OURS: partial(ours, ranks),
        "pyttb hosvd": partial(pyttb, ranks),
        "TensorLy, 2 sweeps": partial(tensorly, ranks, np.float32, n_iter_max=2),
        "TensorLy, converged": partial(tensorly, ranks, np.float64, tol=1e-8, n_iter_max=30),
    }
    name = f"CSA.fit {data} {'x'.join(map(str, ranks))}"
    return Case(name, data, on_array(contenders), measure, target, "TensorLy, converged", floor)


def equal_error_case(data, ranks):
    """For the data on which two sweeps of TensorLy end visibly above our error."""
    contenders = {
        **on_array({OURS: partial(ours, ranks)}),
        "TensorLy": partial(tensorly_at_our_error, ranks),
    }
    name = f"CSA.fit {data} {'x'.join(map(str, ranks))}, at equal error"
    return Case(name, data, contenders, measure, floor=floor)


def by_error_case(data, max_error):
    """pyttb splits the error evenly among the modes, and so keeps more numbers."""

    def our_fit(x):
        from multilinear import CSA

        return partial(CSA(max_error=max_error).fit, x)

    def their_fit(x):
        from pyttb import hosvd, tensor

        ranks, bound = [0] * (x.ndim - 1) + [len(x)], max_error * (x.ndim / (x.ndim - 1)) ** 0.5
        return lambda: hosvd(tensor(x.T.astype(float), copy=False), bound, 0, ranks=ranks)

    return Case(
        f"CSA.fit {data} within {max_error}", data, {OURS: our_fit, "pyttb hosvd": their_fit}
    )


def mpca_case(data, ranks):
    def our_fit(x):
        from multilinear import MPCA

        return partial(MPCA(ranks).fit, x)

    def centred(make):
        return lambda x: partial(lambda fit: fit(x - x.mean(axis=0, dtype=np.float32)), make())

    contenders = {
        OURS: our_fit,
        "pyttb hosvd": centred(partial(pyttb, ranks)),
        "TensorLy, 2 sweeps": centred(partial(tensorly, ranks, np.float32, n_iter_max=2)),
    }
    return Case(f"MPCA.fit {data} {'x'.join(map(str, ranks))}", data, contenders)


CASES = [
    case("orl", (20, 20), 10),
    case("fei-280", (20, 20), 15),
    case("fei-280", (100, 100), 10),
    case("fei-1400", (20, 20), 15),
    case("fei-1400", (100, 100), 10),
    case("tiny", (8, 6)),
    equal_error_case("tiny", (8, 6)),
    case("tiles", (4, 4)),
    case("colour", (40, 30, 2)),
    case("order-5", (6, 6, 3, 4, 3)),
    case("huge", (100, 100)),
    equal_error_case("huge", (100, 100)),
    case("wide", (220, 300)),
    case("wide-float", (30, 30)),
    by_error_case("small", 0.05),
    by_error_case("colour", 0.03),
    mpca_case("small", (8, 6)),
    mpca_case("fei-280", (20, 20)),
]
