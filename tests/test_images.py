import io
import re
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from PIL import Image

import multilinear as ml
from multilinear.engine.memory import shared_mapping
from multilinear.io.images import decoding, listing
from multilinear.io.images.decoding import ImageReader


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)
    return path


def read(path, **options):
    return ml.load_images(path, **options).to_array()


@pytest.fixture
def grey(rng):
    return rng.integers(0, 256, (6, 8), dtype=np.uint8)


@pytest.fixture
def colour(rng):
    return rng.integers(0, 256, (6, 8, 3), dtype=np.uint8)


class TestListing:
    def test_natural_order_labels_and_strays(self, tmp_path, grey):
        accented = unicodedata.normalize("NFD", "João")
        for name in ["s10/1.png", "s2/10.png", "s2/2.PNG", f"{accented}/Čačić 1.png"]:
            save(tmp_path / name, grey)
        for name in ["README", "s2/Thumbs.db", "s2/._2.png", "__MACOSX/s2/2.png", ".DS_Store"]:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text("BMW P1 not an image")
        images = ml.load_images(tmp_path)
        assert images.names == ["João/Čačić 1.png", "s2/2.PNG", "s2/10.png", "s10/1.png"]
        assert list(images.labels) == ["João", "s2", "s2", "s10"]
        assert len(images.passed_over) == 5
        assert all(path.exists() for path in images.paths)

    def test_pattern_and_exclude(self, tmp_path, grey):
        for name in ["a/1-01.png", "a/1-02.png", "b/2-01.png", "b/logo.png", "old/3-01.png"]:
            save(tmp_path / name, grey)
        images = ml.load_images(tmp_path, pattern="{person}-{view}.png", exclude=["old", "*2.png"])
        assert list(images.labels) == ["1", "2"]
        assert list(images.fields["view"]) == ["01", "01"]

    def test_labels_that_hold_the_separator_are_not_merged(self, tmp_path, grey):
        for name in ["bob-1", "mary-ann-1", "mary-jane-1"]:
            save(tmp_path / f"{name}.png", grey)
        with pytest.raises(ValueError, match=r"mary-ann-1.*\{view:d\}"):
            ml.load_images(tmp_path, pattern="{person}-{view}.png")
        labels = ml.load_images(tmp_path, pattern="{person}-{view:d}.png").labels
        assert list(labels) == ["bob", "mary-ann", "mary-jane"]

    def test_nothing_to_read(self, tmp_path, grey):
        with pytest.raises(ValueError, match="no images"):
            ml.load_images(tmp_path)
        with pytest.raises(ValueError, match="does not exist"):
            ml.load_images(tmp_path / "absent")
        save(tmp_path / "a.png", grey)
        with pytest.raises(ValueError, match=r"matches none.*a\.png"):
            ml.load_images(tmp_path, pattern="{x}.jpg")
        with pytest.raises(ValueError, match="no named field"):
            ml.load_images(tmp_path, pattern="*.png")
        (tmp_path / "loop").symlink_to(tmp_path)
        with pytest.raises(ValueError, match="loop"):
            ml.load_images(tmp_path)

    @pytest.mark.parametrize(
        ("name", "shape"),
        [
            ("orl", (400, 112, 92)),
            ("yale", (165, 243, 320)),
            ("yaleb", (650, 192, 168)),
            ("cmu", (624, 60, 64)),
        ],
    )
    def test_research_sets_read_as_pillow_reads_them(self, data, name, shape):
        images = ml.load_images(data / name)
        assert images.shape == shape
        for index in range(0, len(images), 7):
            with Image.open(images.paths[index]) as expected:
                assert np.array_equal(images[index], expected.convert("L"))


