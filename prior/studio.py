"""New photographs of a known face: turned, relit, blurred, and set before clutter."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy.ndimage import gaussian_filter, map_coordinates, zoom

from multilinear.faces.picture import Frame, Picture

#: A head is drawn on this many pixels a side, which span this many widths of its frame.
PIXELS, SPAN = 128, 1.8
X = SPAN * ((np.arange(PIXELS) + 0.5) / PIXELS - 0.5)
Y = X[:, None]
#: The head is an ellipsoid with these radii, in widths of the frame.
WIDE, HIGH, DEEP, MIDDLE = 0.5, 0.75, 0.55, -0.08


def _bump(x, y, wide, high):
    return np.exp(-(((X - x) / wide) ** 2) - ((Y - y) / high) ** 2)


SECTION = np.sqrt((1 - ((Y - MIDDLE) / HIGH) ** 4).clip(1e-3))
NOSE = 0.11 * _bump(0, 0.08, 0.07, 0.09) + 0.05 * _bump(0, -0.05, 0.05, 0.12)
SOCKETS = -0.035 * (_bump(-0.19, -0.12, 0.11, 0.07) + _bump(0.19, -0.12, 0.11, 0.07))
DEPTH = DEEP * np.sqrt((SECTION**2 - (X / WIDE) ** 2).clip(0)) + NOSE + SOCKETS


@dataclass(frozen=True)
class Head:
    picture: Picture
    frame: Frame
    person: int

    def mirrored(self):
        centre, side = self.frame.centre, self.frame.side
        frame = Frame(self.picture.shape[1] - centre.conjugate(), side.conjugate())
        return Head(Picture(self.picture.in_bytes(1)[:, ::-1].copy()), frame, self.person)


def clutter(rng, size):
    """Overlapping shapes of every size, whose statistics are close to those of photographs."""
    image = Image.new("L", (size, size), int(rng.integers(256)))
    draw, smallest = ImageDraw.Draw(image), rng.choice([2, 4, 10])
    for radius in -np.sort(-smallest * rng.random(size * size // 12 // smallest**2 + 3) ** -0.55):
        centre, shade, kind = rng.uniform(0, size, 2), int(rng.integers(256)), rng.integers(4)
        if kind < 2:
            reach = radius * np.exp(rng.normal(0, 0.5, 2))
            (draw.ellipse, draw.rectangle)[kind]([*(centre - reach), *(centre + reach)], shade)
        else:
            corners = centre + rng.normal(0, radius, (kind, 2))
            (draw.line, draw.polygon)[kind - 2](corners.ravel().tolist(), shade)
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 2))), float)
    waves = gaussian_filter(rng.normal(size=(size, size)), rng.uniform(1, 8))
    return (pixels * rng.uniform(0.2, 1) + 30 + rng.uniform(0, 40) * waves / waves.std()).clip(
        0, 255
    )


def _relit(pixels, rng, harshness):
    azimuth, elevation = harshness * rng.uniform(-1.4, 1.4), harshness * rng.uniform(-0.9, 0.5)
    down, across = np.gradient(gaussian_filter(DEPTH, 1.5), SPAN / PIXELS)
    facing = (
        np.cos(azimuth) * np.cos(elevation) - np.sin(azimuth) * across - np.sin(elevation) * down
    )
    lit = (facing / np.sqrt(1 + down**2 + across**2)).clip(0)
    # The nose hides from the light whatever lies below the ray that grazes it.
    way = 1 if azimuth < 0 else -1
    height = (DEPTH + way * X / np.tan(abs(azimuth) + 1e-3))[:, ::way]
    lit *= gaussian_filter((height >= np.maximum.accumulate(height, 1))[:, ::way] * 1.0, 1.5)
    gloss = rng.uniform(0, 0.5) * lit ** rng.uniform(8, 30)
    ambient = 1 - min(1.0, 2 * harshness) * rng.uniform(0.6, 1)
    return pixels * (ambient + 1.1 * (1 - ambient) * (lit + gloss))


def _turned(pixels, yaw):
    """The head turned about its upright axis, and where it covers the background."""
    if yaw < 0:
        return [part[:, ::-1] for part in _turned(pixels[:, ::-1], -yaw)]
    columns, inside = np.empty(pixels.shape), np.empty(pixels.shape)
    for row, radius in enumerate(WIDE * SECTION[:, 0]):
        # Parts that turn away are hidden behind those that came before them.
        seen = np.maximum.accumulate(X.clip(None, radius) * np.cos(yaw) + DEPTH[row] * np.sin(yaw))
        columns[row] = np.interp(X, seen, np.arange(PIXELS))
        behind = -radius * np.cos(yaw) > X
        columns[row, behind] = np.interp(-0.93 * radius, X, np.arange(PIXELS))
        inside[row] = (-radius * (1 + 0.15 * np.sin(yaw)) < X) & (seen[-1] > X)
    rows = np.broadcast_to(np.arange(PIXELS)[:, None], pixels.shape)
    return map_coordinates(pixels, [rows, columns], order=1), gaussian_filter(inside, 1)


def _restyled(pixels, rng):
    """The same person on another day: with a fringe, with an open mouth, or as they were."""
    if rng.random() < 0.3:
        strands = gaussian_filter(rng.normal(0, 0.05, PIXELS), 1) + rng.normal(0, 0.15) * X
        hairline = rng.uniform(-0.4, -0.15) + rng.uniform(0, 0.6) * X**2 + strands
        hair = gaussian_filter(1.0 * ((hairline > Y) | (np.abs(X) > rng.uniform(0.36, 0.6))), 0.8)
        pixels = pixels + hair * (90 * rng.random() ** 2 * (1 + 8 * strands) - pixels)
    if rng.random() < 0.12:
        gap, lips = rng.uniform(0.03, 0.14), 0.31
        rows = np.arange(PIXELS)[:, None] - ((Y - lips) / gap).clip(0, 1) * gap * PIXELS / SPAN
        pixels = map_coordinates(pixels, np.broadcast_arrays(rows, np.arange(PIXELS)), order=1)
        mouth = (X / rng.uniform(0.08, 0.16)) ** 2 + (2 * (Y - lips) / gap - 1) ** 2 < 1
        shade = 30 if gap > 0.07 else rng.choice([30, 230])
        pixels = pixels + gaussian_filter(1.0 * mouth, 0.8) * (shade - pixels)
    return pixels


def _reshaped(pixels, rng):
    """Somebody else: the face is stretched, smoothly warped, and may wear dark glasses."""
    if rng.random() < 0.08:
        lenses = ((np.abs(X) - 0.2) / 0.16) ** 4 + ((Y + 0.07) / rng.uniform(0.08, 0.12)) ** 4 < 1
        pixels = pixels * (1 - rng.uniform(0.6, 0.95) * gaussian_filter(lenses * 1.0, 1))
    down, across = zoom(rng.normal(0, 0.022, (2, 6, 6)), (1, PIXELS / 6, PIXELS / 6), order=1)
    aspect = np.exp(rng.normal(0, 0.05))
    places = np.stack([Y * aspect + down, X / aspect + across])
    return map_coordinates(pixels, (places / SPAN + 0.5) * PIXELS - 0.5, order=1, mode="nearest")


def photograph(head, rng, backgrounds, yaw, harshness, reshaped=False):
    """A new picture of `head`, and the frame of the face in it."""
    pixels = _restyled(head.picture.cut(head.frame.moved(0, np.log(SPAN)), PIXELS), rng)
    pixels = _relit(_reshaped(pixels, rng) if reshaped else pixels, rng, harshness * rng.random())
    pixels, inside = _turned(pixels, yaw)
    plain = rng.random() < 0.5
    behind = rng.uniform(0, 300) if plain else backgrounds[rng.integers(len(backgrounds))]
    if rng.random() < 0.4:  # Hair or a neck hides the outline.
        inside = np.maximum(inside, gaussian_filter(inside, 6) > 0.05) * rng.uniform(0, 1) + inside
        inside = gaussian_filter(inside.clip(0, 1), 1)
    pixels = (inside * pixels + (1 - inside) * behind) / 255
    pixels = 255 * (pixels * rng.uniform(0.7, 1.7)).clip(0, 1) ** np.exp(rng.normal(0.1, 0.3))
    if rng.random() < 0.5:
        pixels = gaussian_filter(pixels, 1.6 * rng.random() ** 2)
    else:  # ORL is softer than a modern photograph.
        pixels += rng.uniform(0, 4) * (pixels - gaussian_filter(pixels, 0.8))
    pixels += rng.normal(0, rng.uniform(0, 3), pixels.shape)
    centre = PIXELS * (0.5 + 0.5j) + 0.65 * DEEP * np.sin(yaw) * PIXELS / SPAN
    return Picture(pixels.clip(0, 255).astype(np.uint8)), Frame(centre, PIXELS / SPAN + 0j)
