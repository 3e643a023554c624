"""What a picture's file has beside its pixels."""

from dataclasses import dataclass, replace

from multilinear.engine.arrays import Array
from multilinear.io.images.form import Form


@dataclass(frozen=True, slots=True)
class Extras:
    #: 8-bit opacity; None for an opaque image.
    alpha: Array | None = None
    profile: bytes | None = None
    #: The kinds of thing that the file has, and the decoded image lacks.
    dropped: frozenset[str] = frozenset()

    def in_form(self, native: Form, form: Form) -> "Extras":
        """What remains once an image is brought from its `native` form to `form`."""
        # A profile describes one colour space, and would misdescribe pixels in another.
        space = None if form.bands else ("GRAY", "RGB")[form.colour]
        fits = not self.profile or profile_space(self.profile) == space
        lost = {
            "original size": native.shape[:2] != form.shape[:2],
            "colour": native.colour > form.colour,
            "bit depth": native.depth != form.depth,
            "colour profile": not fits,
        }
        dropped = self.dropped | {kind for kind, is_lost in lost.items() if is_lost}
        return replace(self, profile=self.profile if fits else None, dropped=dropped)


NO_EXTRAS = Extras()


def profile_space(profile: bytes | None) -> str:
    return (profile or b"")[16:20].decode("latin-1").strip()
