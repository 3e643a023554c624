"""The codecs that ours is compared with. As a command, it imports no more than the peer needs.

Usage: python -m benchmarks.codec_peers encode|decode PEER SETTING SOURCE OUTPUT
"""

import io
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

OPTIONS = {"JPEG": {"optimize": True}, "WEBP": {"method": 6}, "AVIF": {"max_threads": 1}}


def encode(name, x, setting, *, full_colour=True, in_decibels=False):
    """A list of files: one for each image at a quality, or SZ3's one at a bound or a PSNR."""
    if name == "SZ3":
        from pysz import sz, szConfig, szErrorBoundMode

        config = szConfig()
        config.errorBoundMode = szErrorBoundMode.PSNR if in_decibels else szErrorBoundMode.ABS
        config.psnrErrorBound = config.absErrorBound = setting
        return [sz.compress(np.ascontiguousarray(x, np.float32), config)[0]]
    from PIL import Image

    options = OPTIONS[name] | ({"subsampling": "4:4:4"} if full_colour and name != "WEBP" else {})

    def encoded(pixels):
        Image.fromarray(pixels).save(file := io.BytesIO(), name, quality=int(setting), **options)
        return file.getvalue()

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(encoded, x.reshape(-1, *x.shape[-2 - (x.shape[-1] == 3) :])))


def decode(name, files, shape):
    if name == "SZ3":
        from pysz import sz

        return sz.decompress(files[0], np.float32, shape)[0]
    from PIL import Image

    mode = "RGB" if shape[-1] == 3 else "L"
    out = np.empty(shape, np.uint8).reshape(len(files), *shape[-2 - (mode == "RGB") :])

    def fill(index):
        image = Image.open(io.BytesIO(files[index]))
        out[index] = image if image.mode == mode else image.convert(mode)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fill, range(len(files))))
    return out.reshape(shape)


if __name__ == "__main__":
    action, name, setting, source, output = sys.argv[1:]
    if action == "encode":
        x = np.load(source)
        Path(output).write_bytes(pickle.dumps((encode(name, x, float(setting)), x.shape)))
    else:
        np.save(output, decode(name, *pickle.loads(Path(source).read_bytes())))
