"""Learn to align a face, and to tell it from clutter."""

import numpy as np
from scipy.ndimage import gaussian_filter

from multilinear import make_faces
from multilinear.faces import refine
from multilinear.faces.edges import CELLS, DIRECTIONS, edges_under
from multilinear.faces.finder import Finder
from multilinear.faces.picture import Picture
from multilinear.faces.proposals import frontal_proposals
from prior.studio import PIXELS, SPAN, Head, X, Y, clutter, photograph

#: How far the cascade's frames are off: two shifts, the log of a zoom, and a turn in radians.
SPREAD = np.array([0.06, 0.06, 0.11, 0.17])


def nudged(frame, rng, share=1.0):
    return frame.moved(*(share * SPREAD * rng.normal(size=4)).view(complex))


def move_between(frame, target):
    shift = (target.centre - frame.centre) / frame.side
    return np.array([shift, np.log(target.side / frame.side)]).view(float)


def learn_descent(examples, rng, shares, copies):
    """One ridge regression a step. Each starts nearer to the true frames than the last."""
    steps = []
    for share in shares:
        rows, moves = [], []
        for picture, truth in examples:
            starts = [nudged(truth, rng, share) for _ in range(copies)]
            rows.append(edges_under(picture, starts))
            moves += [move_between(start, truth) for start in starts]
        rows = np.vstack(rows).astype(float)
        ridge = 1e-3 * share * len(rows) * np.eye(rows.shape[1])
        steps.append(np.linalg.solve(rows.T @ rows + ridge, rows.T @ np.array(moves)))
    return np.array(steps, np.float32)


def framed_heads(images, people, rng):
    """Every image with the frame of its face. No landmark is given, so they align each other."""
    pictures, widths = list(map(Picture, images)), 100 * 2 ** (-np.arange(4) / 4)
    frames = [frontal_proposals(picture, widths)[0].frame for picture in pictures]
    heads = list(map(Head, pictures, frames, people))
    # A regression cannot learn the cascade's mistakes on one half of the people from the other.
    for half in (0, 1):
        others = [h for head in heads if head.person % 2 != half for h in (head, head.mirrored())]
        descent = learn_descent([(h.picture, h.frame) for h in others], rng, [0.7], 6)
        aligner = Finder(descent.repeat(3, axis=0), None)
        for row in np.flatnonzero(people % 2 == half):
            frames[row] = aligner.aligned(pictures[row], [frames[row]])[0]
    frames = [frame.moved(0.05j, np.log(0.8)) for frame in frames]
    for groups in (0 * people, people, people):
        cuts = np.stack([p.cut(f, refine.SIDE) for p, f in zip(pictures, frames, strict=True)])
        means = {group: refine.subspace_of(cuts[groups == group], 1) for group in set(groups)}
        frames = list(map(refine.refined, pictures, frames, map(means.get, groups)))
    frames = [frame.moved(0, -np.log(0.8)).moved(-0.05j, 0) for frame in frames]
    return list(map(Head, pictures, frames, people))


def _faceless(picture, frame, rng):
    """The same head with its features smoothed away."""
    pixels, centre = picture.in_bytes(1), SPAN * (frame.centre.real / PIXELS - 0.5)
    wide, high, power = rng.uniform(0.3, 0.5), rng.uniform(0.35, 0.55), rng.choice([2, 8])
    covered = np.abs((X - centre) / wide) ** power + np.abs((Y - 0.05) / high) ** power < 1
    paint = gaussian_filter(pixels, 12) if rng.random() < 0.5 else rng.integers(256)
    return Picture(np.where(covered, paint, pixels).astype(np.uint8))


def _not_faces(aligner, examples, rng):
    """The edges of what the cascade takes for faces: clutter, parts of faces, and bare heads."""
    rows = []
    for picture, truth in examples[::2]:
        part = truth.moved(complex(*rng.normal(0, 0.3, 2)), np.log(rng.uniform(0.25, 0.5)))
        rows.append(edges_under(picture, aligner.aligned(picture, [part])))
    for picture, truth in examples[len(examples) // 8 :: 3]:
        blank = _faceless(picture, truth, rng)
        rows.append(edges_under(blank, aligner.aligned(blank, [nudged(truth, rng)])))
    # The cascade takes a drawn eye or ear for a face, as it does a real one.
    for image in make_faces(12, poses=range(-60, 61, 30), size=(240, 320), seed=7).images:
        picture = Picture(image)
        if proposals := frontal_proposals(picture, 48 * 2 ** (np.arange(5) / 4))[:20]:
            rows.append(
                edges_under(picture, aligner.aligned(picture, [p.frame for p in proposals]))
            )
    for _ in range(800):
        picture = Picture(clutter(rng, 256).astype(np.uint8))
        if proposals := frontal_proposals(picture, 36 * 2 ** (np.arange(9) / 4))[:20]:
            rows.append(
                edges_under(picture, aligner.aligned(picture, [p.frame for p in proposals]))
            )
    return np.vstack(rows)


def _template(faces, others):
    """The faces' mean, whitened by the others' covariance, without the head's outline."""
    inner = np.zeros((DIRECTIONS, CELLS, CELLS), bool)
    inner[:, 1:, 1:-1] = True
    used, template = np.flatnonzero(inner), np.zeros(inner.size + 1)
    covariance = np.cov(others[:, used].T)
    ridge = 0.1 * np.trace(covariance) / len(used) * np.eye(len(used))
    template[used] = np.linalg.solve(covariance + ridge, (faces.mean(0) - others.mean(0))[used])
    scores = others @ template
    template[-1] = -scores.mean()
    return template / scores.std()


def learn_finder(heads, backgrounds, rng):
    def photographs(yaw, reach):
        yaws = yaw + rng.uniform(-reach, reach, len(heads))
        return [
            photograph(h, rng, backgrounds, y, 1.0, True) for h, y in zip(heads, yaws, strict=True)
        ]

    poses = [photographs(yaw, 0.25) for yaw in (0, 0.6, -0.6, 1.15, -1.15)]
    examples = [(head.picture, head.frame) for head in heads] + sum(poses, photographs(0, 0.2))
    examples += photographs(0, 0.4) + photographs(0, 0.6)
    aligner = Finder(learn_descent(examples, rng, [1.3, 0.8, 0.5, 0.3], 3), None)
    others, templates = _not_faces(aligner, examples, rng), []
    for pose in poses:
        faces = [
            edges_under(p, [*aligner.aligned(p, [nudged(f, rng, 0.6)]), nudged(f, rng, 0.3)])
            for p, f in pose
        ]
        templates.append(_template(np.vstack(faces), others))
    return Finder(aligner.descent, np.array(templates, np.float32).T)
