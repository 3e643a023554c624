"""Reading images and array files, saving and loading models, and archives."""

import io
import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path

import imagecodecs
import numpy as np
import simplejpeg
from PIL import Image

import multilinear as ml
from benchmarks.case import OURS, Case
from benchmarks.subspaces import flat
from benchmarks.worker import least_time


def folder_of(x, suffix):
    """The images as files, ten to a person. They are written once, in the working folder."""
    folder = Path("x".join(map(str, x.shape)) + suffix)
    if not folder.exists():
        for index, image in enumerate(x):
            person = Path(f"{folder}.partial", f"p{index // 10:05}")
            person.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(person / f"{index % 10}{suffix}", quality=90)
        Path(f"{folder}.partial").rename(folder)
    return folder


def opencv_images(folder, grey, size, threads):
    import cv2

    # OpenCV too can decode a JPEG at a fraction of its size.
    flag = cv2.IMREAD_GRAYSCALE if grey else cv2.IMREAD_COLOR_RGB
    flag = cv2.IMREAD_REDUCED_GRAYSCALE_2 if size else flag

    def read(path):
        image = cv2.imread(path, flag)
        return cv2.resize(image, size, interpolation=cv2.INTER_AREA) if size else image

    paths = sorted(map(str, folder.glob("*/*")))
    with ThreadPoolExecutor(threads) as pool:
        return np.stack(list((pool.map if threads > 1 else map)(read, paths)))


def bare_images(suffix, grey, size, x):
    """One core's seconds to read the files and call their decoder, shared among all cores."""
    # As OpenCV is asked to, a JPEG that is to be shrunk is decoded at half its size.
    least = {"min_height": x.shape[1] // 2, "min_width": x.shape[2] // 2} if size else {}
    jpeg = partial(simplejpeg.decode_jpeg, colorspace="GRAY" if grey else "RGB", **least)
    decode = {".jpg": jpeg, ".png": imagecodecs.spng_decode, ".pgm": len}[suffix]
    files = [(str(path), path.stat().st_size) for path in folder_of(x, suffix).glob("*/*")]

    def read_all():
        for path, length in files:
            descriptor = os.open(path, os.O_RDONLY)
            decode(os.read(descriptor, length))
            os.close(descriptor)

    return least_time(read_all) / os.cpu_count()


def images_case(data, suffix, *, grey=True, size=None):
    def ours(x):
        folder = folder_of(x, suffix)
        return lambda: ml.load_images(folder, size, grey).source

    def theirs(threads, x):
        return partial(opencv_images, folder_of(x, suffix), grey, size, threads)

    contenders = {OURS: ours, "OpenCV": partial(theirs, 1), "OpenCV, threads": partial(theirs, 2)}
    form = " to small grey" if size else " to grey" if grey and "colour" in data else ""
    return Case(
        f"load_images {data} {suffix[1:].upper()}{form}",
        data,
        contenders,
        bare=partial(bare_images, suffix, grey, size),
    )


def array_case(data, suffix, save, peer, their_reader, bare=None):
    def contender(reader, x):
        save(path := f"x.{suffix}", x.reshape(len(x), -1))
        return partial(reader(), path)

    contenders = {
        OURS: partial(contender, lambda: lambda path: ml.load_array(path).data),
        peer: partial(contender, their_reader),
    }
    return Case(f"load_array {data} {suffix.upper()}", data, contenders, bare=bare)


def matlab_case(data):
    def save(path, rows):
        import_module("scipy.io").savemat(path, {"fea": rows}, do_compression=True)

    def bare(x):
        """libdeflate on the one stream, which a second core cannot share."""
        packed = zlib.compress(x.reshape(len(x), -1).tobytes("F"))
        return least_time(partial(imagecodecs.deflate_decode, packed, out=x.nbytes))

    return array_case(data, "mat", save, "SciPy", lambda: import_module("scipy.io").loadmat, bare)


def table_case(data):
    def save(path, rows):
        heading = ",".join(f"pixel{index}" for index in range(rows.shape[1]))
        np.savetxt(path, rows, "%d", ",", header=heading, comments="")

    return array_case(data, "csv", save, "pandas", lambda: import_module("pandas").read_csv)


def model_case(data, rank):
    def ours(x):
        pca = ml.PCA(rank).fit(x)
        return lambda: (pca.save("model"), ml.load("model"))

    def theirs(x):
        import joblib
        from sklearn.decomposition import PCA

        pca = PCA(rank).fit(flat(x))
        return lambda: (joblib.dump(pca, "model"), joblib.load("model"))

    return Case(f"save and load, PCA of {data}", data, {OURS: ours, "joblib": theirs})


def archive_cases(data, decibels):
    """Beside AVIF, the format that comes nearest in size, at the quality that matches."""

    def to_avif(x, quality):
        def encode(pixels):
            Image.fromarray(pixels).save(
                file := io.BytesIO(), "AVIF", quality=quality, max_threads=1
            )
            return file.getvalue()

        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(encode, x))

    def from_avif(files):
        with ThreadPoolExecutor(2) as pool:
            return np.stack(
                list(pool.map(lambda file: Image.open(io.BytesIO(file)).convert("L"), files))
            )

    def quality_for(x):
        few = x[:: len(x) // 10]
        allowed = 255**2 / 10 ** (decibels / 10)
        return next(
            q
            for q in range(10, 100, 3)
            if np.mean((from_avif(to_avif(few, q)) - few.astype(float)) ** 2) <= allowed
        )

    def our_archive(x):
        ml.compress(x, "archive", decibels)
        return partial(ml.decompress, "archive")

    forward = {
        OURS: lambda x: partial(ml.compress, x, "archive", decibels),
        "AVIF": lambda x: partial(to_avif, x, quality_for(x)),
    }
    back = {OURS: our_archive, "AVIF": lambda x: partial(from_avif, to_avif(x, quality_for(x)))}
    return [Case(f"compress {data}", data, forward), Case(f"decompress {data}", data, back)]


CASES = [
    images_case("tiny", ".png"),
    images_case("tall", ".png"),
    images_case("wide", ".pgm"),
    images_case("colour-vga", ".jpg", grey=False),
    images_case("colour-vga", ".jpg"),
    images_case("colour-vga", ".jpg", size=(80, 60)),
    matlab_case("small"),
    matlab_case("wide"),
    table_case("digits"),
    model_case("small", 20),
    model_case("wide", 100),
    *archive_cases("small", 35),
    *archive_cases("wide-classes", 40),
    Case(
        "make_faces 90",
        "small",
        {OURS: lambda _: partial(ml.make_faces, 10)},
        floor=lambda _, faces: (0, faces.images.nbytes),
    ),
]
