"""The higher-order SVD (De Lathauwer, De Moor and Vandewalle, 2000), and its sequential form.

The factor U_k holds the leading left singular vectors of the mode-k unfolding, and the core is the
tensor multiplied by every U_kᵀ. The sequential form multiplies by each before finding the next.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import prod

from multilinear.decompose.noise import signal_ranks
from multilinear.decompose.rank_table import THOROUGH_UP_TO, cheapest, error_budget, rank_table
from multilinear.decompose.result import Decomposition, Tucker, as_result, surveyed_data
from multilinear.engine import kernels
from multilinear.engine.arrays import Factors, Shape
from multilinear.engine.data import Data
from multilinear.engine.progress import stage
from multilinear.engine.ranks import RankRequest, check_ranks, is_auto
from multilinear.engine.spectrum import EXACT, SUBSPACE, Accuracy, Keep, leading
from multilinear.engine.threads import own_cores
from multilinear.engine.unfolding import Unfolding
from multilinear.io.dataset import Samples, source_of

#: A mode this short is cheaper to keep whole than to risk cutting too early.
SHORT_MODE = 16


def hosvd(
    x: Samples,
    ranks: RankRequest | None = None,
    max_error: float | None = None,
    sequential: bool = True,
    *,
    memory: int | str | None = None,
    device: object = None,
) -> Tucker:
    """The higher-order SVD of a tensor of any order.

    Parameters
    ----------
    x : array or image collection
        A NumPy, HDF5, Zarr, Dask, PyTorch or CuPy array. The result holds NumPy arrays.
    ranks : sequence of int or None, or int, or "auto", optional
        One per mode; None leaves that mode alone. "auto" keeps the signal and drops white noise.
    max_error : float, optional
        Instead of `ranks`: the smallest result whose relative Frobenius error is at most this.
        With neither, the decomposition is exact and thin, in float64.
    sequential : bool, default True
        Shrink the tensor after each mode, which is faster and usually a little more accurate.
        False gives the classic form, whose factors are the singular vectors of the unfoldings.
    memory : int or str, optional
        The working-memory budget. By default an image collection's, or 1 GB.
    device : str, optional
        A PyTorch device, such as "cuda", to stream the data to.

    References
    ----------
    L. De Lathauwer, B. De Moor and J. Vandewalle, "A multilinear singular value decomposition",
    SIAM J. Matrix Anal. Appl. 21(4), 2000. N. Vannieuwenhoven, R. Vandebril and K. Meerbergen,
    "A new truncation strategy for the higher-order singular value decomposition", SIAM J. Sci.
    Comput. 34(2), 2012.

    Examples
    --------
    >>> ml.hosvd(ml.make_faces(people=4).images, max_error=0.1).relative_error <= 0.1
    True
    """
    source = source_of(x, memory, device)
    shape = source.shape
    by_mode = thin_ranks(shape) if ranks is None or is_auto(ranks) else check_ranks(ranks, shape)
    with own_cores():
        data = surveyed_data(source, ranks, max_error)
        by_mode = signal_ranks(data) if is_auto(ranks) else by_mode
        if max_error is None:
            found = _at_ranks(data, by_mode, is_exact=ranks is None, is_sequential=sequential)
        else:
            budget = error_budget(max_error, data.energy)
            found = smallest_hosvd(data, budget, is_sequential=sequential)
            found = all_orthogonal(found, source.memory) if sequential else found
        return as_result(found, data.energy, source.passes)


def _at_ranks(
    data: Data, ranks: Mapping[int, int], *, is_exact: bool, is_sequential: bool
) -> Decomposition:
    order = cheapest_order(data.shape, ranks)
    keeps = {axis: Keep(ranks[axis], lose_share=0.0 if is_exact else 1.0) for axis in order}
    if not is_sequential:
        return classic(data, keeps)
    if is_exact:
        return sequential(data, keeps, accuracy=EXACT)
    return all_orthogonal(sequential(data, keeps), data.source.memory)


def classic(
    data: Data, keeps: Mapping[int, Keep], squared_error: float | None = None
) -> Decomposition:
    """Each factor from the whole tensor's unfolding."""
    spectra = {axis: leading(Unfolding(data, (axis,)), keep) for axis, keep in keeps.items()}
    found = with_factors(data, {axis: s.vectors for axis, s in spectra.items()}, squared_error)
    return replace(found, values={axis: spectrum.values for axis, spectrum in spectra.items()})


