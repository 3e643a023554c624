"""Whole processes, from start-up to exit, beside the scripts that people write today."""

import compileall
import subprocess
import sys
from functools import partial
from pathlib import Path

import multilinear
from benchmarks.case import OURS, Case
from benchmarks.files import folder_of
from benchmarks.worker import least_time

READ = """
import glob, pickle, sys, cv2, numpy as np
from concurrent.futures import ThreadPoolExecutor
paths = sorted(glob.glob(sys.argv[1] + "/*/*")) or [sys.argv[1]]
x = np.stack(list(ThreadPoolExecutor(2).map(lambda path: cv2.imread(path, 0), paths)))
y = np.arange(len(x), dtype=np.int32) // 10
"""
FIT = """
from tensorly.decomposition import partial_tucker
(_, factors), _ = partial_tucker(x.astype("f4"), [20, 20], [1, 2], n_iter_max=2, init="random")
pickle.dump(factors, open("theirs", "wb"))
"""
PCA = """
from sklearn.decomposition import PCA
pickle.dump(PCA(15).fit(x.reshape(len(x), -1).astype("f4")), open("theirs-pca", "wb"))
"""
TRANSFORM = """
rows, columns = pickle.load(open("theirs", "rb"))
cores = rows.T @ x.astype("f4") @ columns
"""
RESTORE = """
import os
os.makedirs("restored", exist_ok=True)
images = np.rint(rows @ cores @ columns.T).clip(0, 255).astype("u1")
write = lambda index, image: cv2.imwrite(f"restored/{index}.png", image)
list(ThreadPoolExecutor(2).map(write, range(len(x)), images))
"""
LBPH = "peer = cv2.face.LBPHFaceRecognizer_create()\n"
ENROLL = LBPH + "peer.train(list(x), y); peer.write('lbph.yml')"
IDENTIFY = LBPH + "peer.read('lbph.yml'); print([peer.predict(image) for image in x])"
EVALUATE = f"""
for fold in range(5):
    test = np.arange(len(x)) % 5 == fold
    {LBPH.strip()}; peer.train(list(x[~test]), y[~test])
    print(np.mean([peer.predict(image)[0] for image in x[test]] == y[test]))
"""
#: What no program in Python can leave out: NumPy's import, and decoding on both cores.
BARE = """
import glob, sys, numpy, simplejpeg
from threading import Thread
paths = glob.glob(sys.argv[1] + "/*/*") or [sys.argv[1]]
decode = lambda some: [simplejpeg.decode_jpeg(open(p, "rb").read(), "GRAY").size for p in some]
Thread(target=decode, args=[paths[1::2]]).start()
decode(paths[::2])
"""


def run(*words):
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)


def case(name, data, ours, theirs=(), *, peer="OpenCV and TensorLy", one=False):
    """The last of each side's steps is timed. With `one`, it gets a single image."""

    def timed_source(x):
        return Path(folder_of(x, ".jpg"), "p00000", "0.jpg") if one else folder_of(x, ".jpg")

    def bare(x):
        return least_time(partial(run, "-c", BARE, timed_source(x)))

    def contender(steps, launch, x):
        # As an installation does, and as the peers' has done.
        compileall.compile_dir(Path(multilinear.__file__).parent, quiet=1)
        for step in steps[:-1]:
            launch(step, folder_of(x, ".jpg"))
        return partial(launch, steps[-1], timed_source(x))

    def command(line, source):
        run("-m", "multilinear", *line.replace("SOURCE", str(source)).split())

    contenders = {OURS: partial(contender, ours, command)}
    if theirs:
        contenders[peer] = partial(
            contender, theirs, lambda code, source: run("-c", READ + code, source)
        )
    return Case(
        f"`{name}` {data}{', one image' * one}", data, contenders, bare=bare if theirs else None
    )


def cases(data):
    fit, enroll = (
        "fit SOURCE -o model --force --grey --ranks 20 20",
        "enroll SOURCE -o gallery --force --grey",
    )
    compress = "compress SOURCE -o archive --force --grey --psnr 35"
    pca = "fit SOURCE -o pca --force --grey --method pca --components 15"
    yield case("fit", data, [fit], [FIT])
    yield case("fit --method pca", data, [pca], [PCA], peer="OpenCV and scikit-learn")
    transform = [fit, "transform model SOURCE -o features.npy --force"]
    yield case(
        "transform",
        data,
        transform,
        [FIT, TRANSFORM + "np.save('f', cores)"],
        peer="OpenCV and NumPy",
    )
    restore = [fit, "reconstruct model SOURCE -o ours --force"]
    yield case("reconstruct", data, restore, [FIT, TRANSFORM + RESTORE], peer="OpenCV and NumPy")
    yield case("enroll", data, [enroll], [ENROLL], peer="OpenCV LBPH")
    yield case(
        "identify",
        data,
        [enroll, "identify gallery SOURCE"],
        [ENROLL, IDENTIFY],
        peer="OpenCV LBPH",
        one=True,
    )
    yield case(
        "evaluate", data, ["evaluate SOURCE --grey --method auto"], [EVALUATE], peer="OpenCV LBPH"
    )
    yield case("compress", data, [compress])
    yield case("decompress", data, [compress, "decompress archive -o unpacked --force"])
    yield case("study", data, ["study SOURCE -o study --force --grey"])
    yield case("explore", data, ["explore SOURCE -o explore --force"])
    yield case("info", data, [fit, "info model"])


def forget_case(data):
    def ours(x):
        run("-m", "multilinear", "enroll", folder_of(x, ".jpg"), "-o", "everyone", "--force")

        def forget():
            Path("fewer").write_bytes(Path("everyone").read_bytes())
            run("-m", "multilinear", "forget", "fewer", "p00000")

        return forget

    return Case(f"`forget` {data}", data, {OURS: ours})


CASES = [
    Case("`--help`", "tiny", {OURS: lambda _: partial(run, "-m", "multilinear", "--help")}),
    Case("`demo`", "tiny", {OURS: lambda _: partial(run, "-m", "multilinear", "demo", "--force")}),
    *(
        found
        for data in ("small-classes", "colour-vga")
        for found in (*cases(data), forget_case(data))
    ),
]
