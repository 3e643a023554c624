"""What an archive must not lose: faint data, single images, extras, labels, and its originals."""

import io
import json
import shutil
import zlib
from pathlib import Path

import h5py
import mutations
import numpy as np
import pytest
from oracles import relative_error
from PIL import Image, ImageCms
from scipy.io import savemat
from sklearn.datasets import load_sample_image
from test_awkward_images import ink_profile

import multilinear as ml

GOLDEN = Path(__file__).parent / "golden"
COLOUR = load_sample_image("china.jpg")[100:196, 100:196]
GREY = np.asarray(Image.fromarray(COLOUR).convert("L"))
ALPHA = np.add.outer(3 * np.arange(96), np.zeros(96)).clip(40, 295).astype("u1") - np.uint8(40)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()

pytestmark = pytest.mark.usefixtures("command")


def save(name, image, **options):
    Path("in", name).parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        f"in/{name}", **options
    )


def opened(path):
    return Image.open(io.BytesIO(Path(path).read_bytes()))


def rmse_each(x, restored):
    return np.sqrt(np.square(np.subtract(x, restored, dtype=float)).reshape(len(x), -1).mean(1))


def round_trip(command, *options):
    report = command.json("compress", "in", "-o", "x.mlz", *options)
    command.json("decompress", "x.mlz", "-o", "out")
    return report


