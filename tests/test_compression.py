import dataclasses
import io
import json
import shutil
import subprocess
import sys
from functools import reduce
from pathlib import Path

import mutations
import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_sample_images
from tensorly.datasets import load_indian_pines

import multilinear as ml
from multilinear.codec import container as archive_file
from multilinear.codec import layers
from multilinear.codec.index import digest_of
from multilinear.codec.waves.entropy import Decoder, Encoder

GOLDEN = Path(__file__).parent / "golden"


def rmse(x, restored):
    return np.sqrt(np.mean((x.astype(float) - restored) ** 2))


@given(st.lists(st.integers(1, 9), min_size=2, max_size=4), st.integers(-6, 38), st.booleans())
def test_integers_survive_coding(shape, power, spike):
    rng = np.random.default_rng(shape)
    tensors = [np.rint(rng.laplace(0, 2.0**power / 16, shape)).astype(np.int64) for _ in range(2)]
    tensors[0].flat[-1] += spike * 10**9
    encoder = Encoder()
    for tensor in tensors:
        encoder.write(tensor)
    decoder = Decoder(encoder.to_bytes())
    for tensor in tensors:
        assert np.array_equal(decoder.read(tensor.shape), tensor)


def test_coding_comes_close_to_the_entropy(rng):
    values = rng.geometric(0.6, (30, 30, 200)) - rng.geometric(0.6, (30, 30, 200))
    shares = np.unique(values, return_counts=True)[1] / values.size
    encoder = Encoder()
    encoder.write(values)
    assert 8 * len(encoder.to_bytes()) / values.size < 1.02 * -np.sum(shares * np.log2(shares))


def make(kind, shape, dtype):
    rng = np.random.default_rng(shape)
    x = {
        "constant": lambda: np.full(shape, 0.7),
        "noise": lambda: rng.random(shape),
        "smooth": lambda: 0.5 + 0.5 * np.sin(sum(np.indices(shape)) / 5),
        "extremes": lambda: rng.integers(0, 2, shape).astype(float),
    }[kind]()
    if dtype == "?":
        return x > 0.5
    if np.dtype(dtype).kind == "f":
        return (x * 200 - 30).astype(dtype)
    low, high = (max(-(2**40), np.iinfo(dtype).min), min(2**40, np.iinfo(dtype).max))
    return (low + x * (high - low)).astype(dtype)


@settings(max_examples=250)
@given(
    st.sampled_from(["constant", "noise", "smooth", "extremes"]),
    st.sampled_from(
        [
            (1,),
            (1, 1),
            (1, 1, 1),
            (7,),
            (5000,),
            (3, 2500),
            (40, 33),
            (9, 26, 25, 3),
            (3, 2, 4, 1, 5),
        ]
    ),
    st.sampled_from(["?", "u1", "i1", "u2", ">i2", "i4", "i8", "f2", "f4", "f8"]),
    st.sampled_from(
        [
            ("psnr", 15),
            ("psnr", 40),
            ("psnr", 90),
            ("rmse", 0.01),
            ("max_error", 0.1),
            ("max_error", 1e-10),
        ]
    ),
)
def test_an_error_target_is_met(tmp_path_factory, kind, shape, dtype, target):
    x, path = make(kind, shape, dtype), tmp_path_factory.mktemp("archive") / "x"
    name, value = target
    is_image = x.dtype.kind == "u"
    full_range = np.iinfo(x.dtype).max if is_image else np.ptp(x.astype(float))
    allowed = {
        "psnr": full_range * 10 ** (-value / 20),
        "rmse": value,
        "max_error": value * rmse(x, 0),
    }[name]
    # Such an error is under a trillionth of the values, or under a float32's own rounding.
    may_refuse = allowed < 1e-12 * full_range or (
        x.dtype.kind == "f" and x.itemsize < 8 and value < 1e-9
    )
    try:
        report = ml.compress(x, path, **{name: value})
    except ml.MultilinearError as error:
        refusal = str(error)
    else:
        restored = ml.decompress(path)
        assert (restored.shape, restored.dtype.name) == (x.shape, x.dtype.name)
        assert rmse(x, restored) <= allowed
        assert report.rmse == pytest.approx(rmse(x, restored), rel=1e-6)
        assert report.bytes == path.stat().st_size
        return
    assert may_refuse
    assert "finer than" in refusal
    assert not path.exists()


