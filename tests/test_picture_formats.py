"""TIFFs of every kind, deep and multi-band pictures, and files that are valid but not read."""

import io
import struct
import sys
from pathlib import Path

import av
import imagecodecs
import numpy as np
import pytest
import tiff_matrix
import tifffile
from PIL import Image, ImageCms, ImageOps
from sklearn.datasets import load_sample_image

import multilinear as ml

pytestmark = pytest.mark.usefixtures("command")

RNG = np.random.default_rng(0)
DEEP = RNG.integers(0, 65536, (12, 18, 3), np.uint16)
STACK = RNG.integers(0, 65536, (6, 10, 14), np.uint16)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def read(path, **options):
    return ml.load_images(path, **options).to_array()


def save_bands(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, pixels, photometric="minisblack", planarconfig="contig", **options)


class TestTiff:
    def test_a_share_of_the_matrix(self, tmp_path):
        seeds = np.random.default_rng(1).choice(len(tiff_matrix.COMBINATIONS), 150, replace=False)
        found = {outcome for _, outcome in tiff_matrix.outcomes(tmp_path, seeds)}
        assert found == {"right", "refused as complex", "refused as 64-bit"}

    @pytest.mark.parametrize(
        "options",
        [
            {"truncate": True},
            {"truncate": True, "imagej": True, "byteorder": ">"},
            {"volumetric": True, "tile": (2, 16, 16), "compression": "zlib"},
            {"bigtiff": True, "compression": "lzw"},
            {"ome": True},
        ],
        ids=str,
    )
    def test_stacks_and_volumes(self, options):
        tifffile.imwrite("a.tif", STACK, **options)
        assert np.array_equal(read("a.tif"), STACK)
        assert np.array_equal(ml.load_images("a.tif")[[4, 1]].to_array(), STACK[[4, 1]])
        assert np.array_equal(ml.load_array("a.tif").data, STACK)
        with pytest.raises(ml.UnreadableImageError, match="several pages"):
            read(".")
        content = Path("a.tif").read_bytes()
        Path("a.tif").write_bytes(content[: len(content) // 2])
        for reader in (read, lambda path: ml.load_array(path).data):
            with pytest.raises(ml.MultilinearError, match=r"truncated|damaged"):
                reader("a.tif")

    @pytest.mark.parametrize("kind", ["imagej", "ome"])
    def test_a_hyperstack(self, command, kind):
        stack = STACK.reshape(3, 2, 10, 14)
        tifffile.imwrite("a.tif", stack, metadata={"axes": "TCYX"}, **{kind: True})
        assert np.array_equal(ml.load_array("a.tif").data, stack)
        report = command.json("fit", "a.tif", "-o", "m")
        assert (report["n_samples"], "3 T x 2 C" in report["layout"]) == (6, True)
        report = command.json("fit", "a.tif", "-o", "n", "--sample-axis", 0)
        assert (report["sample_shape"], report["layout"]) == ([2, 10, 14], "axes TCYX")

    @pytest.mark.parametrize("shape", [[6, 10, 14], [20, 20]])
    def test_a_description_that_was_copied_from_another_file(self, shape):
        Image.fromarray(STACK[0]).save("a.tif", description=f'{{"shape": {shape}}}')
        assert np.array_equal(read("a.tif"), STACK[:1])
        assert np.array_equal(ml.load_array("a.tif").data, STACK[0])

    def test_a_compressed_stack_beyond_the_budget(self, rng):
        stack = rng.integers(0, 9, (8, 200, 200), np.uint8)
        tifffile.imwrite("a.tif", stack, compression="zlib")
        data = ml.load_array("a.tif", memory="1MB").data
        assert isinstance(data, np.memmap)
        assert np.array_equal(data, stack)

    @pytest.mark.parametrize(
        ("mode", "compression"),
        [
            *[(mode, "tiff_lzw") for mode in ("1", "P", "LA", "RGBA", "CMYK", "LAB", "YCbCr")],
            ("1", "group4"),
            ("RGB", "jpeg"),
            ("YCbCr", "jpeg"),
        ],
    )
    def test_as_libtiff_shows_it(self, mode, compression):
        photograph = Image.fromarray(load_sample_image("china.jpg")[100:132, 100:148])
        image = photograph.convert(mode)
        if mode in ("LA", "RGBA"):
            image.putalpha(photograph.getchannel(0))
        image.save("a.tif", compression=compression)
        with Image.open("a.tif") as stored:
            seen = (stored if compression == "jpeg" else image).convert(
                "RGB" if mode == "LAB" else "RGBA"
            )
        expected = Image.alpha_composite(
            Image.new("RGBA", seen.size, "white"), seen.convert("RGBA")
        )
        assert np.array_equal(
            read("a.tif")[0], expected.convert("L" if mode in ("1", "LA") else "RGB")
        )

    def test_declared_holes_go_to_tucker(self, command):
        heights = np.outer(np.arange(1, 21), np.arange(1, 31)).astype("i2")
        holed = np.where(RNG.random(heights.shape) < 0.1, -9999, heights).astype("i2")
        tifffile.imwrite("a.tif", holed, extratags=[(42113, "s", 0, "-9999", True)])
        for values in (read("a.tif")[0], ml.load_array("a.tif").data[:]):
            assert np.array_equal(np.isnan(values), holed < 0)
        assert "tucker" in command.error("fit", "a.tif", "-o", "m")
        np.testing.assert_allclose(ml.tucker("a.tif", 1).to_array()[0], heights, atol=1)


class TestBands:
    @pytest.fixture(params=[("u1", 4), ("u2", 5), ("f8", 2), ("u2", 3), ("f4", 3)], ids=str)
    def pixels(self, request):
        dtype, bands = request.param
        pixels = RNG.integers(0, 250, (4, 12, 10, bands)).astype(dtype)
        for index, image in enumerate(pixels):
            save_bands(f"in/p{index // 2}/{index}.tif", image, metadata=None, software=False)
        return pixels

    def test_through_a_model_and_an_archive(self, command, pixels):
        np.testing.assert_array_equal(read("in"), pixels, strict=True)
        command.json("fit", "in", "-o", "m", "--ranks", *pixels.shape[1:])
        command.json("reconstruct", "m", "in", "-o", "again")
        np.testing.assert_allclose(read("again"), pixels, atol=0.01)
        command.json("compress", "in", "-o", "a", "--rmse", 0.001)
        command.json("decompress", "a", "-o", "restored")
        assert read("restored").dtype == pixels.dtype
        np.testing.assert_allclose(read("restored"), pixels, atol=0.01)

    def test_each_band_is_resized_alone(self, pixels):
        band = Image.fromarray(pixels[0, ..., 1].astype("f4"))
        expected = np.asarray(band.resize((5, 7), Image.Resampling.LANCZOS))
        np.testing.assert_allclose(read("in", size=(5, 7))[0, ..., 1], expected, atol=0.5)

    def test_the_reports_draw_them(self, command):
        for index in range(12):
            save_bands(f"in/p{index % 3}/{index}.tif", RNG.integers(0, 999, (8, 8, 5), "u2"))
        report = command.json("evaluate", "in", "--folds", 2, "--method", "eigenfaces", "-o", "e")
        assert (report["n_samples"], report["methods"][0]["accuracy"] < 1) == (12, True)

    def test_other_bands_and_grey_are_refused(self):
        save_bands("in/1.tif", np.zeros((4, 4, 5), "u1"))
        with pytest.raises(ml.MultilinearError, match="5 bands"):
            read("in", grey=True)
        Image.new("RGB", (4, 4)).save("in/2.png")
        with pytest.raises(ml.MultilinearError, match=r"2\.png is a colour image, where 5-band"):
            read("in")


def save_heic(path, planes, bits):
    """One HEVC picture of 4:4:4 RGB planes, coded without loss, in the fewest boxes of HEIF."""

    def box(kind, *parts):
        return struct.pack(">I4s", 8 + sum(map(len, parts)), kind) + b"".join(parts)

    height, width, _ = planes.shape
    with av.open(movie := io.BytesIO(), "w", "mp4") as file:
        stream = file.add_stream("libx265", 1, {"x265-params": "lossless=1:log-level=none:pools=1"})
        coder = stream.codec_context
        coder.width, coder.height = width, height
        coder.pix_fmt = "gbrp" if bits == 8 else f"gbrp{bits}le"
        file.mux(
            [*stream.encode(av.VideoFrame.from_ndarray(planes, coder.pix_fmt)), *stream.encode()]
        )
    with av.open(io.BytesIO(movie.getvalue())) as file:
        setup, coded = file.streams[0].codec_context.extradata, bytes(next(file.demux()))
    zero, head = bytes(4), box(b"ftyp", b"heic", bytes(4), b"mif1heic")
    properties = [
        box(b"hvcC", setup),
        box(b"ispe", struct.pack(">III", 0, width, height)),
        box(b"colr", b"nclx", struct.pack(">HHHB", 1, 13, 0, 128)),
        box(b"irot", b"\1"),
    ]
    meta = box(
        b"meta",
        zero,
        box(b"hdlr", zero * 2, b"pict", bytes(13)),
        box(b"pitm", zero, b"\0\1"),
        box(b"iinf", zero, b"\0\1", box(b"infe", b"\2\0\0\0\0\1\0\0hvc1\0")),
        box(
            b"iloc", zero, struct.pack(">BBHHHHII", 0x44, 0, 1, 1, 0, 1, len(head) + 8, len(coded))
        ),
        box(b"iprp", box(b"ipco", *properties), box(b"ipma", zero, b"\0\0\0\1\0\1\4\x81\2\3\x84")),
    )
    Path(path).write_bytes(head + box(b"mdat", coded) + meta)


class TestDepth:
    @pytest.mark.parametrize("pixels", [DEEP, DEEP[..., 0].copy()], ids=["colour", "grey"])
    @pytest.mark.parametrize(
        ("name", "bits", "options"),
        [
            ("a.png", 16, {}),
            ("a.jp2", 16, {"reversible": True}),
            ("a.jxl", 16, {"lossless": True}),
            ("a.avif", 10, {"level": 100, "bitspersample": 10, "numthreads": 1}),
            ("a.avif", 12, {"level": 100, "bitspersample": 12, "numthreads": 1}),
        ],
    )
    def test_every_bit_is_kept(self, pixels, name, bits, options):
        imagecodecs.imwrite(name, stored := pixels >> 16 - bits, **options)
        assert np.array_equal(read(name)[0], np.rint(stored / (2**bits - 1) * 65535))
        Image.new("L", (18, 12)).save("0.png")
        assert ml.load_images(".")[:1].to_array().shape == (1, *pixels.shape)
        assert ml.load_images(".")[:1].dtype == np.uint16

    @pytest.mark.parametrize(("bits", "full"), [(8, 255), (10, 65535)])
    def test_heic_is_upright_and_whole(self, bits, full):
        stored = RNG.integers(0, 2**bits, (64, 96, 3)).astype("u1" if bits == 8 else "u2")
        save_heic("a.HEIC", stored, bits)
        assert np.array_equal(read(".")[0], np.rot90(np.rint(stored / (2**bits - 1) * full)))
        assert ml.compress("a.HEIC", "a.mlz", rmse=0.001).summary["lossy"]

    @pytest.mark.parametrize("shape", [(16, 24), (300, 7), (9, 600), (40, 30, 3), (9, 16, 3)])
    def test_jpeg_xl_of_any_size_and_its_animations(self, shape):
        imagecodecs.imwrite("a.jxl", pixels := RNG.integers(0, 256, shape, "u1"), lossless=True)
        assert np.array_equal(read("a.jxl")[0], pixels)
        imagecodecs.imwrite("a.jxl", np.stack([np.atleast_3d(pixels)] * 2), lossless=True)
        with pytest.raises(ml.UnreadableImageError, match="several"):
            read("a.jxl")

    @pytest.mark.parametrize("bands", [1, 3])
    @pytest.mark.parametrize("name", ["a.png", "a.tif"])
    def test_deep_transparency(self, command, name, bands):
        alpha = RNG.integers(0, 256, (12, 18, 1), np.uint16) * 257
        stored = np.dstack([DEEP[..., :bands], alpha])
        options = {
            "photometric": ["minisblack", "rgb"][bands // 3],
            "extrasamples": ["unassalpha"],
            "iccprofile": SRGB,
        }
        imagecodecs.imwrite(name, stored) if "png" in name else tifffile.imwrite(
            name, stored, **options
        )
        flat = stored[..., :-1] * (alpha / 65535) + (65535 - alpha)
        np.testing.assert_allclose(read(name)[0], flat.squeeze(), atol=0.51)
        command.json("compress", name, "-o", "a.mlz", "--rmse", 0.001)
        command.json("decompress", "a.mlz", "-o", "out")
        assert np.array_equal(imagecodecs.imread(f"out/{name}"), stored)


class TestJpeg:
    @pytest.mark.parametrize("size", [(80, 53), (40, 40), (100, 70), (19, 13)])
    @pytest.mark.parametrize("orientation", [1, 6])
    def test_any_size_stays_close_to_a_full_decoding(self, size, orientation):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(load_sample_image("china.jpg")[:, :637]).save("a.jpg", exif=exif)
        size = size[::-1] if orientation == 6 else size
        with Image.open("a.jpg") as stored:
            expected = ImageOps.exif_transpose(stored).resize(size, Image.Resampling.LANCZOS)
        assert np.abs(read("a.jpg", size=size)[0] - np.asarray(expected, float)).mean() < 0.6

    def test_a_gap_in_the_data_is_damage_and_padding_is_not(self):
        Image.fromarray(load_sample_image("china.jpg")[:64, :64]).save("a.jpg", quality=95)
        content, expected = Path("a.jpg").read_bytes(), read("a.jpg")
        Path("a.jpg").write_bytes(content[:-2] + bytes(40) + content[-2:])
        assert np.array_equal(read("a.jpg"), expected)
        Path("a.jpg").write_bytes(content[:-200] + content[-2:])
        with pytest.raises(ml.UnreadableImageError, match="damaged"):
            read("a.jpg")


class TestValidButNotRead:
    @staticmethod
    def refusal(command, name):
        message = command.error("fit", name, "-o", "m")
        assert not any(word in message for word in ("damaged", "remove"))
        return message

    @pytest.mark.parametrize("name", ["a.nef", "a.tif", "in/a.NEF", "in/a"])
    def test_a_raw_photograph(self, command, name):
        Path("in").mkdir()
        with tifffile.TiffWriter(name) as file:
            file.write(np.zeros((4, 4, 3), "u1"), subfiletype=1, subifds=1, metadata=None)
            file.write(STACK[0], photometric="cfa", metadata=None)
        assert "raw file" in self.refusal(command, name.partition("/")[0])
        if name == "a.tif":
            with pytest.raises(ml.MultilinearError, match="raw file"):
                ml.load_array(name)

    @pytest.mark.parametrize(
        ("name", "content", "words"),
        [
            ("a.raf", b"FUJIFILMCCD-RAW 0201", "raw file"),
            ("a.psd", b"8BPS\0\1", "Photoshop"),
            ("a.png", b"<?xml version='1.0'?><svg/>", "SVG"),
            ("a.dcm", bytes(128) + b"DICM", "DICOM"),
            ("a.tar.gz", b"\x1f\x8b\x08\0", "unpack"),
            ("a.hdf", b"\x0e\x03\x13\x01\0\x10", "HDF4"),
            ("a.mat", b"# Created by Octave 9\n" * 9, "Octave"),
            ("a.txt", b"Some notes.", "no format that is supported"),
        ],
    )
    def test_other_formats(self, command, name, content, words):
        Path(name).write_bytes(content)
        assert words in self.refusal(command, name)

    def test_an_animation(self, command):
        Image.new("L", (4, 4)).save(
            "a.gif", append_images=[Image.new("L", (4, 4), 9)], save_all=True
        )
        assert "several pages or frames" in self.refusal(command, "a.gif")

    @pytest.mark.parametrize(
        ("name", "module", "extra"),
        [
            ("a.heic", "pi_heif", "heic"),
            ("a.mp4", "av", "video"),
            ("a.nc", "netCDF4", "netcdf"),
            ("a.nii.gz", "nibabel", "nifti"),
        ],
    )
    def test_a_missing_extra(self, command, monkeypatch, name, module, extra):
        monkeypatch.setitem(sys.modules, module, None)
        Path(name).write_bytes(b"\0\0\0\x18ftypheic")
        assert f'pip install ".[{extra}]"' in self.refusal(command, name)
