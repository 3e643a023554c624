"""Zips, videos, nested folders and tables of labels."""

import re
import shutil
import struct
import zipfile
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import multilinear as ml
from multilinear.io.images import zips

pytestmark = [
    pytest.mark.usefixtures("command"),
    pytest.mark.filterwarnings("ignore::multilinear.CalibrationWarning"),
]

X = ml.make_faces(people=3, poses=2, lights=2, size=(16, 20)).images
PEOPLE = np.repeat(["Al", "Bob Lee", "Zoë"], 4)


def save_all(layout, root="in"):
    for i, (image, person) in enumerate(zip(X, PEOPLE, strict=True)):
        path = Path(
            root, layout.format(person=person, i=i, half=i % 2, part=["train", "test"][i % 2])
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)


class TestZip:
    @pytest.mark.parametrize("with_folder", [False, True])
    def test_it_is_read_as_its_folder_is(self, command, with_folder):
        save_all("{person}/{i}.png")
        Path("in/README").write_text("notes")
        shutil.make_archive("a", "zip", *((".", "in") if with_folder else ("in",)))
        with zipfile.ZipFile("a.zip", "a") as archive:
            archive.writestr("__MACOSX/in/._0.png", "resource fork")
        images = ml.load_images("a.zip")
        assert (images.names, list(images.labels)) == (ml.load_images("in").names, list(PEOPLE))
        assert np.array_equal(images.to_array(), X)
        assert np.array_equal(ml.load_images("a.zip")[5:].to_array(), X[5:])
        assert list(ml.load_images("a.zip", pattern="Zoë/{n}.png").labels) == ["8", "9", "10", "11"]
        command.json("compress", "a.zip", "-o", "a.mlz", "--rmse", 0.001)
        command.json("decompress", "a.mlz", "-o", "out")
        assert np.array_equal(ml.load_images("out").to_array(), X)
        assert "source" in command.error("fit", "a.zip", "-o", "a.zip", "--force")

    def test_names_as_other_systems_write_them(self):
        Image.fromarray(X[0]).save("one.png")
        with zipfile.ZipFile("a.zip", "w") as archive:
            archive.writestr("ZoXX\\1.png", Path("one.png").read_bytes())
            archive.write("one.png", "Al/1")
        Path("a.zip").write_bytes(Path("a.zip").read_bytes().replace(b"ZoXX", "Zoë".encode()))
        assert ml.load_images("a.zip").names == ["Al/1", "Zoë/1.png"]

    @pytest.mark.parametrize(
        "name", ["../a.png", "/a.png", "x/../../a.png", "..\\a.png", "C:/a.png"]
    )
    def test_no_name_leads_outside(self, command, name):
        with zipfile.ZipFile("a.zip", "w") as archive:
            archive.writestr(name, "")
        assert "leads outside" in command.error("compress", "a.zip", "-o", "a.mlz")

    def test_its_limits_and_damage(self, command, monkeypatch):
        save_all("{i}.png")
        content = Path(shutil.make_archive("a", "zip", "in")).read_bytes()
        at = content.index(b"PK\1\2") + 24
        Path("big.zip").write_bytes(content[:at] + struct.pack("<I", 4 * 10**9) + content[at + 4 :])
        assert "unpacks to 4.0 GB" in command.error("fit", "big.zip", "-o", "m")
        Path("cut.zip").write_bytes(content[:-50])
        assert "not a whole zip" in command.error("fit", "cut.zip", "-o", "m")
        Path("bad.zip").write_bytes(content[:90] + bytes(9) + content[99:])
        assert re.search(r"bad\.zip/\d+\.png", command.error("fit", "bad.zip", "-o", "m"))
        monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 5)
        monkeypatch.setattr(zips, "MOST_MEMBERS", 10)
        shutil.make_archive("many", "zip", "in")
        assert "12 files, and the limit is 10" in command.error("fit", "many.zip", "-o", "m")


def save_video(path, frames, codec, pixels, layout="rgb24", rotation=0, **options):
    with av.open(path, "w", options={"movflags": "faststart"} if "mp4" in path else {}) as file:
        stream = file.add_stream(codec, 25, options)
        coder = stream.codec_context
        coder.height, coder.width, coder.pix_fmt = *frames.shape[1:3], pixels
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, layout)))
        file.mux(stream.encode())


