"""The speed of recognition and of Gabor filtering, beside OpenCV and scikit-learn."""

from functools import partial

import numpy as np

import multilinear as ml
from benchmarks.case import OURS, Case
from benchmarks.subspaces import flat, labels


def halves(x):
    """Each class's first half to train on, and its second to test on."""
    train = np.arange(len(x)) % 10 < 5
    return x[train], labels(x)[train], x[~train], labels(x)[~train]


def share_wrong(x, guesses):
    return float(np.mean(guesses != halves(x)[3][: len(guesses)])), 0


def lbph(images, people):
    import cv2

    peer = cv2.face.LBPHFaceRecognizer_create()
    peer.train(list(images), people.astype(np.int32))
    return peer


def identify_case(data, count=None):
    def ours(x):
        images, people, probes, _ = halves(x)
        identify = ml.Recognizer().fit(images, people).identify
        return lambda: [match.candidates[0]["label"] for match in identify(probes[:count])]

    def theirs(x):
        images, people, probes, _ = halves(x)
        peer = lbph(images, people)
        return lambda: [peer.predict(image)[0] for image in probes[:count]]

    name = f"Recognizer.identify {data}{', one image' if count else ''}"
    return Case(name, data, {OURS: ours, "OpenCV LBPH": theirs}, share_wrong)


def portrait_case():
    """Thirty portraits, one call each, with the finding of their faces."""

    def ours(x):
        identify = ml.Recognizer().fit(*halves(x)[:2]).identify
        return lambda: [identify(image[None]) for image in halves(x)[2][::2][:30]]

    def theirs(x):
        from benchmarks.network import embedding, nearest

        images, people, probes, _ = halves(x)
        known = np.stack([embedding(image) for image in images])
        return lambda: [
            nearest(known, people, embedding(image)[None]) for image in probes[::2][:30]
        ]

    return Case(
        "Recognizer.identify 30 of yale-vga", "yale-vga", {OURS: ours, "dlib": theirs}, target=3
    )


def enrolling_cases(data):
    """LBPH has no threshold to calibrate, and nothing to refit when a person is added."""

    def added(x):
        recognizer = ml.Recognizer().fit(x[10:], labels(x)[10:])
        return lambda: recognizer.enroll(x[:10], labels(x)[:10]).forget(0)

    fit = {
        OURS: lambda x: partial(ml.Recognizer().fit, x, labels(x)),
        "OpenCV LBPH": lambda x: partial(lbph, x, labels(x)),
    }
    yield Case(f"Recognizer.fit {data}", data, fit)
    yield Case(f"Recognizer.enroll, then forget {data}", data, {OURS: added})


def classifier_case(name, data, peer):
    """Fit on one half, and predict the other."""

    def contender(make, prepare, x):
        images, classes, probes, _ = halves(x)
        return lambda: make().fit(prepare(images), classes).predict(prepare(probes))

    def svc():
        from sklearn.svm import SVC

        return SVC()

    def gram_floor(x, _):
        return 2 * x.size * min(len(x) // 2, x[0].size), x.nbytes

    contenders = {OURS: partial(contender, lambda: getattr(ml, name)(), np.asarray)}
    if peer:
        contenders[peer] = partial(contender, svc, flat)
    return Case(f"{name}.fit, then predict {data}", data, contenders, share_wrong, floor=gram_floor)


def gabor_case(data, count):
    def theirs(x):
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

        return lambda: np.array([magnitudes(image) for image in x[:count].astype(np.float32)])

    contenders = {
        OURS: lambda x: partial(ml.GaborTensor().fit_transform, x[:count]),
        "OpenCV": theirs,
    }
    return Case(f"GaborTensor.transform {count} of {data}", data, contenders)


CASES = [
    identify_case("orl"),
    identify_case("orl", count=1),
    identify_case("wide-classes"),
    portrait_case(),
    *enrolling_cases("small-classes"),
    *enrolling_cases("wide-classes"),
    Case(
        "Recognizer.fit crowd",
        "crowd",
        {OURS: lambda x: partial(ml.Recognizer().fit, x, np.arange(len(x)) // 5)},
    ),
    classifier_case("TensorFaces", "small-classes", None),
    classifier_case("TensorFaces", "wide-classes", None),
    classifier_case("SubspaceClassifier", "small-classes", "scikit-learn SVC"),
    classifier_case("SubspaceClassifier", "digits", "scikit-learn SVC"),
    gabor_case("small", 20),
    gabor_case("orl", 100),
    gabor_case("fei-280", 4),
]
