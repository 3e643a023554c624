"""Figures. Each draws on the matplotlib axes that it is given, and returns them."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from multilinear.algebra.types import Array


def image_rows(axes: Axes, rows: Mapping[str, Array], white: float = 255) -> Axes:
    """Draw each stack of images as one labelled row, on a common scale from 0 to `white`."""
    stacks = np.stack(list(rows.values())).clip(0, white) / white
    height, width = stacks.shape[2:4]
    gap = max(1, round(max(height, width) / 40))
    padding = [(0, 0), (0, 0), (0, gap), (0, gap)] + [(0, 0)] * (stacks.ndim - 4)
    sheet = np.vstack([np.hstack(row) for row in np.pad(stacks, padding, constant_values=1)])
    axes.imshow(sheet[:-gap, :-gap], cmap="gray", vmin=0, vmax=1)
    axes.set_yticks(np.arange(len(rows)) * (height + gap) + (height - 1) / 2, list(rows))
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.set_frame_on(False)
    return axes
