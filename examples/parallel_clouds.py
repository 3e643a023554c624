"""Where PCA fails: two long, parallel clouds, which only the second component separates.

Usage: python examples/parallel_clouds.py
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline

import multilinear as ml

rng, labels = np.random.default_rng(0), np.arange(800) % 2
along, across = rng.normal(0, 3, 800), rng.normal(2.0 * labels - 1, 0.3)
points = np.c_[along, across] @ np.array([[0.8, 0.6], [-0.6, 0.8]])
train, test = slice(400), slice(400, None)

figure, grid = plt.subplot_mosaic("AB;AC;AD", figsize=(9, 4.5), layout="constrained")
for label, colour, marker in ((0, "#0072B2", "o"), (1, "#D55E00", "^")):
    grid["A"].scatter(*points[test][labels[test] == label].T, s=9, c=colour, marker=marker)
pca = ml.PCA(2).fit(points[train])
for number, direction in enumerate(pca.components_, 1):
    arrow = {"arrowprops": {"arrowstyle": "<-", "shrinkB": 0}, "ha": "center", "va": "center"}
    grid["A"].annotate(
        f"component {number}", pca.mean_, pca.mean_ + 12 / number * direction, **arrow
    )
grid["A"].set(
    aspect="equal", xlim=(-9, 13), ylim=(-9, 9), title="Two classes, and PCA's directions"
)

reducers = {
    "PCA's first component": ml.PCA(1),
    "The component that the labels select": make_pipeline(ml.PCA(2), ml.SelectComponents(1)),
    "LDA's discriminant": ml.LDA(1),
}
for place, (name, reducer) in zip("BCD", reducers.items(), strict=True):
    values = reducer.fit(points[train], labels[train]).transform(points)
    accuracy = NearestCentroid().fit(values[train], labels[train]).score(values[test], labels[test])
    print(title := f"{name}: {accuracy:.0%} right")
    edges = np.histogram_bin_edges(values, 40)
    for label, colour in enumerate(("#0072B2", "#D55E00")):
        grid[place].hist(values[test][labels[test] == label], edges, color=colour, alpha=0.6)
    grid[place].set(title=title, yticks=[])
figure.savefig("parallel-clouds.png")
print("Wrote parallel-clouds.png")
