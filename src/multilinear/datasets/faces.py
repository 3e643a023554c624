"""Generated faces: a full grid of people, poses, lights and expressions. Nobody real."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from multilinear.algebra.filters import LUMA
from multilinear.algebra.ranks import is_count
from multilinear.algebra.types import Array
from multilinear.datasets.head import Head, Shot
from multilinear.errors import MultilinearError
from multilinear.sources.progress import stage
from multilinear.sources.threads import run_all


@dataclass(frozen=True, eq=False)
class Faces:
    """8-bit `images`, by person, pose, light and expression, with those four for each image."""

    images: Array
    person: Array
    pose: Array
    light: Array
    expression: Array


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
