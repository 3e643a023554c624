"""What Windows, macOS, containers and odd file systems do differently, simulated on Linux."""

import errno
import gc
import os
import sys
import unicodedata
from pathlib import Path, PureWindowsPath

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import multilinear as ml
from multilinear.codec import container
from multilinear.engine import cgroups, memory, threads
from multilinear.io import pictures
from multilinear.io.images.form import Form

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's /proc")

GREY = Form(1, 1, False, "uint8")


@pytest.fixture
def windows(command, monkeypatch):
    """No file that is open or mapped may be renamed or removed."""

    def refusing(call):
        def checked(path, *arguments, **options):
            held = Path("/proc/self/maps").read_text().split()
            held += [file.path for file in psutil.Process().open_files()]
            folder = options.get("dir_fd")
            whole = os.path.realpath(
                os.path.join(f"/proc/self/fd/{folder}" if folder else "", path)
            )
            # filelock deals with its own files, and a temporary one is opened so as to allow it.
            is_ours = whole.startswith(str(Path.cwd())) and "lock" not in Path(whole).name
            if is_ours and any(name == whole or name.startswith(f"{whole}/") for name in held):
                raise PermissionError(errno.EACCES, "The file is being used", path)
            return call(path, *arguments, **options)

        return checked

    for name in ("replace", "rename", "unlink"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    monkeypatch.setattr(pictures, "ON_WINDOWS", True)
    monkeypatch.setattr(container, "PurePath", PureWindowsPath, raising=False)
    return command


def test_windows_lets_every_output_be_renamed(windows, colour_folder):
    for line in (
        "fit faces --ranks 4 4 2 -o m",
        "transform m faces -o features.npy",
        "transform m faces -o features.csv",
        "reconstruct m faces -o restored.npy",
        "reconstruct m faces -o restored",
        "compress faces --abs-error 0 -o a.mlz",
        "decompress a.mlz -o exact.npy",
        "decompress a.mlz -o exact.npz",
        "decompress a.mlz -o exact",
    ) * 2:
        windows.json(*line.split(), "--force")
    np.testing.assert_array_equal(np.load("exact.npy"), colour_folder[1])
    np.testing.assert_array_equal(np.load("features.npy"), ml.load("m").transform("faces"))
    assert not list(Path().rglob(".*"))


def test_windows_is_left_no_part_of_a_failed_output(windows, faces):
    x = faces.images.astype(float)
    model = ml.CSA(3).fit(x)
    x[-1, -1, -1] = np.nan
    with pytest.raises(ml.MultilinearError, match="NaN"):
        model.transform(x, out="features.npy")
    gc.collect()
    assert not list(Path().iterdir())


def test_windows_gets_every_image_of_an_archive(windows, rng):
    outputs = {
        "a:b.png": "a_b.png.png",
        "a_b.png": "a_b.png",
        "aux.png": "aux_.png",
        "auxiliary.png": "auxiliary.png",
        "cam_12:30.png": "cam_12_30.png",
        "x\\..\\..\\up.png": "x_.._.._up.png",
        "COM1/why?.png": "COM1_/why_.png",
        "Jr./1.png": "Jr_/1.png",
    }
    images = dict(zip(outputs, rng.integers(256, size=(8, 6, 5), dtype=np.uint8), strict=True))
    for name, image in images.items():
        pictures.write_image(Path("in", name), image)
    ml.compress("in", "a.mlz", abs_error=0)
    np.testing.assert_array_equal(ml.decompress("a.mlz", "a:b.png"), images["a:b.png"])
    windows.json("decompress", "a.mlz", "-o", "out")
    for name, output in outputs.items():
        with Image.open(Path("out", output)) as found:
            np.testing.assert_array_equal(found, images[name])


def test_other_systems_keep_such_names():
    names = ["a:b.png", "aux.png", "Jr./1.png"]
    assert pictures.output_names(names, [GREY] * 3) == names


_PIECES = st.sampled_from(["a", "A", "é", "e\u0301", "_", ":", "\\", ".", " ", "nul", ".png"])
_PARTS = st.lists(_PIECES, min_size=1, max_size=3).map("".join)


@given(st.lists(st.lists(_PARTS, min_size=1, max_size=2).map("/".join), min_size=1, max_size=12))
def test_output_names_suit_windows_and_stay_apart_on_macos(names):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pictures, "ON_WINDOWS", True)
        outputs = pictures.output_names(names, [GREY] * len(names))
    assert len({unicodedata.normalize("NFC", name).lower() for name in outputs}) == len(names)
    for name in outputs:
        assert PureWindowsPath(name).parts == tuple(name.split("/"))
        for part in name.split("/"):
            assert part == part.rstrip(". ")
            assert ":" not in part
            assert part.partition(".")[0].rstrip(" ") != "nul"


