"""What goes into an archive: an array, or a folder's images of each form."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby
from math import floor, log2, prod

import msgspec
import numpy as np

from multilinear.codec.index import Attacher, ChunkEntry, Errors, Index, Part
from multilinear.codec.metadata import NetCDF, metadata_of
from multilinear.codec.native_files import is_array_output
from multilinear.codec.originals import Originals, fingerprint
from multilinear.codec.patch import LARGEST
from multilinear.engine.arrays import Array, DType, Shape, Tile
from multilinear.engine.blocks import Span
from multilinear.engine.memory import release_pages, shared_mapping
from multilinear.engine.sources.opening import values_and_mask
from multilinear.engine.sources.scientific import has_metadata
from multilinear.engine.survey import peak_of
from multilinear.errors import MultilinearError
from multilinear.io.dataset import Dataset
from multilinear.io.images.stack import FormStack
from multilinear.io.labels import as_labels, plain_labels, require_one_each

#: In a mask or a map of classes, at least this share of the pixels equal the one above.
FLAT = 0.9


@dataclass(frozen=True)
class Pending:
    """A part that is still to be coded. `load` is called when its turn comes."""

    shape: Shape
    leading: int
    dtype: DType
    names: tuple[str, ...] | None
    load: Callable[[], Array]
    alphas: dict[int, int] = field(default_factory=dict)
    profiles: dict[int, int] = field(default_factory=dict)
    #: The elements, besides NaN and infinities, that come back exactly and are not predicted.
    holes: Array | None = None
    #: The numbers of attachments.
    mask: int | None = None
    metadata: int | None = None

    @property
    def size(self) -> int:
        return prod(self.shape)

    def peaks(self, values: Array, common: float) -> Array:
        """What each sample's PSNR refers to. An array's samples all have the `common` peak."""
        shape = self.shape[: self.leading]
        if not self.names:
            return np.broadcast_to(common, shape)
        return np.reshape([_own_peak(values[at], common) for at in np.ndindex(shape)], shape)

    def coded_as(self, chunks: tuple[ChunkEntry, ...]) -> Part:
        attached = self.alphas, self.profiles, self.mask, self.metadata
        return Part(self.shape, self.leading, self.dtype.name, self.names, chunks, *attached)

    def holes_in(self, block: Array, tile: Tile) -> Array | None:
        """None where there are none."""
        holes = None if self.holes is None else self.holes[tile]
        if block.dtype.kind == "f":
            holes = ~np.isfinite(block) if holes is None else ~np.isfinite(block) | holes
        return holes if holes is not None and holes.any() else None


@dataclass
class Contents:
    attacher: Attacher
    parts: list[Pending] = field(default_factory=list)
    source_bytes: int = 0
    labels: int | None = None
    fingerprints: list[bytes] = field(default_factory=list)
    #: A message per damaged image, the names of other files or arrays, and all losses by kind.
    unreadable: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    dropped: set[str] = field(default_factory=set)

    def index(self, codec: str, parts: list[Part], errors: Errors) -> Index:
        return Index(
            codec,
            tuple(parts),
            self.source_bytes,
            errors,
            tuple(self.attacher.numbers),
            self.labels,
            tuple(sorted(self.dropped)),
            Originals.of(self.fingerprints),
        )


@contextmanager
def contents_of(data: Dataset) -> Iterator[Contents]:
    with tempfile.TemporaryFile() as spool, ExitStack() as images:
        contents, found, y = Contents(Attacher(spool)), None, data.y
        if (X := data.images) is not None:
            stacks, contents.unreadable = images.enter_context(X.by_form(data.budget))
            paths = {file.path for stack in stacks for file in stack.files}
            contents.parts = [_image_part(stack, contents) for stack in stacks]
            contents.source_bytes = sum(map(os.path.getsize, paths))
            contents.fingerprints = list(map(fingerprint, paths))
            contents.left_out = X.passed_over
            contents.dropped |= {"other files"} if X.passed_over or contents.unreadable else set()
            if y is None and X.labels_file is not None:
                y = [file.label for stack in stacks for file in stack.files]
        else:
            found = _add_array(data, contents)
        if y is not None:
            part, *others = contents.parts
            if others:
                raise MultilinearError("Labels need images of one size, colour and depth.")
            found = as_labels(np.asarray(plain_labels(y)), "labels")
            require_one_each(found, prod(part.shape[: part.leading]), "labels")
        contents.labels = None if found is None else contents.attacher.add(found)
        yield contents


def _add_array(data: Dataset, contents: Contents) -> Array | None:
    """Returns the labels that came with it."""
    (metadata, is_all), (values, mask) = metadata_of(data), values_and_mask(data.data)
    if mask is not None:
        # What lies under a mask means nothing, and one value there costs nothing.
        mask, fill = np.asarray(mask), getattr(data.data, "fill_value", 0)
        data = replace(data, data=np.where(mask, np.asarray(fill).astype(values.dtype), values))
    labels, origin, source, has_attributes = None, data.path, data.tensor, has_metadata(data.data)
    if data.file is not None:
        labels, others, has_attributes = data.file.besides_data()
        kept = [v.name for v in metadata.describing] if isinstance(metadata, NetCDF) else []
        contents.left_out = [name for name in others if name.rpartition("/")[2] not in kept]
        contents.dropped |= {"other arrays"} if contents.left_out else set()
    contents.dropped |= {"attributes"} if has_attributes and not is_all else set()
    if source.dtype.itemsize > 8:
        raise MultilinearError(f"{source.dtype} is wider than the codec; convert it to float64.")
    part = Pending(source.shape, 1, np.dtype(source.dtype.name), None, source.on_host, holes=mask)
    if mask is not None:
        part = replace(part, mask=contents.attacher.add(np.packbits(mask)))
    if metadata is not None:
        document = np.frombuffer(msgspec.msgpack.encode(metadata), np.uint8)
        part = replace(part, metadata=contents.attacher.add(document))
    contents.parts, contents.source_bytes = [part], part.size * part.dtype.itemsize
    # An array can be restored only to these kinds of file, so no other is at risk.
    if origin and is_array_output(origin) and origin.is_file():
        contents.fingerprints = [fingerprint(origin)]
    elif isinstance(source.array, np.ndarray) and shared_mapping(source.array) is None:
        contents.fingerprints = [fingerprint(source.array)]
    return labels


def _image_part(stack: FormStack, contents: Contents) -> Pending:
    """Where each label has as many images, they may be the same views or lights: a mode to try."""
    runs = [len(list(run)) for _, run in groupby(file.label for file in stack.files)]
    is_grid = len(runs) > 1 and len(set(runs)) == 1 and runs[0] > 1
    leading = (len(runs), runs[0]) if is_grid else (len(stack.files),)
    shape, names = (*leading, *stack.form.shape), tuple(file.name for file in stack.files)
    dtype = np.dtype(stack.form.depth)
    part = Pending(shape, len(leading), dtype, names, lambda: stack.pixels().reshape(shape))
    for position, extras in enumerate(stack.extras()):
        contents.dropped |= extras.dropped
        if extras.alpha is not None:
            part.alphas[position] = contents.attacher.add(extras.alpha)
        if extras.profile is not None:
            part.profiles[position] = contents.attacher.add(np.frombuffer(extras.profile, np.uint8))
    return part


def _own_peak(image: Array, common: float) -> float:
    """The peak of one image, among others of its form whose peak is `common`."""
    values = image[np.abs(image) <= np.float64(LARGEST)] if image.dtype.kind == "f" else image
    peak = (
        peak_of(Span(float(values.min()), float(values.max())), image.dtype) if values.size else 0
    )
    if image.dtype.kind == "f":
        # Floats have no bits to count. Halving the common range lets similar images share a peak.
        peak = common / 2 ** floor(log2(common / peak)) if peak else common
    elif image.itemsize == 1 and 3 < peak < common:
        # A photograph that is merely dark has noise, which its few bits should not magnify.
        same = np.count_nonzero(image[1:] == image[:-1])
        peak = peak if same >= FLAT * image[1:].size else common
    release_pages(image)
    return peak