class TestVideo:
    FRAMES = np.random.default_rng(0).integers(0, 256, (300, 16, 24, 3), np.uint8)

    @pytest.mark.parametrize(
        ("frames", "stored", "layout"),
        [
            (FRAMES[:5], "bgr0", "rgb24"),
            (FRAMES[:5, ..., 0].copy(), "gray", "gray"),
            (FRAMES[:5, ..., 0] * np.uint16(201), "gray16le", "gray16le"),
        ],
        ids=["colour", "grey", "deep"],
    )
    def test_a_lossless_one_gives_its_frames(self, command, frames, stored, layout):
        save_video("a.mkv", frames, "ffv1", stored, layout)
        np.testing.assert_array_equal(ml.load_images("a.mkv").to_array(), frames, strict=True)
        assert command.json("compress", "a.mkv", "-o", "a", "--rmse", 0.001)["lossy"]
        command.json("decompress", "a", "-o", "out")
        assert np.array_equal(ml.load_images("out").to_array(), frames)

    @pytest.mark.parametrize(
        ("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mpeg4"), ("a.mts", "libx264")]
    )
    def test_frames_come_in_any_order(self, name, codec):
        save_video(name, self.FRAMES, codec, "yuv420p", g="20", bf="2")
        with av.open(name) as file:
            expected = np.array([f.to_ndarray(format="rgb24") for f in file.decode(video=0)])
        assert np.array_equal(ml.load_images(name).to_array(), expected)
        chosen = [290, 3, 3, 299, 41, 40, 0]
        assert np.array_equal(ml.load_images(name)[chosen].to_array(), expected[chosen])

    def test_a_phone_s_is_upright(self):
        save_video("a.mov", self.FRAMES[:2], "png", "rgb24", rotation=90)
        assert np.array_equal(
            ml.load_images("a.mov").to_array(), np.rot90(self.FRAMES[:2], 1, (1, 2))
        )

    @pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
    def test_one_that_is_cut_short_is_refused(self, command, name):
        save_video(name, self.FRAMES, "mpeg4", "yuv420p")
        content = Path(name).read_bytes()
        Path(name).write_bytes(content[: len(content) * 2 // 3])
        assert "truncated" in command.error("fit", name, "-o", "m")


def test_workers_open_zips_and_videos_themselves(client):
    save_all("{i}.png")
    save_video("a.mkv", X, "ffv1", "gray", "gray")
    for source in (shutil.make_archive("a", "zip", "in"), "a.mkv"):
        assert np.array_equal(ml.load_images(source, on_workers=True).to_array(), X)


class TestFolders:
    @pytest.mark.parametrize(
        "layout",
        ["{part}/{person}/{i}.png", "data/faces/{person}/{i}.png", "day{half}/{person}/{i}.png"],
    )
    def test_the_people_are_found(self, layout):
        save_all(layout)
        save_all(layout.replace("{i}", "@eaDir/{i}.png/THUMB"))
        assert sorted(ml.load_images("in").class_labels()) == list(PEOPLE)

    @pytest.mark.parametrize(
        "layouts",
        [
            ["{person}/session{half}/{i}.png"],
            ["{person}/{part}/{i}.png"],
            ["{person}/outing {i}/{i}.png"],
            ["train/{person}/{i}.png", "test/{i}.png"],
            ["{person}/{i}.png", "{person}/old/{i}.png"],
        ],
        ids=str,
    )
    def test_a_refusal_offers_a_pattern_that_finds_them(self, command, layouts):
        for layout in layouts:
            save_all(layout)
        pattern = re.search(r"--pattern '(.*?)'", command.error("enroll", "in", "-o", "g"))[1]
        assert list(ml.load_images("in", pattern=pattern).class_labels()) == list(PEOPLE)

    def test_one_person_s_sessions_are_not_people(self, command):
        save_all("session{half}/{i}.png")
        assert "'session" in command.error("enroll", "in", "-o", "g")

    def test_labels_that_differ_by_case(self, command):
        names = np.array(["Ann", "ann", "Bob"]).repeat(4)
        with pytest.raises(ml.MultilinearError, match="'Ann' and 'ann'"):
            ml.LDA().fit(X, names)
        save_all("{person}/{i}.png")
        command.json("enroll", "in", "-o", "g", "--method", "eigenfaces")
        assert "'Al' and 'AL'" in command.error("enroll", "in/Al", "--into", "g", "--label", "AL")
        assert len(ml.LDA().fit(X, np.repeat(list("aAb"), 4)).classes_) == 3


class TestLabelTables:
    @staticmethod
    def labels(heading, row, name="t.csv"):
        rows = [row.format(i=i, person=PEOPLE[i], other=i % 5) for i in reversed(range(12))]
        Path(name).write_text("".join([heading, *rows]), "utf-8-sig", newline="")
        return list(ml.load_images("in", labels=name).class_labels())

    @pytest.mark.parametrize(
        ("heading", "row"),
        [
            ("", "{i:02}.png,{person}\n"),
            ("Photos of 2024\n\nFile;Who;\n", "{i:02}.png; {person} ;\r\n;;\r\n"),
            ("sep=\t\nLabel\tnote\tid\n", '"{person}"\tx, y\t{i}\r'),
            (",path,who\n", "{other},D:\\work\\in\\{i:02}.png,{person}\n"),
            ("image,fold,class\nabsent.png,1,Eve\n", "./{i:02}.png,{other},{person}\n"),
            ("", '{i:02}.png "{person}"\n'),
        ],
    )
    def test_as_people_save_them(self, heading, row):
        save_all("{i:02}.png")
        assert self.labels(heading, row) == list(PEOPLE)

    @pytest.mark.parametrize(
        ("heading", "row", "cause"),
        [
            ("file,age,town\n", "{i}.png,{other},{person}\n", "heading 'label'"),
            ("3.png,Eve\n", "{i}.png,{person}\n", "'Eve' and as 'Al'"),
            ("", "1{i}.png,{person}\n", r"no label for 10 image\(s\), such as 0\.png"),
            ("", "{i}.png,#N/A\n", "no label for 12"),
            ("", "{person}\n", "column of file names"),
        ],
    )
    def test_the_ambiguous_are_refused(self, heading, row, cause):
        save_all("{i}.png")
        with pytest.raises(ml.MultilinearError, match=cause):
            self.labels(heading, row)

    def test_a_name_must_pick_one_image(self):
        save_all("a/{i}.png")
        assert self.labels("b/3.png,Eve\n", "a/{i}.png,{person}\n") == list(PEOPLE)
        save_all("b/{i}.png")
        with pytest.raises(ml.MultilinearError, match=r"could be a/11\.png or b/11\.png"):
            self.labels("", "{i}.png,{person}\n")

    def test_they_go_into_an_archive_and_are_not_overwritten(self, command):
        save_all("{i}.png")
        self.labels("", "{i}.png,{person}\n")
        command.json("compress", "in", "--labels", "t.csv", "-o", "a")
        assert list(ml.decompress("a", return_labels=True)[1]) == list(PEOPLE)
        with pytest.raises(ml.MultilinearError, match="source's labels"):
            ml.PCA(2).fit(X).transform(ml.load_images("in", labels="t.csv"), out="t.csv")