class TestDecoding:
    @pytest.mark.parametrize("orientation", range(1, 9))
    @pytest.mark.parametrize("suffix", [".png", ".tif"])
    def test_exif_orientation(self, tmp_path, grey, orientation, suffix):
        stored = [grey, grey[:, ::-1], grey[::-1, ::-1], grey[::-1]]
        stored += [grey.T, grey.T[::-1], grey.T[::-1, ::-1], grey.T[:, ::-1]]
        exif = Image.Exif()
        exif[0x0112] = orientation
        path = save(tmp_path / f"a{suffix}", stored[orientation - 1], exif=exif)
        assert np.array_equal(read(path)[0], grey)

    @pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
    def test_sixteen_bit_grey(self, tmp_path, suffix):
        pixels = np.array([[0, 256], [4095, 65535]], np.uint16)
        found = read(save(tmp_path / f"a{suffix}", pixels))
        assert found.dtype == np.uint16
        assert np.array_equal(found[0], pixels)

    def test_sixteen_bit_edges_do_not_wrap_when_resized(self, tmp_path):
        pixels = np.repeat(np.array([[0, 65535]], np.uint16), 8, axis=1)
        found = read(save(tmp_path / "a.png", pixels), size=(40, 1))[0, 0]
        assert found[:17].max() < 5000
        assert found[23:].min() > 60000

    def test_sixteen_bit_colour(self, tmp_path):
        def chunk(body):
            return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

        header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
        pixel = struct.pack(">3H", 1, 258, 65535)
        chunks = [header, b"IDAT" + zlib.compress(b"\0" + pixel), b"IEND"]
        (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
        (tmp_path / "b.ppm").write_bytes(b"P6 1 1 65535\n" + pixel)
        (tmp_path / "c.ppm").write_bytes(b"P3 1 1 65535\n1 258 65535\n")
        assert read(tmp_path).tolist() == [[[[1, 258, 65535]]]] * 3

    @pytest.mark.parametrize(
        "content",
        [
            b"P2\n2 1\n15\n5 15\n",
            b"P5\n# scanned\n2 1\n15\n\x05\x0f",
            b"P5 2 1 255\n\x55\xff\n",
        ],
    )
    def test_pgm_dialects(self, tmp_path, content):
        (tmp_path / "a").write_bytes(content)
        assert read(tmp_path).tolist() == [[[85, 255]]]

    def test_palette_alpha_and_float(self, tmp_path, grey):
        assert np.array_equal(read(save(tmp_path / "a.gif", grey))[0], grey)
        clear = np.array([[[200, 0, 0, 255], [200, 0, 0, 0]]], np.uint8)
        assert read(save(tmp_path / "b.png", clear)).tolist() == [[[[200, 0, 0], [255, 255, 255]]]]
        floats = grey.astype(np.float32) / 7
        assert np.array_equal(read(save(tmp_path / "c.tif", floats))[0], floats)

    def test_mixed_forms_meet_on_one_scale(self, tmp_path, grey, colour):
        save(tmp_path / "1.png", grey)
        save(tmp_path / "2.png", colour)
        save(tmp_path / "3.png", grey.astype(np.uint16) * 257)
        found = read(tmp_path)
        assert np.array_equal(found[1], colour.astype(int) * 257)
        assert np.array_equal(found[0], found[2])
        assert np.array_equal(found[0], np.dstack([grey.astype(int) * 257] * 3))

    def test_grey_and_size_follow_pillow(self, tmp_path, colour):
        expected = Image.fromarray(colour).convert("L").resize((5, 9), Image.Resampling.LANCZOS)
        found = read(save(tmp_path / "a.png", colour), size=(5, 9), grey=True)
        assert np.array_equal(found[0], expected)

    def test_mixed_sizes(self, tmp_path, grey):
        save(tmp_path / "a.png", grey)
        save(tmp_path / "b.png", grey.T)
        with pytest.raises(ValueError, match=r"b\.png is 6x8.*a\.png is 8x6.*`size=\(8, 6\)`"):
            read(tmp_path)

    @pytest.mark.parametrize("damage", ["empty", "truncated", "newlines", "pages"])
    def test_damaged_files(self, tmp_path, grey, damage):
        grey[0, 0] = 10
        save(tmp_path / "2.pgm", grey)
        bad = save(tmp_path / "1.pgm", grey)
        content = bad.read_bytes()
        if damage == "pages":
            save(bad, grey, format="TIFF", save_all=True, append_images=[Image.fromarray(grey)])
        else:
            forms = {"truncated": content[:-5], "newlines": content.replace(b"\n", b"\r\n")}
            bad.write_bytes(forms.get(damage, b""))
        with pytest.raises(ml.UnreadableImageError, match=r"1\.pgm.*`skip_unreadable=True`"):
            read(tmp_path)
        images = ml.load_images(tmp_path, skip_unreadable=True)
        assert images.names == ["2.pgm"]
        assert np.array_equal(images.to_array(), [grey])
        assert len(images.unreadable) == 1

    def test_a_new_format_is_one_reader_and_one_row(self, tmp_path, grey, colour, monkeypatch):
        def read_npy(content, wanted):
            return wanted.from_array(np.load(io.BytesIO(content)))

        formats = (decoding.Format(re.compile(b"\x93NUMPY"), "", read_npy), *decoding.FORMATS)
        monkeypatch.setattr(decoding, "FORMATS", formats)
        monkeypatch.setattr(listing, "FORMATS", formats)
        save(tmp_path / "a.png", grey)
        np.save(tmp_path / "b.npy", colour)
        assert np.array_equal(read(tmp_path)[1], colour)
        assert read(tmp_path, size=(5, 9), grey=True).shape == (2, 9, 5)
        assert ml.load_images(tmp_path)[:1].shape == (1, *colour.shape)

    def test_damaged_research_files(self, data):
        paths = list((data / "damaged").iterdir())
        assert len(paths) == 3
        for path in paths:
            with pytest.raises(ml.UnreadableImageError, match=path.name):
                read(path)


class TestCollection:
    def test_each_file_is_decoded_once_and_only_when_needed(self, colour_folder, monkeypatch):
        reads, original = [], ImageReader.read
        monkeypatch.setattr(
            ImageReader, "read", lambda r, f: reads.append(f.path) or original(r, f)
        )
        images = ml.load_images(colour_folder[0])
        assert len(images.labels) == 12
        assert not reads
        ml.CSA().fit(images).transform(images[::2])
        ml.CSA().fit(images.group_by("label"))
        assert sorted(reads) == sorted(map(str, images.paths))

    @pytest.mark.parametrize("grey_only", [False, True])
    @pytest.mark.parametrize(
        "odd",
        ["I;16.png", "I;16.pgm", "I;16.tif", "RGB.jpg", "P.gif", "P.bmp", "CMYK.tif", "LA.png"],
    )
    def test_a_slice_is_those_rows_of_the_whole(self, tmp_path, grey, colour, odd, grey_only):
        save(tmp_path / "0.png", grey)
        save(tmp_path / "1.gif", grey)
        unused_red = Image.new("P", (8, 6))
        unused_red.putpalette([9, 9, 9, 255, 0, 0])
        save(tmp_path / "2.png", unused_red)
        image = Image.fromarray(colour).convert(odd.split(".")[0]) if "16" not in odd else None
        save(tmp_path / odd, image or grey.astype(np.uint16) * 200)
        whole = read(tmp_path, grey=grey_only)
        for rows in ([0], [1, 2], [3], [0, 0, 1, 1]):
            images = ml.load_images(tmp_path, grey=grey_only)
            early, nested = images[rows].to_array(), images[::-1][::-1][rows].to_array()
            assert images.shape == whole.shape
            for found in (early, nested, images[rows].to_array()):
                np.testing.assert_array_equal(found, whole[rows], strict=True)

    def test_a_slice_decodes_only_its_own_files(self, colour_folder, monkeypatch):
        reads, original = [], ImageReader.read
        monkeypatch.setattr(
            ImageReader, "read", lambda r, f: reads.append(f.path) or original(r, f)
        )
        (colour_folder[0] / "p2" / "3.png").write_bytes(b"damaged")
        images = ml.load_images(colour_folder[0])[:3]
        assert np.array_equal(images.to_array(), colour_folder[1][:3])
        assert reads == list(map(str, images.paths))

    def test_beyond_the_budget_pixels_go_to_disk(self, colour_folder):
        spilled = ml.load_images(colour_folder[0], size=(200, 200), memory="1MB")
        assert shared_mapping(spilled.source.array) is not None
        assert np.array_equal(spilled.to_array(), read(colour_folder[0], size=(200, 200)))

    @pytest.mark.parametrize("decoded_first", [False, True])
    def test_grouping(self, colour_folder, decoded_first):
        folder, pixels = colour_folder
        images = ml.load_images(folder, pattern="{person}/{view}.png")
        if decoded_first:
            images.to_array()
        grid = pixels.reshape(3, 4, 24, 20, 3)
        people, views = images.group_by("label"), images.group_by("view")
        assert np.array_equal(people.to_array(), np.moveaxis(grid, 1, -1))
        assert np.array_equal(views.to_array(), np.moveaxis(grid, 0, -1))
        assert list(people.labels) == ["p0", "p1", "p2"]
        assert np.array_equal(views[[3, 1]].to_array(), views.to_array()[[3, 1]])
        assert list(views[[3, 1]].labels) == ["3", "1"]

    def test_a_missing_view_is_named(self, colour_folder):
        folder, _ = colour_folder
        (folder / "p1" / "2.png").unlink()
        with pytest.raises(ValueError, match=r"'p1' lacks \[2\.png\]"):
            ml.load_images(folder).group_by("label")
        with pytest.raises(ValueError, match=r"'p1' lacks \[view=2\]"):
            ml.load_images(folder, pattern="{person}/{view}.png").group_by("person")

    def test_a_model_prepares_new_images_as_it_did_its_own(self, colour_folder, tmp_path):
        folder, _ = colour_folder
        training = ml.load_images(folder, (10, 12), True, "{person}/{view}.png").group_by("person")
        ml.CSA((4, 4, 2)).fit(training).save(tmp_path / "model")
        csa = ml.load(tmp_path / "model")
        expected = csa.transform(training.to_array())
        np.testing.assert_allclose(csa.transform(ml.load_images(folder)), expected, atol=1e-2)

    def test_a_model_fitted_without_resizing_refuses_another_size(self, tmp_path, grey):
        csa = ml.CSA((2, 2)).fit(ml.load_images(save(tmp_path / "a.png", grey)))
        with pytest.raises(ValueError, match=r"b\.png is 6x8.*8x6.*`size=\(8, 6\)`"):
            csa.transform(ml.load_images(save(tmp_path / "b.png", grey.T)))
        assert csa.transform(ml.load_images(tmp_path, size=(8, 6))).shape == (2, 4)
        assert csa.transform(ml.load_images(tmp_path)[:1]).shape == (1, 4)
