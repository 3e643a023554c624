"""`multilinear fit`."""

import argparse
from typing import Any

from multilinear.cli import options
from multilinear.cli.terminal import Report
from multilinear.errors import MultilinearError

SUMMARY = "Fit a model to a collection and save it."

_SWEEP_OPTIONS = ("ranks", "max_error", "init", "stop", "tol", "max_iter")
METHOD_OPTIONS = {
    "csa": (*_SWEEP_OPTIONS, "center"),
    "mpca": (*_SWEEP_OPTIONS, "n_components", "order"),
    "pca": ("n_components", "max_error", "whiten"),
    "lda": ("n_components", "shrinkage"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_source(parser)
    options.add_output(parser, "MODEL", "the model file to write")
    parser.add_argument(
        "--method", choices=list(METHOD_OPTIONS), default="csa", help="default: csa"
    )
    options.add_group_by(parser)
    size = parser.add_mutually_exclusive_group()
    size.add_argument(
        "--ranks",
        nargs="+",
        type=options.rank,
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
    parser.add_argument(
        "--components",
        dest="n_components",
        type=_components,
        metavar="N",
        help="the number of features for pca, mpca or lda; for pca, also a share of the variance",
    )
    parser.add_argument(
        "--order", choices=["variance", "fisher"], help="of mpca's features (default: variance)"
    )
    parser.add_argument(
        "--whiten", action="store_const", const=True, help="give pca's features unit variance"
    )
    parser.add_argument(
        "--shrinkage", type=float, metavar="S", help="for lda, from 0 to 1 (default: automatic)"
    )
    sweeps = parser.add_argument_group("sweep options, for csa and mpca")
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
    from multilinear.io.model_file import Saved, save_model
    from multilinear.subspaces import csa, lda, mpca, pca

    method, chosen = arguments.method, _chosen_options(arguments)
    options.check_output(arguments)
    samples = open_source(arguments)
    model: Any
    if method == "csa":
        model = csa.fit_csa(samples.source, **chosen)
    elif method == "mpca":
        labels = samples.labels() if chosen.get("order") == "fisher" else None
        model = mpca.fit_mpca(samples.source, labels, **chosen)
    elif method == "pca":
        # The same default as CSA's, so that the two compare; all components would be huge.
        chosen = (
            chosen if "n_components" in chosen else {"max_error": csa.DEFAULT_MAX_ERROR} | chosen
        )
        model = pca.fit_pca(samples.source, **chosen)
    else:
        model = lda.fit_lda(samples.source, samples.labels(), **chosen)
    save_model(arguments.output, Saved(method, chosen, model, samples.preparation))
    output = str(arguments.output)
    facts = {**samples.summary(), **model.summary(), "passes": samples.source.passes}
    return {"method": method, **facts, "output": output}


def _chosen_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, each of which the method must take."""
    names = sorted({name for taken in METHOD_OPTIONS.values() for name in taken})
    chosen = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    taken = METHOD_OPTIONS[arguments.method]
    for name in chosen:
        if name not in taken:
            raise MultilinearError(
                f"{_flag(name)} does not apply to --method {arguments.method}, which takes "
                f"{', '.join(map(_flag, taken))}."
            )
    return chosen


def _flag(name: str) -> str:
    return "--" + name.removeprefix("n_").replace("_", "-")


def _components(text: str) -> float:
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a count or a share, not {text!r}") from None
