"""Read an archive back, whole or in part."""

import re
import unicodedata
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from math import prod
from pathlib import Path
from typing import Any, Literal, overload

import msgspec
import numpy as np

from multilinear.codec.container import Archive, ChunkEntry, Part, open_archive
from multilinear.codec.metadata import Metadata
from multilinear.codec.native_files import Writer, is_array_output, writer_for
from multilinear.codec.originals import spare_originals
from multilinear.engine.arrays import Array, Shape
from multilinear.engine.memory import (
    allocate,
    parse_memory,
    release_pages,
    require_disk,
    require_memory,
)
from multilinear.engine.progress import quiet, stage
from multilinear.engine.threads import own_cores, run_all
from multilinear.errors import FileFormatError, MultilinearError
from multilinear.io.atomic import new_file, new_folder
from multilinear.io.dataset import Memory, PathLike, Report
from multilinear.io.exports import write_npy
from multilinear.io.images.form import DEPTHS, Form, form_of
from multilinear.io.pictures import output_names, write_image

Only = str | int | slice | None
_LESS = "or pick some of the samples with `only`."


@dataclass(frozen=True)
class _Selection:
    """A run of a part's samples."""

    part: Part
    start: int
    stop: int
    #: Whether one sample was asked for, rather than a run of one.
    single: bool = False

    @property
    def shape(self) -> Shape:
        return (self.stop - self.start, *self.part.sample_shape)

    @property
    def array_shape(self) -> Shape:
        """With a last channel of alpha, if any image of the part has transparency."""
        return (*self.shape[:3], prod(self.shape[3:]) + 1) if self.part.alphas else self.shape

    @property
    def nbytes(self) -> int:
        return prod(self.array_shape) * np.dtype(self.part.dtype).itemsize


#: Or a dict of arrays. It is so rare that no caller should have to rule it out for a type checker.
Restored = Array | Any


@overload
def decompress(path: PathLike, only: Only = None, *, memory: Memory = None) -> Restored: ...
@overload
def decompress(
    path: PathLike, only: Only = None, *, return_labels: Literal[True], memory: Memory = None
) -> tuple[Restored, Array | None]: ...
@overload
def decompress(
    path: PathLike, only: Only = None, *, out: PathLike, memory: Memory = None
) -> Report: ...
@own_cores()
def decompress(
    path: PathLike,
    only: Only = None,
    *,
    out: PathLike | None = None,
    return_labels: bool = False,
    memory: Memory = None,
) -> Restored | tuple[Restored, Array | None] | Report:
    """The array, or the stack of images, that `compress` wrote to `path`, in its own dtype.

    Images of several sizes or depths come back as a dict, by name. Transparency is a last channel,
    and a masked array comes back masked.
    `only` picks an image by its name, or an index or slice along axis 0, and decodes only the
    chunks that hold it. With `return_labels`, the result is a pair: that, and its labels or None.

    With `out`, it is written there with any labels and metadata, and the result says what was
    written. That is a folder for images, or a `.npy`, `.npz`, `.nc`, `.nii`, `.nii.gz` or `.tif`
    path. No original is ever replaced.

    Examples
    --------
    >>> report = ml.compress(np.ones((5, 4, 3)), "x.mlz")
    >>> ml.decompress("x.mlz").shape, ml.decompress("x.mlz", only=2).shape
    ((5, 4, 3), (4, 3))
    """
    budget = parse_memory(memory)
    with open_archive(path) as archive:
        if out is not None:
            output = Path(out).expanduser()
            count = (_to_array if is_array_output(output) else _to_folder)(
                archive, output, only, budget
            )
            labels_file = None if archive.index.labels is None else str(labels_path(output))
            lossy = archive.summary()["lossy"]
            return {
                "n_samples": count,
                "lossy": lossy,
                "output": str(out),
                "labels_file": labels_file,
            }
        selections = _select(archive, only)
        require_memory(
            sum(selection.nbytes for selection in selections),
            f"Decompressing {path}",
            f"Write it to a .npy file with `out`, {_LESS}",
        )
        arrays = [
            _with_alpha(archive, s, np.empty(s.array_shape, s.part.dtype), budget)
            for s in selections
        ]
        labels = _labels(archive, selections[0])
        if (mask := _mask(archive, selections[0])) is not None:
            fill = arrays[0][mask][0] if mask.any() else None
            arrays[0] = np.ma.MaskedArray(arrays[0], mask, fill_value=fill)
    restored: Restored = np.asanyarray(arrays[0][0]) if selections[0].single else arrays[0]
    if len(arrays) > 1:
        restored = {
            name: image
            for selection, array in zip(selections, arrays, strict=True)
            for name, image in zip(selection.part.names or (), array, strict=True)
        }
    return (restored, labels) if return_labels else restored


def whole_array(archive: Archive) -> Array:
    (selection,) = _select(archive, None)
    with own_cores(), quiet():
        out = np.empty(selection.shape, selection.part.dtype)
        return _decoded(archive, selection, out, parse_memory(None))


