"""Find the images of a folder, a zip, a TIFF or a video, in natural order, with their labels."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from multilinear.errors import MultilinearError
from multilinear.io.images.decoding import (
    CAMERA_RAW,
    FORMATS,
    IMAGE_SUFFIXES,
    TIFF,
    ImageReader,
    is_video,
)
from multilinear.io.images.image_file import ImageFile as ImageFile
from multilinear.io.images.image_file import as_text, composed
from multilinear.io.images.patterns import labelled_by_pattern
from multilinear.io.labels import normal_form

_ENDINGS = tuple(sorted(IMAGE_SUFFIXES, key=lambda suffix: suffix not in (".png", ".jpg")))
_DIGITS = re.compile(r"(\d+)")
#: Hidden names, and the folders in which systems and network disks keep thumbnails and rubbish.
_HIDDEN = re.compile(
    r"/(?:\.|(?:__MACOSX|@eaDir|@Recycle|#recycle|\$RECYCLE\.BIN|System Volume Information)/)"
)


@dataclass(frozen=True)
class Listing:
    files: list[ImageFile]
    #: Names of files that are not images, are excluded, or do not match the pattern.
    passed_over: list[str]
    #: How the pictures of a hyperstack are arranged.
    layout: str | None = None
    #: The file that the labels came from, if any.
    labels_file: Path | None = None


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sorts "s2" before "s10", whatever the case, the locale or the system."""
    parts: list[Any] = _DIGITS.split(text.casefold().replace("/", "\0"))
    parts[1::2] = map(int, parts[1::2])
    return parts, text


def list_images(root: Path, pattern: str | None, exclude: Sequence[str]) -> Listing:
    """The images at or under `root` that match `pattern` and none of the globs in `exclude`."""
    place = str(root)
    if os.path.isdir(place):
        found = _walk(place, "", [])
        top = as_text(os.path.basename(os.path.abspath(place)))
        return _listing(root, top, list(found), _start_of, pattern, exclude)
    if not root.exists():
        raise MultilinearError(f"{root} does not exist.")
    if is_zip(root):
        return _zip_listing(root, pattern, exclude)
    name, folder = composed(as_text(root.name)), os.path.basename(os.path.abspath(root.parent))
    files = [ImageFile(place, name, normal_form(as_text(folder)), {})]
    return _pages_of(files[0] if pattern is None else labelled_by_pattern(files, pattern)[0])


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _listing(
    root: Path,
    top: str,
    found: list[tuple[str, str]],
    start_of: Callable[[str], bytes],
    pattern: str | None,
    exclude: Sequence[str],
) -> Listing:
    """`found` holds each file's path, or its name in the zip `root`, and its name."""
    if not all(name.isascii() for _, name in found):
        # Two files whose names differ only in how accents are encoded must stay two.
        uses = Counter(composed(name) for _, name in found)
        found = [(p, composed(name) if uses[composed(name)] == 1 else name) for p, name in found]
    found.sort(key=lambda pair: natural_key(pair[1]))
    wanted = [pair for pair in found if not _is_hidden(pair[1])]
    if globs := [composed(as_text(glob)).rstrip("/") for glob in exclude]:
        wanted = [pair for pair in wanted if not _matches(pair[1], globs)]
    if not (images := _only_images(wanted, start_of)):
        hint = " A video, a zip or an array file is read only as the whole source." * bool(wanted)
        raise MultilinearError(f"Found no images in {root}, among {len(found)} file(s).{hint}")
    folders = [name.rpartition("/")[0] for _, name in images]
    labels = {folder: normal_form(folder.rpartition("/")[2] or top) for folder in set(folders)}
    files = [ImageFile(*pair, labels[at], {}) for pair, at in zip(images, folders, strict=True)]
    if start_of is not _start_of:
        files = [replace(file, path=str(root), member=file.path) for file in files]
    if pattern is not None:
        files = labelled_by_pattern(files, pattern)
    kept = {file.name for file in files}
    return Listing(files, [name for _, name in found if name not in kept])


