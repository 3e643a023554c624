"""One name is one label, however its accents and spaces are encoded."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from multilinear.algebra.types import Array

_OTHER_SPACE = re.compile(r"[\xa0\u2000-\u200a\u202f\u205f\u3000]")
#: The soft hyphen and the spaces of no width. Not the joiners, which change how words are written.
_INVISIBLE = re.compile(r"[\xad\u200b\u2060\ufeff]")


def normal_form(label: Any) -> Any:
    """Text with composed accents, plain spaces, and none at its ends. Numbers stay as they are."""
    if not isinstance(label, str):
        return label
    if not label.isascii():
        label = unicodedata.normalize("NFC", _OTHER_SPACE.sub(" ", _INVISIBLE.sub("", label)))
    return label.strip(" ") or label


def one_spelling(labels: Array, known: Iterable[Any] = ()) -> Array:
    """`labels`, with each name spelled as it first is in `known`, or else in `labels`.

    That, and not the normal form, so that what a model answers equals the user's own labels.
    """
    if labels.dtype.kind not in "UTO":
        return labels
    values = labels.ravel().tolist()
    first: dict[Any, Any] = {}
    spelled = {v: first.setdefault(normal_form(v), v) for v in dict.fromkeys([*known, *values])}
    if len(first) == len(spelled):
        return labels
    dtype = object if labels.dtype.kind == "O" else str
    return np.array([spelled[value] for value in values], dtype).reshape(labels.shape)


def as_known(label: Any, known: Collection[Any]) -> Any:
    """`label` as `known` spells it, if it is there."""
    same = [name for name in known if normal_form(name) == normal_form(label)]
    return same[0] if same and label not in same else label
