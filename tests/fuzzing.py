"""Damage valid files, then open and use them. Only success or our own error may come of it.

python tests/fuzzing.py model gallery archive --minutes 10
python tests/fuzzing.py model --first 1234 --cases 1    # repeat one case
"""

import argparse
import faulthandler
import io
import itertools
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import chdir, redirect_stdout, suppress
from functools import partial
from math import prod
from pathlib import Path
from random import Random
from unittest import mock

import numpy as np
from mutations import damage_archive, damage_model
from PIL import Image
from small_streams import in_streams
from threadpoolctl import threadpool_limits

import multilinear as ml
from multilinear.cli.main import build_parser
from multilinear.cli.terminal import show

GOLDEN = Path(__file__).resolve().parent / "golden"
#: The caps on one case. Times are the processor's, so that a busy machine fuzzes as much.
MEMORY, FILE_SIZE, SECONDS = 2 * 10**9, 3 * 10**8, 20
PARSER = build_parser()


def command(*words):
    """Without `main`, which would also word a MemoryError or an OSError as a refusal."""
    arguments = PARSER.parse_args(words)
    report = arguments.run(arguments)
    with redirect_stdout(io.StringIO()):
        show(report, as_json=True)
        show(report, as_json=False)


def initialised(compute):
    """`compute()`, which must not depend on what new arrays happen to hold."""
    # The first call compiles what it needs, which it could not do with `empty` replaced.
    compute()
    empty, results = np.empty, []

    def filled(byte, *arguments, **options):
        array = empty(*arguments, **options)
        if array.dtype.kind in "iuf":
            array.fill(byte)
        return array

    for byte in (0, 99):
        with mock.patch("numpy.empty", partial(filled, byte)):
            results.append(compute())
    np.testing.assert_equal(*results, err_msg="uninitialised memory")
    return results[0]


