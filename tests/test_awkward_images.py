"""Images that Pillow, left to itself, reads wrongly or not at all."""

import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps
from sklearn.datasets import load_sample_image

import multilinear as ml


def read(path, **options):
    return ml.load_images(path, **options).to_array()[0]


def tiff(values, **tags):
    """An uncompressed grey TIFF of one row, with more tags by number, as t262=0."""
    fields = {
        256: values.size,
        257: 1,
        258: 8 * values.itemsize,
        262: 1,
        273: 8,
        279: values.nbytes,
    }
    fields |= {int(name[1:]): value for name, value in tags.items()}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, fields[tag]) for tag in sorted(fields))
    start = b"II*\0" + struct.pack("<I", 8 + values.nbytes) + values.tobytes()
    return start + struct.pack("<H", len(fields)) + entries + bytes(4)


@pytest.mark.parametrize(
    ("values", "tags", "expected"),
    [
        (np.array([0, 1000], "u2"), {"t262": 0}, [65535, 64535]),
        (np.array([0, 100], "u1"), {"t262": 0}, [255, 155]),
        (np.array([-128, 5], "i1"), {"t339": 2}, [-128, 5]),
        (np.array([-3000, 5], "i2"), {"t339": 2}, [-3000, 5]),
        (np.array([2**31, 5], "u4"), {}, [2**31, 5]),
    ],
)
def test_tiff_number_formats(tmp_path, values, tags, expected):
    (tmp_path / "a.tif").write_bytes(tiff(values, **tags))
    assert read(tmp_path)[0].tolist() == expected


def test_a_tiff_s_preview_is_no_page(tmp_path):
    picture, preview = Image.new("L", (8, 6), 9), Image.new("L", (4, 3))
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    picture.save(tmp_path / "a.tif", save_all=True, append_images=[preview])
    for path in (tmp_path, tmp_path / "a.tif"):
        assert np.array_equal(ml.load_images(path).to_array(), [picture])


def ink_profile():
    """A CMYK profile under which black ink is black, cyan is mid grey, and the rest are clear."""
    identity = b"".join(struct.pack(">i", 65536 * v) for v in (1, 0, 0, 0, 1, 0, 0, 0, 1))
    ramp, corners = (
        bytes(range(256)),
        bytes(v for c in (255, 128) for k in (c, 0) * 4 for v in (k, 128, 128)),
    )
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + identity + ramp * 4 + corners + ramp * 3
    header = struct.pack(
        ">I4xI4s4s4s12x4s", 144 + len(table), 0x02100000, b"prtr", b"CMYK", b"Lab ", b"acsp"
    )
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
@pytest.mark.parametrize(
    ("profile", "expected"),
    [(None, (0, 255, 255)), (ink_profile(), (119,) * 3)],
    ids=["plain", "profile"],
)
def test_cmyk(tmp_path, suffix, profile, expected):
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / f"a{suffix}", icc_profile=profile)
    np.testing.assert_allclose(read(tmp_path)[0, 0], expected, atol=3)


def test_a_coloured_palette(tmp_path):
    Image.new("RGB", (4, 4), (200, 30, 90)).quantize().save(tmp_path / "a.png")
    assert read(tmp_path)[0, 0].tolist() == [200, 30, 90]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    "options", [{}, {"grey": True}, {"size": (30, 20)}, {"size": (20, 60), "grey": True}]
)
def test_a_phone_s_jpeg_stays_close_to_a_full_decoding(tmp_path, orientation, options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(load_sample_image("china.jpg")[:424]).save(
        tmp_path / "a.JPG", exif=exif, quality=90
    )
    with Image.open(tmp_path / "a.JPG") as stored:
        expected = ImageOps.exif_transpose(stored).convert("L" if "grey" in options else "RGB")
    expected = expected.resize(options.get("size", expected.size), Image.Resampling.LANCZOS)
    assert np.abs(read(tmp_path, **options) - np.asarray(expected, float)).mean() < 0.6


def png_header(width, height):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(bytes(9)))


@pytest.mark.parametrize(
    "content", [png_header(30_000, 20_000), png_header(10**5, 10**5), b"P5 30000 20000 255\n"]
)
def test_past_the_pixel_limit(command, tmp_path, content):
    (tmp_path / "a.png").write_bytes(content)
    assert "limit of 500,000,000 pixels" in command.error("fit", "a.png", "-o", "m")


def test_a_200_megapixel_photograph_is_within_it(tmp_path):
    Image.new("L", (16_320, 12_240), 90).save(tmp_path / "a.jpg")
    assert (read(tmp_path, size=(40, 30)) == 90).all()


def test_a_program_s_own_pillow_settings_neither_apply_nor_change(tmp_path, monkeypatch, rng):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    Image.fromarray(rng.integers(0, 255, (64, 64), np.uint8)).save(path := tmp_path / "a.jpg")
    assert read(path).shape == (64, 64)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ml.UnreadableImageError, match="truncated"):
        read(path)
    assert (ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS) == (True, 10)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_never_opened(tmp_path):
    Image.new("L", (2, 2)).save(tmp_path / "a.png")
    os.mkfifo(tmp_path / "b.png")
    assert ml.load_images(tmp_path).names == ["a.png"]
