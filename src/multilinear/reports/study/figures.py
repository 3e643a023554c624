"""A study's figures, each narrow enough to read on a phone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from multilinear import plot
from multilinear.engine.arrays import Array
from multilinear.engine.sources.source import Source
from multilinear.reports.study.measure import Rows, Study
from multilinear.subspaces.csa import CSAModel, fit_csa
from multilinear.subspaces.pca import fit_pca

WIDTH, SHOWN = 4.4, 4
#: A picture on a sheet is drawn at under this many pixels across.
DRAWN_PIXELS = 160


@dataclass(frozen=True, eq=False)
class Drawing:
    section: str
    name: str
    caption: str
    draw: Callable[[Axes], Axes]
    height: float = 3.2

    def figure(self) -> Figure:
        figure = Figure(figsize=(WIDTH, self.height), layout="constrained")
        self.draw(figure.add_subplot())
        return figure


def drawings(study: Study) -> Iterator[Drawing]:
    yield from _charts(study)
    yield from _reconstructions(study)
    yield from _bases(study)


def _curves(rows: Rows, by: str, x: str, y: str) -> dict[str, plot.Curve]:
    names = dict.fromkeys(row[by] for row in rows)
    own = {name: [row for row in rows if row[by] == name] for name in names}
    return {
        str(name): ([row[x] for row in part], [row[y] for row in part])
        for name, part in own.items()
    }


def _charts(study: Study) -> Iterator[Drawing]:
    tables = study.tables
    for prefix, samples in (("", "training"), ("held_out_", "held-out")):
        for key, measure in (("rms_sample_error", "RMS error per sample"), ("psnr", "PSNR (dB)")):
            if prefix + key in tables["errors"][0]:
                curves = _curves(tables["errors"], "method", "compression_ratio", prefix + key)
                draw = partial(plot.error_against_compression, curves=curves, measure=measure)
                yield Drawing(
                    "errors",
                    f"{samples}-{key}".replace("_", "-"),
                    f"{measure}, on {samples} samples.",
                    draw,
                )
    for mode in dict.fromkeys(row["mode"] for row in tables["similarity"]):
        rows = [row for row in tables["similarity"] if row["mode"] == mode]
        histories = {
            f"rank {rank}": np.asarray(values).tolist()
            for rank, (_, values) in _curves(rows, "rank", "sweep", "similarity").items()
        }
        draw = partial(plot.similarity_history, histories=histories)
        yield Drawing("sweeps", f"similarity-{mode}", f"Similarity for the {mode}.", draw)
    yield Drawing(
        "bases",
        "spectra",
        "Each mode's spectrum.",
        partial(plot.spectra, eigenvalues=study.spectra),
    )
    for key, measure in (("seconds", "Time (s)"), ("megabytes", "Memory beyond the input (MB)")):
        curves = _curves(tables["costs"], "rule", "rank", key)
        yield Drawing(
            "costs",
            key,
            f"{measure}, by rank.",
            partial(plot.cost_against_rank, curves=curves, measure=measure),
        )


def _thumbnails(images: Array) -> Array:
    """Averaged down to the size that is drawn. Matplotlib needs far more memory for that."""
    count, height, width, *colours = images.shape
    step = min(height, width // DRAWN_PIXELS)
    if step < 2:
        return images
    whole = images[:, : height - height % step, : width - width % step]
    squares = whole.reshape(count, height // step, step, width // step, step, *colours)
    return np.asarray(squares.mean(axis=(2, 4)))


def _sheet(section: str, name: str, caption: str, rows: dict[str, Array], white: float) -> Drawing:
    rows = {label: _thumbnails(images) for label, images in rows.items()}
    count, height, width = next(iter(rows.values())).shape[:3]
    inches = min(12.0, 0.3 + (WIDTH - 1) * len(rows) * height / (count * width))
    return Drawing(
        section,
        name,
        caption,
        partial(plot.image_rows, rows=rows, white=white),
        max(inches, 0.3 * len(rows) + 0.3),
    )


def _reconstructions(study: Study) -> Iterator[Drawing]:
    source, design, model = study.source, study.design, study.middle
    span = model.quality.full_range or 1.0
    picked = np.unique(np.linspace(0, source.shape[0] - 1, SHOWN).astype(int))
    few = source.subset(picked)
    originals = few.to_array()
    # The peak is the length of the scale, which starts at zero only if the values lie on that.
    black = 0.0 if 0 <= originals.min() <= originals.max() <= span else float(originals.min())

    def restored(fitted: CSAModel, count: int = SHOWN) -> Iterator[Array]:
        for sample in originals[:count]:
            yield fitted.restored(Source(fitted.transform(Source(sample[None])))).to_array()[0]

    def first_views(samples: Iterator[Array] | Array) -> Array:
        return np.stack(
            [(sample[..., 0] if design.grouped else sample) - black for sample in samples]
        )

    shown = first_views(originals)
    by_rank = {f"rank {rung}": first_views(restored(fit.model)) for rung, fit in study.fits.items()}
    yield _sheet(
        "pictures",
        "reconstructions",
        "Originals, and their reconstructions at rising ranks.",
        {"original": shown} | by_rank,
        span,
    )
    residuals = {name: span / 2 + 3 * (shown - images) for name, images in by_rank.items()}
    yield _sheet(
        "pictures",
        "residuals",
        "What each rank loses, amplified three times. Mid-grey is no loss.",
        residuals,
        span,
    )

    rung = list(design.ladder)[-1]
    finest = study.fits[rung].model

    def with_short_mode(mode: int, rank: int) -> CSAModel:
        """The finest fit's rows and columns, and `rank` directions of one other mode."""
        short = [None] * (len(design.sample_shape) - 2)
        if rank == design.sample_shape[mode]:
            return replace(finest, factors=(*finest.factors[:2], *short))
        ranks = [rank if other == mode else None for other in range(len(design.sample_shape))]
        alone = fit_csa(source, ranks=ranks)
        return replace(finest, factors=(*finest.factors[:2], *alone.factors[2:]))

    if design.colour:
        colours = {f"{n} colours": first_views(restored(with_short_mode(2, n))) for n in (3, 2)}
        caption = f"Three colour components against two, at rank {rung}."
        yield _sheet("pictures", "colour", caption, {"original": shown} | colours, span)
    if design.grouped:
        views = design.sample_shape[-1]
        rows = {"original": originals[0]}
        for count in dict.fromkeys((views, -(-views // 2), -(-views // 4))):
            fitted = with_short_mode(2 + design.colour, count)
            rows[f"{count} of {views}"] = next(restored(fitted, 1))
        spread = np.unique(np.linspace(0, views - 1, SHOWN).astype(int))
        rows = {
            name: design.images(sample[None][..., spread]) - black for name, sample in rows.items()
        }
        caption = f"At rank {rung}, a sample's views bleed into each other as their rank falls."
        yield _sheet("pictures", "ghosting", caption, rows, span)


def _bases(study: Study) -> Iterator[Drawing]:
    source, design = study.source, study.design
    images = Source(source.on_host()[..., 0], source.memory) if design.grouped else source
    pca = fit_pca(
        images, n_components=min(2 * SHOWN - 1, images.shape[0], int(np.prod(images.shape[1:])))
    )
    pictures = [pca.mean, *pca.directions.T.reshape(-1, *pca.mean.shape)]
    of_what = " of the first view" * design.grouped
    caption = (
        f"The mean image{of_what}, then the first eigenfaces, each stretched to full contrast."
    )
    yield _sheet("bases", "eigenfaces", caption, _in_rows(pictures), 1)
    down, across = (np.asarray(factor)[:, :SHOWN] for factor in study.middle.factors[:2])
    rows = {
        f"row {i + 1}": _stretched([np.outer(u, v) for v in across.T]) for i, u in enumerate(down.T)
    }
    yield _sheet(
        "bases",
        "basis-images",
        "CSA's basis images: a row direction times a column direction.",
        rows,
        1,
    )


def _stretched(pictures: list[Array]) -> Array:
    return np.stack([(picture - picture.min()) / (np.ptp(picture) or 1) for picture in pictures])


def _in_rows(pictures: list[Array]) -> dict[str, Array]:
    stretched = _stretched(pictures)
    blanks = np.ones((-len(pictures) % SHOWN, *stretched.shape[1:]))
    rows = np.concatenate([stretched, blanks]).reshape(-1, SHOWN, *stretched.shape[1:])
    return dict(zip(("mean, 1 to 3", "4 to 7"), rows, strict=False))