def write_images(folder, images):
    for index, image in enumerate(images):
        Path(folder, f"p{index // 3}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"{folder}/p{index // 3}/{index % 3}.png")


def golden(pattern):
    return [(path, np.load(path.with_suffix(".npz")).get("x")) for path in GOLDEN.glob(pattern)]


def saved(name, estimator, x, *labels):
    estimator.fit(x, *labels).save(name)
    return Path(name), x[:3]


def valid_models(images):
    rows, labels = images.reshape(len(images), -1) / 255, np.arange(len(images)) // 3
    return [
        *(seed for seed in golden("*.safetensors") if "gallery" not in seed[0].name),
        saved("uncentred", ml.CSA((2, None)), images),
        saved("whole-pca", ml.PCA(), rows[:, :4]),
        saved("flat-lda", ml.LDA(), rows, labels),
        saved("gradients", ml.SubspaceClassifier(2, features="gradients"), images, labels > 1),
        saved("tolerant", ml.TensorFaces(tolerance=0.5), rows, labels / 1),
    ]


def valid_galleries(images):
    rows, labels = images.reshape(len(images), -1) / 255, np.arange(len(images)) // 3
    flat = [saved(name, ml.Recognizer(name), rows, labels) for name in ("auto", "tensorfaces")]
    return [*golden("*gallery*.safetensors"), *flat]


def valid_archives(images):
    write_images("mixed", [*images[:6], np.dstack([images[0].T] * 3), images[1].astype("u2")])
    ml.compress("mixed", "parts.mlz")
    ramp = np.add.outer(np.arange(6.0), np.arange(100.0)[:, None] * np.arange(100.0))
    ml.compress(ramp.astype("f4"), "chunks.mlz", memory="1MB")
    ml.compress(np.sin(np.arange(200) / 9), "signal.mlz")
    ml.compress(images, "ranks.mlz", ranks=(3, 2))
    ml.compress(np.ma.masked_less(images, 90), "masked.mlz", abs_error=2)
    ml.compress(np.where(images < 90, np.nan, images), "holes.mlz")
    with in_streams(1 << 10):
        ml.compress("mixed", "streams-parts.mlz")
        ml.compress(images, "streams-ranks.mlz", ranks=(3, 2))
        ml.compress(np.sin(np.arange(5000) / 9), "streams-signal.mlz", abs_error=1e-3)
        ml.compress(np.sin(ramp[:2] / 50) * np.eye(100)[::-1], "streams-tiles.mlz", rmse=1e-3)
    return [(path, None) for path in [*GOLDEN.glob("*.mlz"), *Path().glob("*.mlz")]]


def probes_for(model, x):
    """A model may have become a valid one for another shape."""
    shape = model.sample_shape_
    return np.resize(x, (len(x), *shape)) if prod(shape) <= 10**4 else x[..., None]


def model_uses(x):
    yield partial(command, "info", "file")
    model = ml.load("file")
    if isinstance(model, ml.Tucker | ml.CP):
        yield from (partial(initialised, model.to_array), lambda: (model[0], *model, repr(model)))
        return
    x = probes_for(model, x)
    fitted = [name for name in dir(type(model)) if name.endswith("_") and name[0] != "_"]
    yield lambda: [getattr(model, name) for name in fitted]
    for name in ("transform", "project", "predict", "predict_proba", "residual_error", "residuals"):
        if hasattr(model, name):
            yield partial(initialised, partial(getattr(model, name), x))
    if hasattr(model, "inverse_transform"):
        yield lambda: initialised(lambda: model.inverse_transform(model.transform(x)))
        yield partial(command, "reconstruct", "file", "images", "-o", "out/images")
    if hasattr(model, "transform"):
        yield model.get_feature_names_out
        yield partial(command, "transform", "file", "images", "-o", "out/features.csv")
    if hasattr(model, "identify"):
        yield partial(model.identify, x)
    if isinstance(model, ml.TensorFaces):
        yield lambda: model.synthesize(model.classes_[-1], light="0", image=0)
    if isinstance(model, ml.PCA):
        yield lambda: ml.load("file").partial_fit(x).transform(x)
    yield partial(model.save, "out/again")


def gallery_uses(x):
    yield from model_uses(x)
    gallery = ml.load("file")
    yield partial(command, "identify", "file", "images/p0")
    if isinstance(gallery, ml.Recognizer):
        x = probes_for(gallery, x)
        conditions = {name: ["0"] * len(x) for name in gallery.model_.roster.conditions}
        labels = np.repeat(gallery.classes_[:1], len(x))
        yield lambda: gallery.enroll(x[:, ::-1], labels, conditions).identify(x)
        yield lambda: gallery.forget(gallery.classes_[-1]).save("out/again")
    yield partial(command, "enroll", "images/p1", "--into", "file", "--label", "new")


def archive_uses(_):
    yield partial(command, "info", "file")
    yield partial(initialised, partial(ml.decompress, "file"))
    for only in (-1, slice(1, 3), "p0/1.png", ":,1", "...,2:5"):
        yield partial(ml.decompress, "file", only)
    yield partial(command, "decompress", "file", "-o", "out/array.npy")
    for suffix in ("npz", "nc", "nii", "tif"):
        yield partial(command, "decompress", "file", "-o", f"out/array.{suffix}")
    yield partial(command, "decompress", "file", "-o", "out/images")
    yield partial(command, "decompress", "file", "-o", "out/images", "--force")


READERS = {
    "model": (valid_models, damage_model, model_uses),
    "gallery": (valid_galleries, damage_model, gallery_uses),
    "archive": (valid_archives, damage_archive, archive_uses),
}


def outcome(uses):
    """One refusal does not excuse the other uses."""
    succeeded = False
    with suppress(ml.MultilinearError):
        for use in uses:
            with suppress(ml.MultilinearError):
                use()
                succeeded = True
    return "opened" if succeeded else "refused"


def fuzz(reader, numbers, minutes):
    """Count the outcomes, and print the first fault of each kind."""
    make_valid, damage, uses = READERS[reader]
    images = ml.make_faces(people=4, poses=1, lights=3, size=(24, 32)).images[:, ::4, ::4]
    write_images("images", images)
    seeds = [(path.name, path.read_bytes(), x) for path, x in make_valid(images)]
    seeds.sort(key=lambda seed: seed[0])
    counts, faults, deadline = Counter(opened=0, refused=0, faults=0), set(), time.process_time()
    deadline += 60 * minutes
    for number in itertools.takewhile(lambda _: time.process_time() < deadline, numbers):
        name, content, x = seeds[number % len(seeds)]
        Path("file").write_bytes(damage(content, Random(number)))
        # A crash leaves this behind, in the temporary folder.
        Path("case").write_text(f"{reader} {number}")
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        # The alarm cannot interrupt compiled code.
        faulthandler.dump_traceback_later(15 * SECONDS, exit=True)
        try:
            counts[outcome(uses(x))] += 1
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A Rust panic is not an Exception.
            counts["faults"] += 1
            frames = traceback.extract_tb(error.__traceback__)
            frame = [f for f in frames if "multilinear" in f.filename or f is frames[0]][-1]
            kind = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            if kind not in faults:
                print(f"{reader} {number} ({name}): {kind}: {str(error)[:150]!r}", flush=True)
            faults.add(kind)
        signal.setitimer(signal.ITIMER_PROF, 0)
        faulthandler.cancel_dump_traceback_later()
        shutil.rmtree("out", ignore_errors=True)
    return counts


class Hang(BaseException):
    pass


def interrupt(*_):
    raise Hang


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("readers", nargs="+", choices=READERS)
    parser.add_argument("--minutes", type=float, default=10, help="of processor time, each")
    parser.add_argument("--cases", type=int, default=sys.maxsize, help="for each reader")
    parser.add_argument("--first", type=int, default=0, help="a case's number is its seed")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_FSIZE, (FILE_SIZE, FILE_SIZE))
    signal.signal(signal.SIGPROF, interrupt)
    faulthandler.enable()
    numbers, faults = range(arguments.first, arguments.first + arguments.cases), 0
    for reader in arguments.readers:
        with tempfile.TemporaryDirectory() as folder, chdir(folder), threadpool_limits(1):
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", ml.CalibrationWarning)
            warnings.simplefilter("ignore", ml.EnrolmentWarning)
            if reader != "archive":
                # A model may hold any finite numbers, and NumPy says so when they overflow.
                warnings.filterwarnings("ignore", "(overflow|invalid value|divide by zero) enc")
                warnings.filterwarnings("ignore", "X does not have valid feature names")
            counts = fuzz(reader, numbers, arguments.minutes)
        print(
            f"{reader}: {counts.total()} cases,", ", ".join(f"{n} {k}" for k, n in counts.items())
        )
        faults += counts["faults"]
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
