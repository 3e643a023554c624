"""Decode many files, in threads or on a cluster, into one array of a common form."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod
from typing import Any, TypeVar

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.engine.memory import allocate, release_pages, require_temporary
from multilinear.engine.progress import stage
from multilinear.engine.threads import one_core, run_all
from multilinear.errors import MultilinearError, UnreadableImageError, UnsupportedImageError
from multilinear.io.images.decoding import Decoded, ImageReader, is_video
from multilinear.io.images.extras import Extras
from multilinear.io.images.form import Depth, Form, in_form, wider
from multilinear.io.images.listing import ImageFile

#: Below this many pixels an image is mostly Python's work, and threads only contend for the GIL.
THREADS_PAY_FROM = 40_000

Result = TypeVar("Result")


@dataclass(frozen=True)
class Request:
    """How images are to be read."""

    #: (width, height) to stretch every image to.
    size: tuple[int, int] | None = None
    grey: bool = False
    skip_unreadable: bool = False
    #: The form that a model was fitted on. Without one, the images decide.
    form: Form | None = None
    on_workers: bool = False
    #: The colour and the depth to give to images that have less.
    colour: bool = False
    depth: Depth | None = None
    #: Whether each image is replaced by its aligned face, of `size`.
    face: bool = False

    def reader(self, extras: bool = False) -> ImageReader:
        grey = self.grey or not (self.form is None or self.form.colour or self.form.bands)
        return ImageReader(None if self.face else self.size, grey, extras)

    def form_for(self, native: Form) -> Form:
        width, height = self.size or (native.width, native.height)
        colour = (native.colour or self.colour) and not (self.grey or native.bands)
        depth = wider(native.depth, self.depth or native.depth)
        return self.form or Form(width, height, colour, depth, native.bands)


@dataclass(frozen=True)
class Whole:
    """A collection as it was listed. Its selections share it, so that they share its form."""

    files: list[ImageFile]
    request: Request

    def request_for(self, files: Sequence[ImageFile]) -> Request:
        is_settled = files is self.files or self.request.form is not None
        is_settled = is_settled or len({file.place for file in files}) == len(self.files)
        return self.request if is_settled else self._widened

    @cached_property
    def _widened(self) -> Request:
        with self.request.reader() as reader:
            colour, depth = reader.widest(self.files)
        return replace(self.request, colour=colour, depth=depth)


@dataclass(frozen=True)
class Stack:
    #: A NumPy array, a memory map or a Dask array.
    pixels: Any
    form: Form
    #: The files that `pixels` holds, and a message for each that it does not.
    files: list[ImageFile]
    unreadable: list[str]


@dataclass(frozen=True)
class _Plan:
    request: Request
    form: Form
    #: The file that set the size.
    first: ImageFile
    memory: int
    workers: int


class _NeedsWiderFormError(Exception):
    """Its argument is that form."""


def decode(files: Sequence[ImageFile], request: Request, memory: int, group: int = 1) -> Stack:
    """Decode `files`, onto a temporary file if they take more than half of `memory`.

    The first image sets the form. Should a later one have colour or depth that it lacks,
    decoding starts over in the wider form: at most twice, and never on a uniform collection.
    On a cluster, each `group` files stay together.
    """
    with request.reader() as reader, stage("Reading images"):
        first, image = _first_readable(reader, files, request)
        form = request.form_for(image.native)
        plan = _Plan(request, form, first, memory, _workers(first, image, memory))
        while True:
            try:
                if request.on_workers:
                    return _stack_on_workers(files, plan, group)
                pixels, problems = _decode_as(reader, files, plan, image)
                return _stack(pixels, plan.form, files, problems)
            except _NeedsWiderFormError as wider:
                plan = replace(plan, form=wider.args[0])


@dataclass(frozen=True)
class FormStack:
    """The files of one form, and functions that give their pixels and their extras."""

    form: Form
    files: list[ImageFile]
    pixels: Callable[[], Array]
    extras: Callable[[], Iterator[Extras]]


@contextmanager
def decode_by_form(
    files: Sequence[ImageFile], request: Request, memory: int
) -> Iterator[tuple[list[FormStack], list[str]]]:
    """Decode each file in its own size, colour and depth, and list the ones that were skipped."""
    # Each file, its place in the spool, and whether its alpha follows its pixels there.
    places: dict[Form, list[tuple[ImageFile, int, bool, Extras]]] = {}
    # Many images have the same profile, which is held once.
    distinct: dict[Extras, Extras] = {}
    unreadable = []

    def store(result: tuple[ImageFile, Decoded | str]) -> None:
        file, image = result
        if isinstance(image, str):
            unreadable.append(image)
            return
        form = request.form_for(image.native)
        alpha = image.extras.alpha
        rest = replace(image.extras.in_form(image.native, form), alpha=None)
        place = (file, spool.tell(), alpha is not None, distinct.setdefault(rest, rest))
        places.setdefault(form, []).append(place)
        pixels = in_form(image.pixels, image.native, form, file.place)
        spool.write(np.broadcast_to(pixels, form.shape).tobytes())
        if alpha is not None:
            spool.write(alpha.tobytes())

    def extras(form: Form) -> Iterator[Extras]:
        for _, offset, has_alpha, rest in places[form]:
            if has_alpha:
                spool.seek(offset + prod(form.shape) * np.dtype(form.depth).itemsize)
                spool.readinto((alpha := np.empty(form.shape[:2], np.uint8)).data)
            yield replace(rest, alpha=alpha) if has_alpha else rest

    def gather(form: Form) -> Array:
        pixels = allocate((len(places[form]), *form.shape), np.dtype(form.depth), memory // 8)
        for image, (_, offset, *_) in zip(pixels, places[form], strict=True):
            spool.seek(offset)
            spool.readinto(image.data)
            release_pages(image)
        return pixels

    with tempfile.TemporaryFile() as spool:
        with request.reader(extras=True) as reader, stage("Reading images"):
            file, first = _first_readable(reader, files, request)
            require_temporary(len(files) * first.pixels.nbytes)
            run_all(
                lambda f: (f, _read(reader, f, request)),
                files,
                store,
                _workers(file, first, memory),
            )
        stacks = [
            FormStack(form, [f for f, *_ in at], partial(gather, form), partial(extras, form))
            for form, at in places.items()
        ]
        yield stacks, unreadable


def decode_each(
    files: Sequence[ImageFile], request: Request, memory: int, work: Callable[[Array], Result]
) -> tuple[list[ImageFile], list[Result], list[str]]:
    """The readable files, `work` of each at its own size, and what is wrong with the others."""
    request = replace(request, size=None, form=None, face=False)
    results: list[tuple[Result] | str] = []

    def done(file: ImageFile) -> tuple[Result] | str:
        image = decoded if file is first else _read(reader, file, request)
        return image if isinstance(image, str) else (work(image.pixels),)

    with request.reader() as reader:
        first, decoded = _first_readable(reader, files, request)
        run_all(done, files, results.append, _workers(first, decoded, memory))
    return (
        [file for file, result in zip(files, results, strict=True) if isinstance(result, tuple)],
        [result[0] for result in results if isinstance(result, tuple)],
        [result for result in results if isinstance(result, str)],
    )


def _workers(file: ImageFile, image: Decoded, memory: int) -> int:
    if is_video(file.path):
        return 1  # Frames are decoded in order, by a decoder that has threads of its own.
    # Pillow holds four bytes a pixel, and a few copies while it converts.
    pixels = image.native.width * image.native.height
    return (
        1
        if pixels < THREADS_PAY_FROM
        else max(1, memory // 2 // (pixels * max(16, 3 * image.pixels[0, 0].nbytes)))
    )


def _first_readable(
    reader: ImageReader, files: Sequence[ImageFile], request: Request
) -> tuple[ImageFile, Decoded]:
    for file in files:
        if not isinstance(image := _read(reader, file, request), str):
            return file, image
    raise MultilinearError(f"None of the {len(files)} image(s) could be read. {image}")


def _read(reader: ImageReader, file: ImageFile, request: Request) -> Decoded | str:
    """The image or, where it may be skipped, why it cannot be read."""
    try:
        if not (request.face and request.size):
            return reader.read(file)
        from multilinear.io.images.face import face_of

        return face_of(reader.read(file), request.size, file.place)
    except UnreadableImageError as error:
        if not request.skip_unreadable:
            remedy = "Mend or remove it, or pass `skip_unreadable=True`."
            if isinstance(error, UnsupportedImageError):
                remedy = "Among other images, `skip_unreadable=True` goes on without it."
            raise type(error)(f"{error} {remedy}") from error
        return str(error)


def _decode_as(
    reader: ImageReader, files: Sequence[ImageFile], plan: _Plan, first: Decoded | None
) -> tuple[Array, dict[int, str]]:
    """The readable files' pixels, and by index what is wrong with the others."""
    form, request = plan.form, plan.request
    pixels = allocate((len(files), *form.shape), np.dtype(form.depth), plan.memory // 2)
    problems: dict[int, str] = {}
    header = first.raw_header if first and first.native == form else None

    def decode_batch(indices: range) -> None:
        plain: Form | None = None
        for index in indices:
            file = files[index]
            if header and reader.read_raw(file, header, pixels[index]):
                continue
            image = first if first and file is plan.first else _read(reader, file, request)
            if isinstance(image, str):
                problems[index] = image
                continue
            # Most files have the form of the last, and its checks cost as much as a small one.
            if image.native is not plain:
                _check_form(image.native, plan, file)
                fitted = in_form(image.pixels, image.native, form, file.place)
                plain = image.native if fitted is image.pixels else None
            pixels[index] = image.pixels if plain else fitted
        release_pages(pixels[indices.start : indices.stop])

    batches_wanted = 64 if plan.workers > 1 else 1
    step = max(1, min(256, len(files) // batches_wanted, 4_000_000 // pixels[0].nbytes))
    indices = range(len(files))
    batches = [indices[start : start + step] for start in indices[::step]]
    if len(batches) == 1:  # Claiming the cores takes as long as two small files.
        decode_batch(indices)
    else:
        run_all(decode_batch, batches, max_workers=plan.workers)

    for position, index in enumerate(i for i in (indices if problems else ()) if i not in problems):
        if position != index:
            pixels[position] = pixels[index]
            release_pages(pixels[position : index + 1])
    return pixels[: len(files) - len(problems)], problems


def _stack(pixels: Any, form: Form, files: Sequence[ImageFile], problems: dict[int, str]) -> Stack:
    good = [file for index, file in enumerate(files) if index not in problems]
    return Stack(pixels, form, good, [problems[index] for index in sorted(problems)])


def _stack_on_workers(files: Sequence[ImageFile], plan: _Plan, group: int) -> Stack:
    from multilinear.engine.sources import cluster

    dtype, shape = np.dtype(plan.form.depth), plan.form.shape
    group_bytes = group * prod(shape) * dtype.itemsize
    step = group * cluster.samples_per_chunk(len(files) // group, group_bytes)
    # Workers have a working folder of their own.
    absolute = [replace(file, path=os.path.abspath(file.path)) for file in files]
    starts = range(0, len(files), step)
    jobs = [partial(_decode_on_worker, absolute[start : start + step], plan) for start in starts]
    pixels, reports = cluster.made_on_workers(jobs, shape, dtype)
    problems = {
        start + index: problem
        for start, report in zip(starts, reports, strict=True)
        for index, problem in report.items()
    }
    return _stack(pixels, plan.form, files, problems)


def _decode_on_worker(files: Sequence[ImageFile], plan: _Plan) -> tuple[Array, dict[int, str]]:
    with plan.request.reader() as reader, one_core():
        return _decode_as(reader, files, plan, None)


def _check_form(found: Form, plan: _Plan, file: ImageFile) -> None:
    form, request = plan.form, plan.request
    if request.size is None and (found.width, found.height) != (form.width, form.height):
        expected = "the model was fitted on" if request.form else f"{plan.first.place} is"
        raise MultilinearError(
            f"{file.place} is {found.width}x{found.height}, but {expected} {form.width}x"
            f"{form.height}. Pass `size={form.width, form.height}` to stretch images to one size."
        )
    if request.form is None and found.bands == form.bands:
        colour = form.colour or (found.colour and not request.grey)
        depth = wider(form.depth, found.depth)
        if (colour, depth) != (form.colour, form.depth):
            raise _NeedsWiderFormError(replace(form, colour=colour, depth=depth))
