"""`multilinear decompress`."""

import argparse
from pathlib import Path

from multilinear.cli import options
from multilinear.cli.terminal import Report

SUMMARY = "Restore an archive's images or array."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "archive", type=Path, metavar="ARCHIVE", help="a file that 'compress' wrote"
    )
    options.add_output(parser, "DIR|ARRAY.npy", "a folder for images, or a .npy or .npz file")
    parser.add_argument(
        "--only", metavar="NAME", help="one image's name, or an index or run such as 3 or 3:7"
    )
    options.add_machine(parser)


def run(arguments: argparse.Namespace) -> Report:
    from multilinear.codec.container import open_archive
    from multilinear.codec.unpacking import decompress_to_array, decompress_to_folder, labels_path
    from multilinear.engine.memory import parse_memory

    as_array = arguments.output.suffix.lower() in (".npy", ".npz")
    options.check_output(arguments, folder=not as_array)
    write = decompress_to_array if as_array else decompress_to_folder
    with open_archive(arguments.archive) as archive:
        labels = labels_path(archive, arguments.output)
        if labels is not None:
            options.check_output(argparse.Namespace(**vars(arguments) | {"output": labels}))
        count = write(archive, arguments.output, arguments.only, parse_memory(arguments.memory))
        lossy = archive.summary()["lossy"]
    return {
        "n_samples": count,
        "lossy": lossy,
        "output": str(arguments.output),
        "labels_file": labels and str(labels),
    }
