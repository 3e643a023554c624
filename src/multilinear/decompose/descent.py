"""Alternating least squares, for the models whose factors are not orthogonal.

CP and non-negative Tucker need hundreds of sweeps. Nearly all of them run on an HOSVD of about
twice their ranks, which is small and loses little that they could keep (Bro and Andersson, 1998).
The last few run on the data. Each sweep starts ahead of the last result, in the direction that it
came from, unless that has raised the error (Ang and Gillis, 2019).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf, prod, sqrt
from typing import NamedTuple, Protocol

import numpy as np

from multilinear.decompose.filled import Filled
from multilinear.decompose.hosvd import cheapest_order, sequential, thin_ranks
from multilinear.decompose.result import Decomposition
from multilinear.engine import kernels
from multilinear.engine.alternating import StopRule, alternate
from multilinear.engine.arrays import DOUBLE, Array, Factors, Tile, backend_of
from multilinear.engine.blocks import Blocking
from multilinear.engine.data import Data
from multilinear.engine.progress import quiet, stage
from multilinear.engine.sources.source import Source
from multilinear.engine.spectrum import ROUGH, Keep
from multilinear.engine.survey import survey

DEFAULT_TOL, DEFAULT_MAX_ITER = 1e-5, 2000
#: Up to so many elements, float64 costs no more than float32.
SMALL = 1 << 17
#: Momentum makes the gains uneven, so those of so many sweeps are averaged.
WINDOW = 10

#: A model's arrays, in float64: a factor per mode, and for Tucker the core.
Parts = Sequence[Array]


@dataclass(frozen=True)
class Target:
    """The tensor to be fitted: `data`, multiplied by the orthonormal `bases` if there are any."""

    data: Data
    #: The sum of squares, with whatever lies outside the bases.
    energy: float
    bases: Factors = field(default_factory=dict)

    def down(self, axis: int, factor: Array) -> Array:
        """The factor that is to `data` what `factor` is to the tensor."""
        return self.bases[axis].T @ factor if axis in self.bases else factor

    def up(self, axis: int, columns: Array) -> Array:
        return self.bases[axis] @ columns if axis in self.bases else columns


class Form(Protocol):
    """A kind of model."""

    @property
    def nonnegative(self) -> bool: ...

    def start(self, hosvd: Decomposition, attempt: int) -> Parts: ...

    def sweep(self, target: Target, parts: Parts) -> tuple[Parts, float]:
        """Each part updated in turn, and the squared error."""

    def expand(self, parts: Parts, tile: Tile) -> Array:
        """The model's values at `tile`, as a new array."""


class Descent(NamedTuple):
    #: At the working precision.
    parts: Parts
    relative_error: float
    iterations: int
    converged: bool
    passes: float


@dataclass(frozen=True)
class _State:
    parts: Parts
    #: Where the next sweep starts.
    ahead: Parts
    #: The least squared error after each of the last few sweeps.
    errors: tuple[float, ...] = (inf,)
    #: The sweeps since the momentum was last reset.
    streak: int = 0


def descend(
    form: Form,
    source: Source,
    holes: Array | None,
    ranks: Mapping[int, int],
    stop: StopRule,
    attempts: int = 1,
) -> Descent:
    """Fit a model that has `ranks` directions along those axes, from the best of `attempts`."""
    if holes is None:
        tensor, data = None, survey(source).data
    else:
        tensor = Filled(source, holes, holds_out=False)
        tensor.fill(tensor.mean)
        data = tensor.data
    dtype = data.dtype
    data = data.in_double() if prod(data.shape) <= SMALL and tensor is None else data
    hosvd = _compressed(data, ranks)
    energy = data.energy if tensor is None else tensor.energy
    core = Data(Source(hosvd.core, source.memory), DOUBLE)
    bases = {axis: basis.astype(DOUBLE) for axis, basis in hosvd.factors.items()}
    on_core = partial(form.sweep, Target(core, core.energy + hosvd.squared_error, bases))

    def on_data(parts: Parts) -> tuple[Parts, float]:
        if tensor is None:
            return form.sweep(Target(data, energy), parts)
        tensor.fill(partial(form.expand, _cast(parts, data)))
        return form.sweep(Target(filled := tensor.data, filled.energy), parts)

    def attempt(number: int) -> tuple[_State, int, bool]:
        start, rounding = form.start(hosvd, number), 64 * np.finfo(DOUBLE).eps * energy
        if tensor is not None:
            # The first filling is crude, so its optimum is not worth finding.
            rough = _sweeps(form, on_core, start, replace(stop, max_iter=WINDOW), rounding)[0]
            return _sweeps(form, on_data, rough.parts, stop, _rounding(data, energy))
        return _sweeps(form, on_core, start, stop, rounding)

    with stage("Sweeping"), quiet():
        state, count, converged = min(map(attempt, range(attempts)), key=lambda r: r[0].errors[-1])
    if tensor is None:
        state, more, _ = _sweeps(form, on_data, state.parts, stop, _rounding(data, energy), 1)
        count += more
    parts = [part.astype(dtype) for part in state.parts]
    model = partial(form.expand, parts)
    error = _squared_distance(data, form, parts) if tensor is None else tensor.misfit(model).seen
    passes = source.passes + (tensor.passes if tensor else 0)
    return Descent(parts, sqrt(error / energy) if energy else 0.0, count, converged, passes)


