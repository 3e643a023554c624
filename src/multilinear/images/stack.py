"""Decode many files, in threads, into one array of a common form."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from PIL import Image

from multilinear.algebra.types import Array
from multilinear.errors import MultilinearError, UnreadableImageError
from multilinear.images.decoding import Form, form_of, pixels_in_form, read_image
from multilinear.images.listing import ImageFile
from multilinear.sources.memory import allocate, release_pages
from multilinear.sources.progress import stage
from multilinear.sources.threads import run_all

#: Below this many pixels an image is mostly Python's work, and threads only contend for it.
THREADS_PAY_FROM = 40_000


@dataclass(frozen=True)
class Request:
    """How images are to be read."""

    #: (width, height) to stretch every image to.
    size: tuple[int, int] | None = None
    grey: bool = False
    skip_unreadable: bool = False
    #: The form that a model was fitted on. Without one, the images decide.
    form: Form | None = None


@dataclass(frozen=True)
class Stack:
    pixels: Array
    form: Form
    #: The files that `pixels` holds, and a message for each that it does not.
    files: list[ImageFile]
    unreadable: list[str]


@dataclass(frozen=True)
class _First:
    file: ImageFile
    image: Image.Image


class _NeedsWiderFormError(Exception):
    def __init__(self, form: Form) -> None:
        self.form = form


def decode(files: Sequence[ImageFile], request: Request, memory: int) -> Stack:
    """Decode `files`, onto a temporary file if they take more than half of `memory`.

    The first image sets the form. Should a later one have colour or depth that it lacks,
    decoding starts over in the wider form: at most twice, and never on a uniform collection.
    """
    first = _first_readable(files, request)
    form, workers = _requested(form_of(first.image), request), _workers(first.image, memory)
    while True:
        try:
            with stage("Reading images"):
                return _decode_as(form, files, request, first, memory, workers)
        except _NeedsWiderFormError as wider:
            form = wider.form


@dataclass(frozen=True)
class FormStack:
    """The files of one form, and a function that gives their pixels."""

    form: Form
    files: list[ImageFile]
    pixels: Callable[[], Array]


@contextmanager
def decode_by_form(
    files: Sequence[ImageFile], request: Request, memory: int
) -> Iterator[tuple[list[FormStack], list[str]]]:
    """Decode each file in its own size, colour and depth, and list the ones that were skipped."""
    places: dict[Form, list[tuple[ImageFile, int]]] = {}
    unreadable = []

    def read(file: ImageFile) -> tuple[ImageFile, Form, Array] | str:
        if isinstance(image := _read(file, request), str):
            return image
        form = _requested(form_of(image), request)
        return file, form, pixels_in_form(image, form, file.path, grey=request.grey)

    with tempfile.TemporaryFile() as spool:

        def store(result: tuple[ImageFile, Form, Array] | str) -> None:
            if isinstance(result, str):
                unreadable.append(result)
            else:
                places.setdefault(result[1], []).append((result[0], spool.tell()))
                spool.write(result[2].tobytes())

        def gather(form: Form) -> Array:
            pixels = allocate((len(places[form]), *form.shape), np.dtype(form.depth), memory // 8)
            for image, (_, offset) in zip(pixels, places[form], strict=True):
                spool.seek(offset)
                spool.readinto(image.data)
                release_pages(pixels)
            return pixels

        with stage("Reading images"):
            run_all(read, files, store, _workers(_first_readable(files, request).image, memory))
        stacks = [
            FormStack(form, [f for f, _ in at], partial(gather, form))
            for form, at in places.items()
        ]
        yield stacks, unreadable


def _requested(native: Form, request: Request) -> Form:
    width, height = request.size or (native.width, native.height)
    return request.form or Form(width, height, native.colour and not request.grey, native.depth)


def _workers(image: Image.Image, memory: int) -> int:
    # Pillow holds four bytes a pixel, and a few copies while it converts.
    pixels = image.width * image.height
    return 1 if pixels < THREADS_PAY_FROM else max(1, memory // 2 // (16 * pixels))


def _first_readable(files: Sequence[ImageFile], request: Request) -> _First:
    for file in files:
        if not isinstance(image := _read(file, request), str):
            return _First(file, image)
    raise MultilinearError(f"None of the {len(files)} image(s) could be read. {image}")


def _read(file: ImageFile, request: Request) -> Image.Image | str:
    """The image or, where it may be skipped, why it cannot be read."""
    try:
        return read_image(file.path)
    except UnreadableImageError as error:
        if not request.skip_unreadable:
            raise UnreadableImageError(
                f"{error} Mend or remove it, or pass --skip-unreadable "
                "(skip_unreadable=True in Python)."
            ) from error
        return str(error)


def _decode_as(
    form: Form,
    files: Sequence[ImageFile],
    request: Request,
    first: _First,
    memory: int,
    workers: int,
) -> Stack:
    pixels = allocate((len(files), *form.shape), np.dtype(form.depth), memory // 2)
    problems: dict[int, str] = {}

    def decode_batch(indices: range) -> None:
        for index in indices:
            file = files[index]
            image = first.image if file is first.file else _read(file, request)
            if isinstance(image, str):
                problems[index] = image
            else:
                _check_form(form_of(image), form, request, file, first.file)
                pixels[index] = pixels_in_form(image, form, file.path, grey=request.grey)
        release_pages(pixels)

    step = max(1, min(16, len(files) // 64, 4_000_000 // pixels[0].nbytes))
    indices = range(len(files))
    batches = [indices[start : start + step] for start in indices[::step]]
    run_all(decode_batch, batches, max_workers=workers)

    good = [index for index in indices if index not in problems]
    for position, index in enumerate(good):
        if position != index:
            pixels[position] = pixels[index]
            release_pages(pixels)
    unreadable = [problems[index] for index in sorted(problems)]
    return Stack(pixels[: len(good)], form, [files[index] for index in good], unreadable)


def _check_form(
    found: Form, form: Form, request: Request, file: ImageFile, first: ImageFile
) -> None:
    if request.size is None and (found.width, found.height) != (form.width, form.height):
        expected = "the model was fitted on" if request.form else f"{first.path} is"
        size = f"{form.width}x{form.height}"
        raise MultilinearError(
            f"{file.path} is {found.width}x{found.height}, but {expected} {size}. Pass --size "
            f"{size} (size=({form.width}, {form.height}) in Python) to stretch images to one size."
        )
    if request.form is None:
        colour = form.colour or (found.colour and not request.grey)
        depth = "uint16" if {form.depth, found.depth} == {"uint8", "uint16"} else form.depth
        if (colour, depth) != (form.colour, form.depth):
            raise _NeedsWiderFormError(replace(form, colour=colour, depth=depth))
