"""The commands that recognise: enroll, forget, identify and evaluate."""

import argparse
from pathlib import Path
from typing import Any

import multilinear as ml
from multilinear.cli import options
from multilinear.cli.terminal import Report, Table, printable, warn


def enroll_options(parser: argparse.ArgumentParser) -> None:
    options.add_source(parser, recognising=True)
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument(
        "-o", "--output", type=Path, metavar="GALLERY", help="the gallery to create"
    )
    target.add_argument("--into", type=Path, metavar="GALLERY", help="the gallery to add to")
    options.add_force(parser)
    parser.add_argument("--label", metavar="NAME", help="every image is of this person")
    parser.add_argument("--method", choices=options.RECOGNITION_METHODS, help="default: auto")
    options.add_false_accept_rate(parser)
    _add_threshold(parser)


def enroll(arguments: argparse.Namespace) -> Report:
    """Enrol labelled images in a new gallery, or add them to one."""
    if arguments.output:
        options.check_output(arguments)
    chosen = options.given(
        arguments, "into", "label", "method", "false_accept_rate", "find", "threshold"
    )
    return ml.enroll(options.source(arguments), arguments.output, **chosen)


def forget_options(parser: argparse.ArgumentParser) -> None:
    options.add_gallery(parser)
    parser.add_argument("label", metavar="LABEL")


def forget(arguments: argparse.Namespace) -> Report:
    """Remove all that a gallery holds of one person."""
    return ml.forget(arguments.gallery, arguments.label)


def identify_options(parser: argparse.ArgumentParser) -> None:
    options.add_gallery(parser)
    options.add_source(parser, several=True)
    _add_threshold(parser)
    parser.add_argument(
        "--all-faces", action="store_true", help="answer for every face, not only the largest"
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="a folder for pictures of the answers"
    )
    options.add_force(parser)


def identify(arguments: argparse.Namespace) -> Table:
    """Name the person in each image, or say that they are not in the gallery."""
    if arguments.output:
        options.check_output(arguments, folder=True)
    sources = [options.source(arguments, path) for path in arguments.source]
    chosen = options.given(arguments, "threshold", "all_faces")
    records = ml.identify(arguments.gallery, *sources, out=arguments.output, **chosen)
    for source in sources:
        for problem in source.summary().get("unreadable", ()):
            warn(f"skipped: {printable(problem)}")
    return Table(records, _match_row)


def evaluate_options(parser: argparse.ArgumentParser) -> None:
    options.add_source(parser, recognising=True)
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="a folder for plots")
    options.add_force(parser)
    parser.add_argument(
        "--method",
        dest="methods",
        nargs="+",
        action="extend",
        choices=options.RECOGNITION_METHODS,
        help="default: auto, fisherfaces, eigenfaces, csa and, up to 300 people, tensorfaces",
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
    chosen = options.given(arguments, "methods", "folds", "train", "false_accept_rate", "find")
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


def _add_threshold(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="T",
        help="the least score to accept (default: calibrated)",
    )


def _match_row(record: dict[str, Any]) -> dict[str, Any]:
    best, threshold = next(iter(record["candidates"]), None), record["threshold"]
    unknown = "(not in the gallery)" if best else "(no face found)"
    return {
        "image": record["path"],
        "person": unknown if record["label"] is None else record["label"],
        "score": f"{record['score']:.3f}" if best else "-",
        "threshold": "-" if threshold is None else f"{threshold:.3f}",
        "closest": best["source_name"] or best["label"] if best else "-",
        "box": "{2}x{3} at {0},{1}".format(*record["box"]) if record["box"] else "-",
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
