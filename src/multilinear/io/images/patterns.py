"""Read labels and other fields from the images' paths, and suggest a pattern that would."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from multilinear.errors import MultilinearError
from multilinear.io.images.decoding import IMAGE_SUFFIXES
from multilinear.io.images.image_file import ImageFile, as_text, composed
from multilinear.io.labels import normal_form


def labelled_by_pattern(images: Sequence[ImageFile], pattern: str) -> list[ImageFile]:
    """Those of `images` that match `pattern`, with their fields."""
    import parse

    try:
        parser = parse.compile(composed(as_text(pattern)))
        depth = len(PurePosixPath(pattern).parts)
        # Matching only as many trailing parts as the pattern has keeps slashes out of fields.
        ends = [_parts(file, is_whole=pattern.startswith("/"))[-depth:] for file in images]
        matches = [parser.parse(composed("/".join(end))) for end in ends]
    except (ValueError, KeyError, NotImplementedError) as error:
        raise MultilinearError(f"The pattern {pattern!r} is not valid: {error}.") from error
    if not parser.named_fields:
        raise MultilinearError(
            f"The pattern {pattern!r} has no named field. The first one is the label, as in "
            "'{person}-{view}.jpg'."
        )
    files = []
    for file, match in zip(images, matches, strict=True):
        if match is not None:
            fields = {field: normal_form(str(value)) for field, value in match.named.items()}
            files.append(replace(file, label=next(iter(fields.values())), fields=fields))
    if not files:
        raise MultilinearError(
            f"The pattern {pattern!r} matches none of the {len(images)} image(s). "
            f"The first is named {images[0].name!r}."
        )
    _refuse_split_labels(files, pattern)
    return files


def _parts(file: ImageFile, *, is_whole: bool) -> list[str]:
    """The levels of its path; or, for a pattern that starts with a slash, of its name."""
    if is_whole:
        return ["", *file.name.split("/")]
    path = as_text(os.path.abspath(file.path)).split(os.sep)
    if file.member is None:
        return path
    above = file.member.replace("\\", "/").split("/")[: -1 - file.name.count("/")]
    return [*path[:-1], *(above or [os.path.splitext(path[-1])[0]]), *file.name.split("/")]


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
