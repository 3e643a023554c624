"""Approximate one photograph, grey or colour, by its truncated SVD, and count the bytes.

Usage: python examples/photograph_svd.py [PHOTOGRAPH]
"""

import io
import sys

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

import multilinear as ml

photograph = ml.load_images(sys.argv[1])[0] if sys.argv[1:] else load_sample_image("china.jpg")
white = 65535 if photograph.dtype == "uint16" else 255


def jpeg_bytes(picture):
    pixels = np.rint(picture.clip(0, white) * (255 / white)).astype(np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=75)
    return file.tell()


# A row of a colour image is its pixels' three channels side by side, so one SVD serves all three.
matrix = photograph.reshape(len(photograph), -1)
sizes = f"{photograph.nbytes:,} bytes as pixels, {jpeg_bytes(photograph):,} as JPEG"
pictures = {f"original\n{sizes}": photograph}
for rank in (15, 25, 50):
    svd = ml.truncated_svd(matrix, rank=min(rank, *matrix.shape))
    # Singular vectors are of unit length, so half precision holds them.
    left, right = (factor.astype(np.float16) for factor in svd.factors)
    values = svd.core.diagonal().astype(np.float32)
    picture = (left * values @ right.T).reshape(photograph.shape)
    stored = left.nbytes + values.nbytes + right.nbytes
    sizes = f"{stored:,} bytes as factors, {jpeg_bytes(picture):,} as JPEG"
    pictures[f"rank {rank}: {svd.relative_error:.1%} error\n{sizes}"] = picture
print(*(title.replace("\n", "; ") for title in pictures), sep="\n")

figure, grid = plt.subplots(2, 2, figsize=(10, 7.5), layout="constrained")
for axes, (title, picture) in zip(grid.flat, pictures.items(), strict=True):
    axes.imshow(picture.clip(0, white) / white, cmap="gray", vmin=0, vmax=1)
    axes.set_title(title)
    axes.set_axis_off()
figure.savefig("photograph-svd.png")
print("Wrote photograph-svd.png")
