"""Commands under an ASCII locale, without their streams, and on files that shrink."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import multilinear as ml
from multilinear.engine.blocks import Blocking
from multilinear.engine.sources.opening import array_source

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX process")

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def python(*words, env=None, **options):
    # Buffered, as for users.
    environment = os.environ | {"PYTHONUNBUFFERED": ""} | (env or {})
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    done = subprocess.run([sys.executable, *words], env=environment, timeout=120, **streams)
    return done.returncode, done.stdout, done.stderr


@pytest.fixture
def accented(command, colour_folder):
    os.rename("faces/p0", "faces/Zoe\u0308")
    os.rename("faces/p1", "faces/李")
    os.rename("faces/p2/0.png", "faces/p2/été.png")
    os.renames("faces", "ascii/têtes")
    shutil.copytree("ascii", "utf8")


def test_an_ascii_locale_gives_the_results_of_utf_8(accented, command, monkeypatch):
    lines = [
        "fit têtes -o modèle --exclude été.* --size 10\u00d712",
        "transform modèle têtes --pattern {qui}/ét{}.png -o é.csv",
        "enroll têtes -o galerie-é --method eigenfaces",
        "enroll têtes/p2 --label Éva --into galerie-é",
        "forget galerie-é 李",
        "identify galerie-é têtes/Zoe\u0308 --json",
        "compress têtes -o é.mlz",
        "decompress é.mlz -o décodé",
    ]
    monkeypatch.chdir("utf8")
    for line in lines:
        status, out, err = python("-m", "multilinear", *line.split(), env=ASCII, cwd="../ascii")
        assert (status, out.decode(), err.decode()) == (0, command.run(*line.split())[1], "")
    assert set(Path().rglob("*")) == {
        p.relative_to("../ascii") for p in Path("../ascii").rglob("*")
    }
    for name in ("é.csv", "é.mlz", "décodé/李/1.png"):
        assert Path("../ascii", name).read_bytes() == Path(name).read_bytes()
    assert list(ml.load("../ascii/galerie-é").classes_) == ["Zoë", "p2", "Éva"]


def test_the_library_lists_accented_names_in_an_ascii_locale(accented):
    script = """
import sys, multilinear as ml
for options in {}, {"exclude": "Zo\\xeb"}, {"pattern": "{who}/\\xe9t{}.png"}:
    images = ml.load_images(sys.argv[1], **options)
    print(ascii([images.names, images.labels.tolist()]))
ml.PCA(2).fit(ml.load_images(sys.argv[1])).save(sys.argv[1] + "/model")
print(ml.load(sys.argv[1] + "/model"))
"""
    expected = python("-X", "utf8", "-c", script, "ascii/têtes")
    assert expected[0] == 0
    assert b"Zo\\xeb/0.png" in expected[1]
    assert python("-c", script, "ascii/têtes", env=ASCII) == expected


@pytest.mark.parametrize("closed", [(1,), (2,), (0, 1, 2)])
def test_closed_streams_stop_nothing(command, colour_folder, closed):
    def run(*words):
        return python("-m", "multilinear", *words, preexec_fn=lambda: list(map(os.close, closed)))

    status, _, err = run("fit", "faces", "-o", "m")
    assert (status, err) == (0, b"")
    assert isinstance(ml.load("m"), ml.CSA)
    refusal = b"" if 2 in closed else b"error: m already exists. Pass --force to replace it.\n"
    assert run("fit", "faces", "-o", "m") == (1, b"", refusal)


def test_a_broken_pipe_is_no_traceback(command, colour_folder):
    command.json("enroll", "faces", "-o", "g")
    Path("faces/p0/empty.png").touch()
    words = ("-m", "multilinear", "identify", "g", "faces/p0", "--skip-unreadable")
    _, table, skipped = python(*words)
    reading, broken = os.pipe()
    os.close(reading)
    assert python(*words, stdout=broken) == (1, None, skipped)
    assert python(*words, stderr=broken) == (0, table, None)
    assert python(*words[:-1], stderr=broken) == (1, b"", None)
    assert python(*words[:2], "--help", stdout=broken) == (0, None, b"")
    os.close(broken)


def write_source(name, **layout):
    x = np.random.default_rng(0).random((400, 32, 32))
    if name.endswith(".npy"):
        np.save(name, x)
    else:
        with h5py.File(name, "w") as file:
            file.create_dataset("x", data=x, **layout)
    return x


@pytest.mark.parametrize("name", ["x.npy", "x.h5"])
@pytest.mark.parametrize("memory", ["1GB", "4MB"])
def test_a_source_that_shrinks_within_a_block_ends_in_one_error(command, name, memory):
    script = f"""
import os, threading
from multilinear.cli.main import main
from multilinear.engine.sources.source import Source

scan, turn = Source.scan, threading.Lock()

def shrinking(source, kernel, *rest):
    def work(block, tile):
        with turn:
            os.truncate({name!r}, 4096)
            block.max()
        return kernel(block, tile)
    scan(source, work, *rest)

Source.scan = shrinking
raise SystemExit(main())
"""
    ml.CSA((2, 2)).fit(write_source(name)).save("m")
    status, out, err = python(
        "-c", script, "transform", "m", name, "-o", "f.npy", "--memory", memory
    )
    assert (status, out, err.count(b"\n")) == (1, b"", 1)
    assert b"shrank" in err
    assert name.encode() in err
    assert sorted(os.listdir()) == ["m", name]


@pytest.mark.parametrize("memory", [10**9, 4 * 10**6])
@pytest.mark.parametrize(
    ("name", "layout"), [("x.npy", {}), ("x.h5", {}), ("x.h5", {"chunks": (100, 32, 32)})]
)
def test_the_library_refuses_a_source_that_has_shrunk(command, name, layout, memory):
    write_source(name, **layout)
    source = array_source(ml.load_array(name).data, memory)
    # Too little for a page to go, so that a miss gives zeros here and not a crash.
    os.truncate(name, os.path.getsize(name) - 8)
    with pytest.raises(ml.MultilinearError, match="shrank"):
        source.scan(lambda block, _: block.sum(), Blocking())
