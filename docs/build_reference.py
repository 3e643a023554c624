"""Write reference.md from the public names' signatures and docstrings.

Usage: python docs/build_reference.py
"""

import inspect
import re
from functools import cached_property
from pathlib import Path

import multilinear as ml
from multilinear.registry import METHODS

PAGE = Path(__file__).with_name("reference.md")


def estimators(*modules):
    paths = [method.estimator.rpartition(".") for method in METHODS.values()]
    return " ".join(name for home, _, name in paths if home.removeprefix("estimators.") in modules)


SECTIONS = {
    "Reading": "load_images ImageCollection load_array ArrayFile make_faces Faces load info",
    "Reducing": f"{estimators('subspaces', 'graphs', 'ica')} fit transform reconstruct study demo",
    "Decomposing": "truncated_svd hosvd tucker Tucker cp CP unfold fold mode_product",
    "Compressing": "compress Compressed decompress",
    "Recognising": f"{estimators('recognition')} Match enroll forget identify evaluate Evaluation",
    "Errors": "MultilinearError UnreadableImageError FileFormatError CalibrationWarning "
    "EnrolmentWarning DegeneracyWarning",
}
#: Members that only the package itself needs.
INTERNAL = {"by_form", "class_labels", "files", "find_samples", "includes", "model_"}
INTERNAL |= {"besides_data", "options", "prepared_as", "source", "whole"}


def signature(name, function):
    full = inspect.signature(function)
    plain = [p.replace(annotation=p.empty) for p in full.parameters.values() if p.name != "self"]
    return f"{name}{full.replace(parameters=plain, return_annotation=full.empty)}"


def markdown(docstring):
    """A NumPy-style docstring: its sections' entries become a list."""
    prose, *sections = re.split(r"\n(\w+)\n-+\n", docstring.replace("``", "`"))
    parts = [prose.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        parts += [] if title == "Parameters" else [f"{title}:"]
        if title in ("References", "Examples"):
            parts.append(f"```pycon\n{body.strip()}\n```" if title == "Examples" else body.strip())
            continue
        entries = []
        for entry in re.split(r"\n(?=\S)", body.strip()):
            head, _, about = entry.partition("\n")
            name, _, kind = head.partition(" : ")
            about = " ".join(about.split())
            entries.append(f"- `{name}`" + f" ({kind})" * bool(kind) + f": {about}" * bool(about))
        parts.append("\n".join(entries))
    return "\n\n".join(parts)


def members(cls):
    """(name as it is used, summary) of the documented members that this package defines."""
    for name in sorted(n for n in dir(cls) if not n.startswith("_") and n not in INTERNAL):
        owner = next(base for base in cls.__mro__ if name in vars(base))
        member = vars(owner)[name]
        is_value = isinstance(member, property | cached_property)
        if not owner.__module__.startswith("multilinear") or not (
            is_value or hasattr(member, "__get__")
        ):
            continue
        function = None if is_value else getattr(cls, name)
        docstring = (member if is_value else function).__doc__
        if docstring and not name.startswith("set_"):
            yield (name if is_value else signature(name, function)), " ".join(docstring.split())


def entry(name, thing):
    is_class = inspect.isclass(thing)
    is_called = not is_class or hasattr(thing, "get_params")
    parts = [f"### {name}"]
    parts += [f"```text\n{signature(name, thing)}\n```"] if is_called else []
    parts.append(markdown(inspect.getdoc(thing)))
    rows = (
        [f"| `{used}` | {about.replace('``', '`')} |" for used, about in members(thing)]
        if is_class
        else []
    )
    parts += ["\n".join(["| Member | Meaning |", "| --- | --- |", *rows])] if rows else []
    return "\n\n".join(parts)


def page():
    assert sorted(" ".join(SECTIONS.values()).split()) == sorted(ml.__all__)
    parts = [
        "# API reference",
        "Every name is in `multilinear`. The estimators also have scikit-learn's usual methods, "
        "such as\n`fit_transform` and `score`. `python docs/build_reference.py` writes this page "
        "from the docstrings.",
    ]
    for title, names in SECTIONS.items():
        parts += [f"## {title}", *(entry(name, getattr(ml, name)) for name in names.split())]
    parts.append("## Plotting")
    for name, function in vars(ml.plot).items():
        if getattr(function, "__module__", "") == "multilinear.plot" and not name.startswith("_"):
            parts.append(entry(f"plot.{name}", function))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
