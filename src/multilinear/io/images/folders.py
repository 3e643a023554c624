"""Decide whether the folders that hold images can be taken for their classes."""

import re
from collections.abc import Sequence

from multilinear.errors import MultilinearError
from multilinear.io.images.image_file import ImageFile
from multilinear.io.images.patterns import suggest_pattern

#: The names of parts of a data set, and of occasions. No class is called so.
_PART = re.compile(
    r"(?:[\w-]*(?:train|test)(?:ing)?|val(?:id(?:ation)?)?|dev|eval|gallery|probes?|query|unlabell?ed"
    r"|session|sess?|day|visit|take|fold|batch|part|split|set|images?|imgs?|photos?|raw|cropped)"
    r"(?:[-_ ]?(?:set|data|images))?[-_ ]?\d*|\d{4}[-_.]\d\d[-_.]\d\d",
    re.IGNORECASE,
)


def require_class_folders(files: Sequence[ImageFile], hint: str) -> None:
    """Refuse labels that might name a session or a part of the data, and not a class."""
    if loose := [file.name for file in files if "/" not in file.name]:
        raise MultilinearError(
            f"{loose[0]} is not in a subfolder, so nothing says who or what it shows. Give "
            f"each class a subfolder, or read labels from the names with "
            f"`pattern={suggest_pattern(loose)!r}` or from a table with `labels`.{hint}"
        )
    # One image of each folder, by the folder's path.
    examples = {tuple(file.name.split("/")[:-1]): file.name for file in reversed(files)}
    folders = list(examples)[::-1]
    deepest, shallowest = max(folders, key=len), min(folders, key=len)
    levels = [
        {folder[i] for folder in folders if len(folder) == len(deepest)}
        for i in range(len(deepest))
    ]
    are_parts = [all(map(_PART.fullmatch, names)) for names in levels]
    # The levels that could hold the classes. One with a single name tells nothing apart.
    choices = [i for i, names in enumerate(levels) if len(names) > 1 and not are_parts[i]]
    choices = choices or [i for i, is_part in enumerate(are_parts) if not is_part][-1:]
    if len(shallowest) < len(deepest):
        problem = f"{examples[deepest]} lies deeper than {examples[shallowest]}"
        top = len(shallowest) - 1
        if not _PART.fullmatch(shallowest[-1]) and any(f == deepest[: len(f)] for f in folders):
            choices = [top]
    elif choices == [len(deepest) - 1]:
        return
    else:
        problem = f"{examples[deepest]} may not show a class named {deepest[-1]!r}"
    patterns = " or ".join(
        f"`pattern={_pattern(deepest, level, shallowest)!r}` for {deepest[level]!r}"
        for level in choices or [len(deepest) - 1]
    )
    raise MultilinearError(
        f"The folders do not say which level holds the classes: {problem}. Pass {patterns}, or "
        f"leave folders out with `exclude`.{hint}"
    )


def _pattern(folder: tuple[str, ...], level: int, shallowest: tuple[str, ...]) -> str:
    """One that takes the label from that level, and passes over images at other depths."""
    fields = ["{}"] * level + ["{person}"] + ["{}"] * (len(folder) - level)
    if len(shallowest) == len(folder):
        return "/".join(fields[level:])
    return "/" + "/".join(fields)
