"""The step "find": tell scenes from crops, and cut the face out of a scene."""

import hashlib
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Literal, get_args

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.engine.progress import quiet, stage
from multilinear.errors import MultilinearError, require_consistent
from multilinear.faces import refine
from multilinear.faces.finder import CERTAIN, CLEAR, SMALLEST_FACE, Face
from multilinear.faces.picture import Box, Frame, Picture
from multilinear.faces.prior import finder, variation
from multilinear.io.dataset import Dataset
from multilinear.recognition.calibrate import FEW_PEOPLE
from multilinear.recognition.describe import aligned_face_features, fine_texture
from multilinear.recognition.pipeline import ALIGNED_FACES, FACE_SIDE, Method, method_named

Find = Literal["auto", "face", "none"]
#: The faces in the pictures that a job has already searched, by a digest of each.
Known = dict[bytes, list[Face]]

#: The framing is judged from the first number of images or, if they leave a doubt, the second.
SAMPLES = 8, 24
#: Small images show faces if the first share has a clear one, or the second a certain one.
MOSTLY, SOME = 0.85, 0.25
#: From this many pixels a side a false face is rare, so this share is enough. The other images may
#: be profiles, whose clothes must not be matched for that.
LARGE, FEW = 120, 0.12
#: The least cosine with the prior's mean face, for faces of these widths. Photographs have about
#: 0.975. Drawings, of which the prior knows nothing, have 0.93, or 0.95 when they are small.
WIDTHS, LIFELIKE = (70, 130), (0.968, 0.958)
#: In a crop, the face's frame covers more than this share of the picture.
CROP = 0.53
#: Beside other faces, the one to enrol must be this many times as wide.
DOMINANT = 1.5
#: A clear face of this share of the shorter side is found before any profile is sought.
PROMINENT = 0.3

_MEANINGS = {
    "scenes": "the face is found and aligned in each image, and matched alone",
    "crops": "each image is a face, and is matched in the frame that it has",
    "pictures": f"too few faces of {SMALLEST_FACE} pixels or more were found, so pictures are "
    "being matched, not faces",
    "given": "each sample is matched as it is given",
}


@dataclass(frozen=True)
class Framing:
    """What a gallery's images are. It is "given" where no face was sought."""

    kind: Literal["scenes", "crops", "pictures", "given"] = "given"
    #: In crops, the column, row and width of a typical face, in widths of the image.
    face: tuple[float, float, float] | None = None

    def __post_init__(self) -> None:
        require_consistent((self.face is not None) == (self.kind == "crops"), "framing")
        require_consistent(not self.face or 0.1 < min(self.face) <= max(self.face) < 10, "framing")

    @property
    def is_scenes(self) -> bool:
        return self.kind == "scenes"

    def steps(self, method: str, people: int) -> Method:
        """A few people cannot teach how faces vary, so their crops too are compared as faces."""
        if method == "auto" and self.is_scenes:
            return ALIGNED_FACES
        if method == "auto" and self.face and people < FEW_PEOPLE:
            return replace(ALIGNED_FACES, features=partial(_features_of_crops, self.face))
        return method_named(method)

    def summary(self) -> dict[str, str]:
        return {"framing": self.kind, "matching": _MEANINGS[self.kind]}


@dataclass(frozen=True, eq=False)
class Sighting:
    #: Aligned and grey, and on the scale of 8 bits if the image was of whole numbers.
    pixels: Array
    box: Box
    evidence: float


