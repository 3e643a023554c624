"""dlib's face network of 2017, as a peer. It is used by the benchmarks only."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import dlib
import numpy as np


@cache
def models():
    # Importing that package needs pkg_resources, which setuptools no longer has.
    folder = Path(find_spec("face_recognition_models").origin).with_name("models")
    return (
        dlib.get_frontal_face_detector(),
        dlib.shape_predictor(str(folder / "shape_predictor_5_face_landmarks.dat")),
        dlib.face_recognition_model_v1(str(folder / "dlib_face_recognition_resnet_model_v1.dat")),
    )


def embedding(image):
    """128 numbers. Small images are enlarged, and where no face is found the frame is taken."""
    detect, landmarks, network = models()
    found = detect(image, int(min(image.shape) < 160) + int(min(image.shape) < 80))
    box = max(found, key=dlib.rectangle.area, default=dlib.rectangle(0, 0, *image.shape[::-1]))
    colour = np.dstack([image] * 3)
    return np.array(network.compute_face_descriptor(colour, landmarks(colour, box)))


def nearest(enrolled, labels, probes):
    """The label of each probe's nearest embedding, and minus its distance."""
    distances = np.linalg.norm(probes[:, None] - enrolled, axis=2)
    return labels[distances.argmin(axis=1)], -distances.min(axis=1)
