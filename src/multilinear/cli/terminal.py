"""What people and programs see: a table or JSON."""

import json
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

Report = Mapping[str, Any]

_HEADINGS = {
    "n_samples": "samples",
    "n_features": "features",
    "n_tested": "tested",
    "iterations": "sweeps",
    "rmse": "RMSE per element",
    "rms_sample_error": "RMS error per sample",
    "worst": "worst sample",
    "worst_psnr": "its PSNR (dB)",
    "psnr": "PSNR (dB)",
    "passes": "passes over the data",
    "passed_over": "files passed over",
}
_JSON_ONLY = {"history", "labels", "duplicates"}


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a file name cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


@dataclass(frozen=True)
class Table:
    """A list in JSON; for people, one `row` of named cells per record."""

    records: list[dict[str, Any]]
    row: Callable[[dict[str, Any]], dict[str, Any]]


def show(report: Report | Table, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(_strict(report), indent=2), flush=True)
        return
    facts = {"": report} if isinstance(report, Table) else report
    blocks = [
        [
            [_heading(key) if index == 0 else "", _cell(item)]
            for key, value in facts.items()
            if key not in _JSON_ONLY and value is not None and not isinstance(value, Table)
            for index, item in enumerate(value if isinstance(value, list) else [value])
        ]
    ]
    for table in (value for value in facts.values() if isinstance(value, Table) and value.records):
        rows = [table.row(record) for record in table.records]
        blocks.append([list(rows[0]), *([_cell(cell) for cell in row.values()] for row in rows)])
    text = "\n\n".join(_aligned(block) for block in blocks if block)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def warn(line: str) -> None:
    """Write to standard error. That nobody reads it is no reason to stop."""
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)


@contextmanager
def standard_streams() -> Iterator[None]:
    """Send what is meant for a closed or broken stream to the null device."""
    # In this order each takes its own descriptor, which an output file would otherwise get.
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            null = os.open(os.devnull, os.O_RDWR)
            setattr(sys, name, os.fdopen(null, "r+", errors="ignore", closefd=False))
    try:
        yield
    finally:
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:  # Python would try again as it exits, and complain.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _aligned(rows: list[list[str]]) -> str:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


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
    if isinstance(value, Table):
        return _strict(value.records)
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