def sequential(
    data: Data, keeps: Mapping[int, Keep], judged_against: float = 0, accuracy: Accuracy = SUBSPACE
) -> Decomposition:
    """Shrink the tensor after each mode, in the order of `keeps`.

    The error is precise relative to itself or, if that is larger, to `judged_against`.
    """
    factors, values, lost, current = {}, {}, 0.0, data
    for axis, keep in keeps.items():
        found = leading(Unfolding(current, (axis,)), keep, accuracy)
        factors[axis], values[axis], lost = found.vectors, found.values, lost + found.discarded
        current = current.shrunk({axis: found.vectors})
    # Beyond the memory budget, the core lies on a temporary file.
    core = current.source.on_host() if keeps else data.project({})
    if not data.can_subtract(max(lost, judged_against)):
        lost = data.residual({axis: u for axis, u in factors.items() if len(u) > u.shape[1]})
    return Decomposition(core, factors, lost, values)


def thin_ranks(shape: Shape) -> dict[int, int]:
    """No mode has more independent fibres than the product of the others."""
    return {axis: min(length, prod(shape) // length) for axis, length in enumerate(shape)}


def with_factors(data: Data, factors: Factors, squared_error: float | None = None) -> Decomposition:
    """The best core for orthonormal `factors`."""
    core = data.project(factors)
    if squared_error is None:
        squared_error = data.lost_energy(factors, data.energy - kernels.sum_of_squares(core))
    return Decomposition(core, dict(factors), squared_error, {})


def cheapest_order(shape: Shape, ranks: Mapping[int, int]) -> list[int]:
    """The modes by how much each shrinks the tensor per unit of work, best first."""

    def payoff(axis: int) -> float:
        length, rank = shape[axis], ranks[axis]
        return (1 - rank / length) / (min(length, prod(shape) // length) + 2 * rank + 50)

    return sorted(ranks, key=payoff, reverse=True)


def all_orthogonal(found: Decomposition, memory: int) -> Decomposition:
    """The same tensor, rotated so that the core's slices are orthogonal, with falling norms."""
    data = found.core_data(memory)
    keeps = {axis: Keep(data.shape[axis]) for axis in found.factors}
    return found.refined_by(classic(data, keeps, squared_error=0.0))


def smallest_hosvd(data: Data, budget: float, *, is_sequential: bool = True) -> Decomposition:
    """An HOSVD whose squared error is within `budget`, with the budget split for the least size.

    An HOSVD at generous ranks comes first. Its core gives the error of every further truncation,
    so that neither the order of the modes nor an even split decides the ranks.
    """
    shape, memory = data.shape, data.source.memory
    thorough = prod(shape) <= THOROUGH_UP_TO
    even_share = budget / (data.energy or 1.0) / len(shape)
    generous = Keep(lose_share=even_share / (10 if thorough else 4))
    thin = thin_ranks(shape)
    keeps = {
        axis: replace(generous, rank=thin[axis]) if shape[axis] <= SHORT_MODE else generous
        for axis in sorted(thin, key=shape.__getitem__)
    }
    with stage("Choosing ranks"):
        if not is_sequential:
            return trimmed(classic(data, keeps), shape, budget, memory)
        found = sequential(data, keeps, judged_against=budget)
        best = trimmed(found, shape, budget, memory)
        # A mode that is fitted after the others are cut needs fewer directions than its own
        # spectrum suggests. The longest gains most; on small data, each gets a try.
        ranks = dict(enumerate(best.core.shape))
        for last in list(keeps)[0 if thorough else -1 :]:
            others = found.cut({axis: rank for axis, rank in ranks.items() if axis != last}, memory)
            core = others.core_data(memory)
            spare = max(0.0, budget - others.squared_error)
            keep = Keep(lose_share=spare / (core.energy or 1.0))
            refitted = others.refined_by(sequential(core, {last: keep}, budget))
            if refitted.squared_error <= budget and refitted.size < best.size:
                best = refitted
    if data.can_subtract(budget) and not data.can_subtract(best.squared_error):
        # Precise enough to compare with the budget, but not to report.
        best = replace(best, squared_error=data.residual(best.factors))
    return best


def trimmed(found: Decomposition, shape: Shape, budget: float, memory: int) -> Decomposition:
    """The smallest leading corner of `found` that stays within `budget`."""
    spare = max(0.0, budget - found.squared_error)
    # What a mode's later slices hold is lost whatever the others keep. The values may predate
    # other modes' cuts, hence the slack.
    fewest = {
        axis: max(1, Keep(lose_share=2 * spare).count(values, 1.0) * 3 // 4)
        for axis, values in found.values.items()
    }
    table = rank_table(found.core_data(memory), {}, fewest, spare)
    index = cheapest(table.sizes(shape, skip_full=False), table.errors <= spare)
    return found if index is None else found.cut(table.choice(index), memory)
