"""SVD, HOSVD and Tucker decompositions of one tensor."""

import os
import warnings
from dataclasses import replace
from math import prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from multilinear.algebra.backend import to_host
from multilinear.algebra.ranks import RankRequest, check_max_error, check_ranks, is_count
from multilinear.algebra.types import DOUBLE, Array, Tile
from multilinear.errors import MultilinearError
from multilinear.images.collection import ImageCollection, source_of
from multilinear.models.tucker import TuckerModel
from multilinear.solvers import hosvd as solver
from multilinear.solvers.completion import Completion
from multilinear.solvers.data import Data
from multilinear.solvers.holes import Filled
from multilinear.solvers.hosvd import Decomposition
from multilinear.solvers.rank_table import error_budget
from multilinear.solvers.smallest import smallest_hosvd
from multilinear.solvers.spectrum import EXACT, Keep
from multilinear.solvers.survey import survey
from multilinear.solvers.sweep import stop_rule
from multilinear.solvers.tucker import tucker_at_ranks, tucker_within
from multilinear.sources.blocks import Blocking
from multilinear.sources.masks import keeping_mask
from multilinear.sources.memory import require_memory
from multilinear.sources.opening import array_source
from multilinear.sources.source import Source
from multilinear.sources.threads import own_cores
from multilinear.storage.arrays import Destination, delivered
from multilinear.storage.model_file import Saved, save_model

Tensor = ArrayLike | ImageCollection
#: Float64 products of this size cannot promise less.
SMALLEST_ERROR = 1e-13