def test_two_spellings_of_a_name_stay_apart_on_macos():
    names = ["\xe9.png", "e\u0301.png"]
    assert pictures.output_names(names, [GREY] * 2) == ["\xe9.png", "e\u0301.png.png"]


@pytest.mark.parametrize(
    ("name", "value", "count"),
    [
        ("OMP_NUM_THREADS", "3", 3),
        ("OMP_NUM_THREADS", "2,1", 2),
        ("VECLIB_MAXIMUM_THREADS", "1", 1),
        *(("OMP_NUM_THREADS", odd, 8) for odd in ("", "0", "many", "64")),
    ],
)
def test_thread_limits_bind_under_accelerate(monkeypatch, name, value, count):
    """threadpoolctl does not see that BLAS."""
    monkeypatch.setattr(threads, "_blas", list)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv(name, value)
    with threads.own_cores() as cores:
        assert cores == count


def version_2(limit, usage, cached=0):
    stat = f"anon 5\nactive_file {cached // 2}\ninactive_file {cached // 2}\n"
    return {"memory.max": limit, "memory.current": usage, "memory.stat": stat}


def version_1(limit, usage, cached=0):
    stat = f"inactive_file 0\ntotal_inactive_file {cached}\n"
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": usage, "memory.stat": stat}


@pytest.mark.parametrize(
    ("membership", "groups", "room"),
    [
        ("0::/", {"": version_2(900, 300)}, 600),
        ("0::/", {"": version_2(900, 800, cached=500)}, 600),
        ("0::/", {"": version_2(900, 950)}, 0),
        ("0::/job/step", {"job": version_2(900, 700), "job/step": version_2("max", 100)}, 200),
        ("0::/job/step", {"job": version_2(900, 200), "job/step": version_2(400, 100)}, 300),
        ("5:cpu:/\n4:memory:/docker/abc\n0::/", {"memory": version_1(900, 400, cached=100)}, 600),
        (
            "4:memory:/job/step",
            {"memory/job": version_1(900, 100), "memory/job/step": version_1(2**63 - 4096, 50)},
            800,
        ),
        ("0::/", {"": version_2("max", 300)}, None),
        (None, {}, None),
    ],
)
def test_the_limit_of_a_container_binds(tmp_path, monkeypatch, membership, groups, room):
    for group, files in groups.items():
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (tmp_path / group / name).write_text(str(content))
    if membership:
        (tmp_path / "cgroup").write_text(f"{membership}\n")
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(cgroups, "MOUNT", tmp_path)
    assert memory.free_memory() > 10**6 if room is None else memory.free_memory() == room


@pytest.mark.parametrize("code", [errno.EOPNOTSUPP, errno.EINVAL, errno.ENOSPC])
def test_a_file_system_that_cannot_claim_room(command, faces, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    model = ml.CSA(3).fit(faces.images)
    monkeypatch.setattr(os, "posix_fallocate", refuse)
    if code == errno.ENOSPC:
        with pytest.raises(OSError, match="No space"):
            model.transform(faces.images, out="x.npy")
        return
    found = model.transform(faces.images, out="x.npy")
    np.testing.assert_array_equal(found, model.transform(faces.images))
    assert memory.allocate((5,), found.dtype, limit=0).shape == (5,)
