"""`multilinear enroll`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from multilinear.cli import options
from multilinear.cli.terminal import Report
from multilinear.errors import MultilinearError

if TYPE_CHECKING:
    from multilinear.cli.inputs import Input
    from multilinear.recognition.gallery import Roster

SUMMARY = "Enrol labelled images in a new gallery, or add them to one."


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_source(parser)
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument(
        "-o", "--output", type=Path, metavar="GALLERY", help="the gallery to create"
    )
    target.add_argument("--into", type=Path, metavar="GALLERY", help="the gallery to add to")
    options.add_force(parser)
    parser.add_argument("--label", metavar="NAME", help="every image is of this person")
    parser.add_argument("--method", choices=options.RECOGNITION_METHODS, help="default: auto")
    options.add_false_accept_rate(parser)


def run(arguments: argparse.Namespace) -> Report:
    from multilinear.cli.inputs import open_source
    from multilinear.recognition.gallery import fit_gallery
    from multilinear.recognition.jobs import editing_gallery, save_gallery
    from multilinear.subspaces.reducer import check_samples

    rate = arguments.false_accept_rate
    if arguments.into is None:
        options.check_output(arguments)
        samples, method = open_source(arguments), arguments.method or "auto"
        roster = _roster(samples, method, arguments.label)
        gallery = fit_gallery(
            method, samples.source.shape[1:], roster, 0.01 if rate is None else rate
        )
        save_gallery(arguments.output, gallery, samples.preparation)
    else:
        with editing_gallery(arguments.into) as saved:
            old = saved.model
            if arguments.method not in (None, old.method):
                raise MultilinearError(
                    f"{arguments.into} uses the method {old.method}. To change that, enrol all "
                    "the images in a new gallery."
                )
            samples = open_source(arguments, saved)
            check_samples(samples.source.shape, old.sample_shape)
            old.check_scale(samples.source)
            gallery = old.with_more(_roster(samples, old.method, arguments.label), rate)
            save_gallery(arguments.into, gallery, saved.preparation, saved.feature_names)
    output = str(arguments.output or arguments.into)
    return {**samples.summary(), **gallery.summary(), "output": output}


def _roster(samples: "Input", method: str, label: str | None) -> "Roster":
    """What a gallery keeps of the samples; all are of `label`, if that is given."""
    import numpy as np

    from multilinear.recognition.gallery import roster_for

    if label is None:
        labels = samples.labels(" If all are of one person, pass --label NAME.")
    elif not label.strip():
        raise MultilinearError("--label needs a name.")
    else:
        labels = np.full(samples.source.shape[0], label)
    names = samples.images.names if samples.images else None
    return roster_for(method, samples.source, labels, names, samples.conditions())
