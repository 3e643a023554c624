"""The quick ways through tables, pictures and MATLAB files give what the plain ways do."""

import random
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

import multilinear as ml
from multilinear.io import tables
from multilinear.io.arrays import table_files, table_numbers
from multilinear.io.pictures import write_image

ODD_CELLS = ["", " ", "NA", "nan", "-3", "007", "256", "65535", "65536", "99999", "123456", " 4 "]
ODD_CELLS += ["99999999", "123456789"]
ODD_CELLS += ["1.5", "1e3", "1,5", "1,234", '"8"', '"a\nb"', "x", "\0", "\u22121", "\u0663", "1\t2"]


def random_table(chance):
    """Its first rows are regular, and one of the later ones may not be."""
    separator, width = chance.choice(",,;\t "), chance.randint(1, 6)
    cell = chance.choice(["{:.0f}", "{:.0f}", "{:.2f}"]).format
    top, ending = chance.choice([9, 255, 60_000]), chance.choice(["\n", "\r\n", "\r"])
    rows = [[f"pixel{index}" for index in chance.sample(range(width), width)]]
    rows += [[cell(chance.uniform(0, top)) for _ in range(width)] for _ in range(80)]
    if labels := chance.choice([(), ("1", "07"), ("Zoë", "a.png")]):
        at = chance.randint(0, width)
        for index, row in enumerate(rows):
            row.insert(at, chance.choice(labels) if index else "label")
    for row in chance.sample(rows[50:], chance.choice([0, 1, 1])):
        at = chance.randrange(len(row))
        row[at : at + chance.choice([0, 1, 1, 1, 9])] = chance.sample(
            ODD_CELLS, chance.choice([0, 1, 1, 1])
        )
    return ending.join(map(separator.join, rows)) + chance.choice(["", ending, ending * 2])


def outcome(path):
    try:
        file = ml.load_array(path)
        labels = file.labels.tolist() if "label" in file.layout else None
    except ml.MultilinearError as error:
        return str(error)
    return str(file.data.dtype), str(file.data.tolist()), labels


@pytest.mark.parametrize("run_length", [1, 100])
def test_runs_of_lines_read_as_their_rows_do(tmp_path, monkeypatch, run_length):
    path, chance = tmp_path / "x.csv", random.Random(run_length)
    for _ in range(80):
        path.write_bytes(random_table(chance).encode())
        monkeypatch.setattr(tables, "RUN_LENGTH", run_length)
        with monkeypatch.context() as patch:
            patch.setattr(table_files, "table_parts", tables.table_rows)
            expected = outcome(path)
        assert outcome(path) == expected, path.read_bytes()


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_late_rows_keep_their_line_numbers(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(tables, "RUN_LENGTH", 10)
    lines = [f"{number},é" if number % 9 else "" for number in range(1, 100)]
    lines[79] = '80,"é"'
    (tmp_path / "x.csv").write_bytes(ending.join(lines).encode())
    rows = [(number, [str(number), "é"]) for number in range(1, 100) if number % 9]
    assert list(tables.table_rows(tmp_path / "x.csv")) == rows


@pytest.mark.parametrize(
    ("top", "form", "dtype"),
    [(255, "%d", "u1"), (65535, "%d", "u2"), (99_999, "%d", "f8"), (255, "%.1f", "u1")],
)
def test_a_regular_table_is_not_split_into_cells(tmp_path, monkeypatch, rng, top, form, dtype):
    values, split = rng.integers(0, top + 1, (4000, 31)), []
    values[:, 0] %= 3
    heading = ",".join(["label", *(f"pixel{index}" for index in range(30))])
    np.savetxt(tmp_path / "x.csv", values, form, ",", header=heading, comments="")
    of_rows = table_numbers._of_rows
    monkeypatch.setattr(
        table_numbers, "_of_rows", lambda rows, *rest: split.extend(rows) or of_rows(rows, *rest)
    )
    file = ml.load_array(tmp_path / "x.csv")
    assert file.data.dtype == dtype
    assert np.array_equal(np.c_[file.labels, file.data], values)
    assert len(split) < tables.FIRST_LINES


def test_files_after_a_raw_one_are_each_checked(tmp_path, rng):
    images = rng.integers(0, 256, (7, 4, 5), dtype=np.uint8)
    contents = [b"P5\n5 4\n255\n" + image.tobytes() for image in images]
    contents[2] = contents[2][:-1]
    contents[3] += b"x"
    contents[4] += b"\n"
    contents[5] = contents[5].replace(b"P5\n", b"P5\n#\n")
    for index, content in enumerate(contents):
        (tmp_path / f"{index}.pgm").write_bytes(content)
    found = ml.load_images(tmp_path, skip_unreadable=True)
    assert np.array_equal(found.to_array(), images[[0, 1, 4, 5, 6]])
    assert "truncated" in found.unreadable[0]
    assert "1 more byte" in found.unreadable[1]
    Image.fromarray(np.dstack([images[0], images[1], images[2]])).save(tmp_path / "7.png")
    widened = ml.load_images(tmp_path, skip_unreadable=True).to_array()
    assert np.array_equal(widened[:5, ..., 1], images[[0, 1, 4, 5, 6]])


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("shape", [(1, 1), (6, 5), (6, 5, 3)])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_libpng_reads_the_png_files_that_we_write(tmp_path, rng, dtype, shape, has_alpha):
    white = np.iinfo(dtype).max
    pixels = rng.integers(0, white + 1, shape, dtype)[::-1]
    alpha = rng.integers(1, 255, shape[:2], "u1") if has_alpha else None
    write_image(tmp_path / "x.png", pixels, alpha)
    expected = np.dstack([pixels, alpha.astype(int) * (white // 255)]) if has_alpha else pixels
    assert np.array_equal(imagecodecs.png_decode((tmp_path / "x.png").read_bytes()), expected)


@pytest.mark.parametrize("width", [400, 2000])
def test_compressed_matlab_files_small_and_large(tmp_path, rng, width):
    path, x = tmp_path / "x.mat", rng.integers(0, 9, (300, width), dtype=np.int16)
    savemat(path, {"fea": x, "gnd": np.arange(300) % 2, "s": {"a": x[:2]}}, do_compression=True)
    file = ml.load_array(path)
    assert (file.data.dtype, file.labels.sum()) == (x.dtype, 150)
    assert np.array_equal(file.data, x)
    assert np.array_equal(ml.load_array(path, "s.a", sample_axis=0).data, x[:2])
    content = bytearray(path.read_bytes())
    content[5000] ^= 1
    path.write_bytes(content)
    with pytest.raises(ml.MultilinearError, match="damaged"):
        ml.load_array(path).data  # noqa: B018


def test_plain_pictures_are_read_and_written_without_pillow(tmp_path, rng):
    for suffix in ("png", "jpg", "pgm"):
        Image.fromarray(rng.integers(0, 256, (8, 8), "u1")).save(tmp_path / f"{suffix}.{suffix}")
    script = (
        "import sys, pathlib, multilinear as ml; from multilinear.io.pictures import write_image; "
        "write_image(pathlib.Path('x.png'), ml.load_images('.')[2]); exit('PIL' in sys.modules)"
    )
    assert not subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode
