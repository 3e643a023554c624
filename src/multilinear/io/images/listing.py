"""Find the images under a folder, in natural order, with their labels."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from multilinear.errors import MultilinearError
from multilinear.io.images.decoding import FORMATS
from multilinear.io.labels import normal_form

IMAGE_SUFFIXES = frozenset(suffix for kind in FORMATS for suffix in kind.suffixes.split())
_DIGITS = re.compile(r"(\d+)")


@dataclass(frozen=True, slots=True)
class ImageFile:
    path: str
    #: The path from the collection's root, with forward slashes.
    name: str
    label: str
    #: What the pattern's named fields matched.
    fields: dict[str, str]
    #: Which frame of a multi-page file, from 0.
    page: int | None = None

    @property
    def place(self) -> str:
        return self.path if self.page is None else f"{self.path}[{self.page}]"


@dataclass(frozen=True)
class Listing:
    files: list[ImageFile]
    #: Names of files that are not images, are excluded, or do not match the pattern.
    passed_over: list[str]


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sorts "s2" before "s10", whatever the case, the locale or the system."""
    parts = _DIGITS.split(text.casefold().replace("/", "\0"))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def list_images(root: Path, pattern: str | None, exclude: Sequence[str]) -> Listing:
    """The images at or under `root` that match `pattern` and none of the globs in `exclude`."""
    if not root.exists():
        raise MultilinearError(f"{root} does not exist.")
    found = _walk(str(root), "", ()) if root.is_dir() else [(str(root), root.name)]
    decoded = ((path, _decoded(name)) for path, name in found)
    spelled = [(path, name, _composed(name)) for path, name in decoded]
    # Two files whose names differ only in how accents are encoded must stay two.
    uses = Counter(composed for *_, composed in spelled)
    named = [(path, composed if uses[composed] == 1 else name) for path, name, composed in spelled]
    named.sort(key=lambda pair: natural_key(pair[1]))
    globs = [_composed(_decoded(glob)).rstrip("/") for glob in exclude]
    wanted = [pair for pair in named if not _is_hidden(pair[1]) and not _matches(pair[1], globs)]
    images = _only_images(wanted) if root.is_dir() else named
    if not images:
        raise MultilinearError(f"Found no images in {root}, among {len(named)} file(s).")
    top = _decoded(Path(os.path.abspath(root if root.is_dir() else root.parent)).name)
    if pattern is None:
        files = [
            ImageFile(path, name, normal_form(_composed(f"{top}/{name}".split("/")[-2])), {})
            for path, name in images
        ]
    else:
        files = labelled_by_pattern(images, pattern)
    kept = {file.path for file in files}
    return Listing(files, [name for path, name in named if path not in kept])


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


