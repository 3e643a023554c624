"""Compare recognition methods on a labelled collection, and draw the outcome."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from multilinear.engine.arrays import Array
from multilinear.engine.sources.source import Source
from multilinear.engine.threads import own_cores
from multilinear.io.atomic import new_folder
from multilinear.io.dataset import Conditions, Device, Memory, PathLike, Samples, as_dataset
from multilinear.recognition.evaluation import (
    Intake,
    default_methods,
    evaluate_methods,
    intakes_for,
)
from multilinear.recognition.framing import Find
from multilinear.recognition.results import Evaluation, Result, Split

COLUMNS, PER_PAGE = 6, 36


@own_cores()
def evaluate(
    X: Samples,
    y: ArrayLike | None = None,
    *,
    out: PathLike | None = None,
    methods: str | Sequence[str] | None = None,
    split: Split = "cv",
    folds: int = 5,
    train: int = 5,
    false_accept_rate: float = 0.01,
    find: Find = "auto",
    conditions: Conditions | None = None,
    memory: Memory = None,
    device: Device = None,
) -> Evaluation:
    """Compare recognition methods. Identical images never straddle a split.

    Parameters
    ----------
    X, y, conditions
        As for `Recognizer.fit`.
    out : str or path, optional
        A folder for the match-rank and open-set curves, and each wrong match beside its probe.
    methods : str or sequence of str, optional
        Any of `Recognizer`'s. By default "auto", "fisherfaces", "eigenfaces", "csa" and, up to 300
        people, "tensorfaces", whose time grows as the cube of that number.
    split : {"cv", "first", "loo"}, default "cv"
        Cross-validation over `folds`; each person's first `train` images; or leave-one-out.
    false_accept_rate : float, default 0.01
        For the open-set figures, in which half of the people play strangers.
    find, memory, device
        As for `Recognizer`.

    Examples
    --------
    >>> ml.evaluate("faces/", methods="eigenfaces", folds=3).results["eigenfaces"].accuracy > 0.2
    True
    """
    data = as_dataset(X, y, conditions, memory=memory, device=device)
    folder = None if out is None else data.keep_out(out)
    if methods is None:
        methods = default_methods(len(np.unique(data.labels())))
    intakes = intakes_for(data, [methods] if isinstance(methods, str) else methods, find)
    evaluation = evaluate_methods(
        intakes,
        data.labels(),
        data.conditions,
        split=split,
        folds=folds,
        train=train,
        false_accept_rate=false_accept_rate,
    )
    if folder:
        _write_plots(evaluation, intakes, folder)
    return evaluation


def _write_plots(evaluation: Evaluation, intakes: Mapping[str, Intake], path: Path) -> None:
    # Imported here because matplotlib takes longer to load than a small evaluation takes.
    from matplotlib.figure import Figure

    from multilinear.plot import match_rank_curves, open_set_curves

    results = evaluation.results
    with new_folder(path, report="evaluate") as folder:
        plots = {"match-rank": match_rank_curves}
        if any(result.open_set for result in results.values()):
            plots["open-set"] = open_set_curves
        for name, draw in plots.items():
            figure = Figure(figsize=(6.4, 4.4), layout="constrained")
            draw(figure.add_subplot(), results)
            figure.savefig(folder / f"{name}.png", dpi=130)
        for method, result in results.items():
            wrong, source = (
                np.flatnonzero((result.ranks > 1) & (result.matched >= 0)),
                intakes[method].source,
            )
            for page, start in enumerate(range(0, len(wrong), PER_PAGE), 1):
                file = folder / f"wrong-{method}-{page}.png"
                _draw_wrong_matches(method, result, wrong[start : start + PER_PAGE], source, file)


def _draw_wrong_matches(
    method: str, result: Result, indices: Array, source: Source, path: Path
) -> None:
    from matplotlib.figure import Figure

    from multilinear.plot import side_by_side

    rows = -(-len(indices) // COLUMNS)
    height = 0.6 + rows * 1.6
    figure = Figure(figsize=(2.1 * COLUMNS, height))
    figure.suptitle(
        f"{method}: each probe (left) beside its wrong match (right)", y=1 - 0.1 / height
    )
    margins = {"left": 0.01, "right": 0.99, "bottom": 0.05 / height, "top": 1 - 0.7 / height}
    grid = figure.add_gridspec(rows, COLUMNS, wspace=0.08, hspace=0.35, **margins)
    for place, index in enumerate(indices):
        pair = source.subset(np.array([result.probes[index], result.matched[index]]))
        title = f"{result.truths[index]} as {result.guesses[index]}"
        side_by_side(figure.add_subplot(grid[place]), pair.copy_to(np.empty(pair.shape)), title)
    figure.savefig(path, dpi=100)
