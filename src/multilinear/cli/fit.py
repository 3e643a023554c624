"""`multilinear fit`."""

import argparse
from pathlib import Path

from multilinear.cli import options
from multilinear.cli.terminal import Report

SUMMARY = "Fit a model to a collection and save it."


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_source(parser)
    options.add_output(parser, "MODEL", "the model file to write")
    parser.add_argument("--method", choices=["csa"], default="csa", help="default: csa")
    parser.add_argument(
        "--group-by",
        metavar="FIELD",
        help="make one sample of all images that share FIELD: 'label', or a field of --pattern",
    )
    size = parser.add_mutually_exclusive_group()
    size.add_argument(
        "--ranks",
        nargs="+",
        type=_rank,
        metavar="RANK",
        help="one per mode: rows, columns, then colour and views if present; "
        "'all' leaves a mode alone",
    )
    size.add_argument(
        "--max-error",
        type=float,
        metavar="E",
        help="take the most compact ranks within this error, which is relative (Frobenius norm "
        "over the whole collection) and not pointwise (default: 0.05)",
    )
    sweeps = parser.add_argument_group("sweep options")
    sweeps.add_argument(
        "--center", "--centre", action="store_const", const=True, help="subtract the mean sample"
    )
    sweeps.add_argument(
        "--init", choices=["auto", "identity"], help="'identity' is the published start"
    )
    sweeps.add_argument(
        "--stop", choices=["objective", "similarity"], help="'similarity' is the published rule"
    )
    sweeps.add_argument(
        "--tol", type=float, help="default: 5e-5 for objective, 0.001 for similarity"
    )
    sweeps.add_argument("--max-iter", type=int, metavar="N", help="the most sweeps (default: 100)")


def run(arguments: argparse.Namespace) -> Report:
    from multilinear.cli.inputs import open_source
    from multilinear.models.methods import METHODS
    from multilinear.storage.model_file import Saved, save_model

    options.check_output(arguments)
    names = ("ranks", "max_error", "center", "init", "stop", "tol", "max_iter")
    chosen = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    samples = open_source(arguments)
    model = METHODS[arguments.method].fit(samples.source, **chosen)
    output: Path = arguments.output
    save_model(output, Saved(arguments.method, chosen, model, samples.preparation))
    return {
        "method": arguments.method,
        **samples.summary(),
        **model.summary(),
        "output": str(output),
    }


def _rank(text: str) -> int | None:
    try:
        return None if text.lower() == "all" else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"a rank is a whole number or 'all', not {text!r}"
        ) from None
