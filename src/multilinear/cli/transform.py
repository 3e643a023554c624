"""`multilinear transform`."""

import argparse

from multilinear.cli import options
from multilinear.cli.terminal import Report
from multilinear.errors import MultilinearError

SUMMARY = "Reduce each sample to its features."


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_source(parser)
    options.add_output(parser, "FEATURES", "a .npy or .csv file, with one row per sample")


def run(arguments: argparse.Namespace) -> Report:
    from multilinear.cli.inputs import open_source
    from multilinear.io.exports import new_npy, write_csv
    from multilinear.subspaces.jobs import load_reducer

    output = arguments.output
    if output.suffix.lower() not in (".npy", ".csv"):
        raise MultilinearError(f"The output must end in .npy or .csv, but it is {output}.")
    options.check_output(arguments)
    saved = load_reducer(arguments.model)
    samples = open_source(arguments, saved)
    model, source, images = saved.model, samples.source, samples.images
    shape, dtype = (source.shape[0], model.n_features), model.precision(source.dtype)
    if output.suffix.lower() == ".npy":
        with new_npy(output, shape, dtype) as features:
            model.features(source).into(features)
    else:
        features = model.features(source).into(source.scratch(shape, dtype))
        text = {} if images is None else {"name": images.names, "label": images.labels.tolist()}
        header = [f"{saved.method}{index}" for index in range(shape[1])]
        write_csv(output, text, header, features)
    return {
        **samples.summary(),
        "n_samples": shape[0],
        "n_features": shape[1],
        "output": str(output),
    }
