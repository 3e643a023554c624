"""An evaluation's plots, as files."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from multilinear.engine.sources.source import Source
from multilinear.io.atomic import new_folder
from multilinear.plot import match_rank_curves, open_set_curves, side_by_side
from multilinear.recognition.evaluation import Evaluation, Result

COLUMNS, PER_PAGE = 6, 36


def write_plots(evaluation: Evaluation, source: Source, path: Path) -> None:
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
            wrong = np.flatnonzero(result.ranks > 1)
            for page, start in enumerate(range(0, len(wrong), PER_PAGE), 1):
                figure = _wrong_matches(method, result, wrong[start : start + PER_PAGE], source)
                figure.savefig(folder / f"wrong-{method}-{page}.png", dpi=100)


def _wrong_matches(method: str, result: Result, indices: np.ndarray, source: Source) -> Figure:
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
    return figure
