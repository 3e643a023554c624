import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import multilinear as ml
from multilinear.engine import memory
from multilinear.engine.blocks import tiles
from multilinear.engine.sources.stored import StoredSource
from multilinear.engine.threads import read_ahead
from multilinear.subspaces.csa import fit_csa

PEAK = """
import re, sys, warnings, h5py, numpy as np, multilinear as ml
peak = lambda: int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
CSA, PCA, LDA, hosvd, tucker = ml.CSA, ml.PCA, ml.LDA, ml.hosvd, ml.tucker
x, b = np.load("x.npy", mmap_mode="r"), dict(memory="60MB")
y, _ = np.arange(len(x)) % 5, np.ones((600, 600)) @ np.ones((600, 600))
warnings.simplefilter("ignore")
before = peak()
{job}
print(peak() - before)
"""


@pytest.fixture(scope="module")
def large(tmp_path_factory, faces):
    folder = tmp_path_factory.mktemp("large")
    x = np.tile(faces.images, (100, 4, 4))
    np.save(folder / "x.npy", x)
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("x", data=x, chunks=(16, *x.shape[1:]))
    assert x.nbytes > 150e6
    return folder


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    "job",
    [
        "CSA((8, 8), center=True, **b).fit(x)",
        "CSA((8, 8), **b).fit(h5py.File('x.h5')['x'])",
        "CSA((8, 8), **b).fit(x.reshape(*x.shape[1:], -1).transpose(2, 0, 1)[:, :, ::2], None)",
        "CSA((64, 56), **b).fit(x[:99]).transform(x, out='features.npy')",
        "PCA(5, **b).fit(x)",
        "PCA(5, **b).fit(x.reshape(200, -1)[:, :250_000])",
        "ml.MLDA((3, 3), max_iter=1, **b).fit(x, y)",
        "ml.TensorMFA((3, 3), max_iter=1, **b).fit(x[:5000], y[:5000])",
        "ml.SubspaceClassifier(2, **b).fit(x, y).predict(x)",
        "hosvd(x, (5, 8, 8), **b)",
        "tucker(x, (5, 8, 8), **b)",
        "ml.cp(x[:5000], 2, tol=0.01, **b)",
        "tucker(x[:2000], (1, 1, 1), mask=np.eye(*x.shape[1:]) == 0, max_iter=2, **b)",
    ],
)
def test_resident_memory_stays_within_the_budget(large, job):
    grown = subprocess.check_output([sys.executable, "-c", PEAK.format(job=job)], cwd=large)
    assert int(grown) < 60e6


class Counted:
    """A chunked array that counts the chunks that it is made to decode."""

    def __init__(self, array, chunks):
        self.array, self.chunks, self.decoded = array, chunks, 0
        self.shape, self.dtype = array.shape, array.dtype

    def __getitem__(self, box):
        spans = [cut.indices(n) for cut, n in zip(box, self.shape, strict=True)]
        counts = [-(-b // c) - a // c for (a, b, _), c in zip(spans, self.chunks, strict=True)]
        self.decoded += np.prod(counts)
        return self.array[box]


@pytest.mark.parametrize(("chunks", "most"), [((10, 32, 28), 5), ((2160, 2, 28), 2)])
def test_chunks_are_decoded_once_a_pass_or_else_copied(faces, chunks, most):
    stored = Counted(np.tile(faces.images, (20, 1, 1)), chunks)
    source = StoredSource(stored, 10**6)
    fit_csa(source, ranks=(6, 6), max_iter=2)
    total = stored.array.size // np.prod(chunks)
    assert stored.decoded / total <= most


def test_passes_are_counted(faces, command):
    x = np.tile(faces.images, (20, 1, 1))
    assert ml.CSA((None, 5)).fit(x).n_passes_ == 1
    assert ml.CSA((None, 5), center=True).fit(x).n_passes_ == 2
    assert ml.hosvd(x, (None, 5, 5)).n_passes == 2
    np.save("x.npy", x)
    assert command.json("fit", "x.npy", "-o", "m", "--ranks", "all", 5)["passes"] == 1


def test_the_next_part_is_read_while_one_is_processed():
    started, seen = [threading.Event() for _ in range(4)], []

    def process(item, part):
        assert item == 3 or started[item + 1].wait(30)
        assert item >= 2 or not started[item + 2].is_set()
        seen.append(part)

    read_ahead(range(4), lambda item: started[item].set() or -item, process)
    assert seen == [0, -1, -2, -3]


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=4),
    st.integers(1, 200),
    st.integers(1, 5),
    st.data(),
)
def test_tiles_cover_each_element_once(shape, size, samples, data):
    whole, covered = data.draw(st.sets(st.integers(0, len(shape) - 1))), np.zeros(shape, int)
    for tile in tiles(tuple(shape), whole, size, samples):
        covered[tile] += 1
        assert all(tile[axis] == slice(None) for axis in whole)
    assert (covered == 1).all()


