"""Self-contained web pages, in which every name and label stays text."""

import math
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from multilinear.io.dataset import Dataset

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


def title_of(data: Dataset) -> str:
    return data.path.resolve().name if data.path else "an array"


def write_page(folder: Path, template: str, **facts: object) -> None:
    """`template` is a path from this package, and extends `frame.html`."""
    loader = PackageLoader("multilinear.reports", "")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"heading": _heading, "cell": _cell}
    html = environment.get_template(template).render(facts)
    (folder / PAGE).write_text(html, "utf-8", errors="backslashreplace")


def _heading(key: str) -> str:
    return _HEADINGS.get(key, key.replace("_", " ").capitalize())


def _cell(value: Any) -> str:
    if value is None:
        return "not settled"
    if isinstance(value, float):
        return "exact" if math.isinf(value) else f"{value:,.1f}" if value >= 100 else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