class Tucker(TuckerModel):
    """A tensor as a core multiplied by one factor per mode.

    ``core, factors = t`` unpacks it as TensorLy does, ``t.to_array()`` builds the tensor, and
    ``t[3, :, 10:20]`` builds only that part.

    Attributes
    ----------
    core : array
    factors : tuple of array or None
        One (length, rank) matrix with orthonormal columns per mode; None where it is left alone.
    singular_values : tuple of array or None
        Per mode, the value that goes with each column of the factor.
    relative_error : float
        ‖to_array() - x‖ / ‖x‖; with a mask, over the observed entries.
    held_out_error : float or None
        With a mask: the relative error on observed entries that a second fit did not see, and
        that lie in the pattern of the holes. It estimates the error of the filling.
    n_passes : float
        How many times over the tensor was read.
    """

    def to_array(self, out: Destination = None) -> Array:
        """The whole tensor. `out` is a `.npy` path, or an array to fill a block at a time."""
        return delivered(self.whole(), out)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to `path`, replacing any file there. `load` reads it back."""
        save_model(path, Saved("tucker", {}, self))


def truncated_svd(
    matrix: ArrayLike,
    rank: int | None = None,
    max_error: float | None = None,
    *,
    memory: int | str | None = None,
    device: Any = None,
) -> Tucker:
    """The best approximation of `matrix` at `rank`, or at the least rank within `max_error`.

    With neither, the exact thin SVD. ``core`` is the diagonal matrix of singular values, and
    ``factors`` holds the left and the right singular vectors, as columns.
    """
    source = source_of(matrix, memory, device)
    if len(source.shape) != 2:
        raise MultilinearError(
            f"truncated_svd takes a matrix, not shape {source.shape}. Use hosvd for more modes, "
            "or lay an image's colour channels side by side with reshape(len(image), -1)."
        )
    if rank is not None and not (is_count(rank) and rank <= min(source.shape)):
        raise MultilinearError(
            f"Rank {rank} is not possible for a matrix of shape {source.shape}: "
            f"choose a whole number from 1 to {min(source.shape)}."
        )
    with own_cores():
        data = _data(source, rank, max_error)
        if max_error is None:
            keep = Keep(rank or min(source.shape))
        else:
            keep = Keep(lose_share=error_budget(max_error, 1.0))
        return _result(solver.svd(data, keep), data.energy, source.passes, is_svd=True)


def hosvd(
    x: Tensor,
    ranks: RankRequest | None = None,
    max_error: float | None = None,
    sequential: bool = True,
    *,
    memory: int | str | None = None,
    device: Any = None,
) -> Tucker:
    """The higher-order SVD of a tensor of any order.

    Parameters
    ----------
    x : array or image collection
        A NumPy, HDF5, Zarr, Dask, PyTorch or CuPy array. The result holds NumPy arrays.
    ranks : sequence of int or None, or int, optional
        One per mode; None leaves that mode alone.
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
    """
    source = source_of(x, memory, device)
    by_mode = solver.thin_ranks(source.shape) if ranks is None else check_ranks(ranks, source.shape)
    with own_cores():
        data = _data(source, ranks, max_error)
        order = solver.cheapest_order(source.shape, by_mode)
        keeps = {axis: Keep(by_mode[axis], lose_share=float(ranks is not None)) for axis in order}
        if max_error is not None:
            budget = error_budget(max_error, data.energy)
            found = smallest_hosvd(data, budget, sequential=sequential)
        elif not sequential:
            found = solver.classic(data, keeps)
        elif ranks is None:
            return _result(
                solver.sequential(data, keeps, accuracy=EXACT), data.energy, source.passes
            )
        else:
            found = solver.sequential(data, keeps)
        if sequential:
            found = solver.all_orthogonal(found, source.memory)
        return _result(found, data.energy, source.passes)


def tucker(
    x: Tensor,
    ranks: RankRequest | None = None,
    max_error: float | None = None,
    mask: ArrayLike | None = None,
    *,
    tol: float | None = None,
    max_iter: int | None = None,
    memory: int | str | None = None,
    device: Any = None,
) -> Tucker:
    """A Tucker decomposition, refined by alternating sweeps. See `hosvd` for shared parameters.

    Parameters
    ----------
    mask : array of bool, optional
        True where `x` is observed; it may broadcast. Other entries are never read, the error
        counts observed ones only, and ``to_array()`` fills the holes from the model. A NumPy
        masked array brings its own mask.
    tol : float, default 5e-5
        Stop once the error is forecast to be within 1 + `tol` times its limit.
    max_iter : int, optional
        The most sweeps: 100, or 1000 with a mask.
    """
    x = keeping_mask(x)
    if isinstance(x, np.ma.MaskedArray) and np.ma.is_masked(x):
        observed = ~np.ma.getmaskarray(x)
        mask, x = observed if mask is None else observed & np.asarray(mask, bool), np.asarray(x)
    if ranks is None and max_error is None:
        if mask is not None:
            raise MultilinearError("Filling holes needs a model: give ranks or max_error.")
        return hosvd(x, memory=memory, device=device)
    stop = stop_rule(
        "objective", tol, (100 if mask is None else 1000) if max_iter is None else max_iter
    )
    source = source_of(x, memory, device)
    by_mode = {} if ranks is None else check_ranks(ranks, source.shape)
    _check_error(max_error, ranks)
    with own_cores():
        if mask is not None:
            tensor = Filled(source, _holes(mask, source), max_error)
            completion = Completion(tensor, stop)
            if max_error is None:
                done = completion.at_ranks(by_mode)
            else:
                done = completion.within(error_budget(max_error, tensor.energy))
            result = _result(done.found, tensor.energy, source.passes + tensor.passes)
            result, converged = replace(result, held_out_error=done.held_out_error), done.converged
        else:
            data = _data(source, ranks, max_error)
            if max_error is None:
                found, converged = tucker_at_ranks(data, by_mode, stop)
            else:
                found, converged = tucker_within(data, error_budget(max_error, data.energy), stop)
            result = _result(found, data.energy, source.passes)
    if not converged:
        message = f"The sweeps had not settled after max_iter={stop.max_iter}."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return result


def _check_error(max_error: float | None, ranks: object) -> None:
    check_max_error(max_error, ranks)
    if max_error is not None and max_error < SMALLEST_ERROR:
        raise MultilinearError(
            f"A relative error of {max_error:g} is below float64's rounding. Ask for "
            f"{SMALLEST_ERROR:g} or more, or give neither ranks nor max_error for an exact result."
        )


def _data(source: Source, ranks: object, max_error: float | None) -> Data:
    _check_error(max_error, ranks)
    exact = ranks is None and max_error is None
    if exact:
        remedy = "Give ranks or max_error."
        require_memory(2 * prod(source.shape) * DOUBLE.itemsize, "An exact decomposition", remedy)
    data = survey(source, max_error=max_error).data
    return data.in_double() if exact and data.dtype != DOUBLE else data


def _holes(mask: Any, source: Source) -> Array:
    """Where `mask` is false, in its own shape and within the budget."""
    given = array_source(mask if np.ndim(mask) else [mask], source.memory)
    pairs = zip(given.shape[::-1], source.shape[::-1], strict=False)
    if len(given.shape) > len(source.shape) or any(mine not in (1, n) for mine, n in pairs):
        raise MultilinearError(
            f"A mask of shape {given.shape} does not fit a tensor of shape {source.shape}."
        )

    def is_hole(block: Array, _: Tile) -> Array:
        values: Array = to_host(block)
        if values.dtype != bool and not ((values == 0) | (values == 1)).all():
            raise MultilinearError("A mask holds True for observed entries, and False for holes.")
        return np.logical_not(values)

    holes: Array = given.map(is_hole, Blocking(), given.scratch(given.shape, np.dtype(bool)))
    return holes


def _result(found: Decomposition, energy: float, passes: float, *, is_svd: bool = False) -> Tucker:
    axes = range(found.core.ndim)
    values: dict[int, Array] = {axis: np.sqrt(squares) for axis, squares in found.values.items()}
    return Tucker(
        np.asarray(found.core),
        tuple(found.factors.get(axis) for axis in axes),
        tuple(values.get(axis) for axis in axes),
        sqrt(found.squared_error / energy) if energy else 0.0,
        is_svd,
        passes,
    )
