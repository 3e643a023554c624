"""`multilinear study`."""

import argparse
import shlex

from multilinear.cli import options
from multilinear.cli.terminal import Report, Table

SUMMARY = "Run the whole CSA experiment on a collection, and write it up as one page."


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_source(parser, computing=False)
    options.add_output(parser, "DIR", "the folder for index.html, the tables and the figures")
    options.add_group_by(parser)
    parser.add_argument(
        "--ranks",
        nargs="+",
        type=int,
        metavar="RANK",
        help="the ladder: each is one rank for both the rows and the columns "
        "(default: six, from the images' size)",
    )
    parser.add_argument(
        "--colours", "--colors", type=int, metavar="N", help="the colour mode's rank (default: all)"
    )
    parser.add_argument(
        "--views",
        type=_view_rank,
        metavar="N|rank",
        help="the view mode's rank; 'rank' follows the ladder (default: all)",
    )


def run(arguments: argparse.Namespace) -> Report:
    from multilinear.cli.inputs import keep_out_of_source, open_source
    from multilinear.io.atomic import new_folder
    from multilinear.reports.study.design import design_for
    from multilinear.reports.study.measure import run_study
    from multilinear.reports.study.page import PAGE, write_study

    options.check_output(arguments, folder=True)
    keep_out_of_source(arguments)
    samples = open_source(arguments)
    source, images = samples.source, samples.images
    grouped = None if images is None else arguments.group_by is not None
    design = design_for(
        source.shape[1:], grouped, arguments.ranks, arguments.colours, arguments.views
    )
    names = [str(index) for index in range(source.shape[0])] if images is None else images.names
    labels = [""] * len(names) if images is None else images.labels.tolist()
    study = run_study(source, design, names, labels, _fit_command(arguments))
    with new_folder(arguments.output, report="study") as folder:
        write_study(study, arguments.source.resolve().name, folder)
    return {
        **samples.summary(),
        "n_samples": source.shape[0],
        "sample_shape": source.shape[1:],
        "output": str(arguments.output / PAGE),
        "recommended": Table(study.tables["recommended"], _row),
    }


def _row(record: dict[str, object]) -> dict[str, object]:
    return {
        key.replace("_", " "): record[key]
        for key in ("quality", "ranks", "psnr", "peak", "compression_ratio")
    }


def _fit_command(arguments: argparse.Namespace) -> str:
    """The `fit` command that reads the source as this study did."""
    words = ["multilinear", "fit", str(arguments.source), "-o", "model.safetensors"]
    if arguments.size:
        words += ["--size", "x".join(map(str, arguments.size))]
    words += ["--grey"] * arguments.grey + ["--skip-unreadable"] * arguments.skip_unreadable
    valued = [
        (flag, getattr(arguments, flag.replace("-", "_")))
        for flag in ("pattern", "group-by", "memory", "key", "labels", "sample-axis")
    ]
    valued.append(("shape", arguments.shape and "x".join(map(str, arguments.shape))))
    for flag, value in [*valued, *(("exclude", glob) for glob in arguments.exclude)]:
        if value is not None:
            words += [f"--{flag}", str(value)]
    return shlex.join(words)


def _view_rank(text: str) -> int | str | None:
    return text if text == "rank" else options.rank(text)
