"""Dask arrays. On a cluster, kernels go to the chunks and only their results come back."""

import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from math import prod
from typing import Any, ClassVar, Self

import numpy as np

from multilinear.engine.arrays import Array, DType, Shape, Tile
from multilinear.engine.blocks import Blocking, Kernel, Result, Sums, Terms, placed, shape_of
from multilinear.engine.memory import reusing
from multilinear.engine.sources.source import Mapped, Source
from multilinear.engine.sources.stored import StoredSource, as_declared
from multilinear.engine.threads import one_core
from multilinear.errors import MultilinearError, import_extra

dask = import_extra("dask", "dask", "Dask")

#: A task on fewer bytes than this costs more to schedule, and to sum, than to run.
SMALL_CHUNK, GOOD_CHUNK = 2_000_000, 64_000_000
#: How many partial sums one task adds up.
FAN_IN = 4
#: A worker thread's budget, at most: workers run many at once.
TASK_MEMORY = 500_000_000

#: What a task does with its chunk, given the chunk's place in the whole array.
Task = Callable[[Source, Tile], Any]


def current_client() -> Any:
    """The `distributed` client that Dask would compute on, if there is one."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return client if hasattr(client, "scheduler_info") else None


def dask_source(array: Any, memory: int) -> "DaskSource":
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    if 0 in (size for sizes in array.chunks for size in sizes):
        array = array.rechunk(tuple(tuple(filter(None, sizes)) or (0,) for sizes in array.chunks))
    if array.npartitions > 64 and array.nbytes < array.npartitions * SMALL_CHUNK:
        array = _spanning(array, range(1, array.ndim), min(GOOD_CHUNK, array.nbytes // 32))
    return (DaskSource if current_client() is None else ClusterSource)(array, memory)


@dataclass(frozen=True, eq=False)
class DaskSource(StoredSource):
    """Without a cluster, chunks are computed a few at a time, within the budget."""

    def native(self, result: Mapped) -> Any:
        array = self.array if self.chosen is None else self.array[self.chosen]
        whole, shape, dtype = result.blocking.whole, result.shape, result.dtype
        array, kernel, blocking = self._spanning(array, whole), result.kernel, result.blocking

        def task(chunk: Source, box: Tile) -> Array:
            out = np.empty(shape_of(box[: len(shape)], shape), dtype)
            return np.asarray(chunk.map(placed(kernel, box), blocking, out))

        chunks = [
            array.chunks[axis] if axis < array.ndim and axis not in whole else (length,)
            for axis, length in enumerate(shape)
        ]
        changes = {}
        if len(shape) != array.ndim:
            orders = {"drop_axis": array.ndim, "new_axis": len(shape)}
            changes = {name: list(range(1, order)) for name, order in orders.items() if order > 1}
        meta = np.empty((0,) * len(shape), dtype)
        return self._on_chunks(array, task, chunks=chunks, meta=meta, **changes)

    def _spanning(self, array: Any, whole: Collection[int]) -> Any:
        if all(array.numblocks[axis] == 1 for axis in whole):
            return array
        return _spanning(array, whole, max(prod(array.chunksize) * array.itemsize, SMALL_CHUNK))

    def _on_chunks(self, array: Any, task: Task, **layout: Any) -> Any:
        # The task is one node of the graph, so that its factors reach each worker once. Names
        # are random, which spares Dask hashing them.
        edges = [np.cumsum([0, *sizes]).tolist() for sizes in array.chunks]
        job = _Job(task, edges, array.dtype, min(self.memory, TASK_MEMORY))
        shared = dask.delayed(job, name=f"kernel-{uuid.uuid4().hex}", traverse=False)
        return array.map_blocks(_run, shared, name=f"multilinear-{uuid.uuid4().hex}", **layout)


@dataclass(frozen=True, eq=False)
class ClusterSource(DaskSource):
    """Each task gives one chunk to a plain source, on one thread of a worker."""

    is_remote: ClassVar[bool] = True

    def held(self) -> Source:
        return self

    def gives_whole(self, axes: Collection[int]) -> bool:
        return True

    def subset(self, indices: Array) -> Self:
        if (np.diff(indices) < 0).any():
            return replace(self, array=self.array[indices])
        # Dask's own indexing would move the rows into new chunks, across workers.
        owners = np.searchsorted(self.edges[0], indices, "right") - 1
        used, counts = np.unique(owners, return_counts=True)
        rows = np.split(indices - self.edges[0][owners], counts.cumsum()[:-1])
        array = self.array.blocks[used.tolist()].map_blocks(
            partial(_rows_of, rows),
            name=f"subset-{uuid.uuid4().hex}",
            chunks=(tuple(counts.tolist()), *self.array.chunks[1:]),
            meta=self.array._meta,
        )
        return replace(self, array=array)

    def scan(
        self,
        kernel: Kernel[Result],
        blocking: Blocking,
        consume: Callable[[Result], None] = lambda _: None,
    ) -> None:
        def task(chunk: Source, box: Tile) -> list[Result]:
            results: list[Result] = []
            chunk.scan(placed(kernel, box), blocking, results.append)
            return results

        tasks = self._tasks(task, blocking.whole)
        # Results may be as large as their chunks, so only a batch of them is here at a time.
        step = max(2, len(tasks) * self.memory // 8 // self.array.nbytes)
        for start in range(0, len(tasks), step):
            for results in compute(tasks[start : start + step]):
                for result in results:
                    consume(result)

    def reduce(self, kernel: Kernel[Terms], blocking: Blocking) -> Sums:
        def task(chunk: Source, box: Tile) -> Sums:
            return chunk.reduce(placed(kernel, box), blocking)

        level = self._tasks(task, blocking.whole)
        while len(level) > 1:
            groups = (level[start : start + FAN_IN] for start in range(0, len(level), FAN_IN))
            level = [dask.delayed(_added)(*group) for group in groups]
        return Sums(compute(level)[0])

    def keep(self, result: Mapped) -> Source:
        self.journal.elements_read += prod(self.shape)
        return ClusterSource(persist(self.native(result)), self.memory)

    def _spanning(self, array: Any, whole: Collection[int]) -> Any:
        if 0 not in whole or array.numblocks[0] == 1:
            return super()._spanning(array, whole)
        # Rechunking across the samples is an all-to-all shuffle, so its result is cached.
        key = (array.name, sorted(whole))
        if self.journal.copy is None or self.journal.copy[0] != key:
            self.journal.copy = key, persist(super()._spanning(array, whole))
        return self.journal.copy[1]

    def _tasks(self, task: Task, whole: Collection[int]) -> list[Any]:
        self.journal.elements_read += prod(self.shape)
        array = self._spanning(self.array, whole)
        meta = np.empty((0,) * array.ndim, object)
        results = self._on_chunks(array, task, chunks=(1,) * array.ndim, meta=meta)
        return list(results.to_delayed().ravel())


@contextmanager
def _sending_factors() -> Iterator[None]:
    """Factors travel in the graph, where they outlive any worker. Dask warns of large ones."""
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        yield


def compute(tasks: Sequence[Any]) -> Sequence[Any]:
    with _sending_factors():
        return tuple(dask.compute(*tasks, optimize_graph=False))


def persist(collection: Any) -> Any:
    with _sending_factors():
        return dask.persist(collection)[0]


def samples_per_chunk(count: int, sample_bytes: int) -> int:
    """Chunks that are large enough to be worth a task, and many enough to share out."""
    shared_out = max(count // 8, SMALL_CHUNK // sample_bytes)
    return max(1, min(GOOD_CHUNK // sample_bytes, shared_out))


def in_samples(array: Any, axis: int, stored_chunks: Shape | None = None) -> Any:
    """A Dask array over `array` whose chunks are runs of whole samples, which lie along `axis`."""
    count = array.shape[axis]
    step = samples_per_chunk(count, prod(array.shape) // count * array.dtype.itemsize)
    grain = stored_chunks[axis] if stored_chunks else 1
    chunks = [-1] * array.ndim
    chunks[axis] = -(-step // grain) * grain
    meta = np.empty((0,) * array.ndim, array.dtype)
    return import_module("dask.array").from_array(
        array, tuple(chunks), name=False, meta=meta, inline_array=True, asarray=False
    )


def made_on_workers(
    jobs: Sequence[Callable[[], tuple[Array, Result]]], sample_shape: Shape, dtype: DType
) -> tuple[Any, list[Result]]:
    """Each job gives samples, which stay on the cluster as one array, and a report."""
    if current_client() is None:
        raise MultilinearError("`on_workers` needs a cluster. Create a distributed.Client first.")
    made = persist([dask.delayed(job, name=f"decode-{uuid.uuid4().hex}")() for job in jobs])
    outcomes = compute([dask.delayed(_outcome)(pair) for pair in made])
    arrays = import_module("dask.array")
    chunks = [
        arrays.from_delayed(pair[0], (count, *sample_shape), dtype)
        for pair, (count, _) in zip(made, outcomes, strict=True)
        if count
    ]
    return persist(arrays.concatenate(chunks)), [report for _, report in outcomes]


def _outcome(made: tuple[Array, Result]) -> tuple[int, Result]:
    return len(made[0]), made[1]


def _spanning(array: Any, whole: Collection[int], chunk_bytes: int) -> Any:
    """`array` in chunks that span `whole`, and are otherwise cut to about `chunk_bytes`."""
    wanted = {axis: -1 if axis in whole else "auto" for axis in range(array.ndim)}
    return array.rechunk(wanted, block_size_limit=chunk_bytes)


class _Job:
    """Not a dataclass, which Dask would take apart."""

    def __init__(self, task: Task, edges: list[list[int]], dtype: DType, memory: int) -> None:
        self.task, self.edges, self.dtype, self.memory = task, edges, dtype, memory


def _run(chunk: Array, job: _Job, block_id: Shape = ()) -> Any:
    box = tuple(
        slice(None) if len(ends) == 2 else slice(*ends[block_id[axis] : block_id[axis] + 2])
        for axis, ends in enumerate(job.edges)
    )
    with one_core(), reusing():
        return job.task(Source(as_declared(chunk, job.dtype), job.memory), box)


def _rows_of(rows: list[Array], chunk: Array, block_id: Shape = ()) -> Array:
    return np.asarray(chunk[rows[block_id[0]]])


def _added(*parts: Sums) -> Sums:
    total = Sums()
    for part in parts:
        total.add(part)
    return total
