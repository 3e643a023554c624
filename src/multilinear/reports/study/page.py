"""Write a study as one self-contained page, with its tables and figures as files beside it."""

import base64
import math
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from multilinear.io.exports import write_table
from multilinear.reports.study.design import ranks_text
from multilinear.reports.study.figures import drawings
from multilinear.reports.study.measure import Study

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
