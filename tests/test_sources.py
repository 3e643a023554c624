import threading
import tracemalloc

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import multilinear as ml
from multilinear.engine.memory import parse_memory
from multilinear.engine.threads import run_all, run_map


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("options", [{"ranks": (8, 8)}, {"max_error": 0.5, "center": True}])
def test_bytes_are_never_converted_whole(rng, options):
    x = rng.integers(0, 256, (6000, 64, 64), dtype=np.uint8)
    csa = ml.CSA(**options, tol=0.01, memory="20MB")
    assert peak_bytes(lambda: csa.fit(x)) < 20e6


@pytest.mark.parametrize(("shape", "ranks"), [((100_000, 8, 3), (4, 2)), ((8, 100_000, 3), (4, 2))])
def test_a_long_mode_gets_no_gram_matrix(rng, shape, ranks):
    x = rng.standard_normal(shape)
    csa = ml.CSA(ranks, tol=0.01)
    assert peak_bytes(lambda: csa.fit(x)) < 4 * x.nbytes


def test_a_copy_on_write_map_keeps_its_changes(tmp_path, rng):
    np.save(tmp_path / "x.npy", np.zeros((500, 30, 30)))
    x = np.load(tmp_path / "x.npy", mmap_mode="c")
    x[:] = values = rng.random(x.shape)
    ml.CSA((3, 3), tol=0.01, memory="1MB").fit(x)
    assert np.array_equal(x, values)


def test_results_arrive_in_order_and_the_first_failure_is_raised():
    assert run_map(lambda n: n * n, range(200)) == [n * n for n in range(200)]

    def work(n):
        if n >= 17:
            raise KeyError(n)

    with pytest.raises(KeyError, match="17"):
        run_all(work, range(200))


def test_concurrent_fits_agree_and_restore_the_blas_threads(rng):
    x = rng.random((300, 30, 30))
    expected = ml.CSA((3, 3), tol=0.01).fit(x).relative_error_
    before, errors = threadpool_info(), []

    def fit():
        errors.append(ml.CSA((3, 3), tol=0.01).fit(x).relative_error_)

    threads = [threading.Thread(target=fit) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert errors == [expected] * 4
    assert threadpool_info() == before


@pytest.mark.parametrize(
    ("text", "size"), [("500MB", 5e8), ("1.5 g", 1.5e9), ("2GiB", 2**31), (10**7, 1e7)]
)
def test_memory_sizes(text, size):
    assert parse_memory(text) == size


def test_choosing_ranks_stays_within_the_budget(rng):
    x = rng.integers(0, 255, (400, 200, 200), dtype=np.uint8)
    assert peak_bytes(lambda: ml.hosvd(x, max_error=0.52, memory="20MB")) < 20e6


def test_many_classes_need_no_matrix_of_classes(rng):
    x, y = rng.random((6000, 8)), np.arange(6000) // 3
    lda = ml.LDA()
    assert peak_bytes(lambda: lda.fit(x, y)) < 8 * 2000**2 / 4
