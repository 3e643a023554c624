"""The Tucker decomposition: an HOSVD refined by sweeps, with or without holes."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from multilinear.decompose.completion import Completion, Filled, holes_of
from multilinear.decompose.hosvd import hosvd
from multilinear.decompose.rank_table import error_budget
from multilinear.decompose.result import Tensor, Tucker, as_result, check_error, surveyed_data
from multilinear.decompose.sweeps import tucker_at_ranks, tucker_within
from multilinear.engine.alternating import stop_rule
from multilinear.engine.ranks import RankRequest, check_ranks
from multilinear.engine.sources.opening import keeping_mask
from multilinear.engine.threads import own_cores
from multilinear.errors import MultilinearError
from multilinear.io.dataset import source_of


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
    check_error(max_error, ranks)
    with own_cores():
        if mask is not None:
            tensor = Filled(source, holes_of(mask, source), max_error)
            completion = Completion(tensor, stop)
            if max_error is None:
                done = completion.at_ranks(by_mode)
            else:
                done = completion.within(error_budget(max_error, tensor.energy))
            result = as_result(done.found, tensor.energy, source.passes + tensor.passes)
            result, converged = replace(result, held_out_error=done.held_out_error), done.converged
        else:
            data = surveyed_data(source, ranks, max_error)
            if max_error is None:
                found, converged = tucker_at_ranks(data, by_mode, stop)
            else:
                found, converged = tucker_within(data, error_budget(max_error, data.energy), stop)
            result = as_result(found, data.energy, source.passes)
    if not converged:
        message = f"The sweeps had not settled after max_iter={stop.max_iter}."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return result