def labels_path(output: Path) -> Path:
    """Where an archive's labels go: in a `.npz` file, beside a `.npy` file, or in a folder."""
    if not is_array_output(output):
        return output / "labels.npy"
    return (
        output if output.suffix.lower() == ".npz" else output.parent / f"{output.stem}.labels.npy"
    )


def _to_array(archive: Archive, output: Path, only: Only, memory: int) -> int:
    """Returns the number of samples written."""
    selection, *others = _select(archive, only)
    if others:
        raise MultilinearError(
            f"{archive.path} holds images of several sizes or depths, which one array cannot. "
            "Write a folder instead."
        )
    _require_room(archive, [selection], output)
    shape, dtype = selection.array_shape[selection.single :], np.dtype(selection.part.dtype)
    labels, originals = _labels(archive, selection), archive.index.originals
    mask, write, kind = _mask(archive, selection), writer_for(output), output.suffix.lower()
    if mask is not None and kind != ".npz":
        raise MultilinearError(f"{archive.path} holds a mask, which only a .npz file can keep.")
    if kind == ".npy":

        def fill(array: Array) -> None:
            _with_alpha(archive, selection, array.reshape(selection.array_shape), memory)
            spare_originals(originals, [(Path(array.filename), output)])  # type: ignore[attr-defined]
            _save_labels(labels, output)

        write_npy(output, shape, dtype, fill)
        return selection.shape[0]
    metadata = _metadata(archive, selection) if write else None
    room = allocate(selection.array_shape, dtype, memory // 8)
    data = _with_alpha(archive, selection, room, memory).reshape(shape)
    with new_file(output) as staged:
        if write:
            _write_native(write, staged, output, data, metadata)
        else:
            more = {"labels": labels, "mask": None if mask is None else mask.reshape(shape)}
            arrays: dict[str, Any] = {name: a for name, a in more.items() if a is not None}
            with staged.open("wb") as file:
                np.savez(file, data=data, **arrays)
        spare_originals(originals, [(staged, output)])
        _save_labels(labels if write else None, output)
    return selection.shape[0]


def _write_native(
    write: Writer, staged: Path, output: Path, data: Array, metadata: Metadata | None
) -> None:
    # These libraries choose the format by the name.
    named = staged.with_name(f"new-{output.name[-20:]}")
    try:
        write(named, data, metadata)
        named.replace(staged)
    except (MultilinearError, MemoryError):
        raise
    except Exception as error:  # They raise many kinds at what a format cannot hold.
        raise MultilinearError(f"Cannot write {output}: {error}. Try a .npy file.") from error


def _save_labels(labels: Array | None, output: Path) -> None:
    if labels is not None:
        with new_file(labels_path(output)) as staged, staged.open("wb") as file:
            np.save(file, labels)


def _metadata(archive: Archive, selection: _Selection) -> Metadata | None:
    if (document := archive.attached(selection.part.metadata)) is None:
        return None
    if selection.single or selection.shape[0] < selection.part.n_samples:
        raise MultilinearError("The metadata is of the whole array. Write a part to a .npy file.")
    try:
        metadata: Metadata = msgspec.msgpack.decode(document.tobytes(), type=Metadata)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise FileFormatError(f"{archive.path} is damaged: its metadata ({error}).") from error
    return metadata


def _mask(archive: Archive, selection: _Selection) -> Array | None:
    if (bits := archive.attached(selection.part.mask)) is None:
        return None
    start, size = selection.start * prod(selection.part.sample_shape), prod(selection.shape)
    flags = np.unpackbits(bits[start // 8 : -(-(start + size) // 8)])[start % 8 :][:size]
    return flags.view(bool).reshape(selection.shape)


def _to_folder(archive: Archive, output: Path, only: Only, memory: int) -> int:
    """Returns the number of images written."""
    selections, outputs = _select(archive, only), _output_names(archive)
    _require_room(archive, selections, output)
    with new_folder(output) as folder:

        def write(part: Part, placed: tuple[int, Array]) -> None:
            position, image = placed
            name = outputs[id(part)][position]
            alpha = archive.attached(part.alphas.get(position))
            profile = archive.attached(part.profiles.get(position))
            try:
                write_image(
                    folder / name, image, alpha, b"" if profile is None else profile.tobytes()
                )
            # A name from another system may be one that this disk cannot take.
            except OSError as error:
                cause = error.strerror or error
                raise MultilinearError(f"Cannot write {output / name}: {cause}.") from error
            release_pages(image)

        for selection in selections:
            room = allocate(selection.shape, np.dtype(selection.part.dtype), memory // 8)
            images = _decoded(archive, selection, room, memory)
            with stage("Writing images"):
                run_all(partial(write, selection.part), list(enumerate(images, selection.start)))
        names = [name for s in selections for name in outputs[id(s.part)][s.start : s.stop]]
        spare_originals(archive.index.originals, [(folder / name, output / name) for name in names])
        if (labels := _labels(archive, selections[0])) is not None:
            np.save(folder / "labels.npy", labels)
    return len(names)


def _labels(archive: Archive, selection: _Selection) -> Array | None:
    labels = archive.attached(archive.index.labels)
    # Those that run along another axis of an array belong to every slice of it.
    if labels is not None and len(labels) == selection.part.n_samples:
        labels = labels[selection.start : selection.stop]
    return None if labels is None else labels.copy()


def _with_alpha(archive: Archive, selection: _Selection, out: Array, memory: int) -> Array:
    """Fill `out`, which has the selection's `array_shape`."""
    if not (alphas := selection.part.alphas):
        return _decoded(archive, selection, out, memory)
    _decoded(archive, selection, out[..., :3] if out.shape[3] == 4 else out[..., 0], memory)
    scale = out.dtype.type(np.iinfo(out.dtype).max // 255)
    for position, image in enumerate(out, selection.start):
        alpha = archive.attached(alphas.get(position))
        image[..., -1] = scale * (255 if alpha is None else alpha)
        release_pages(image)
    return out


def _require_room(archive: Archive, selections: list[_Selection], output: Path) -> None:
    destination = output.expanduser().resolve()
    require_disk(
        next(folder for folder in (destination, *destination.parents) if folder.is_dir()),
        sum(selection.nbytes for selection in selections),
        f"Decompressing {archive.path}",
        f"Choose an output on a larger disk, {_LESS}",
    )


def _output_names(archive: Archive) -> dict[int, list[str]]:
    """By each part's id. Two images may share a name, and each still gets a file."""
    names: list[str] = []
    forms: list[Form] = []
    with_extras: set[int] = set()
    for part in archive.index.parts:
        if part.names is None:
            raise MultilinearError(
                f"{archive.path} holds an array, so the output must end in .npy or .npz, "
                "or in .nc, .nii, .nii.gz or .tif."
            )
        shape = part.sample_shape
        if len(shape) not in (2, 3) or shape[2:] == (1,) or part.dtype not in DEPTHS:
            raise FileFormatError(
                f"{archive.path} is damaged: its images are {part.dtype} of shape {shape}."
            )
        with_extras |= {len(names) + position for position in (*part.alphas, *part.profiles)}
        names += part.names
        forms += [form_of(shape, np.dtype(part.dtype))] * len(part.names)
    outputs = iter(output_names(names, forms, with_extras))
    return {id(part): list(islice(outputs, part.n_samples)) for part in archive.index.parts}


def _select(archive: Archive, only: Only) -> list[_Selection]:
    parts = archive.index.parts
    if only is None:
        return [_Selection(part, 0, part.n_samples) for part in parts]
    if isinstance(only, str):
        for name, part in product((only, unicodedata.normalize("NFC", only)), parts):
            if name in (names := part.names or ()):
                return [_Selection(part, names.index(name), names.index(name) + 1, single=True)]
        span = re.fullmatch(r"(-?\d+)?:(-?\d+)?|(-?\d+)", only)
        if span is None:
            example = repr(parts[0].names[0]) if parts[0].names else "3, or 3:7"
            raise MultilinearError(
                f"{archive.path} holds no {only!r}. Ask for one such as {example}."
            )
        only = (
            int(span[3]) if span[3] else slice(*(text and int(text) for text in span.groups()[:2]))
        )
    count = parts[0].n_samples
    if len(parts) > 1:
        raise MultilinearError(
            f"{archive.path} holds images of several sizes; pick one by its name."
        )
    if isinstance(only, slice) and (run := range(count)[only]) and run.step == 1:
        return [_Selection(parts[0], run.start, run.stop)]
    if isinstance(only, int | np.integer) and -count <= only < count:
        return [_Selection(parts[0], only % count, only % count + 1, single=True)]
    raise MultilinearError(
        f"Cannot pick {only} from {count} samples: give an index or a plain run."
    )


def _decoded(archive: Archive, selection: _Selection, out: Array, memory: int) -> Array:
    """Fill `out` from the chunks that overlap the selection."""
    part, wanted = selection.part, []
    for entry in part.chunks:
        held = part.samples_in(entry)
        first, stop = held.start, held.stop
        if first < selection.stop and stop > selection.start:
            wanted.append((entry, first, max(first, selection.start), min(stop, selection.stop)))
    sizes = [
        layer.layout.decoding_bytes(layer.shape(entry.shape, part.leading))
        for entry, *_ in wanted
        for layer in entry.layers
    ]
    needed, beyond_budget = map(max, zip(*sizes, strict=True))
    if needed > memory:
        raise MultilinearError(
            f"{archive.path} was written in chunks that need `memory='{-(-needed // 10**6)}MB'`."
        )
    require_memory(
        needed + beyond_budget,
        f"Decoding a chunk of {archive.path}",
        "Decompress it on a larger machine.",
    )

    def fill(chunk: tuple[ChunkEntry, int, int, int]) -> None:
        entry, first, start, stop = chunk
        with quiet():
            block = archive.decode(part, entry)
        samples = block.reshape(-1, *block.shape[part.leading :])[start - first : stop - first]
        rows = slice(start - selection.start, stop - selection.start)
        out[(rows, *entry.tile[part.leading :])] = samples
        release_pages(out)

    with stage("Decompressing"):
        run_all(fill, wanted, max_workers=memory // needed)
    return out