class TestPeak:
    @pytest.mark.parametrize(
        ("x", "peak"),
        [
            (GREY, 255),
            (GREY.astype("u2") * 4, 1023),
            (GREY.astype("u2") * 4 + 30_000, 1023),
            ((GREY > 200).astype("u1"), 1),
            (GREY > 200, 1),
            ((GREY > 200).astype("i1") * -1, 1),
            (GREY.astype("i2") * 4 - 500, 4 * int(np.ptp(GREY))),
        ],
    )
    def test_it_is_that_of_the_bits_in_use(self, command, x, peak):
        report = ml.compress(x, "x.mlz")
        assert report.peak == command.json("info", "x.mlz")["peak"] == peak
        assert rmse_each([x], [ml.decompress("x.mlz")]) <= peak / 100

    def test_a_speck_in_a_mask_survives(self):
        x = np.zeros((300, 300), "u1")
        x[100:102, 50:52] = 1
        ml.compress(x, "x.mlz")
        assert np.array_equal(ml.decompress("x.mlz"), x)

    @pytest.mark.parametrize("target", [{}, {"max_error": 0.02}, {"ratio": 3}, {"ranks": (60, 60)}])
    @pytest.mark.parametrize(
        ("strong", "faint"),
        [
            (GREY, (GREY > 200).astype("u1")),
            (GREY, (np.indices(GREY.shape).sum(0) // 32).astype("u1")),
            (GREY.astype("u2") * 257, GREY.astype("u2") * 4),
            (GREY.astype("f4"), GREY.astype("f4") / 255),
        ],
        ids=["mask", "classes", "10 bits", "floats"],
    )
    def test_a_faint_file_among_strong_ones_has_its_own(self, strong, faint, target):
        x = np.array([strong, faint, strong.T, strong[::-1]])
        for index, image in enumerate(x):
            save(f"{index // 2}/{index}.tif", image)
        report = ml.compress("in", "x.mlz", **target)
        restored = ml.decompress("x.mlz")
        assert report.peak is None
        assert relative_error(faint, restored[1]) < (0.15 if target else 0.06)
        assert report.rmse == pytest.approx(rmse_each([x], [restored])[0])
        assert np.array_equal(ml.decompress("x.mlz", "0/1.tif"), restored[1])
        assert target or report.psnr >= 40

    def test_a_dark_photograph_keeps_255(self, rng):
        save("bright.png", GREY)
        save("dark.png", GREY // 64 + rng.integers(0, 4, GREY.shape, "u1"))
        assert ml.compress("in", "x.mlz").peak == 255

    def test_yale_b_keeps_255(self, data):
        assert ml.compress(data / "yaleb/yaleB01", "x.mlz").peak == 255


class TestFloor:
    @pytest.mark.parametrize("memory", [None, "8MB"])
    @pytest.mark.parametrize("target", [{"psnr": 40}, {"rmse": 1}, {"max_error": 0.01}])
    @pytest.mark.parametrize("dtype", ["u1", "f4", "i8"])
    def test_no_slice_is_6_db_under_the_target(self, dtype, target, memory):
        x = np.full((60, 96, 96), 250, dtype)
        x[7], x[8], x[-1] = GREY, GREY // 2, GREY.T
        report = ml.compress(x, "x.mlz", **target, memory=memory)
        allowed = target.get("rmse") or target.get("max_error", 0) * rmse_each([x], 0)[0]
        errors = rmse_each(x, ml.decompress("x.mlz"))
        assert errors.max() <= 10**0.3 * (allowed or report.peak / 100)
        assert report.worst_psnr == pytest.approx(20 * np.log10(report.peak / errors.max()))

    def test_only_the_images_that_need_it_are_coded_finer(self, rng):
        x = rng.normal(128, 2, (60, 96, 96)).astype("u1")
        x[13] = GREY
        for index, image in enumerate(x):
            save(f"{index // 6}/{index}.png", image)
        report = ml.compress("in", "x.mlz", psnr=34)
        assert 28 <= report.worst_psnr < 30
        assert report.bytes < 2 * ml.compress(GREY, "one.mlz", psnr=28).bytes

    def test_heavy_tails_in_many_small_slices(self, rng):
        x = rng.normal(size=(3000, 3, 4)) * rng.lognormal(0, 2, (3000, 1, 1))
        ml.compress(x, "x.mlz", rmse=5)
        assert rmse_each(x, ml.decompress("x.mlz")).max() <= 5 * 10**0.3


class TestExtras:
    @pytest.mark.parametrize(
        ("name", "image", "options"),
        [
            ("a.png", np.dstack([COLOUR, ALPHA]), {}),
            ("a.tif", np.dstack([COLOUR, ALPHA]), {}),
            ("a.webp", np.dstack([COLOUR, ALPHA]), {"lossless": True, "exact": True}),
            ("a.png", np.dstack([GREY, ALPHA]), {}),
            ("a.png", Image.fromarray(COLOUR).quantize(8), {"transparency": b"\0\x80"}),
            ("a.gif", Image.fromarray(COLOUR).quantize(8), {"transparency": 2}),
            ("a.png", GREY, {"transparency": int(GREY[0, 0])}),
            ("a.png", COLOUR, {"transparency": tuple(COLOUR[0, 0].tolist())}),
        ],
    )
    def test_transparency_is_exact_and_colours_are_not_flattened(
        self, command, name, image, options
    ):
        save(name, image, **options)
        assert round_trip(command)["kept"] == ["transparency"]
        restored = opened(*Path("out").iterdir())
        before, after = (np.asarray(i.convert("RGBA")) for i in (opened(f"in/{name}"), restored))
        assert before[..., 3].min() == 0
        assert np.array_equal(after[..., 3], before[..., 3])
        assert rmse_each([before[..., :3]], [after[..., :3]]) <= 2.55
        assert np.array_equal(ml.decompress("x.mlz")[0], restored)

    def test_16_bit_transparency(self, command):
        x = GREY.astype("u2") * 257
        save("a.png", x, transparency=int(x[0, 0]))
        round_trip(command)
        restored = opened("out/a.png")
        assert np.array_equal(np.asarray(restored) == restored.info["transparency"], x == x[0, 0])
        assert np.array_equal(ml.decompress("x.mlz", 0)[..., 1], 65535 * (x != x[0, 0]))

    def test_an_opaque_image_among_transparent_ones(self, command):
        save("a.bmp", COLOUR)
        save("b.png", np.dstack([COLOUR, ALPHA]))
        report = round_trip(command, "--ratio", 6)
        assert 6 <= report["compression_ratio"] < 6.6
        assert [opened(f"out/{name}").mode for name in ("a.bmp", "b.png")] == ["RGB", "RGBA"]
        command.json("decompress", "x.mlz", "-o", "x.npy")
        assert np.array_equal(np.load("x.npy")[..., 3], [np.full_like(ALPHA, 255), ALPHA])

    def test_hidden_colours_do_not_bleed_into_a_resized_image(self, command):
        save("a.png", np.dstack([255 * (ALPHA > 100).astype("u1")] * 2))
        assert round_trip(command, "--size", "31x31", "--rmse", 0.001)["dropped"] == [
            "original size"
        ]
        grey, alpha = np.asarray(opened("out/a.png")).T
        assert set(grey[alpha > 0]) == {255}

    def test_profiles_come_back_where_they_describe_the_pixels(self, command):
        for name in ("a.jpg", "b.png", "c.tif"):
            save(name, COLOUR, icc_profile=SRGB)
        save("greys.png", Image.fromarray(GREY).convert("P"), icc_profile=SRGB)
        save("inks.tif", Image.new("CMYK", (8, 8), (255, 0, 0, 0)), icc_profile=ink_profile())
        save("none.png", COLOUR)
        assert "CMYK inks" in round_trip(command)["dropped"]
        found = {p.stem: opened(p).info.get("icc_profile") for p in Path("out").iterdir()}
        assert found == dict.fromkeys([*"abc", "greys"], SRGB) | {"inks": None, "none": None}
        assert len(mutations.split_archive(Path("x.mlz").read_bytes())[0]["attachments"]) == 1
        assert command.json("compress", "in", "-o", "grey.mlz", "--grey")["kept"] == []

    def test_a_page_does_not_inherit_the_profile_of_the_one_before(self, command):
        first, second = Image.fromarray(COLOUR), Image.fromarray(COLOUR)
        first.info["icc_profile"] = SRGB
        first.save("x.tif", save_all=True, append_images=[second])
        assert Path("x.tif").read_bytes().count(SRGB) == 1
        ml.compress("x.tif", "x.mlz")
        command.json("decompress", "x.mlz", "-o", "out")
        assert [opened(f"out/x-{n}.tif").info.get("icc_profile") for n in (1, 2)] == [SRGB, None]


class TestWhatIsLeftOut:
    EXACT = ("compress", "in", "-o", "x.mlz", "--rmse", 0.001)

    @pytest.mark.parametrize("suffix", ["png", "tif", "ppm", "jpg"])
    def test_a_plain_image_can_lose_nothing(self, command, suffix):
        save(f"a.{suffix}", COLOUR)
        report = command.json(*self.EXACT)
        assert (report["lossy"], report["dropped"], report["left_out"]) == (False, [], [])

    @pytest.mark.parametrize(
        ("name", "options", "words", "kind"),
        [
            ("a.png", {"exif": b"Exif\0\0II*\0\x08\0\0\0\0\0\0\0\0\0"}, [], "EXIF"),
            ("a.jpg", {"comment": "mine"}, [], "text and other metadata"),
            ("a.png", {"dpi": (300, 300)}, [], "resolution"),
            ("a.tif", {"description": "mine"}, [], "TIFF tags"),
            ("a.gif", {}, [], "palette"),
            ("a.jpg", {}, ["--grey"], "colour"),
            ("a.ppm", {}, ["--grey"], "colour"),
            ("a.jpg", {}, ["--size", "12x12"], "original size"),
        ],
    )
    def test_any_loss_is_named_and_counts(self, command, name, options, words, kind):
        save(name, COLOUR, **options)
        for report in (command.json(*self.EXACT, *words), command.json("info", "x.mlz")):
            assert (report["rmse"], report["lossy"], report["dropped"]) == (0, True, [kind])

    def test_files_are_named_in_the_report_but_not_in_the_archive(self, command):
        save("a.png", GREY)
        save("private.png", GREY)
        save(".cache/b.png", GREY)
        notes = [f"note{number}.txt" for number in range(20)]
        for name in notes:
            Path("in", name).touch()
        words = (*self.EXACT, "--exclude", "private*", "--force")
        report = command.json(*words)
        assert (report["left_out"], report["lossy"]) == ([".cache/", *notes, "private.png"], True)
        assert "private" not in str(mutations.split_archive(Path("x.mlz").read_bytes())[0])
        shown = command.run(*words)[1]
        assert "note6.txt" in shown
        assert "and 14 more" in shown

    def test_other_arrays_and_attributes(self):
        with h5py.File("x.h5", "w") as file:
            file.update({"x": COLOUR, "wavelengths": [1, 2, 3], "gain": 2})
            file["x"].attrs["unit"] = "nm"
        report = ml.compress("x.h5", "x.mlz", rmse=0.001)
        assert (report.left_out, report.summary["lossy"]) == (["wavelengths", "gain"], True)
        assert report.dropped == ["attributes", "other arrays"]


class TestLabels:
    X, Y = COLOUR[:6], np.array([3, 3, 1, 1, 2, 2], "u1")

    def test_an_array_file_s_own(self, command):
        np.savez("x.npz", x=self.X, y=self.Y)
        for source in ("x.npz", ml.load_array("x.npz")):
            assert ml.compress(source, "x.mlz").left_out == []
            restored, labels = ml.decompress("x.mlz", slice(1, 4), return_labels=True)
            assert (len(restored), labels.tolist(), labels.dtype) == (3, [3, 1, 1], "u1")
        assert command.json("decompress", "x.mlz", "-o", "a.npy")["labels_file"] == "a.labels.npy"
        command.json("decompress", "x.mlz", "-o", "a.npz")
        for file in (ml.load_array("a.npy", labels="a.labels.npy"), ml.load_array("a.npz")):
            assert np.array_equal(file.labels, self.Y)
            assert np.array_equal(file.data, ml.decompress("x.mlz"))
        Path("a.npy").unlink()
        assert "a.labels.npy already exists" in command.error("decompress", "x.mlz", "-o", "a.npy")

    def test_given_ones(self, command):
        names = ["Zoë", "Al", "Zoë", "b", "c", "d"]
        Path("names.txt").write_text("\n".join(names), "utf-8")
        np.save("x.npy", self.X)
        first, *pages = map(Image.fromarray, self.X)
        first.save("x.tif", save_all=True, append_images=pages)
        ml.compress(self.X, "0", labels=names)
        ml.compress("x.npy", "1", labels="names.txt")
        command.json("compress", "x.npy", "-o", "2", "--labels", "names.txt")
        command.json("compress", "x.tif", "-o", "3", "--labels", "names.txt")
        for archive in "0123":
            assert ml.decompress(archive, return_labels=True)[1].tolist() == names
        command.json("decompress", "3", "-o", "out")
        assert np.load("out/labels.npy").tolist() == names
        np.save("x.npy", self.X[:4])
        assert "6 labels" in command.error("compress", "x.npy", "-o", "y", "--labels", "names.txt")

    def test_those_along_the_last_axis_of_an_array_as_stored(self):
        savemat("x.mat", {"x": np.moveaxis(self.X, 0, -1), "gnd": self.Y})
        ml.compress("x.mat", "x.mlz")
        restored, labels = ml.decompress("x.mlz", slice(2), return_labels=True)
        assert (restored.shape, labels.tolist()) == ((2, 3, 6), self.Y.tolist())


class TestOriginals:
    @pytest.mark.parametrize("output", ["in", "in/sub", "copy"])
    def test_images_are_not_replaced(self, command, output):
        save("a.png", GREY)
        save("sub/a.png", GREY.T)
        shutil.copytree("in", "copy")
        ml.compress("in", "x.mlz")
        before = {path: path.read_bytes() for path in Path().rglob("*.png")}
        message = command.error("decompress", "x.mlz", "-o", output, "--force")
        assert f"{Path(output, 'a.png')} is an original" in message
        assert before == {path: path.read_bytes() for path in before}

    def test_arrays_are_not_replaced(self, command):
        np.save("x.npy", COLOUR)
        np.savez("x.npz", COLOUR)
        for source in ("x.npy", np.load("x.npy"), np.load("x.npy", "r"), "x.npz"):
            ml.compress(source, "x.mlz")
            name = source if isinstance(source, str) else "x.npy"
            assert "is an original" in command.error("decompress", "x.mlz", "-o", name, "--force")
            assert np.array_equal(ml.load_array(name).data, COLOUR)

    @pytest.mark.parametrize("output", ["out", "out.npy", "out.npz"])
    def test_an_earlier_decompression_is(self, command, output):
        save("a.pgm", GREY)
        for rmse in (5, 2, 0.001, 0.001):
            ml.compress("in", "x.mlz", rmse=rmse)
            command.json("decompress", "x.mlz", "-o", output, "--force")

    def test_format_1_replaces_only_its_own_output(self, command):
        words = ("decompress", GOLDEN / "v1-images.mlz", "-o", "out", "--force")
        command.json(*words)
        command.json(*words)
        name = ml.load_images("out").paths[-1]
        opened(name).rotate(180).save(name)
        assert f"{name} may be an original" in command.error(*words)
        report = command.json("info", words[1])
        assert (report["format_version"], report["peak"], report["dropped"]) == (1, None, None)


class TestFormat2:
    def test_golden_images(self, command):
        expected = np.load(GOLDEN / "v2-images.npz")
        assert np.array_equal(ml.decompress(GOLDEN / "v2-images.mlz"), expected["expected"])
        command.json("decompress", GOLDEN / "v2-images.mlz", "-o", "out")
        assert opened("out/p0/0.png").info["icc_profile"] == expected["profile"].tobytes()

    def test_golden_array(self):
        expected = np.load(GOLDEN / "v2-array.npz")
        restored, labels = ml.decompress(GOLDEN / "v2-array.mlz", return_labels=True)
        np.testing.assert_allclose(restored, expected["expected"], rtol=0, atol=1e-9)
        assert np.array_equal(labels, expected["labels"])

    @pytest.mark.parametrize(
        ("place", "value"),
        [
            ("parts 0 chunks 0 samples", [0]),
            ("parts 0 chunks 0 more_layers 0 samples", None),
            ("parts 0 chunks 0 more_layers 0 samples", [99]),
            ("parts 0 chunks 0 more_layers 0 size", 10**6),
            ("parts 0 chunks 0 more_layers 0 layout core_shape", [10**6] * 5),
            ("parts 0 alphas", {"99": 1}),
            ("parts 0 alphas", {"0": -1}),
            ("parts 0 alphas", {"0": 0}),
            ("parts 0 profiles", {"0": 1}),
            ("attachments 0 shape", [10**12]),
            ("attachments 0 dtype", "|O"),
            ("labels", 0),
            ("labels", 9),
            ("originals width", 0),
            ("errors peak", -1),
        ],
    )
    def test_contradictions_are_refused(self, place, value):
        index, stored = mutations.split_archive((GOLDEN / "v2-images.mlz").read_bytes())
        node, (*keys, last) = index, [int(k) if k.isdigit() else k for k in place.split()]
        for key in keys:
            node = node[key]
        node[last] = value
        Path("x.mlz").write_bytes(mutations.join_archive(json.dumps(index).encode(), stored))
        with pytest.raises(ml.FileFormatError, match="contradicts"):
            ml.decompress("x.mlz")

    def test_a_damaged_attachment_is_refused(self, command):
        index, stored = mutations.split_archive((GOLDEN / "v2-array.mlz").read_bytes())
        length = len(zlib.decompress(stored[-1]))
        for raw in (bytes(length - 4), bytes(length + 4), b"\xff" * length):
            mutations.describe_chunk(index["attachments"][0], content := zlib.compress(raw))
            text = json.dumps(index).encode()
            Path("x.mlz").write_bytes(mutations.join_archive(text, [*stored[:-1], content]))
            assert "cannot be unpacked" in command.error("decompress", "x.mlz", "-o", "x.npy")
        Path("x.mlz").write_bytes(mutations.join_archive(text, [*stored[:-1], content[::-1]]))
        assert "attachment does not match" in command.error("info", "x.mlz")
