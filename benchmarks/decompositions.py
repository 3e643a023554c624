"""HOSVD, Tucker and CP beside pyttb and TensorLy. Each returns (core or weights, factors)."""

import warnings
from functools import partial

import numpy as np

from benchmarks.case import OURS, Case, on_array


def ours(name, **options):
    import multilinear

    decompose = getattr(multilinear, name)
    return lambda x: tuple(decompose(x, **options))


def from_transposed(found):
    return found.core.data.T, found.factor_matrices[::-1]


def pyttb_hosvd(ranks=None, max_error=0):
    from pyttb import hosvd, tensor

    def decompose(x):
        # The transpose is column-major already, and short modes first make the cheapest order.
        order, reverse = np.argsort(x.T.shape), ranks and list(ranks[::-1])
        data = tensor(x.T.astype(float), copy=False)
        return from_transposed(hosvd(data, max_error, 0, order, ranks=reverse))

    return decompose


def pyttb_tucker(ranks):
    from pyttb import tensor, tucker_als

    def decompose(x):
        np.random.seed(0)
        data = tensor(x.T.astype(float), copy=False)
        return from_transposed(tucker_als(data, ranks[::-1], stoptol=1e-5, printitn=0)[0])

    return decompose


def tensorly_tucker(ranks, dtype=np.float32, **options):
    from tensorly.decomposition import tucker

    return lambda x: tuple(tucker(x.astype(dtype), ranks, init="random", random_state=0, **options))


def measure(x, result):
    core, factors = result
    if core.ndim == 1:
        weights, core = core, np.zeros(core.shape * x.ndim)
        np.fill_diagonal(core, weights)
    lost = total = 0.0
    for rows in np.array_split(np.arange(len(x)), max(1, min(len(x), x.size // 10**7))):
        block, restored = x[rows].astype(float), core.astype(float)
        for factor in (factors[0][rows], *factors[1:]):
            restored = np.tensordot(restored, factor, (0, 1))
        lost, total = lost + np.sum((block - restored) ** 2), total + np.vdot(block, block)
    return float(np.sqrt(lost / total)), core.size + sum(factor.size for factor in factors)


def hosvd_case(data, ranks=None, max_error=None):
    request = {"ranks": ranks} if ranks else {"max_error": max_error}
    contenders = {
        OURS: partial(ours, "hosvd", **request),
        "pyttb": partial(pyttb_hosvd, **request),
    }
    if ranks:
        contenders["TensorLy, 2 sweeps"] = partial(tensorly_tucker, ranks, n_iter_max=2)
    name = f"hosvd {data} {'x'.join(map(str, ranks)) if ranks else max_error}"
    return Case(name, data, on_array(contenders), measure, 5, "pyttb")


def tucker_case(data, ranks):
    contenders = {
        OURS: partial(ours, "tucker", ranks=ranks),
        "pyttb": partial(pyttb_tucker, ranks),
        "TensorLy": partial(tensorly_tucker, ranks, tol=1e-5),
    }
    return Case(
        f"tucker {data} {'x'.join(map(str, ranks))}",
        data,
        on_array(contenders),
        measure,
        5,
        "pyttb",
    )


def masked_case(data, ranks, fibres=False):
    """A third of the entries, or of the last mode's fibres, are hidden. All count in the error."""

    def observed(x):
        pattern = (*x.shape[:-1], 1) if fibres else x.shape
        return np.broadcast_to(np.random.default_rng(0).random(pattern) > 1 / 3, x.shape)

    def their_fit(x):
        mask = observed(x)
        return partial(tensorly_tucker(ranks, mask=mask.astype(np.float32), tol=1e-5), x * mask)

    contenders = {
        OURS: lambda x: partial(ours("tucker", ranks=ranks, mask=observed(x)), x),
        "TensorLy": their_fit,
    }
    return Case(f"tucker {data} with holes{' in fibres' * fibres}", data, contenders, measure)


def cp_case(data, rank, nonnegative=False, tol=None):
    """The peers get 100 sweeps, which is TensorLy's default. Ours runs until it settles."""

    def our_cp():
        warnings.simplefilter("ignore")
        return ours("cp", rank=rank, nonnegative=nonnegative, tol=tol)

    def tensorly_cp():
        from tensorly.decomposition import non_negative_parafac_hals, parafac

        fit = non_negative_parafac_hals if nonnegative else parafac
        return lambda x: tuple(fit(x.astype(np.float32), rank, init="random", random_state=0))

    def pyttb_cp():
        from pyttb import cp_als, tensor

        def decompose(x):
            np.random.seed(0)
            data = tensor(x.T.astype(float), copy=False)
            found = cp_als(data, rank, stoptol=0, maxiters=100, printitn=0)[0]
            return found.weights, found.factor_matrices[::-1]

        return decompose

    contenders = {OURS: our_cp, "TensorLy": tensorly_cp} | (
        {} if nonnegative else {"pyttb": pyttb_cp}
    )
    name = f"cp {data} {rank}{' non-negative' * nonnegative}{f' tol {tol}' * bool(tol)}"
    return Case(name, data, on_array(contenders), measure, 5)


def nonnegative_case(data, ranks):
    def theirs():
        from tensorly.decomposition import non_negative_tucker_hals as fit

        # In float32 it fails on this data.
        return lambda x: tuple(fit(x.astype(float), ranks, init="random", random_state=0))

    contenders = {OURS: partial(ours, "tucker", ranks=ranks, nonnegative=True), "TensorLy": theirs}
    return Case(f"tucker {data} non-negative", data, on_array(contenders), measure)


def automatic_case(data):
    contenders = {OURS: partial(ours, "tucker", ranks="auto")}
    return Case(f"tucker {data} automatic ranks", data, on_array(contenders), measure)


RANKS = {
    "orl": (100, 30, 30),
    "pines": (40, 40, 15),
    "wide": (60, 30, 30),
    "tall": (30, 8, 8),
    "small": (20, 10, 8),
}
CASES = [
    *(hosvd_case(data, ranks) for data, ranks in RANKS.items()),
    hosvd_case("order-5", (20, 6, 6, 3, 4, 3)),
    hosvd_case("orl", max_error=0.1),
    hosvd_case("pines", max_error=0.03),
    hosvd_case("wide", max_error=0.1),
    *(tucker_case(data, ranks) for data, ranks in RANKS.items()),
    masked_case("small", (8, 6, 5)),
    masked_case("pines", (20, 20, 8)),
    masked_case("small", (8, 6, 5), fibres=True),
    masked_case("pines", (20, 20, 8), fibres=True),
    nonnegative_case("small", (8, 6, 5)),
    automatic_case("orl"),
]
CP_CASES = [
    cp_case("pines", 20),
    cp_case("orl", 20),
    cp_case("pines", 20, nonnegative=True),
    cp_case("small", 8),
    cp_case("small", 8, tol=0.003),
]