def _decoded(name: str) -> str:
    """A name from the system as UTF-8 in any locale. Bytes that are not UTF-8 are escaped."""
    # What the locale cannot encode came from the program, and is text already.
    with suppress(UnicodeEncodeError):
        return os.fsencode(name).decode("utf-8", "backslashreplace")
    return name


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _walk(folder: str, prefix: str, parents: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    real = os.path.realpath(folder)
    if real in parents:
        raise MultilinearError(f"{folder} is a symbolic link back to {real}. Remove the loop.")
    with os.scandir(folder) as scan:
        entries = list(scan)
    for entry in entries:
        if not entry.is_dir():
            # A pipe or a device would block whoever opened it. A broken link is reported later.
            if entry.is_file() or not os.path.exists(entry.path):
                yield entry.path, prefix + entry.name
        elif not entry.name.startswith("."):
            yield from _walk(entry.path, f"{prefix}{entry.name}/", (*parents, real))
        else:
            yield entry.path, f"{prefix}{entry.name}/"


def _is_hidden(name: str) -> bool:
    return "/." in f"/{name}" or "/__MACOSX/" in f"/{name}"


def _matches(name: str, globs: Sequence[str]) -> bool:
    """Whether a glob matches the whole name, or one of its parts, or a folder above it."""
    return any(
        fnmatchcase(name, glob)
        or fnmatchcase(name, f"{glob}/*")
        or any(fnmatchcase(part, glob) for part in name.split("/"))
        for glob in globs
    )


def _only_images(named: list[tuple[str, str]]) -> list[tuple[str, str]]:
    suffixes = [os.path.splitext(name)[1].lower() for _, name in named]
    found = [
        (pair, suffix, suffix in IMAGE_SUFFIXES or _starts_like_image(pair[0]))
        for pair, suffix in zip(named, suffixes, strict=True)
    ]
    # Where "a.happy" is an image, an empty "b.happy" is a damaged one and not a stray.
    in_use = {suffix for _, suffix, is_image in found if is_image} - {""}
    return [pair for pair, suffix, is_image in found if is_image or suffix in in_use]


def _starts_like_image(path: str) -> bool:
    start = _start_of(path)
    return any(kind.signature.match(start) for kind in FORMATS)


def is_tiff(path: str) -> bool:
    return _start_of(path)[:2] in (b"II", b"MM")


def _start_of(path: str) -> bytes:
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read(32)


def labelled_by_pattern(images: list[tuple[str, str]], pattern: str) -> list[ImageFile]:
    """The (path, name) pairs that match `pattern`, with their fields."""
    import parse

    try:
        parser = parse.compile(_composed(_decoded(pattern)))
        depth = len(PurePosixPath(pattern).parts)
        # Matching only as many trailing parts as the pattern has keeps slashes out of fields.
        ends = [os.path.abspath(path).split(os.sep)[-depth:] for path, _ in images]
        matches = [parser.parse(_composed(_decoded("/".join(end)))) for end in ends]
    except (ValueError, KeyError, NotImplementedError) as error:
        raise MultilinearError(f"The pattern {pattern!r} is not valid: {error}.") from error
    if not parser.named_fields:
        raise MultilinearError(
            f"The pattern {pattern!r} has no named field. The first one is the label, as in "
            "'{person}-{view}.jpg'."
        )
    files = []
    for (path, name), match in zip(images, matches, strict=True):
        if match is not None:
            fields = {field: normal_form(str(value)) for field, value in match.named.items()}
            files.append(ImageFile(path, name, next(iter(fields.values())), fields))
    if not files:
        raise MultilinearError(
            f"The pattern {pattern!r} matches none of the {len(images)} image(s). "
            f"The first is named {images[0][1]!r}."
        )
    _refuse_split_labels(files, pattern)
    return files


def _refuse_split_labels(files: list[ImageFile], pattern: str) -> None:
    """A field takes as little as it can, so "mary-jane-1" and "mary-ann-1" would both be "mary"."""
    joint = re.search(r"\{(\w+)\}([^{}/]+)\{(\w+)\}", pattern)
    if joint is None or joint[1] != next(iter(files[0].fields)):
        return
    separator, field = joint[2], joint[3]
    parts = [file.fields[field].split(separator) for file in files]
    if all(part[-1].isdigit() for part in parts) and len(set(map(len, parts))) > 1:
        name = max(zip(files, parts, strict=True), key=lambda pair: len(pair[1]))[0].name
        raise MultilinearError(
            f"The pattern can split {name!r} at more than one {separator!r}. If {field} is the "
            f"number at the end, write it as {{{field}:d}}."
        )


def suggest_pattern(names: Sequence[str]) -> str:
    """A pattern that matches all of `names`, which lie in one folder."""
    stems, suffixes = zip(*map(os.path.splitext, names), strict=True)
    if not {suffix.lower() for suffix in suffixes} <= IMAGE_SUFFIXES:
        return "{person}.{condition}" if all(suffixes) else "{person}"
    suffix = suffixes[0] if len({suffix.lower() for suffix in suffixes}) == 1 else ".{}"
    if all(re.fullmatch(r"(img|dsc|image|photo)?[-_ ]?\d+", stem.lower()) for stem in stems):
        return "{person}/{}" + suffix
    for separator in "-_ .":
        people = {stem.partition(separator)[0] for stem in stems}
        if all(separator in stem[1:-1] for stem in stems) and len(people) < len(stems):
            return "{person}" + separator + "{view}" + suffix
    return "{person}" + suffix
