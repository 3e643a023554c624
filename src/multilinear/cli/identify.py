"""`multilinear identify`."""

import argparse
from typing import Any

from multilinear.cli import options
from multilinear.cli.terminal import Table, printable, warn

SUMMARY = "Name the person in each image, or say that they are not in the gallery."


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_gallery(parser)
    options.add_source(parser, several=True)


def run(arguments: argparse.Namespace) -> Table:
    from multilinear.cli.inputs import open_source
    from multilinear.recognition.jobs import load_gallery

    saved = load_gallery(arguments.gallery)
    records: list[dict[str, Any]] = []
    for path in arguments.source:
        samples = open_source(argparse.Namespace(**vars(arguments) | {"source": path}), saved)
        for problem in samples.images.unreadable if samples.images else ():
            warn(f"skipped: {printable(problem)}")
        for name, match in zip(
            samples.paths(path), saved.model.identify(samples.source), strict=True
        ):
            record = {"path": name, **vars(match)}
            records.append({k: v for k, v in record.items() if k != "condition" or v is not None})
    return Table(records, _row)


def _row(record: dict[str, Any]) -> dict[str, Any]:
    best = record["candidates"][0]
    return {
        "image": record["path"],
        "person": "(not in the gallery)" if record["label"] is None else record["label"],
        "score": f"{record['score']:.3f}",
        "closest": best["source_name"] or best["label"],
    }
