"""Windows: tiles whose every slice has its start and its stop."""

from multilinear.engine.arrays import Shape, Tile


def whole(shape: Shape) -> Tile:
    return tuple(slice(0, length) for length in shape)


def extents(window: Tile) -> Shape:
    return tuple(cut.stop - cut.start for cut in window)


def meet(first: Tile, second: Tile) -> bool:
    return all(a.start < b.stop and b.start < a.stop for a, b in zip(first, second, strict=True))


def common(first: Tile, second: Tile) -> Tile:
    pairs = zip(first, second, strict=True)
    return tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)


def within(window: Tile, outer: Tile) -> Tile:
    """The part of `window` that lies in `outer`, counted from the corner of that."""
    pairs = zip(common(window, outer), outer, strict=True)
    return tuple(slice(cut.start - base.start, cut.stop - base.start) for cut, base in pairs)