def _zip_listing(root: Path, pattern: str | None, exclude: Sequence[str]) -> Listing:
    from multilinear.io.images.zips import members_of, open_zip

    def start_of(member: str) -> bytes:
        # What cannot be unpacked, and has no picture's suffix, is passed over.
        with suppress(Exception), archive.open(member) as stream:
            return stream.read(32)
        return b""

    with open_zip(str(root)) as archive:
        members = members_of(archive)
        # The zip of a folder is read as that folder is.
        tops = {name.partition("/")[:2] for name in members if not _is_hidden(name)}
        top = tops.pop()[0] if len(tops) == 1 and min(tops)[1] else ""
        found = [(member, name.removeprefix(f"{top}/")) for name, member in members.items()]
        return _listing(root, top or as_text(root.stem), found, start_of, pattern, exclude)


def _pages_of(file: ImageFile) -> Listing:
    """The frames of a video or the pictures of a TIFF; any other file is one image."""
    stem, suffix = os.path.splitext(file.name)
    is_tiff = suffix.lower() not in CAMERA_RAW.suffixes.split() and TIFF.signature.match(
        _start_of(file.path)
    )
    if not (is_tiff or is_video(file.path)):
        return Listing([file], [])
    with ImageReader() as reader:
        stamps, layout = reader.pages(file.path)
    if is_tiff and len(stamps) == 1:
        return Listing([file], [])
    suffix = ".tif" if is_tiff else ".png"
    files = [
        replace(file, name=f"{stem}-{page + 1}{suffix}", page=page, timestamp=stamp)
        for page, stamp in enumerate(stamps)
    ]
    return Listing(files, [], layout)


def would_list(root: Path, folders: Iterable[Path]) -> bool:
    """Whether a listing of `root` would find images that were put in any of `folders`."""
    reached, waiting = set(), [root]
    while waiting:
        if (top := Path(os.path.realpath(waiting.pop()))) not in reached:
            reached.add(top)
            # Even a link that leads nowhere, since the output may be what it leads to.
            waiting += [
                Path(entry)
                for entry in (os.scandir(top) if top.is_dir() else ())
                if (entry.is_symlink() or entry.is_dir()) and not _is_hidden(f"{entry.name}/")
            ]
    return any(
        top in reached and not _is_hidden("/".join([*real.relative_to(top).parts, ""]))
        for real in map(Path.resolve, folders)
        for top in (real, *real.parents)
    )


def _walk(folder: str, prefix: str, parents: list[str]) -> Iterator[tuple[str, str]]:
    """Each file's path and name. `parents` are the folders that led here."""
    with os.scandir(folder) as scan:
        entries = list(scan)
    for entry in entries:
        name = prefix + (entry.name if entry.name.isascii() else as_text(entry.name))
        if not entry.is_dir():
            # A pipe or a device would block whoever opened it. A broken link is reported later.
            if entry.is_file() or not os.path.exists(entry.path):
                yield entry.path, name
        elif entry.name.startswith("."):
            yield entry.path, f"{name}/"
        else:
            above = [*parents, folder]
            if entry.is_symlink() and (real := os.path.realpath(entry)) in map(
                os.path.realpath, above
            ):
                raise MultilinearError(
                    f"{entry.path} is a symbolic link back to {real}. Remove the loop."
                )
            yield from _walk(entry.path, f"{name}/", above)


def _is_hidden(name: str) -> bool:
    return _HIDDEN.search(f"/{name}") is not None


def _matches(name: str, globs: Sequence[str]) -> bool:
    """Whether a glob matches the whole name, or one of its parts, or a folder above it."""
    return any(
        fnmatchcase(name, glob)
        or fnmatchcase(name, f"{glob}/*")
        or any(fnmatchcase(part, glob) for part in name.split("/"))
        for glob in globs
    )


def _only_images(
    named: list[tuple[str, str]], start_of: Callable[[str], bytes]
) -> list[tuple[str, str]]:
    others = [(path, name) for path, name in named if not name.lower().endswith(_ENDINGS)]
    if not others:
        return named
    suffixes = {path: os.path.splitext(name)[1].lower() for path, name in others}
    found = {path for path in suffixes if _starts_like_image(start_of(path))}
    # Where "a.happy" is an image, an empty "b.happy" is a damaged one and not a stray.
    in_use = {suffixes[path] for path in found} - {""}
    strays = {path for path, suffix in suffixes.items() if suffix not in in_use} - found
    return [pair for pair in named if pair[0] not in strays]


def _starts_like_image(start: bytes) -> bool:
    return any(kind.signature.match(start) for kind in FORMATS)


def _start_of(path: str) -> bytes:
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read(32)