@pytest.mark.parametrize("ratio", [1.5, 8, 60])
def test_a_ratio_is_met_and_used(faces, tmp_path, ratio):
    report = ml.compress(faces.images, tmp_path / "x", ratio=ratio)
    assert ratio <= faces.images.nbytes / report.bytes < 1.15 * ratio
    assert report.rmse == pytest.approx(rmse(faces.images, ml.decompress(tmp_path / "x")))


def test_a_large_block_at_the_limits_of_int32_does_not_wrap(tmp_path):
    x = make("extremes", (400, 300), "i4")
    assert ml.compress(x, tmp_path / "x").rmse == pytest.approx(
        rmse(x, ml.decompress(tmp_path / "x"))
    )
    assert np.array_equal(np.sign(ml.decompress(tmp_path / "x")), np.sign(x))


def test_an_impossible_ratio_is_refused(faces, tmp_path):
    with pytest.raises(ml.MultilinearError, match="lower ratio"):
        ml.compress(faces.images, tmp_path / "x", ratio=1e4)
    assert not list(tmp_path.iterdir())


def test_ranks_give_about_the_svd_s_error(tmp_path):
    photograph = load_sample_images().images[0][..., 1]
    best = rmse(photograph, ml.truncated_svd(photograph, 25).to_array())
    report = ml.compress(photograph, tmp_path / "x", ranks=(25, 25))
    assert 0.95 * best < report.rmse < 1.03 * best
    assert report.bytes < 25 * sum(photograph.shape)


@pytest.mark.parametrize("shape", [(100, 100), (30, 30, 30), (5000, 4)])
def test_data_of_the_given_ranks_comes_back_close(rng, tmp_path, shape):
    x = reduce(np.multiply.outer, [rng.random(length) for length in shape])
    for ranks in (np.int64(1), (min(4000, shape[0]), *shape[1:])):
        assert ml.compress(x, tmp_path / "x", ranks=ranks).relative_error < 0.01


def test_an_array_file_is_never_overwritten(tmp_path, rng):
    np.save(path := tmp_path / "x.npy", x := rng.random((5, 4)))
    for source in (path, np.load(path, mmap_mode="r")):
        with pytest.raises(ml.MultilinearError, match="is the source"):
            ml.compress(source, path)
    assert np.array_equal(np.load(path), x)


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems merge such names")
def test_names_that_differ_only_in_accent_encoding_stay_apart(command):
    Path("in").mkdir()
    for value, name in enumerate(("\u00e9.pgm", "e\u0301.pgm")):
        Image.new("L", (4, 4), 100 * value).save(f"in/{name}")
    command.json("compress", "in", "-o", "x", "--psnr", 60)
    command.json("decompress", "x", "-o", "out")
    assert np.array_equal(ml.load_images("out").to_array(), ml.load_images("in").to_array())


@pytest.mark.parametrize(
    ("name", "target", "most"),
    [
        # The sizes of release 0.2, which are under the targets.
        ("orl", {"psnr": 32}, 301_493),
        ("yaleb", {"psnr": 35}, 375_532),
        ("pines", {"psnr": 45}, 175_895),
        ("orl", {"rmse": 6.165}, 0.8 * 577_874),
        ("yaleb", {"rmse": 4.307}, 0.8 * 605_386),
        ("pines", {"rmse": 46.056}, 0.8 * 281_386),
    ],
)
def test_size_targets(request, tmp_path, name, target, most):
    if name == "pines":
        source = x = load_indian_pines().tensor
    else:
        source = ml.load_images(request.getfixturevalue("data") / name, exclude="*Ambient*")
        x = source.to_array()
    assert ml.compress(source, tmp_path / "x", **target).bytes <= most
    allowed = target.get("rmse") or (np.ptp(x) if name == "pines" else 255) / 10 ** (
        target["psnr"] / 20
    )
    assert rmse(x, ml.decompress(tmp_path / "x")) <= allowed


