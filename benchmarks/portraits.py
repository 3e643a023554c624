"""Real portraits, and what photographers and forgers do to them. Needs MULTILINEAR_DATA."""

import numpy as np
from PIL import Image

from benchmarks import splits


def yale(size=None):
    """150 portraits of 15 people, and who is in each."""
    images, people, _ = splits.yale()
    if size:
        images = np.stack([Image.fromarray(image).resize(size, Image.LANCZOS) for image in images])
    return images, people


def portraits(count=1400, out=None):
    """The Yale portraits at 640 by 480, over and over, each time moved by up to 20 pixels."""
    originals, rng = yale((640, 480))[0], np.random.default_rng(0)
    moved = np.empty((count, 480, 640), np.uint8) if out is None else out
    for index, image in enumerate(moved):
        image[...] = np.roll(originals[index % len(originals)], rng.integers(-20, 21, 2), (0, 1))
    return moved


def tinted(image, rng):
    """A grey portrait in colour, with a gamma of its own for each channel."""
    gammas = rng.uniform(0.75, 1.25, 3) * [0.8, 1, 1.25]
    return (255 * (np.arange(256)[:, None] / 255) ** gammas).astype(np.uint8)[image]


def reframed(image, rng):
    """Zoomed by 0.75 to 1.1, turned by up to 12 degrees, and placed anywhere in 480 by 360."""
    picture, zoom = Image.fromarray(image), rng.uniform(0.75, 1.1)
    picture = picture.resize([round(zoom * side) for side in picture.size], Image.LANCZOS)
    picture = picture.rotate(rng.uniform(-12, 12), Image.BICUBIC, fillcolor=255)
    canvas = np.full((360, 480), 255, np.uint8)
    left, top = rng.integers(481 - picture.width), rng.integers(361 - picture.height)
    canvas[top : top + picture.height, left : left + picture.width] = picture
    return canvas


def with_face(image, box, face, share=0.8):
    """`image` with `face`, an array or one shade, in an oval over that `share` of `box`."""
    left, top, width, height = box
    face = Image.fromarray(np.atleast_2d(face).astype(np.uint8)).resize((width, height))
    down, across = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    oval = (12 * (1 - np.hypot(across / share, (down - 0.08) / (1.2 * share)))).clip(0, 1)
    changed = image.copy()
    part = changed[top : top + height, left : left + width]
    part[...] = oval * np.asarray(face) + (1 - oval) * part
    return changed


def cropped(image, box):
    left, top, width, height = box
    return image[top : top + height, left : left + width]


def gallery_rows(people, count, images_each, seed):
    """A mask of so many random images of each of `count` random people."""
    rng = np.random.default_rng(seed)
    chosen = rng.permutation(np.unique(people))[:count]
    rows = [rng.permutation(np.flatnonzero(people == person))[:images_each] for person in chosen]
    return np.isin(np.arange(len(people)), rows)
