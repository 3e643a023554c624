"""Generated faces: a full grid of people, poses, lights and expressions. Nobody real."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.engine.filters import LUMA
from multilinear.engine.progress import stage
from multilinear.engine.ranks import is_count
from multilinear.engine.threads import run_all
from multilinear.errors import MultilinearError

_SKIN_LIGHT, _SKIN_DARK = np.array([0.96, 0.78, 0.66]), np.array([0.42, 0.27, 0.19])
_HAIR = np.array([[0.08, 0.07, 0.07], [0.3, 0.18, 0.1], [0.72, 0.56, 0.3], [0.6, 0.6, 0.6]])
_BACKGROUND = np.array([0.72, 0.76, 0.8], np.float32)
_SKULL = 0


@dataclass(frozen=True, eq=False)
class Faces:
    """8-bit `images`, by person, pose, light and expression, with those four for each image."""

    images: Array
    person: Array
    pose: Array
    light: Array
    expression: Array

    def __repr__(self) -> str:
        counts = (len(np.unique(x)) for x in (self.person, self.pose, self.light, self.expression))
        factors = "people {}, poses {}, lights {}, expressions {}".format(*counts)
        return f"<Faces: {len(self.images)} images of {self.images.shape[1:]}; {factors}>"


def make_faces(
    people: int = 10,
    *,
    poses: int | Sequence[float] = 3,
    lights: int | Sequence[float] = 3,
    expressions: int | Sequence[float] = 1,
    size: tuple[int, int] = (64, 64),
    colour: bool = False,
    seed: int = 0,
) -> Faces:
    """Generate shaded heads, one image for each combination of the four factors.

    Parameters
    ----------
    people : int
    poses, lights : int or sequence of float
        The angles of the head and of the lamp, in degrees from the camera. A count spreads
        poses over ±30 and lights over ±50.
    expressions : int or sequence of float
        From -1, a frown, to 1, a broad smile. A count spreads them from 0 to 1.
    size : (width, height)
    colour : bool
    seed : int
        A person depends on the seed and their index alone, whatever the other arguments.

    Examples
    --------
    >>> ml.make_faces(people=2, size=(24, 32))
    <Faces: 18 images of (32, 24); people 2, poses 3, lights 3, expressions 1>
    """
    if not all(map(is_count, (people, *size))):
        raise MultilinearError(f"people and size must be positive, not {people!r} and {size!r}.")
    levels = (_levels(poses, -30, 30), _levels(lights, -50, 50), _levels(expressions, 0, 1))
    grid = [factor.ravel() for factor in np.meshgrid(np.arange(people), *levels, indexing="ij")]
    per_person, shape = len(grid[0]) // people, (size[1], size[0], *([3] if colour else []))
    images = np.empty((len(grid[0]), *shape), np.uint8)

    def draw(person: int) -> None:
        rng = np.random.default_rng([seed, person])
        head = Head(rng)
        for index in range(person * per_person, (person + 1) * per_person):
            yaw, light, smile = (float(factor[index]) for factor in grid[1:])
            shot = Shot(yaw, light, smile, (rng.normal(0, 0.015), rng.normal(0, 0.015)))
            picture = head.render(size, shot)
            picture = picture if colour else picture @ LUMA.astype(np.float32)
            noise = rng.standard_normal(shape, np.float32)
            images[index] = np.rint(255 * picture + 1.5 * noise).clip(0, 255)

    with stage("Generating faces"):
        run_all(draw, range(people))
    return Faces(images, *grid)


def _levels(request: int | Sequence[float], low: float, high: float) -> Array:
    if isinstance(request, int | np.integer):
        levels = np.linspace(low, high, max(request, 0)) if request != 1 else np.zeros(1)
    else:
        levels = np.asarray(request, float)
    if not levels.size:
        raise MultilinearError("poses, lights and expressions each need at least one value.")
    return levels


@dataclass(frozen=True)
class Shot:
    """What differs between two images of one person. Angles are in degrees."""

    yaw: float
    light: float
    #: From -1, a frown, to 1, a broad smile.
    smile: float
    shift: tuple[float, float]


@dataclass
class Head:
    """A person: every trait is drawn from `rng`."""

    rng: np.random.Generator
    #: Centre and radii of the skull, the nose, the ears and the neck.
    parts: list[tuple[Array, Array]] = field(init=False)

    def __post_init__(self) -> None:
        def draw(low: float, high: float) -> float:
            return float(self.rng.uniform(low, high))

        width, height, depth = draw(0.56, 0.7), draw(0.78, 0.9), draw(0.66, 0.76)
        nose, ear = (draw(0.07, 0.12), draw(0.14, 0.2), draw(0.14, 0.22)), draw(0.11, 0.17)
        shapes = [
            ((0, 0.05, 0), (width, height, depth)),
            ((0, draw(-0.14, -0.06), depth - 0.05), nose),
            ((-width, 0, -0.05), (0.06, ear, 0.09)),
            ((width, 0, -0.05), (0.06, ear, 0.09)),
            ((0, -1.1, -0.12), (0.36, 0.9, 0.36)),
        ]
        self.parts = [(np.array(c, np.float32), np.array(r, np.float32)) for c, r in shapes]
        self.skin = _SKIN_DARK + draw(0, 1) * (_SKIN_LIGHT - _SKIN_DARK)
        self.hair = _HAIR[self.rng.integers(len(_HAIR))] * draw(0.7, 1.2)
        self.iris = np.array([draw(0.1, 0.35), draw(0.15, 0.35), draw(0.1, 0.45)])
        self.eye_x, self.eye_y, self.eye_size = draw(0.2, 0.29), draw(0.1, 0.2), draw(0.085, 0.12)
        self.brow_y, self.brow_size = self.eye_y + draw(0.1, 0.17), draw(0.015, 0.04)
        self.brow_slope = draw(-0.25, 0.25)
        self.mouth_y, self.mouth_size = draw(-0.46, -0.38), draw(0.15, 0.25)
        self.lip_size = draw(0.03, 0.06)
        self.hairline, self.parting = draw(0.45, 0.7), draw(-0.25, 0.25)
        self.beard = max(0.0, draw(-1.6, 0.9))
        self.waves = self.rng.normal(0, 9, (6, 3)).astype(np.float32)
        self.phases = self.rng.uniform(0, 2 * np.pi, (6, 1)).astype(np.float32)

    def render(self, size: tuple[int, int], shot: Shot) -> Array:
        """A (height, width, 3) picture with values near 0 to 1."""
        width, height = size
        pixel = max(2.1 / height, 1.7 / width)
        across = (np.arange(width, dtype=np.float32) - (width - 1) / 2) * pixel + shot.shift[0]
        up = ((height - 1) / 2 - np.arange(height, dtype=np.float32)) * pixel + shot.shift[1]
        u, v = (grid.ravel() for grid in np.meshgrid(across, up))
        cos, sin = float(np.cos(np.radians(shot.yaw))), float(np.sin(np.radians(shot.yaw)))
        origins = np.stack([u * cos, v, u * sin])
        toward_viewer = np.array([-sin, 0, cos], np.float32)

        part, distance = self._first_hits(origins, toward_viewer)
        hit = np.flatnonzero(part >= 0)
        part, points = part[hit], origins[:, hit] + toward_viewer[:, None] * distance[hit]
        centres, radii = (
            np.stack(column, axis=1)[:, part] for column in zip(*self.parts, strict=True)
        )
        normals = (points - centres) / radii**2
        normals /= np.sqrt((normals**2).sum(axis=0))

        angle = np.radians(shot.light - shot.yaw)
        lamp = np.array([np.sin(angle), 0.35, np.cos(angle)], np.float32) / 1.06
        shading = 0.25 + 0.8 * np.maximum(lamp @ normals, 0)
        picture = _BACKGROUND[:, None] * (0.9 + 0.08 * v)
        picture[:, hit] = self._albedo(points, part, shot.smile, pixel) * shading
        return np.asarray(picture.T.reshape(height, width, 3))

    def _first_hits(self, origins: Array, direction: Array) -> tuple[Array, Array]:
        """The nearest part on each ray (-1 for none), and how far toward the viewer it lies."""
        part = np.full(origins.shape[1], -1)
        distance = np.full(origins.shape[1], -np.inf, np.float32)
        for index, (centre, radii) in enumerate(self.parts):
            offset, step = (origins - centre[:, None]) / radii[:, None], direction / radii
            half = step @ offset
            reach = half**2 - (step @ step) * ((offset**2).sum(axis=0) - 1)
            along = (np.sqrt(np.maximum(reach, 0)) - half) / (step @ step)
            nearer = (reach > 0) & (along > distance)
            part[nearer], distance[nearer] = index, along[nearer]
        return part, distance

    def _albedo(self, points: Array, part: Array, smile: float, pixel: float) -> Array:
        x, y, z = points
        side, skull = np.abs(x), part == _SKULL
        face = skull & (z > 0)
        colour = np.repeat(self.skin.astype(np.float32)[:, None], len(x), axis=1)

        def paint(tint: Array, cover: Array) -> None:
            where = np.flatnonzero(cover > 0)
            colour[:, where] += (tint[:, None] - colour[:, where]) * np.minimum(cover[where], 1)

        def oval(dx: Array, dy: Array, rx: float, ry: float) -> Array:
            inside = 1 - np.sqrt((dx / rx) ** 2 + (dy / ry) ** 2)
            return np.asarray(np.clip(inside * ry / max(pixel, 0.01) + 0.5, 0, 1) * face)

        paint(self.hair, self.beard * np.clip((-0.25 - y) * 8, 0, 1) * face)
        dx, dy, eye = side - self.eye_x, y - self.eye_y, self.eye_size
        opening = oval(dx, dy, eye, eye * (0.48 - 0.12 * smile))
        paint(self.skin * 0.7, 0.6 * oval(dx, dy, eye * 1.3, eye * 0.75))
        paint(np.full(3, 0.93), opening)
        paint(self.iris, opening * oval(dx, dy, eye * 0.45, eye * 0.45))
        paint(np.full(3, 0.03), opening * oval(dx, dy, eye * 0.2, eye * 0.2))
        brow = y - self.brow_y - 0.02 * smile - self.brow_slope * dx + 1.5 * dx**2
        paint(self.hair * 0.7, oval(dx, brow, eye * 1.4, self.brow_size))
        lips, mouth = y - self.mouth_y - 1.6 * smile * x**2, self.mouth_size * (1 + 0.15 * smile)
        grin = max(0.0, smile - 0.3) * 0.04
        paint(self.skin * [0.85, 0.5, 0.55], oval(x, lips, mouth, self.lip_size + grin))
        paint(np.full(3, 0.9 if grin else 0.15), oval(x, lips, mouth * 0.8, 0.008 + grin))
        hairline = self.hairline + self.parting * x - 0.9 * np.clip(0.35 - z, 0, 1)
        paint(self.hair, ((y - hairline) / max(pixel, 0.03) + 0.5) * skull)
        mottle = np.sin(self.waves @ points + self.phases).sum(axis=0)
        return np.asarray(colour * (1 + 0.018 * mottle))
