"""The commands that recognise: enroll, forget, identify and evaluate."""

import argparse
from pathlib import Path
from typing import Any

import multilinear as ml
from multilinear.cli import options
from multilinear.cli.terminal import Report, Table, printable, warn


def enroll_options(parser: argparse.ArgumentParser) -> None:
    options.add_source(parser)
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument(
        "-o", "--output", type=Path, metavar="GALLERY", help="the gallery to create"
    )
    target.add_argument("--into", type=Path, metavar="GALLERY", help="the gallery to add to")
    options.add_force(parser)
    parser.add_argument("--label", metavar="NAME", help="every image is of this person")
    parser.add_argument("--method", choices=options.RECOGNITION_METHODS, help="default: auto")
    options.add_false_accept_rate(parser)


def enroll(arguments: argparse.Namespace) -> Report:
    """Enrol labelled images in a new gallery, or add them to one."""
    if arguments.output:
        options.check_output(arguments)
    chosen = options.given(arguments, "into", "label", "method", "false_accept_rate")
    return ml.enroll(options.source(arguments), arguments.output, **chosen)


def forget_options(parser: argparse.ArgumentParser) -> None:
    options.add_gallery(parser)
    parser.add_argument("label", metavar="LABEL")


def forget(arguments: argparse.Namespace) -> Report:
    """Remove all that a gallery holds of one person, and refit it."""
    return ml.forget(arguments.gallery, arguments.label)


def identify_options(parser: argparse.ArgumentParser) -> None:
    options.add_gallery(parser)
    options.add_source(parser, several=True)


def identify(arguments: argparse.Namespace) -> Table:
    """Name the person in each image, or say that they are not in the gallery."""
    from multilinear.recognition.jobs import load_gallery

    gallery, records = load_gallery(arguments.gallery), []
    for path in arguments.source:
        records += ml.identify(gallery, source := options.source(arguments, path))
        for problem in source.summary().get("unreadable", ()):
            warn(f"skipped: {printable(problem)}")
    return Table(records, _match_row)


def evaluate_options(parser: argparse.ArgumentParser) -> None:
    options.add_source(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="a folder for plots")
    options.add_force(parser)
    parser.add_argument(
        "--method",
        dest="methods",
        nargs="+",
        action="extend",
        choices=options.RECOGNITION_METHODS,
        help="default: all but subspace",
    )
    parser.add_argument(
        "--split",
        choices=["cv", "first", "loo"],
        help="cross-validation (the default), each person's first images, or leave-one-out",
    )
    parser.add_argument("--folds", type=int, default=5, metavar="K", help="for cv (default: 5)")
    parser.add_argument(
        "--train", type=int, metavar="K", help="train on each person's first K images (default: 5)"
    )
    options.add_false_accept_rate(parser)


def evaluate(arguments: argparse.Namespace) -> Report:
    """Compare recognition methods on a labelled collection."""
    if arguments.output:
        options.check_output(arguments, folder=True)
    source = options.source(arguments)
    chosen = options.given(arguments, "methods", "folds", "train", "false_accept_rate")
    chosen["split"] = arguments.split or ("cv" if arguments.train is None else "first")
    evaluation = ml.evaluate(source, out=arguments.output, **chosen)
    summary = evaluation.summary()
    copies = evaluation.duplicates
    return {
        **source.summary(),
        **summary,
        "note": f"{copies} duplicate image(s) stayed on their original's side." if copies else None,
        "output": arguments.output and str(arguments.output),
        "methods": Table(summary["methods"], _method_row),
    }


def _match_row(record: dict[str, Any]) -> dict[str, Any]:
    best = record["candidates"][0]
    return {
        "image": record["path"],
        "person": "(not in the gallery)" if record["label"] is None else record["label"],
        "score": f"{record['score']:.3f}",
        "closest": best["source_name"] or best["label"],
    }


def _method_row(record: dict[str, Any]) -> dict[str, Any]:
    def share(key: str) -> str:
        return "-" if record[key] is None else f"{record[key]:.1%}"

    low, high = record["interval"]
    worst = [f"{c['label']} as {c['taken_for']} ({c['count']})" for c in record["confusions"][:2]]
    return {
        "method": record["method"],
        "accuracy": share("accuracy"),
        "95% interval": f"{low:.1%} to {high:.1%}",
        "strangers accepted": share("false_accepts"),
        "known named": share("known_named"),
        "most confused": ", ".join(worst),
    }
