"""The speed of recognition and of Gabor filtering, beside OpenCV."""

import os
from pathlib import Path

import numpy as np

from benchmarks.case import Case

ORL_LABELS, ORL_TRAIN = np.arange(400) // 10, np.arange(400) % 10 < 5


def orl_training_images():
    from multilinear import load_images

    return load_images(Path(os.environ["MULTILINEAR_DATA"], "orl")).to_array()[ORL_TRAIN]


def our_identify():
    from multilinear import Recognizer

    recognizer = Recognizer().fit(orl_training_images(), ORL_LABELS[ORL_TRAIN])
    return lambda x: [match.candidates[0]["label"] for match in recognizer.identify(x[~ORL_TRAIN])]


def lbph_identify():
    import cv2

    peer = cv2.face.LBPHFaceRecognizer_create()
    peer.train(list(orl_training_images()), ORL_LABELS[ORL_TRAIN].astype(np.int32))
    return lambda x: [peer.predict(image)[0] for image in x[~ORL_TRAIN]]


def identify_error(_, guesses):
    return float(np.mean(guesses != ORL_LABELS[~ORL_TRAIN])), 0


def our_enroll():
    from multilinear import Recognizer

    return lambda x: Recognizer().fit(x, np.arange(len(x)) // 5)


def enroll_error(x, recognizer):
    return 1 - recognizer.score(x[::7], (np.arange(len(x)) // 5)[::7]), 0


def our_gabor():
    from multilinear import GaborTensor

    return lambda x: GaborTensor().fit_transform(x[:100])


def opencv_gabor():
    import cv2

    kernels = [
        [
            cv2.getGaborKernel(
                (2 * int(2 * wave) + 1,) * 2, wave / 2, angle, wave, 1, phase, cv2.CV_32F
            )
            for phase in (0, np.pi / 2)
        ]
        for wave in 4 * 2 ** (np.arange(5) / 2)
        for angle in np.pi * np.arange(8) / 8
    ]

    def magnitudes(image):
        return [cv2.magnitude(*(cv2.filter2D(image, -1, k) for k in pair)) for pair in kernels]

    return lambda x: np.array([magnitudes(image) for image in x[:100].astype(np.float32)])


def result_size(_, result):
    return 0.0, result.size


CASES = [
    Case(
        "identify 200 orl",
        "orl",
        {"multilinear": our_identify, "OpenCV LBPH": lbph_identify},
        identify_error,
        2,
    ),
    Case(
        "gabor 100 orl", "orl", {"multilinear": our_gabor, "OpenCV": opencv_gabor}, result_size, 2
    ),
    Case("enroll 1000 people", "crowd", {"multilinear": our_enroll}, enroll_error, 0),
]