@pytest.mark.parametrize("kind", ["path", "hdf5", "zarr"])
def test_results_stream_to_disk(faces, tmp_path, kind):
    x = np.tile(faces.images, (8, 1, 1))
    csa, t = ml.CSA((9, 8), memory="1MB").fit(x), ml.hosvd(x, (5, 5, 5))
    cores = csa.project(x)
    jobs = [
        (lambda **out: csa.transform(x, **out)),
        (lambda **out: csa.inverse_transform(cores, **out)),
        t.to_array,
    ]
    with h5py.File(tmp_path / "out.h5", "w") as file:
        for name, job in enumerate(jobs):
            expected = job()
            out = {
                "path": lambda **_: tmp_path / "out.npy",
                "hdf5": file.create_dataset,
                "zarr": lambda **options: zarr.create_array({}, **options),
            }[kind](name=str(name), shape=expected.shape, dtype="f4")
            np.testing.assert_array_equal(job(out=out)[:], expected)


def test_an_output_that_would_spoil_the_values_is_refused(faces):
    csa = ml.CSA((3, 3)).fit(faces.images)
    for out in (np.empty((108, 9), np.uint8), np.empty((108, 8))):
        with pytest.raises(ml.MultilinearError, match="`out` must be"):
            csa.transform(faces.images, out=out)
    with pytest.raises(ml.MultilinearError, match=r"must end in \.npy or \.csv"):
        csa.transform(faces.images, out="features.txt")


class TestTemporaryFiles:
    LARGE = ("--size", "300x300", "--memory", "1MB", "--ranks", 2, 2, 1)

    def test_go_where_the_user_says_and_never_have_a_name(
        self, command, colour_folder, monkeypatch
    ):
        Path("scratch").mkdir()
        folders, original, before = [], tempfile.TemporaryFile, tempfile.gettempdir()

        def watched():
            file = original()
            folders.append((Path(tempfile.gettempdir()).name, list(Path("scratch").iterdir())))
            return file

        monkeypatch.setattr(tempfile, "TemporaryFile", watched)
        command.json("fit", colour_folder[0], "-o", "m", *self.LARGE, "--temp-dir", "scratch")
        assert folders[0] == ("scratch", [])
        assert tempfile.gettempdir() == before
        assert "absent" in command.error("fit", colour_folder[0], "-o", "n", "--temp-dir", "absent")

    def test_need_room_first(self, command, colour_folder, monkeypatch):
        monkeypatch.setattr(memory.shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
        message = command.error("fit", colour_folder[0], "-o", "m", *self.LARGE)
        assert "3 MB" in message
        assert "--temp-dir" in message


class TestJobsThatCannotFit:
    """Views of one number stand in for terabytes: a refusal must come before any pass."""

    HUGE = np.broadcast_to(np.uint8(7), (3_000_000, 480, 640))

    def test_a_result(self, faces):
        csa = ml.CSA((400, 500)).fit(self.HUGE[:1])
        with pytest.raises(ml.MultilinearError, match=r"2,400\.0 GB of memory.*out="):
            csa.transform(self.HUGE)

    def test_an_output_file(self, tmp_path):
        csa = ml.CSA((None, None)).fit(self.HUGE[:1])
        with pytest.raises(ml.MultilinearError, match=r"GB in .* is free"):
            csa.transform(np.broadcast_to(self.HUGE[0], (10**9, 480, 640)), out=tmp_path / "x.npy")
        assert not list(tmp_path.iterdir())

    @pytest.mark.parametrize(
        "job",
        [
            ml.hosvd,
            ml.PCA().fit,
            lambda x: ml.truncated_svd(np.broadcast_to(x[0, 0, 0], (10**6, 10**6))),
            lambda x: ml.Recognizer().fit(x, np.arange(len(x)) % 9),
            lambda x: ml.TensorFaces().fit(x, np.arange(len(x)) % 9),
        ],
    )
    def test_a_model(self, job):
        with pytest.raises(ml.MultilinearError, match=r"GB of memory, and .* is free\. \w+"):
            job(self.HUGE)

    def test_too_many_axes(self):
        with pytest.raises(ml.MultilinearError, match=r"33 axes.*limit is 32"):
            ml.hosvd(np.ones((1,) * 33))
        assert ml.CSA().fit(np.ones((2,) + (1,) * 30 + (2,))).relative_error_ < 1e-7
