"""The finder's inner loops, compiled. They free the GIL, so pictures are searched side by side."""

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.engine.compiled import compiled


@compiled
def integral_of(picture: Array) -> Array:
    """As `cascade._integral_of`."""
    integral = np.zeros((picture.shape[0] + 1, picture.shape[1] + 1), np.uint16)
    for row in range(picture.shape[0]):
        total = 0
        for column in range(picture.shape[1]):
            total += picture[row, column]
            integral[row + 1, column + 1] = integral[row, column + 1] + total
    return integral


@compiled
def passed_stages(
    integral: Array, places: Array, corners: Array, votes: Array, ends: Array, thresholds: Array
) -> Array:
    """How many of the cascade's stages the window at each place of the flat `integral` passes.

    `corners` holds each pattern's 16 offsets from a place, and `ends` where each stage's
    patterns end. `places` is overwritten.
    """
    depths, totals = np.zeros(len(places), np.int64), np.zeros(len(places), np.int64)
    alive, count, first = np.zeros(len(places), np.int64), len(places), 0
    for window in range(count):
        alive[window] = window
    for stage in range(len(ends)):
        for pattern in range(first, ends[stage]):
            at, vote = corners[pattern], votes[pattern]
            for window in range(count):
                totals[window] += vote[_pattern(integral, places[window], at)]
        kept, first = 0, ends[stage]
        for window in range(count):
            passes = totals[window] >= thresholds[stage]
            depths[alive[window]] += passes
            alive[kept], places[kept] = alive[window], places[window]
            totals[window], kept = 0, kept + passes
        count = kept
    return depths


@compiled
def _pattern(integral: Array, place: int, at: Array) -> np.uint8:
    a, b, c = _across(integral, place, at[0], at[1], at[2], at[3])
    d, e, f = _across(integral, place, at[4], at[5], at[6], at[7])
    g, h, i = _across(integral, place, at[8], at[9], at[10], at[11])
    j, k, m = _across(integral, place, at[12], at[13], at[14], at[15])
    centre, code = np.uint16(h - e), 0
    for outer in (d - a, e - b, f - c, i - f, m - i, k - h, j - g, g - d):
        code = 2 * code + int(np.uint16(outer) >= centre)
    return np.uint8(code)


@compiled
def _across(integral: Array, place: int, a: int, b: int, c: int, d: int) -> tuple[int, int, int]:
    second, third = integral[place + b], integral[place + c]
    return second - integral[place + a], third - second, integral[place + d] - third


@compiled
def bilinear(pixels: Array, place: Array, down: Array, across: Array, out: Array) -> None:
    """As `picture._bilinear`, with the same roundings."""
    (height, width), x, y, cosine, sine = pixels.shape, place[0], place[1], place[2], place[3]
    zero, bottom, right = np.float32(0), np.float32(height - 1), np.float32(width - 1)
    for i in range(len(down)):
        for j in range(len(across)):
            # In this order, even NaN ends within the picture.
            row = min(bottom, max(zero, y + cosine * down[i] + sine * across[j]))
            column = min(right, max(zero, x - sine * down[i] + cosine * across[j]))
            top, left = np.uint32(row), np.uint32(column)
            below, beside = top + np.uint32(row < bottom), left + np.uint32(column < right)
            a, b = np.float32(pixels[top, left]), np.float32(pixels[top, beside])
            c, d = np.float32(pixels[below, left]), np.float32(pixels[below, beside])
            share = column - np.float32(left)
            upper, lower = a + share * (b - a), c + share * (d - c)
            out[i, j] = upper + (row - np.float32(top)) * (lower - upper)