def _compressed(data: Data, ranks: Mapping[int, int]) -> Decomposition:
    thin = thin_ranks(data.shape)
    sizes = {axis: min(thin[axis], max(2 * rank, rank + 10)) for axis, rank in ranks.items()}
    keeps = {axis: Keep(sizes[axis]) for axis in cheapest_order(data.shape, sizes)}
    return sequential(data, keeps, judged_against=inf, accuracy=ROUGH)


def _rounding(data: Data, energy: float) -> float:
    """An error is a difference of energies, so one below this is noise."""
    return float(8 * np.finfo(data.dtype).eps * energy)


def _cast(parts: Parts, data: Data) -> Parts:
    return [part.astype(data.dtype) for part in parts]


def _sweeps(
    form: Form,
    sweep: Callable[[Parts], tuple[Parts, float]],
    start: Parts,
    stop: StopRule,
    rounding: float,
    window: int = WINDOW,
) -> tuple[_State, int, bool]:
    """Sweep until the last `window` sweeps have each lowered the error by `stop.tol` of it."""

    def update(last: _State) -> _State:
        parts, error = sweep(last.ahead)
        if not error <= last.errors[-1]:
            return _State(last.parts, last.parts, (*last.errors[-window:], last.errors[-1]))
        momentum = last.streak / (last.streak + 3)
        ahead = [new + momentum * (new - old) for new, old in zip(parts, last.parts, strict=True)]
        ahead = [part.clip(0) for part in ahead] if form.nonnegative else ahead
        return _State(parts, ahead, (*last.errors[-window:], error), last.streak + 1)

    def has_converged(_: _State, now: _State) -> bool:
        first, last = now.errors[0], now.errors[-1]
        return last <= rounding or first - last <= 2 * window * stop.tol * last

    return alternate(update, _State(start, start), has_converged, stop.max_iter)


def _squared_distance(data: Data, form: Form, parts: Parts) -> float:
    dtype = data.dtype

    def squares(block: Array, tile: Tile) -> tuple[float]:
        gap = backend_of(block).put(form.expand(parts, tile), dtype)
        gap -= block if isinstance(block, np.ndarray) else kernels.cast(block, dtype)
        return (kernels.sum_of_squares(gap),)

    return float(data.source.reduce(squares, Blocking(size=SMALL))[0])


def nonnegative_update(factor: Array, gram: Array, products: Array, rounds: int = 2) -> Array:
    """Bring `factor` toward the F ≥ 0 that minimises ⟨F gram, F⟩ - 2⟨F, products⟩.

    Each column in turn is solved exactly (Cichocki and Phan, 2009). None becomes quite zero, since
    its component could then never return.
    """
    scales = gram.diagonal()[:, None].clip(np.finfo(DOUBLE).tiny)
    rows, goals, mixes = factor.T.copy(), products.T / scales, gram / scales
    np.fill_diagonal(mixes, 0)
    floor = 1e-16 * max(goals.max(), 0)
    for _ in range(rounds):
        for row, goal, mix in zip(rows, goals, mixes, strict=True):
            np.maximum(goal - mix @ rows, floor, out=row)
    return rows.T


def unit_columns(factor: Array) -> tuple[Array, Array]:
    """The columns at unit length, and their lengths. A zero column becomes a constant one."""
    lengths = np.sqrt(np.einsum("ij,ij->j", factor, factor))
    if lengths.all():
        return factor / lengths, lengths
    return unit_columns(factor + (lengths == 0))[0], lengths
