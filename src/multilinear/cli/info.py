"""`multilinear info`."""

import argparse
from pathlib import Path

from multilinear.cli.terminal import Report

SUMMARY = "Verify a model, gallery or archive, and describe it."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")


def run(arguments: argparse.Namespace) -> Report:
    from multilinear.cli.inputs import describe
    from multilinear.codec.container import is_archive, open_archive
    from multilinear.io.model_file import load_model

    if is_archive(arguments.file):
        with open_archive(arguments.file) as archive:
            archive.verify()
            return {**archive.summary(), "format_version": archive.version}
    saved = load_model(arguments.file)
    return {
        "method": saved.method,
        **(describe(saved.preparation) if saved.preparation else {}),
        **saved.model.summary(),
        "format_version": saved.format_version,
        "bytes": arguments.file.stat().st_size,
    }
