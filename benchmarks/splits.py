"""The labelled sets and splits on which recognition is measured, with their targets."""

import os
import re
from pathlib import Path

import numpy as np

import multilinear as ml


def labelled(name, **options):
    images = ml.load_images(Path(os.environ["MULTILINEAR_DATA"], name), **options)
    return images.to_array(), images.labels, images.names


def orl():
    return labelled("orl")


def yale():
    return labelled("yale", pattern="{person}.{condition}", exclude="*.normal")


def yale_b():
    return labelled("yaleb", exclude="*Ambient*")


def cmu():
    return labelled("cmu")


def by_name(load, trains):
    def split():
        x, y, names = load()
        return x, y, np.array([bool(trains(name)) for name in names])

    return split


def is_lit_from_the_front(name):
    azimuth, elevation = np.radians([int(v) for v in re.search(r"A(.\d+)E(.\d+)", name).groups()])
    return np.cos(azimuth) * np.cos(elevation) >= np.cos(np.radians(12.5))


def profile_to_front():
    faces = ml.make_faces(30, poses=range(-80, 1, 20), size=(64, 80), seed=1)
    return faces.images, faces.person, faces.pose == -80


#: Name -> (images, labels and the training mask; the least accuracy, in per cent).
CLOSED = {
    "orl, images 1-5": (by_name(orl, re.compile(r"/[1-5]\.").search), 99),
    "orl, images 1-3": (by_name(orl, re.compile(r"/[1-3]\.").search), 97.5),
    "orl, image 1": (by_name(orl, re.compile(r"/1\.").search), None),
    "yale, three conditions": (
        by_name(yale, re.compile(r"\.(centerlight|glasses|happy)").search),
        98,
    ),
    "yale b, frontal light": (by_name(yale_b, is_lit_from_the_front), 98),
    "cmu, left-facing": (by_name(cmu, re.compile("_left_").search), None),
    "generated, profile to front": (profile_to_front, None),
}
#: Name -> (the set; the most strangers accepted and the least known named, in per cent).
OPEN = {
    "orl": (orl, (2, 80)),
    "yale": (yale, (3, 40)),
    "yale b": (yale_b, (3, 40)),
    "cmu": (cmu, (3, 40)),
}


def open_set_rates(x, y, _names, make_recognizer):
    """Over 20 splits, with 5 random images of half the people enrolled."""
    people, rates = np.unique(y), []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        enrolled = rng.permutation(people)[: (len(people) + 1) // 2]
        rows = [rng.permutation(np.flatnonzero(y == person))[:5] for person in enrolled]
        train = np.isin(np.arange(len(y)), rows)
        matches = make_recognizer().fit(x[train], y[train]).identify(x[~train])
        said, known = (
            np.array([match.label or "" for match in matches]),
            np.isin(y[~train], enrolled),
        )
        rates.append((np.mean(said[~known] != ""), np.mean((said == y[~train])[known])))
    return np.mean(rates, axis=0)
