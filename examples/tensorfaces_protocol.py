"""A small TensorFaces experiment on the ORL faces, at fixed and calibrated tolerances.

Five people are enrolled with three images each, at 64x64. The probes are their other 35 images
and 50 images of five strangers.

Usage: python examples/tensorfaces_protocol.py ORL_FOLDER
"""

import sys

import numpy as np

import multilinear as ml

images = ml.load_images(sys.argv[1], size=(64, 64))[:100]
x, y = images.to_array(), images.labels
known = np.arange(100) < 50
enrolled = known & (np.arange(100) % 10 < 3)

print("| Method | Threshold | Named rightly, of 35 | Named wrongly | Strangers accepted, of 50 |")
print("| --- | --- | --- | --- | --- |")
for name, model in {
    "TensorFaces, fixed": ml.TensorFaces(tolerance=0.475),
    "TensorFaces, fixed and stricter": ml.TensorFaces(tolerance=0.35),
    "TensorFaces, calibrated": ml.Recognizer("tensorfaces"),
    # The prior for small galleries was learnt from these very people, so it must stay out.
    "auto, calibrated": ml.Recognizer(find="none"),
}.items():
    model.fit(x[enrolled], y[enrolled])
    said = np.array([match.label or "" for match in model.identify(x)])
    threshold = model.tolerance if isinstance(model, ml.TensorFaces) else abs(model.threshold_)
    right = np.sum((said == y)[known & ~enrolled])
    wrong = np.sum(((said != y) & (said != ""))[known & ~enrolled])
    print(f"| {name} | {threshold:.3f} | {right} | {wrong} | {np.sum(said[~known] != '')} |")