def framing_of(data: Dataset, find: Find, method: str, known: Known) -> Framing:
    """The pictures that are searched to tell are added to `known`."""
    if find not in get_args(Find):
        raise MultilinearError(f"`find` must be 'auto', 'face' or 'none', not {find!r}.")
    if find == "face" or (find == "auto" and data.options.get("find")):
        return Framing("scenes")
    if find == "none" or method != "auto" or not data.holds_pictures:
        return Framing()
    for count in SAMPLES:
        with quiet():
            seen = data.some_pictures(partial(_main_face, known), count)
        evidence = np.array([face.evidence if face else 0 for face, _ in seen])
        clear, certain = np.mean(evidence >= CLEAR), np.mean(evidence >= CERTAIN)
        is_large = np.median([min(shape) for _, shape in seen]) >= LARGE
        if len(seen) < count or certain >= 2 * SOME or not (clear if is_large else certain):
            break
    if not (clear >= FEW if is_large else clear >= MOSTLY or certain >= SOME):
        return Framing("pictures")
    found = [(face.frame, shape) for face, shape in seen if face and face.evidence >= CLEAR]
    if np.median([frame.width**2 / prod(shape) for frame, shape in found]) < CROP:
        return Framing("scenes")
    if len({shape for _, shape in seen}) > 1 and not data.options.get("size"):
        return Framing("scenes")
    if certain < SOME:
        return Framing("pictures")
    places = [np.array([f.centre.real, f.centre.imag, f.width]) / shape[1] for f, shape in found]
    # Coarsely, since it outlives anybody who is forgotten.
    return Framing("crops", tuple(np.median(places, axis=0).round(2).tolist()))


def sightings(
    data: Dataset,
    subspace: Array | None = None,
    bystanders: bool = False,
    known: Known | None = None,
) -> list[list[Sighting]]:
    """The faces in each image, largest first, each refined against `subspace` if it is given."""
    if not data.holds_pictures:
        raise MultilinearError(
            "Faces are sought in grey or colour images, not in samples of "
            f"{data.samples.shape[1:]}. Put a single image in a list."
        )

    def in_picture(pixels: Array) -> list[Sighting]:
        picture, found = Picture.in_grey(pixels), []
        for face in (known and known.get(_digest(pixels))) or finder().faces(picture, bystanders):
            frame = face.features
            frame = frame if subspace is None else refine.refined(picture, frame, subspace)
            cut = picture.cut(frame, FACE_SIDE) / (257 if pixels.dtype == np.uint16 else 1)
            found.append(Sighting(cut, face.frame.box(picture.shape), face.evidence))
        return found

    with stage("Finding faces"):
        return data.each_picture(in_picture)


def is_fit_to_enrol(faces: list[Sighting]) -> bool:
    """Whether the first is clearly a face, and clearly the one that the label means."""
    widths = [max(face.box[2:]) for face in faces]
    return bool(faces) and faces[0].evidence >= CLEAR and widths[0] >= DOMINANT * sum(widths[1:2])


def _digest(pixels: Array) -> bytes:
    return hashlib.sha256(repr(pixels.shape).encode() + pixels[::4].tobytes()).digest()


def _main_face(known: Known, pixels: Array) -> tuple[Face | None, tuple[int, ...]]:
    if min(pixels.shape[:2]) < SMALLEST_FACE or not np.isfinite(pixels).all():
        return None, pixels.shape[:2]
    # Profiles are left out, so that having OpenCV does not change the decision.
    picture, digest = Picture.in_grey(pixels), _digest(pixels)
    faces = known.get(digest) or finder().faces(picture, profiles=False)
    for face in faces[:1]:
        if face.evidence >= CLEAR and face.frame.width >= PROMINENT * min(picture.shape):
            known[digest] = faces
        texture, mean = fine_texture(picture.cut(face.features, FACE_SIDE)[None]), variation().mean
        if texture @ mean >= np.interp(face.frame.width, WIDTHS, LIFELIKE) * np.linalg.norm(mean):
            return face, picture.shape
    return None, picture.shape


def _features_of_crops(typical: tuple[float, float, float], crops: Array) -> Array:
    (column, row, width), faces = crops.shape[2] * np.array(typical), []
    for picture in map(Picture, crops):
        (frame,) = finder().aligned(picture, [Frame(complex(column, row), complex(width))])
        faces.append(picture.cut(Face(frame, CLEAR).features, FACE_SIDE))
    return aligned_face_features(np.stack(faces))
