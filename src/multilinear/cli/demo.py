"""`multilinear demo`."""

import argparse
from pathlib import Path

from multilinear.cli import options
from multilinear.cli.terminal import Report

SUMMARY = "Run the main job on bundled and generated images, offline, and draw the result."


def configure(parser: argparse.ArgumentParser) -> None:
    default = Path("multilinear-demo")
    options.add_output(parser, "DIR", f"the folder to write (default: {default})", default)


def run(arguments: argparse.Namespace) -> Report:
    from multilinear.io.atomic import new_folder
    from multilinear.reports.demo import PICTURE, STUDY, run_demo
    from multilinear.reports.study.page import PAGE

    options.check_output(arguments, folder=True)
    with new_folder(arguments.output) as folder:
        results = run_demo(folder)
    return {
        **results,
        "picture": str(arguments.output / PICTURE),
        "page": str(arguments.output / STUDY / PAGE),
        "on_your_own_folder": "multilinear fit YOUR_FOLDER -o model.safetensors --max-error 0.05",
    }
