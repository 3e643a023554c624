"""Find faces: a cascade proposes, regression aligns, and each aligned face is checked again.

The alignment is supervised descent. Each step is a learnt linear map from the edges under a frame
to the move that would bring the frame onto the face.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.faces.edges import edges_under
from multilinear.faces.picture import Frame, Picture
from multilinear.faces.proposals import (
    SIZES_AN_OCTAVE,
    Proposal,
    frontal_proposals,
    profile_proposals,
    support_in_place,
)
from multilinear.faces.tally import searched

#: A narrower face, in pixels, has too little detail to tell people apart.
SMALLEST_FACE = 36
#: Faces are sought down to this share of the picture's longer side, which bounds the time.
SMALLEST_SHARE = 1 / 50
#: Beside the largest face, one that is under this share of its width is a passer-by.
BYSTANDER = 0.4
#: The first search covers portraits: from a tight crop down to a fifth of the shorter side.
PORTRAIT_SIZES = 12
#: The evidence for a face is typically 7. Something else in a photograph often has the first of
#: these, seldom the second, and hardly ever the third. The fourth ends the search for a better fit.
FAINT, LIKELY, CLEAR, CERTAIN = 1.0, 3.4, 4.0, 5.2
#: Once a face is found, a second needs this much support to be worth aligning.
SECOND_SUPPORT = 1.5
LEAST_PROFILE_LIKENESS = 2.0
#: A fringe or a shadow can pull a proposal beyond the reach of the descent, which then starts again
#: after each of these shifts and zooms.
RESTARTS = [(0.16j, 0), (-0.12j, 0), (0.12, 0), (-0.12, 0), (0.06j, 0.22), (0.06j, -0.22)]


@dataclass(frozen=True)
class Face:
    frame: Frame
    evidence: float

    @property
    def features(self) -> Frame:
        """From the brows to the lips, which leaves out the hair, the ears and the background."""
        return self.frame.moved(0.04j, np.log(0.78))


@dataclass(frozen=True)
class Finder:
    #: (steps, features, 4).
    descent: Array
    #: (features, poses). They give standard deviations above the mean of clutter.
    templates: Array

    def faces(
        self, picture: Picture, bystanders: bool = False, profiles: bool = True
    ) -> list[Face]:
        """The clear faces, largest first. Failing those, the likeliest thing, however faint."""
        searched.pictures += 1
        smallest = max(SMALLEST_FACE, SMALLEST_SHARE * max(picture.shape))
        widths = 1.3 * min(picture.shape) * 2 ** (-np.arange(64) / SIZES_AN_OCTAVE)
        # The cascade's windows are a little wider or narrower than the faces in them.
        widths = widths[widths >= 0.9 * smallest]
        found: list[Face] = []
        for sizes in np.split(widths, range(PORTRAIT_SIZES, len(widths), SIZES_AN_OCTAVE)):
            largest = max((face.frame.width for face in _clear(found)), default=0)
            if not len(sizes) or (sizes[0] < BYSTANDER * largest and not bystanders):
                break
            found += self._confirmed(picture, frontal_proposals(picture, sizes), bystanders)
            is_first = sizes[0] == widths[0]
            if bystanders or not _clear(found, CERTAIN if is_first else CLEAR):
                proposals = frontal_proposals(picture, sizes, unshaded=True)
                found += self._confirmed(picture, proposals, bystanders, is_first)
            if profiles and is_first and (bystanders or not _clear(found)):
                found += self._profiles(picture, sizes[-1])
        distinct: list[Face] = []
        for face in sorted(found, key=lambda face: -face.evidence):
            if not any(face.frame.overlaps(other.frame) for other in distinct):
                distinct.append(face)
        faces = sorted(_clear(distinct), key=lambda face: -face.frame.width) or distinct[:1]
        return [f for f in faces if bystanders or f.frame.width >= BYSTANDER * faces[0].frame.width]

    def aligned(self, picture: Picture, frames: Sequence[Frame]) -> list[Frame]:
        for step in self.descent:
            moves = (edges_under(picture, frames) @ step).astype(float).view(complex)
            frames = [frame.moved(*move) for frame, move in zip(frames, moves, strict=True)]
        return list(frames)

    def likeness(self, picture: Picture, frames: Sequence[Frame]) -> Array:
        """How well each frame fits a face, in the pose that fits best."""
        return np.asarray((edges_under(picture, frames) @ self.templates).max(axis=1))

    def _confirmed(
        self, picture: Picture, proposals: list[Proposal], crowd: bool, persevere: bool = False
    ) -> list[Face]:
        """The faces among the proposals. In a portrait the first usually settles the matter."""
        found, rest = self._weighed(picture, proposals[:1]), proposals[1:]
        if _clear(found, CERTAIN):
            least = 0 if crowd else SECOND_SUPPORT
            rest = [p for p in rest if p.support >= least and not p.frame.overlaps(found[0].frame)]
        for start in range(0, len(rest), 32):
            found += self._weighed(picture, rest[start : start + 32])
        if persevere and not _clear(found, CERTAIN):
            found += self._weighed(picture, [p.moved(*m) for p in proposals[:3] for m in RESTARTS])
        return found

    def _weighed(self, picture: Picture, proposals: list[Proposal]) -> list[Face]:
        if not proposals:
            return []
        frames = self.aligned(picture, [proposal.frame for proposal in proposals])
        support, widths = np.array(
            [(p.support, f.width) for p, f in zip(proposals, frames, strict=True)]
        ).T
        # A picture has many more small places than large ones at which to err.
        shares = np.minimum(widths**2 / prod(picture.shape), 0.3)
        evidence = self.likeness(picture, frames) + 0.5 * np.log(support) + 0.3 * np.log(shares)
        # Where the picture's edge was repeated to fill a frame, some of the likeness is invented.
        evidence -= [prod(f.box(picture.shape)[2:]) < 0.9 * f.width**2 for f in frames]
        # The last term takes the longest, and is seldom over 2.
        hopeful = np.flatnonzero((evidence + 2 >= FAINT) & (widths >= 0.9 * SMALLEST_FACE))
        if len(hopeful):
            evidence[hopeful] += 0.5 * np.log(
                support_in_place(picture, [frames[i] for i in hopeful])
            )
        return [Face(frames[i], float(evidence[i])) for i in hopeful if evidence[i] >= FAINT]

    def _profiles(self, picture: Picture, smallest: float) -> list[Face]:
        if not (frames := profile_proposals(picture, smallest)):
            return []
        frames = self.aligned(picture, frames)
        likely = self.likeness(picture, frames) >= LEAST_PROFILE_LIKENESS
        return [
            Face(frame, CLEAR) for frame, is_face in zip(frames, likely, strict=True) if is_face
        ]


def _clear(faces: list[Face], least: float = CLEAR) -> list[Face]:
    return [face for face in faces if face.evidence >= least]
