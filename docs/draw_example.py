"""Draw the README's picture, from generated faces.

Usage: python docs/draw_example.py
"""

from pathlib import Path

from matplotlib.figure import Figure

import multilinear as ml

faces = ml.make_faces(people=24, size=(92, 112), colour=True, expressions=2).images
shown = faces[7::53][:8]
rows = {"original": shown}
for rank in (24, 10):
    csa = ml.CSA((rank, rank, None)).fit(faces)
    name = f"ranks {rank} x {rank}\n{csa.compression_ratio_:.0f} times fewer\nnumbers"
    rows[name] = csa.inverse_transform(csa.transform(shown))
figure = Figure(figsize=(8.4, 3.5), layout="constrained")
ml.plot.image_rows(figure.add_subplot(), rows, 255)
figure.savefig(Path(__file__).with_name("example.png"), dpi=100)
