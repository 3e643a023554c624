"""Study a collection, and write it up as one page with its tables and figures beside it."""

import base64
import math
import shlex
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from multilinear.engine.threads import own_cores
from multilinear.flags import as_words
from multilinear.io.atomic import new_folder
from multilinear.io.dataset import Dataset, Memory, PathLike, Report, Samples, as_dataset
from multilinear.io.exports import write_table
from multilinear.reports.study.design import design_for, ranks_text
from multilinear.reports.study.figures import drawings
from multilinear.reports.study.measure import Study, run_study

PAGE = "index.html"
_HEADINGS = {
    "size": "Ranks or components",
    "compression_ratio": "Compression",
    "rms_sample_error": "Error per sample",
    "psnr": "PSNR (dB)",
    "held_out_rms_sample_error": "Held-out error",
    "held_out_psnr": "Held-out PSNR",
    "megabytes": "MB",
}


@own_cores()
def study(
    source: Samples,
    out: PathLike,
    ranks: Sequence[int] | None = None,
    *,
    colours: int | None = None,
    views: int | str | None = None,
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
    """
    data = as_dataset(source, memory=memory)
    path, samples, images = data.keep_out(out), data.samples, data.images
    count, shape = samples.shape[0], samples.shape[1:]
    grouped = None if images is None else images.preparation.grouping is not None
    # Bands are drawn one by one, as the views of an array are.
    grouped = grouped or (None if images and images.preparation.form.bands else grouped)
    design = design_for(shape, grouped, ranks, colours, views)
    names = data.names or [str(index) for index in range(count)]
    labels = [""] * count if images is None else images.labels.tolist()
    found = run_study(samples, design, names, labels, _fit_command(data))
    with new_folder(path, report="study") as folder:
        write_study(found, data.path.resolve().name if data.path else "an array", folder)
    return {
        **data.summary(),
        "n_samples": count,
        "sample_shape": shape,
        "output": str(Path(out, PAGE)),
        "recommended": found.tables["recommended"],
    }


def _fit_command(data: Dataset) -> str:
    """The `fit` command that reads the source as this study did."""
    options = [word for name, value in data.options.items() for word in as_words(name, value)]
    source = str(data.path or "SOURCE")
    return shlex.join(["multilinear", "fit", source, "-o", "model.safetensors", *options])


def write_study(study: Study, title: str, folder: Path) -> None:
    for name, rows in study.tables.items():
        write_table(folder / f"{name}.csv", rows)
    figures: dict[str, list[dict[str, str]]] = {}
    for drawing in drawings(study):
        path = folder / f"{drawing.name}.png"
        drawing.figure().savefig(path, dpi=170, bbox_inches="tight")
        picture = base64.b64encode(path.read_bytes()).decode()
        figures.setdefault(drawing.section, []).append({"caption": drawing.caption, "png": picture})
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"heading": _heading, "cell": _cell}
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    html = template.render(
        title=title,
        count=study.source.shape[0],
        modes=zip(study.design.sample_shape, study.design.mode_names, strict=True),
        tables=study.tables,
        figures=figures,
        worst=sorted(study.tables["samples"], key=lambda row: -row["error"])[:5],
        middle=ranks_text(study.middle.ranks),
    )
    (folder / PAGE).write_text(html, "utf-8", errors="backslashreplace")


def _heading(key: str) -> str:
    return _HEADINGS.get(key, key.replace("_", " ").capitalize())


def _cell(value: Any) -> str:
    if value is None:
        return "not settled"
    if isinstance(value, float):
        return "exact" if math.isinf(value) else f"{value:,.1f}" if value >= 100 else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
