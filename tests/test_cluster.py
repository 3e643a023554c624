"""A real cluster of two worker processes, on loopback."""

import os
from pathlib import Path

import cloudpickle
import dask
import dask.array as da
import h5py
import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from threadpoolctl import threadpool_info, threadpool_limits

import multilinear as ml
from multilinear.engine.blocks import Blocking
from multilinear.engine.sources import cluster as cluster_module
from multilinear.engine.sources.opening import array_source


@pytest.fixture(scope="module")
def x():
    return ml.make_faces(people=40, size=(56, 64)).images


def test_transform_is_lazy(client, x):
    def unreadable(block):
        raise OSError("computed")

    lazy = da.from_array(x, (50, 20, -1)).map_blocks(unreadable, meta=x[:0])
    features = ml.CSA((5, 4)).fit(x).transform(lazy)
    assert (type(features), features.shape, features.dtype) == (da.Array, (360, 20), np.float32)
    with pytest.raises(OSError, match="computed"):
        features.compute()


def test_sums_do_not_depend_on_which_task_ends_first(client, x):
    lazy = (da.from_array(x, (17, -1, -1)) / 7).persist()
    first, second = (ml.CSA((5, 4), max_iter=2, tol=0.5).fit(lazy).factors_ for _ in range(2))
    assert all(map(np.array_equal, first, second))


@pytest.mark.parametrize(
    "estimator", [ml.CSA((5, 4), center=True), ml.MLDA((3, 3), max_iter=1), ml.PCA(3)], ids=repr
)
def test_samples_stay_on_their_workers(client, x, estimator, monkeypatch):
    """All that is sent in, comes back, or goes between workers is small beside the data."""
    sizes, compute = [], cluster_module.compute

    def measured(tasks):
        sizes.append(len(cloudpickle.dumps((tasks, results := compute(tasks)))))
        return results

    def moved():
        return sum(
            client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values()
        )

    def make(block_id=None):
        return np.random.default_rng(block_id[0]).permutation(small.repeat(200, 0))

    small = x[:, ::4, ::4].copy()
    lazy = da.map_blocks(make, chunks=((72_000,) * 4, (16,), (14,)), meta=small[:0]).persist()
    lazy.sum().compute()
    before = moved()
    monkeypatch.setattr(cluster_module, "compute", measured)
    estimator.fit(lazy, np.arange(len(lazy), dtype=np.uint8) % 3)
    assert max(sizes) < lazy.nbytes / 20
    assert moved() - before < lazy.nbytes / 4


def test_a_task_has_one_blas_thread(client, x):
    def threads(block, tile):
        return [pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]]

    client.run(lambda: threadpool_limits(2) and None)
    counts = []
    array_source(da.from_array(x, (90, -1, -1))).scan(threads, Blocking(), counts.extend)
    client.run(lambda: threadpool_limits(1) and None)
    assert set(counts) == {1}


def test_a_worker_that_dies_mid_fit_changes_nothing(client, x, tmp_path):
    def dies_once(block, block_id=None):
        # Its third reading comes after partial sums exist on both workers.
        if block_id[0] == 5:
            with (tmp_path / "readings").open("a") as file:
                file.write(".")
            if (tmp_path / "readings").read_text() == "...":
                os._exit(1)
        return block

    lazy, workers = da.from_array(x, (45, -1, -1)), set(client.nthreads())
    expected = ml.CSA((5, 4), tol=1e-7).fit(lazy)
    found = ml.CSA((5, 4), tol=1e-7).fit(lazy.map_blocks(dies_once, meta=x[:0]))
    assert len(workers & set(client.nthreads())) == 1
    assert all(map(np.array_equal, found.factors_, expected.factors_))


def test_unknown_and_tiny_chunks(client, x):
    wanted = np.arange(75) % 3 > 0  # Chunks are merged once there are more than 64.
    kept = da.from_array(x[:75], (1, -1, -1))[da.from_array(wanted, 1)]
    expected = ml.PCA(3).fit(x[:75][wanted]).explained_variance_
    np.testing.assert_allclose(ml.PCA(3).fit(kept).explained_variance_, expected, rtol=1e-4)


@pytest.mark.parametrize("scheduler", [None, "threads"])
@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
def test_a_wrongly_declared_dtype_is_refused(client, x, scheduler):
    thirds = da.from_array(x, (90, -1, -1)).map_blocks(lambda block: block / 3, dtype="u1")
    with (
        dask.config.set(scheduler=scheduler or client),
        pytest.raises(ValueError, match="declared"),
    ):
        ml.hosvd(thirds, (3, 3, 3))


def test_a_nan_is_placed_in_the_whole_array(client, x):
    values = x.astype(np.float32)
    values[300, 40, 7] = np.nan
    with pytest.raises(ml.MultilinearError, match=r"NaN at position \(300, 40, 7\)"):
        ml.CSA((2, 2)).fit(da.from_array(values, (70, 30, 30)))


def test_workers_agree_on_the_widest_form_and_skip_the_damaged(client, colour_folder, monkeypatch):
    folder, pixels = colour_folder
    Image.fromarray(pixels[0, ..., 0]).save(folder / "p0" / "0.png")
    (folder / "p1" / "9.png").write_bytes(b"")
    monkeypatch.setattr(cluster_module, "samples_per_chunk", lambda *_: 1)
    monkeypatch.chdir(folder)
    here, there = (ml.load_images(".", skip_unreadable=True, on_workers=w) for w in (False, True))
    assert there.names == here.names
    assert "9.png" in there.unreadable[0]
    assert np.array_equal(there.group_by().to_array(), here.group_by().to_array())
    assert np.array_equal(there[[7, 2]].to_array(), here[[7, 2]].to_array())
    with pytest.raises(ml.UnreadableImageError, match=r"9\.png"):
        ml.load_images(".", on_workers=True).to_array()


def test_workers_need_a_cluster(colour_folder):
    with pytest.raises(ml.MultilinearError, match="Client"):
        ml.load_images(colour_folder[0], on_workers=True).to_array()


@pytest.mark.parametrize(
    "source", ["faces", "faces --group-by label", "x.npy", "x.h5", "x.mat --shape 24x20x3"]
)
def test_the_scheduler_option(cluster, command, colour_folder, source):
    x = colour_folder[1]
    np.save("x.npy", x)
    savemat("x.mat", {"fea": x.reshape(12, -1, order="F")})
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=x, compression="gzip")
    words, remote = source.split(), ["--scheduler", cluster.scheduler_address]
    results = []
    for name, where in (("here", []), ("there", remote)):
        fitted = command.json("fit", *words, "-o", name, "--max-error", 0.1, *where)
        given = [word for word in words if word not in ("--group-by", "label")]
        command.json("transform", name, *given, "-o", f"{name}.npy", *where)
        output = f"{name}-restored" + ".npy" * ("." in source)
        restored = command.json("reconstruct", name, *given, "-o", output, *where)
        results.append([fitted["rmse"], restored["rmse"], *np.load(f"{name}.npy")[-1]])
        assert Path(output).exists()
    np.testing.assert_allclose(*results, rtol=1e-3, atol=0.5)
