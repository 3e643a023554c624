"""`multilinear compress`."""

import argparse

from multilinear.cli import options
from multilinear.cli.terminal import Report

SUMMARY = "Compress images or an array to one archive. It is lossy; the default is 40 dB."
#: People are shown this many of the names that were left out.
MOST_NAMED = 8


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_source(parser, computing=False)
    options.add_output(parser, "ARCHIVE", "the archive to write")
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--psnr", type=float, metavar="DB", help="the least PSNR (default: 40)")
    target.add_argument("--rmse", type=float, metavar="E", help="the most root mean square error")
    target.add_argument(
        "--max-error", type=float, metavar="E", help="the most error, relative and not pointwise"
    )
    target.add_argument("--ratio", type=float, metavar="R", help="raw bytes over the archive's")
    target.add_argument(
        "--ranks",
        nargs="+",
        type=options.rank,
        metavar="RANK",
        help="one per mode of an image, or per axis of an array; 'all' leaves one alone",
    )


def run(arguments: argparse.Namespace) -> Report:
    from multilinear.cli.inputs import open_lazily
    from multilinear.codec.packing import compress
    from multilinear.io.arrays.array_file import ArrayFile

    options.check_output(arguments)
    source = open_lazily(arguments)
    names = ("psnr", "rmse", "max_error", "ratio", "ranks", "memory")
    settings = {name: getattr(arguments, name) for name in names}
    if not isinstance(source, ArrayFile):
        settings["labels"] = arguments.labels
    # An array is compressed as it is stored, unless the options say how to read it.
    elif arguments.shape or arguments.sample_axis is not None:
        source.find_samples(arguments.sample_axis)
    report = compress(source, arguments.output, **settings)
    passed_over = None if isinstance(source, ArrayFile) else len(source.passed_over)
    named = report.left_out
    if not arguments.json and len(named) > MOST_NAMED + 1:
        named = [*named[:MOST_NAMED], f"and {len(named) - MOST_NAMED:,} more, which --json lists"]
    return {
        "passed_over": passed_over,
        **report.summary,
        "left_out": named,
        "output": str(arguments.output),
    }
