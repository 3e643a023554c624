"""Approximate one photograph, grey or colour, by its truncated SVD.

Usage: python examples/photograph_svd.py [PHOTOGRAPH]
"""

import sys

import matplotlib.pyplot as plt
from sklearn.datasets import load_sample_image

import multilinear as ml

photograph = ml.load_images(sys.argv[1])[0] if sys.argv[1:] else load_sample_image("china.jpg")
white = 65535 if photograph.dtype == "uint16" else 255

# A row of a colour image is its pixels' three channels side by side, so one SVD serves all three.
matrix = photograph.reshape(len(photograph), -1)
pictures = {"original": photograph}
for rank in (15, 25, 50):
    svd = ml.truncated_svd(matrix, rank=min(rank, *matrix.shape))
    title = (
        f"rank {rank}: {svd.compression_ratio:.1f}x fewer numbers, {svd.relative_error:.1%} error"
    )
    pictures[title] = svd.to_array().reshape(photograph.shape)
    print(title)

figure, grid = plt.subplots(2, 2, figsize=(10, 7.5), layout="constrained")
for axes, (title, picture) in zip(grid.flat, pictures.items(), strict=True):
    axes.imshow(picture.clip(0, white) / white, cmap="gray", vmin=0, vmax=1)
    axes.set_title(title)
    axes.set_axis_off()
figure.savefig("photograph-svd.png")
print("Wrote photograph-svd.png")
