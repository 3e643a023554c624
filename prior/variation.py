"""Learn how the description of one person's face varies."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from multilinear.faces.finder import Face
from multilinear.recognition.describe import fine_texture
from multilinear.recognition.pipeline import FACE_SIDE
from prior.finder import nudged
from prior.studio import photograph

#: As many directions as fit in 2 MB at a byte a number.
RANK = 300
#: This share of the differences between people counts too, since 40 people are not everybody.
LEAK = 0.2


def learn_variation(heads, finder, backgrounds, rng):
    """The arrays of `multilinear.faces.prior.Variation`, with the directions in 8 bits."""
    rows, people = [], []
    for head in heads:
        views = [(head.picture, head.frame)]
        for reach in (0.1, 0.1, 0.2, 0.3, 0.5, 0.8, 1.3):
            views.append(photograph(head, rng, backgrounds, rng.uniform(-reach, reach), 1.0))
        faces = [
            picture.cut(
                Face(*finder.aligned(picture, [nudged(frame, rng, 0.6)]), 0).features, FACE_SIDE
            )
            for picture, frame in views
        ]
        rows.append(fine_texture(np.stack(faces)))
        people += [head.person] * len(faces)
    rows, people = np.vstack(rows), np.unique(people, return_inverse=True)[1]
    mean = rows.mean(axis=0)
    means = np.stack([rows[people == person].mean(axis=0) for person in range(people.max() + 1)])
    rows -= (means - LEAK * (means - mean))[people]
    _, spreads, directions = randomized_svd(rows, RANK, n_iter=4, random_state=0)
    steps = np.abs(directions).max(axis=1) / 127
    return {
        "mean": mean,
        "directions": np.rint(directions / steps[:, None]).astype(np.int8),
        "steps": steps,
        # More than whitening would remove, since real variation is wider than this studio's.
        "removed": 1 - (spreads[-1] / spreads) ** 1.6,
    }
