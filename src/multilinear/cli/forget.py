"""`multilinear forget`."""

import argparse

from multilinear.cli import options
from multilinear.cli.terminal import Report

SUMMARY = "Remove all that a gallery holds of one person, and refit it."


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_gallery(parser)
    parser.add_argument("label", metavar="LABEL")


def run(arguments: argparse.Namespace) -> Report:
    from multilinear.recognition.jobs import editing_gallery, save_gallery

    with editing_gallery(arguments.gallery) as saved:
        # A gallery from Python may have numbers for labels.
        by_text = {str(label): label for label in saved.model.roster.classes.values}
        label = by_text.get(arguments.label, arguments.label)
        gallery = saved.model.without(label)
        save_gallery(arguments.gallery, gallery, saved.preparation, saved.feature_names)
    return {"forgotten": label, **gallery.summary()}
