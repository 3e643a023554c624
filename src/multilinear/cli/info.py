"""`multilinear info`."""

import argparse
from pathlib import Path

from multilinear.cli.terminal import Report

SUMMARY = "Verify a model file and describe it."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")


def run(arguments: argparse.Namespace) -> Report:
    from multilinear.cli.inputs import describe
    from multilinear.storage.model_file import load_model

    saved = load_model(arguments.file)
    return {
        "method": saved.method,
        **(describe(saved.preparation) if saved.preparation else {}),
        **saved.model.summary(),
        "format_version": saved.format_version,
        "bytes": arguments.file.stat().st_size,
    }
