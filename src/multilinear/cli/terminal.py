"""What people and programs see: a table or JSON, and a progress bar."""

import json
import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from multilinear.sources.progress import listening

Report = Mapping[str, Any]

_HEADINGS = {
    "n_samples": "samples",
    "n_features": "features",
    "iterations": "sweeps",
    "rmse": "RMSE per element",
    "rms_sample_error": "RMS error per sample",
    "psnr": "PSNR (dB)",
    "passed_over": "files passed over",
}
_JSON_ONLY = {"history"}


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a file name cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def show(report: Report, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(_strict(report), indent=2))
        return
    rows = [
        (_heading(key) if index == 0 else "", _cell(item))
        for key, value in report.items()
        if key not in _JSON_ONLY and value is not None
        for index, item in enumerate(value if isinstance(value, list) else [value])
    ]
    width = max(len(heading) for heading, _ in rows)
    table = "\n".join(f"{heading:<{width}}  {printable(cell)}" for heading, cell in rows)
    encoding = sys.stdout.encoding or "utf-8"
    print(table.encode(encoding, "backslashreplace").decode(encoding))


def _heading(key: str) -> str:
    return _HEADINGS.get(key, key.replace("_", " "))


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, tuple):
        return " x ".join(map(str, value))
    if isinstance(value, dict):
        return ", ".join(f"{_heading(key)} {_cell(item)}" for key, item in value.items())
    return str(value)


def _strict(value: Any) -> Any:
    """JSON has no infinity, so the PSNR of an exact result is null."""
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show the current pass on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Starting", total=None)

        def update(stage: str, done: int, total: int) -> None:
            if done == 1:
                bar.reset(task, total=total)
            bar.update(task, description=stage, completed=done)

        with listening(update):
            yield
