"""`multilinear reconstruct`."""

import argparse

from multilinear.cli import options
from multilinear.cli.terminal import Report
from multilinear.errors import MultilinearError

SUMMARY = "Reduce and restore each sample, and measure what was lost."


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_source(parser)
    options.add_output(
        parser, "DIR|ARRAY.npy", "a folder for images, or a .npy file for unrounded values"
    )


def run(arguments: argparse.Namespace) -> Report:
    from multilinear.cli.inputs import keep_out_of_source, open_source
    from multilinear.subspaces.jobs import load_reducer, to_folder, to_npy

    output = arguments.output
    as_array = output.suffix.lower() == ".npy"
    options.check_output(arguments, folder=not as_array)
    saved = load_reducer(arguments.model)
    samples = open_source(arguments, saved)
    if as_array:
        quality = to_npy(saved.model, samples.source, output)
    elif samples.images is None:
        raise MultilinearError(f"{arguments.source} is an array, so the output must end in .npy.")
    else:
        keep_out_of_source(arguments, (file.name for file in samples.images.files))
        quality = to_folder(saved.model, samples.images, samples.source, output)
    return {
        **samples.summary(),
        "n_samples": quality.n_samples,
        **quality.summary(),
        "output": str(output),
    }
