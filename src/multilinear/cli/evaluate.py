"""`multilinear evaluate`."""

import argparse
from pathlib import Path
from typing import Any

from multilinear.cli import options
from multilinear.cli.terminal import Report, Table

SUMMARY = "Compare recognition methods on a labelled collection."


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_source(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="a folder for plots")
    options.add_force(parser)
    parser.add_argument(
        "--method",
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


def run(arguments: argparse.Namespace) -> Report:
    from multilinear.cli.inputs import keep_out_of_source, open_source
    from multilinear.recognition.evaluation import evaluate_methods

    if arguments.output:
        options.check_output(arguments, folder=True)
        keep_out_of_source(arguments)
    samples = open_source(arguments)
    given = {
        "methods": arguments.method,
        "split": arguments.split or ("cv" if arguments.train is None else "first"),
        "folds": arguments.folds,
        "train": arguments.train,
        "false_accept_rate": arguments.false_accept_rate,
    }
    chosen = {name: value for name, value in given.items() if value is not None}
    evaluation = evaluate_methods(samples.source, samples.labels(), samples.conditions(), **chosen)
    if arguments.output:
        from multilinear.reports.evaluation import write_plots

        write_plots(evaluation, samples.source, arguments.output)
    summary = evaluation.summary()
    copies = evaluation.duplicates
    return {
        **samples.summary(),
        **summary,
        "note": f"{copies} duplicate image(s) stayed on their original's side." if copies else None,
        "output": arguments.output and str(arguments.output),
        "methods": Table(summary["methods"], _row),
    }


def _row(record: dict[str, Any]) -> dict[str, Any]:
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