@pytest.mark.parametrize("quality", [30, 75, 95])
@pytest.mark.parametrize("index", [0, 1])
def test_a_photograph_is_no_larger_than_optimised_jpeg(tmp_path, index, quality):
    # Shrunk, so that the JPEG grid that they were shipped in leaves no trace.
    photograph = Image.fromarray(load_sample_images().images[index]).resize((480, 320))
    photograph.save(jpeg := io.BytesIO(), "JPEG", quality=quality, optimize=True)
    x = np.asarray(photograph)
    assert ml.compress(x, tmp_path / "x", rmse=rmse(x, Image.open(jpeg))).bytes <= len(
        jpeg.getvalue()
    )


class TestFolders:
    def test_names_sizes_and_depths_come_back(self, command, faces):
        colour = ml.make_faces(1, size=(30, 20), colour=True).images
        sources = {
            "João/1.pgm": faces.images[0],
            "João/2.pgm": faces.images[1],
            "a/x.png": colour[0],
            "a/x.bmp": colour[1],
            "a/x.gif": faces.images[2][:9, :7],
            "deep.png": faces.images[3].astype(np.uint16) * 257,
        }
        for name, pixels in sources.items():
            Path("in", name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(f"in/{name}")
        before = {path: path.read_bytes() for path in Path("in").rglob("*.*")}
        report = command.json("compress", "in", "-o", "x.mlz", "--psnr", 35)
        assert report["source_bytes"] == sum(map(len, before.values()))
        assert command.json("info", "x.mlz").items() >= {("psnr", report["psnr"]), ("lossy", True)}
        command.json("decompress", "x.mlz", "-o", "out")
        by_name, shares = ml.decompress("x.mlz"), {}
        for name, pixels in sources.items():
            restored = ml.load_images(f"out/{name}" + ".png" * name.endswith("gif"))[0]
            assert (restored.shape, restored.dtype) == (pixels.shape, pixels.dtype)
            assert np.array_equal(restored, by_name[name])
            shares[name] = (rmse(pixels, restored) / np.iinfo(pixels.dtype).max) ** 2
        overall = np.average(list(shares.values()), weights=[p.size for p in sources.values()])
        assert 35 <= -10 * np.log10(overall) == pytest.approx(report["psnr"])
        assert report["worst"] == max(shares, key=shares.get)
        assert report["worst_psnr"] == pytest.approx(-10 * np.log10(max(shares.values())))
        assert before == {path: path.read_bytes() for path in Path("in").rglob("*.*")}
        assert "several sizes" in command.error("decompress", "x.mlz", "-o", "x.npy")

    def test_it_says_that_it_is_lossy_and_when_it_is_no_smaller(self, command):
        Image.new("L", (8, 8)).save("tiny.png")
        out = command.run("compress", "tiny.png", "-o", "x")[1]
        assert "no smaller" in out
        assert "lossy" in out

    def test_only_reads_the_chunk_that_it_needs(self, command, colour_folder):
        options = ("--size", "80x80", "--memory", "2MB")
        assert command.json("compress", "faces", "-o", "x", *options)["chunks"] > 3
        whole, content = ml.decompress("x"), bytearray(Path("x").read_bytes())
        content[20] ^= 1
        Path("x").write_bytes(content)
        command.json("decompress", "x", "-o", "one", "--only", "p2/1.png")
        assert ml.load_images("one").names == ["p2/1.png"]
        assert np.array_equal(ml.load_images("one")[0], whole[9])
        assert np.array_equal(ml.decompress("x", slice(7, 11)), whole[7:11])
        assert "x is damaged" in command.error("decompress", "x", "-o", "all")
        assert "p0/0.png" in command.error("decompress", "x", "-o", "all", "--only", "nobody")


def test_an_array_whose_samples_are_larger_than_a_chunk(command, rng):
    x = oracles.decaying(rng, (3, 200, 300), 0.9).astype(np.float32)
    np.save("x.npy", x)
    command.json("compress", "x.npy", "-o", "x", "--max-error", 0.01, "--memory", "1MB")
    command.json("decompress", "x", "-o", "all.npy", "--memory", "1MB")
    assert oracles.relative_error(x, np.load("all.npy")) <= 0.01
    command.json("decompress", "x", "-o", "one.npy", "--only", "1")
    assert np.array_equal(np.load("one.npy"), np.load("all.npy")[1])
    x[2, 5, 7] = np.nan
    np.save("x.npy", x)
    command.json("compress", "x.npy", "-o", "y")
    assert np.argwhere(np.isnan(ml.decompress("y"))).tolist() == [[2, 5, 7]]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_stays_within_the_budget_both_ways(tmp_path, faces):
    np.save(tmp_path / "x.npy", np.tile(faces.images, (30, 4, 4)))
    script = """
import re, sys
import multilinear.codec.packing, multilinear.codec.unpacking
from multilinear.cli.main import main
peak = lambda: int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
before = peak()
sys.exit(main([*sys.argv[1:], "--memory", "80MB"]) or peak() - before > 80e6)
"""
    for words in (["compress", "x.npy", "-o", "x"], ["decompress", "x", "-o", "y.npy"]):
        assert subprocess.run([sys.executable, "-c", script, *words], cwd=tmp_path).returncode == 0


def blank_images(entry, count):
    """An index's part of `count` images of 100 MB each, which takes no coded bytes."""
    mutations.describe_chunk(entry, b"")
    entry["layout"].update(tiling={}, modes=[], core_shape=[1, 5000, 5000], mean_step=None)
    return {
        "shape": [count, 5000, 5000],
        "leading": 1,
        "dtype": "float32",
        "names": [f"{i}.png" for i in range(count)],
        "chunks": [{**entry, "box": [[i, i + 1], [0, 5000], [0, 5000]]} for i in range(count)],
    }


class TestDamage:
    @pytest.fixture
    def archive(self, command, colour_folder):
        ml.compress("faces", "x.mlz", psnr=20)
        return Path("x.mlz")

    def rewrite(self, path, change_part=lambda part: part, chunk=None):
        """Alter the first part or its one chunk, and make every checksum valid again."""
        with archive_file.open_archive(path) as archive:
            index = archive.index
        part = change_part(index.parts[0])
        chunk = chunk or path.read_bytes()[12 : 12 + part.chunks[0].size]
        entry = dataclasses.replace(part.chunks[0], digest=digest_of(chunk))
        index = dataclasses.replace(index, parts=(dataclasses.replace(part, chunks=(entry,)),))
        path.write_bytes(archive_file.header() + chunk + archive_file.trailer(index))

    def test_any_flipped_bit_or_truncation_is_refused_by_name(self, archive):
        content = archive.read_bytes()
        for position in range(len(content)):
            flipped = bytearray(content)
            flipped[position] ^= 1 << position % 8
            for damaged in (flipped, content[:position]):
                archive.write_bytes(damaged)
                with pytest.raises(ml.FileFormatError, match=r"x\.mlz"):
                    ml.decompress(archive)

    @pytest.mark.parametrize("name", ["../escaped.png", "a/../../escaped.png", "{}/escaped.png"])
    def test_no_name_leads_outside_the_output(self, archive, command, tmp_path, name):
        name = name.format(tmp_path)
        self.rewrite(archive, lambda part: dataclasses.replace(part, names=(name, *part.names[1:])))
        assert "outside the output" in command.error("decompress", archive, "-o", "out")

    def test_a_huge_declared_shape_is_refused(self, archive):
        self.rewrite(archive, lambda part: dataclasses.replace(part, shape=(3, 4, 10**6, 10**6, 3)))
        with pytest.raises(ml.FileFormatError, match="contradicts"):
            ml.decompress(archive)

    @pytest.mark.parametrize("name", ["p0//1.png", "./x.png", "a/" * 2000 + "x.png"], ids=len)
    def test_a_name_must_be_a_plain_path(self, archive, command, name):
        self.rewrite(archive, lambda part: dataclasses.replace(part, names=(name, *part.names[1:])))
        assert "is damaged: the name" in command.error("decompress", archive, "-o", "out")

    def test_images_of_one_name_each_get_a_file(self, archive, command):
        self.rewrite(archive, lambda part: dataclasses.replace(part, names=("x.png",) * 12))
        command.json("decompress", archive, "-o", "out")
        assert len(list(Path("out").iterdir())) == 12

    def test_chunks_that_overlap_and_so_leave_a_gap_are_refused(self, tmp_path, rng):
        ml.compress(rng.random((4, 60, 100)), path := tmp_path / "x.mlz", memory="1MB")
        index, chunks = mutations.split_archive(path.read_bytes())
        first, second = index["parts"][0]["chunks"]
        second["box"] = first["box"]
        path.write_bytes(mutations.join_archive(json.dumps(index).encode(), chunks))
        with pytest.raises(ml.FileFormatError, match="contradicts"):
            ml.decompress(path)

    def test_a_result_that_cannot_fit_is_refused_before_decoding(
        self, archive, command, monkeypatch
    ):
        usage = shutil.disk_usage(".")._replace(free=10**9)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
        index, _ = mutations.split_archive(archive.read_bytes())
        index["parts"] = [blank_images(index["parts"][0]["chunks"][0], 20_000)]
        archive.write_bytes(mutations.join_archive(json.dumps(index).encode(), []))
        with pytest.raises(ml.MultilinearError, match=r"Decompressing.*\d.*\.npy.*only"):
            ml.decompress(archive)
        for output in ("out", "new/out.npy"):
            assert "larger disk" in command.error("decompress", archive, "-o", output)

    def test_random_chunks_with_valid_checksums_give_only_our_error(self, archive, rng):
        with archive_file.open_archive(archive) as opened:
            chunk = archive.read_bytes()[12 : 12 + opened.index.parts[0].chunks[0].size]
        outcomes = set()
        for cut in rng.integers(len(chunk), size=100):
            self.rewrite(archive, chunk=chunk[:cut] + rng.bytes(len(chunk) - cut))
            try:
                outcomes.add(ml.decompress(archive).shape)
            except ml.FileFormatError:
                outcomes.add("refused")
        assert outcomes <= {"refused", (12, 24, 20, 3)}


@pytest.mark.parametrize("name", ["images", "array"])
def test_golden_archives_give_their_recorded_values(name):
    expected, found = (
        np.load(GOLDEN / f"v1-{name}.npz")["expected"],
        ml.decompress(GOLDEN / f"v1-{name}.mlz"),
    )
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)


@dataclasses.dataclass(frozen=True)
class Verbatim(layers.Layout):
    length: int

    def is_valid(self, shape, dtype):
        return self.length == np.prod(shape)

    def decoding_bytes(self, shape):
        return 8 * self.length, 0

    def decode(self, content, shape, dtype, base, window):
        return np.frombuffer(content, dtype).reshape(shape)[window]


def test_an_archive_is_read_by_the_codec_that_it_names(tmp_path, rng, monkeypatch):
    def store(block, leading, *_):
        errors = np.zeros(block.shape[:leading])
        return layers.Coded(Verbatim(block.size), block.tobytes(), errors, block)

    x, path = rng.random((3, 4, 5)), tmp_path / "x.mlz"
    with monkeypatch.context() as patch:
        plain = layers.Codec(Verbatim, layers.Encoders(*[store] * 4), None, None)
        patch.setitem(archive_file.CODECS, "plain", plain)
        patch.setattr(archive_file, "SMALL", "plain")
        ml.compress(x, path)
        assert np.array_equal(ml.decompress(path), x)
        assert ml.decompress(GOLDEN / "v1-array.mlz").size
    with pytest.raises(ml.FileFormatError, match="uses the codec 'plain'"):
        ml.decompress(path)
