"""Study a collection, and write it up as one page with its tables and figures beside it."""

import base64
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from multilinear.engine.threads import own_cores
from multilinear.errors import MultilinearError
from multilinear.flags import as_words
from multilinear.io.atomic import new_folder
from multilinear.io.dataset import Dataset, Memory, PathLike, Report, Samples, as_dataset
from multilinear.io.exports import write_table
from multilinear.reports.pages import PAGE, title_of, write_page
from multilinear.reports.study.design import Design, Rows, design_for, ranks_text
from multilinear.reports.study.figures import Drawing, convergence_charts, drawings, typical_view
from multilinear.reports.study.measure import Study, run_convergence, run_study


@own_cores()
def study(
    source: Samples,
    out: PathLike,
    ranks: Sequence[int] | None = None,
    *,
    colours: int | None = None,
    views: int | str | None = None,
    show_view: int | str | None = None,
    convergence_only: bool = False,
    memory: Memory = None,
) -> Report:
    """Run the whole CSA experiment, write it to the folder `out`, and return the recommended ranks.

    Parameters
    ----------
    ranks : sequence of int, optional
        The ladder: each is one rank for both the rows and the columns. By default six.
    colours : int, optional
        The colour mode's rank. By default it is left alone.
    views : int or "rank", optional
        The view mode's rank, fixed or following the ladder. By default it is left alone.
    show_view : int or str, optional
        The view in the pictures, by its name or else its place from 1. By default the most typical.
    convergence_only : bool
        Only fit by the published rule, at every rank, and report how that converges.
    """
    data = as_dataset(source, memory=memory)
    path, samples, images = data.keep_out(out), data.samples, data.images
    count, shape = samples.shape[0], samples.shape[1:]
    grouped = None if images is None else images.preparation.grouping is not None
    # Bands are drawn one by one, as the views of an array are.
    grouped = grouped or (None if images and images.preparation.form.bands else grouped)
    design = design_for(samples.shape, grouped, ranks, colours, views, convergence_only)
    view_names = _view_names(data, design)
    view, title = _place_of(show_view, view_names), title_of(data)
    if convergence_only:
        tables, shown = run_convergence(samples, design), None
        with new_folder(path, report="study") as folder:
            figures = convergence_charts(tables)
            _write(folder, tables, figures, title=title, count=count, design=design)
    else:
        names = data.names or [str(index) for index in range(count)]
        labels = [""] * count if images is None else images.labels.tolist()
        found = run_study(samples, design, names, labels, _fit_command(data))
        if view is None:
            view = typical_view(np.asarray(found.centred.mean)) if design.grouped else 0
        tables, shown = found.tables, view_names[view] if design.grouped else None
        with new_folder(path, report="study") as folder:
            write_study(found, title, folder, view, shown)
    return {
        **data.summary(),
        "n_samples": count,
        "sample_shape": shape,
        "view_shown": shown,
        "output": str(Path(out, PAGE)),
        "recommended": tables.get("recommended", []),
        "sweeps": tables["sweeps"],
    }


def _view_names(data: Dataset, design: Design) -> Sequence[str]:
    grouping = data.preparation and data.preparation.grouping
    places = range(1, 1 + design.grouped * design.sample_shape[-1])
    names = grouping.views if grouping and grouping.views else map(str, places)
    # One field's values need no `field=` before them.
    return [name.partition("=")[2] if name.count("=") == 1 else name for name in names]


def _place_of(view: int | str | None, names: Sequence[str]) -> int | None:
    if view is None:
        return None
    for known in (names, [str(place) for place in range(1, len(names) + 1)]):
        if str(view) in known:
            return known.index(str(view))
    choices = f"Choose from {', '.join(names)}." if names else "The samples have no views."
    raise MultilinearError(f"`show_view` cannot be {view!r}. {choices}")


def _fit_command(data: Dataset) -> str:
    """The `fit` command that reads the source as this study did."""
    options = [word for name, value in data.options.items() for word in as_words(name, value)]
    source = str(data.path or "SOURCE")
    return shlex.join(["multilinear", "fit", source, "-o", "model.safetensors", *options])


def write_study(
    study: Study, title: str, folder: Path, view: int = 0, view_name: str | None = None
) -> None:
    _write(
        folder,
        study.tables,
        drawings(study, view),
        title=title,
        count=study.source.shape[0],
        design=study.design,
        view=view_name,
        worst=sorted(study.tables["samples"], key=lambda row: -row["error"])[:5],
        middle=ranks_text(study.middle.ranks),
        low=ranks_text(study.design.low),
    )


def _write(
    folder: Path, tables: dict[str, Rows], drawn: Iterable[Drawing], **facts: object
) -> None:
    for name, rows in tables.items():
        write_table(folder / f"{name}.csv", rows)
    figures: dict[str, list[dict[str, str]]] = {}
    for drawing in drawn:
        (figure := drawing.figure()).savefig(path := folder / f"{drawing.name}.png", dpi="figure")
        figure.clear()  # Its cycles of references would hold its pictures until a collection.
        picture = base64.b64encode(path.read_bytes()).decode()
        figures.setdefault(drawing.section, []).append({"caption": drawing.caption, "png": picture})
    write_page(folder, "study/page.html", tables=tables, figures=figures, **facts)
