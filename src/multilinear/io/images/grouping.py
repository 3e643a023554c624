"""Arrange files into groups that each have the same views."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from multilinear.errors import MultilinearError
from multilinear.io.images.listing import ImageFile, natural_key
from multilinear.io.labels import normal_form


@dataclass(frozen=True)
class Grouping:
    """The field whose values are the groups, and the views that each group has.

    `views` is None where views are told apart only by their order.
    """

    field: str
    n_views: int
    views: tuple[str, ...] | None


def group_name(file: ImageFile, field: str) -> str:
    if field in file.fields:
        return file.fields[field]
    if field != "label":
        choices = ", ".join(["label", *file.fields])
        raise MultilinearError(
            f"Cannot group by {field!r}. Choose from: {choices}. A pattern such as "
            "'{person}-{view}.jpg' defines more fields."
        )
    return file.label


def arrange(files: Sequence[ImageFile], field: str) -> tuple[Grouping, list[int]]:
    """The grouping, and the files' indices by group and then by view."""
    groups: dict[str, list[int]] = {}
    for index, file in enumerate(files):
        groups.setdefault(group_name(file, field), []).append(index)
    views = [_view_name(file, field) for file in files]
    owners = Counter(view for members in groups.values() for view in {views[i] for i in members})
    repeated = any(len({views[i] for i in group}) < len(group) for group in groups.values())
    # Names that differ from group to group, such as serial numbers, do not identify views.
    shared = not repeated and max(owners.values()) > len(groups) / 2
    named = shared and len(files[0].fields) > 1
    sizes = Counter(len(members) for members in groups.values())

    if named or (shared and len(sizes) > 1):
        _require_every_view({name: {views[i] for i in group} for name, group in groups.items()})
    elif len(sizes) > 1:
        usual = sizes.most_common(1)[0][0]
        name, odd = next((name, group) for name, group in groups.items() if len(group) != usual)
        raise MultilinearError(
            f"Every group needs the same number of images, but {name!r} has {len(odd)} and most "
            f"have {usual}. Add or exclude images to match."
        )
    if named:
        for members in groups.values():
            members.sort(key=lambda index: natural_key(views[index]))
    order = [index for members in groups.values() for index in members]
    n_views = len(order) // len(groups)
    names = tuple(views[index] for index in order[:n_views]) if named else None
    return Grouping(field, n_views, names), order


def _view_name(file: ImageFile, field: str) -> str:
    if len(file.fields) < 2:
        name: str = normal_form(file.name.rpartition("/")[2])
        return name.replace(file.label, "*", len(file.label) > 2)
    own = field if field in file.fields else next(iter(file.fields))
    return ", ".join(f"{name}={value}" for name, value in file.fields.items() if name != own)


def _require_every_view(views_of: dict[str, set[str]]) -> None:
    everything = set().union(*views_of.values())
    gaps = [(name, everything - views) for name, views in views_of.items() if views != everything]
    if gaps:
        listed = "; ".join(
            f"{name!r} lacks "
            + " and ".join(f"[{v}]" for v in sorted(missing, key=natural_key)[:3])
            for name, missing in gaps[:3]
        )
        count = sum(len(missing) for _, missing in gaps)
        raise MultilinearError(
            f"Every group needs the same views, but {count} image(s) are missing: {listed}"
            f"{'; and more' if count > 3 else ''}. Add them, or exclude those groups or views."
        )
