"""Recognition of real portraits, at the default settings. Needs MULTILINEAR_DATA."""

import sys
import warnings

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

import multilinear as ml
from benchmarks.accuracy import header, row
from benchmarks.portraits import cropped, gallery_rows, reframed, with_face, yale

#: People, images of each, the kind of probe, and the targets for "first right" and "named".
ROWS = [
    (8, 5, "as taken", "99 / 80"),
    (8, 5, "reframed", "98 / 75"),
    (1, 3, "as taken", "70"),
    (3, 3, "as taken", "70"),
    (5, 3, "as taken", "70"),
    (10, 3, "as taken", "70"),
    (5, 1, "as taken", "40"),
    (1, 1, "as taken", ""),
    (1, 3, "crops", ""),
    (5, 1, "crops", ""),
    (5, 3, "crops", ""),
]


def rates(recognizer, probes, truths, enrolled):
    """The shares of known probes first right and named, and of strangers accepted."""
    matches, known = recognizer.identify(probes), np.isin(truths, enrolled)
    first = np.array([m.candidates[0]["label"] if m.candidates else "" for m in matches])
    said = np.array([match.label or "" for match in matches])
    return [
        np.mean((first == truths)[known]),
        np.mean((said == truths)[known]),
        np.mean(said[~known] != ""),
    ]


def small_galleries(x, y, boxes, seeds):
    rng = np.random.default_rng(0)
    crops = [
        Image.fromarray(cropped(*pair)).resize((80, 80)) for pair in zip(x, boxes, strict=True)
    ]
    forms = {
        "as taken": x,
        "reframed": np.stack([reframed(i, rng) for i in x]),
        "crops": np.stack(crops),
    }
    header(
        "Enrolled", "Probes", "First right", "Named", "Target", "Strangers", "In the worst gallery"
    )
    for people, each, kind, target in ROWS:
        found = []
        for seed in range(seeds):
            train = gallery_rows(y, people, each, seed)
            recognizer = ml.Recognizer().fit(
                forms[kind if kind == "crops" else "as taken"][train], y[train]
            )
            found.append(rates(recognizer, forms[kind][~train], y[~train], y[train]))
        first, named, strangers = np.mean(found, axis=0)
        row(
            f"{people} with {each}", kind, first, named, target, strangers, np.max(found, axis=0)[2]
        )


def tampered(x, y, boxes, seeds):
    """Enrolled portraits with a stranger's face, with none, and with a misfiled one among them."""
    found = []
    for seed in range(seeds):
        train, rng = gallery_rows(y, 10, 5, seed), np.random.default_rng(seed)
        recognizer, bodies = ml.Recognizer().fit(x[train], y[train]), np.flatnonzero(train)
        donors = rng.choice(np.flatnonzero(~np.isin(y, y[train])), len(bodies))
        swapped = [
            with_face(x[i], boxes[i], cropped(x[j], boxes[j]))
            for i, j in zip(bodies, donors, strict=True)
        ]
        painted = [with_face(x[i], boxes[i], cropped(x[i], boxes[i]).mean()) for i in bodies]
        shares = [
            np.mean([m.label for m in recognizer.identify(p)] == y[train])
            for p in (swapped, painted)
        ]
        labels, wrong = y[train].copy(), rng.integers(len(bodies))
        labels[wrong] = rng.choice(np.setdiff1d(labels, labels[wrong]))
        misled = ml.Recognizer().fit(x[train], labels)
        named = [conflict["image"] for conflict in misled.conflicts_]
        shares += [f"image {wrong}" in named, bool(set(named) - {f"image {wrong}"})]
        found.append(
            shares + [rates(r, x[~train], y[~train], labels)[1] for r in (recognizer, misled)]
        )
    header("Ten people with five images each", "Per cent")
    titles = [
        "A stranger's face gets the body's name",
        "A painted-out face gets the body's name",
        "One misfiled photograph is pointed out",
        "Some other photograph is pointed out too",
        "Named, with no misfiled photograph",
        "Named, with one",
    ]
    for title, share in zip(titles, np.mean(found, axis=0), strict=True):
        row(title, share)


def pasted(x, y, boxes):
    """Heads in scikit-learn's two photographs."""
    train, rng = gallery_rows(y, 10, 5, 0), np.random.default_rng(0)
    recognizer, scenes = ml.Recognizer().fit(x[train], y[train]), load_sample_images().images
    probes = np.flatnonzero(~train & np.isin(y, y[train]))
    header("Width of the face", "Found", "Named", "Named wrongly")
    for width in (40, 60, 100, 160):
        found = []
        for i in probes:
            head, scene = Image.fromarray(x[i]), Image.fromarray(scenes[i % 2])
            head = head.resize(
                [round(side * width / boxes[i][2]) for side in head.size], Image.LANCZOS
            )
            scene.paste(
                head, [rng.integers(a - b) for a, b in zip(scene.size, head.size, strict=True)]
            )
            labels = [match.label for match in recognizer.identify_faces(scene)]
            found.append([bool(labels), y[i] in labels, bool(set(labels) - {y[i], None})])
        row(str(width), *np.mean(found, axis=0))
    print("The photographs alone:", [recognizer.identify_faces(scene) for scene in scenes])


def main(seeds=30):
    warnings.simplefilter("ignore")
    x, y = yale()
    boxes = [match.box for match in ml.Recognizer().fit(x[:3], y[:3]).identify(x)]
    # Where no face is found, it is where that person's last one was.
    for index, box in enumerate(boxes):
        boxes[index] = box or boxes[index - 1]
    small_galleries(x, y, boxes, int(seeds))
    tampered(x, y, boxes, int(seeds))
    pasted(x, y, boxes)


if __name__ == "__main__":
    main(*sys.argv[1:])
