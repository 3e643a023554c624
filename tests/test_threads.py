"""BLAS has one thread during a fit, and its own count afterwards, whoever fits and whenever."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import multilinear as ml
from multilinear.engine import threads
from multilinear.engine.threads import own_cores, run_map
from multilinear.io.images.decoding import ImageReader

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
X = np.random.default_rng(0).random((300, 30, 30))


def blas_threads():
    return {library.num_threads for library in threads._blas()}


def fit():
    return ml.CSA((3, 3), tol=0.01).fit(X).relative_error_


@pytest.fixture(autouse=True)
def _three_threads():
    if not blas_threads():
        pytest.skip("threadpoolctl cannot control this BLAS")
    with threadpool_limits(3):
        yield


@contextmanager
def in_another_thread(manager):
    with ThreadPoolExecutor(1) as pool:
        value = pool.submit(manager.__enter__).result()
        try:
            yield value
        finally:
            pool.submit(manager.__exit__, None, None, None).result()


def holds_in_a_child(check):
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        signal.alarm(30)  # A hang becomes a failure.
        os._exit(0 if check() else 1)
    finally:
        os._exit(2)


def test_a_worker_thread_holds_blas_within_the_programs_limit():
    with in_another_thread(own_cores()) as cores:
        assert (cores, blas_threads()) == (3, {1})
    assert blas_threads() == {3}


def test_the_last_of_overlapping_fits_restores_blas():
    first = own_cores()
    first.__enter__()
    with in_another_thread(own_cores()) as cores:
        first.__exit__(None, None, None)
        assert (cores, blas_threads()) == (3, {1})
    assert blas_threads() == {3}


def test_a_limit_that_ends_during_a_fit_stays_ended():
    limit = threadpool_limits(2)
    with in_another_thread(own_cores()) as cores:
        limit.restore_original_limits()
    assert (cores, blas_threads()) == (2, {3})


def test_a_count_per_thread_is_restored_in_each_thread(monkeypatch):
    class PerThread(threading.local):
        internal_api, num_threads = "mkl", 3

        def set_num_threads(self, count):
            self.num_threads = count

    monkeypatch.setattr(threads, "_blas", [PerThread()].copy)
    first = own_cores()
    first.__enter__()
    with in_another_thread(own_cores()):
        assert run_map(lambda _: blas_threads(), range(8)) == [{1}] * 8
        first.__exit__(None, None, None)
        assert blas_threads() == {3}


def test_the_environment_binds_and_a_fit_shuts_no_thread_out_of_limits():
    script = """
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info, threadpool_limits
from multilinear.engine.threads import own_cores

def cores():
    with own_cores() as count:
        return count

with ThreadPoolExecutor(1) as pool:
    print(pool.submit(cores).result())
    with threadpool_limits(2):
        print(threadpool_info()[0]["num_threads"], pool.submit(cores).result())
print(cores())
"""
    limits = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | limits)
    assert printed.split() == [b"1", b"2", b"2", b"1"]


@forks
def test_a_child_drops_the_holds_of_other_threads_and_keeps_its_own():
    expected = fit()

    def is_free():
        return (blas_threads(), fit(), blas_threads()) == ({3}, expected, {3})

    assert holds_in_a_child(is_free)
    with in_another_thread(own_cores()):
        assert holds_in_a_child(is_free)
        with (own := own_cores()):
            assert holds_in_a_child(
                lambda: blas_threads() == {1} and not own.__exit__(None, None, None) and is_free()
            )


@forks
def test_a_fork_during_another_threads_fits():
    expected, done = fit(), threading.Event()

    def keep_fitting():
        while not done.is_set():
            assert fit() == expected

    with ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(keep_fitting)
        try:
            for _ in range(5):
                assert holds_in_a_child(lambda: (fit(), blas_threads()) == (expected, {3}))
        finally:
            done.set()
        fitting.result()
    assert blas_threads() == {3}


@forks
def test_a_fork_while_another_thread_decodes(colour_folder, monkeypatch):
    folder, pixels = colour_folder
    decoding, resume, enter = threading.Event(), threading.Event(), ImageReader.__enter__

    def pause_once(reader):
        if not decoding.is_set():
            decoding.set()
            resume.wait()
        return enter(reader)

    def decodes():
        return np.array_equal(ml.load_images(folder).to_array(), pixels)

    monkeypatch.setattr(ImageReader, "__enter__", pause_once)
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(decodes)
        try:
            assert decoding.wait(30)
            assert holds_in_a_child(decodes)
        finally:
            resume.set()
        assert other.result()
