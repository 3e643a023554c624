"""Finding faces. Tests that need no research data use the photographs in scikit-image."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data as pictures
from sklearn.datasets import load_digits, load_sample_images

import multilinear as ml
from benchmarks import portraits
from multilinear.faces import cascade, prior, proposals, refine, tally
from multilinear.faces.finder import Finder
from multilinear.faces.picture import Frame, Picture

#: The middle of the astronaut's face, as (column, row), and about its width.
MIDDLE, WIDTH = np.array([224, 118]), 100


@pytest.fixture(scope="module")
def portrait():
    return pictures.astronaut()[:300, 80:380].copy()


@pytest.fixture(scope="module")
def astronaut(portrait):
    return ml.Recognizer().fit(portrait[None], ["Eileen"])


@pytest.fixture(scope="module")
def yale(data):
    return portraits.yale()


def middle_of(box):
    return np.array(box[:2]) + np.array(box[2:]) / 2


def pasted(scene, picture, place):
    scene = Image.fromarray(scene)
    scene.paste(picture, place)
    return np.asarray(scene)


@pytest.mark.parametrize("searched", [0, 1000], ids=["plain", "compiled"])
def test_the_cascade_passes_the_windows_that_a_plain_loop_passes(portrait, monkeypatch, searched):
    monkeypatch.setattr(tally.searched, "pictures", searched)
    pixels = np.asarray(Image.fromarray(portrait).convert("L").resize((70, 70)))[8:48, 14:54]

    def depth(window):
        for passed, stage in enumerate(cascade.stages()):
            total = 0
            for (left, top, wide, high), votes in zip(stage.blocks, stage.votes, strict=True):
                sums = window[top : top + 3 * high, left : left + 3 * wide]
                sums = sums.reshape(3, high, 3, wide).sum(axis=(1, 3))
                ring = sums.ravel()[[0, 1, 2, 5, 8, 7, 6, 3]] >= sums[1, 1]
                total += votes[np.packbits(ring)[0]]
            if total < stage.threshold:
                return passed
        return 20

    depths = {(r, c): depth(pixels[r:, c:]) for r in range(0, 17, 2) for c in range(17)}
    rows, columns, found = cascade.scan(pixels, np.ones((9, 17), bool), 4)
    assert dict(zip(zip(rows, columns, strict=True), found, strict=True)) == {
        place: passed for place, passed in depths.items() if passed >= 4
    }
    assert max(found) == 20


@pytest.mark.parametrize("scale", [1, 1 / 255])
def test_compiled_loops_give_the_very_same_faces_and_cuts(portrait, monkeypatch, rng, scale):
    picture = Picture.in_grey(portrait * scale)
    centres, sides = rng.normal(0, 200, (2, 40, 2)).view(complex)[..., 0]
    frames, found = [*map(Frame, centres, sides)], []
    for searched in (0, 1000):
        monkeypatch.setattr(tally.searched, "pictures", searched)
        found.append((prior.finder().faces(picture), picture.cuts(frames, 9, 7).tolist()))
    assert found[0] == found[1]
    assert len(found[0][0]) == 1


def test_enrolment_searches_each_picture_once(portrait, monkeypatch):
    search, calls = Finder.faces, []
    monkeypatch.setattr(Finder, "faces", lambda *a, **k: calls.append(a) or search(*a, **k))
    ml.Recognizer().fit(np.stack([portrait, portrait[:, ::-1]]), ["Eileen"] * 2)
    assert len(calls) == 2


def test_a_cut_is_the_picture_turned_and_shrunk(rng):
    pixels = rng.random((40, 40)).astype(np.float32)
    ramp = Picture(np.arange(400.0) + 1000 * np.arange(300.0)[:, None])
    cut = ramp.cut(Frame(200 + 150j, 160j), 8)
    steps = 20 * (np.arange(8) - 3.5)
    np.testing.assert_allclose(cut, 199.5 - steps[:, None] + 1000 * (149.5 + steps), rtol=1e-5)
    assert Picture(pixels).cut(Frame(20 + 20j, 40), 5).std() < 0.25 * pixels.std()


def test_refinement_brings_a_frame_back_to_its_own_face(portrait):
    picture = Picture.in_grey(portrait)
    true = prior.finder().faces(picture)[0].features
    subspace = refine.subspace_of(picture.cut(true, refine.SIDE)[None], 1)
    found = refine.refined(picture, true.moved(0.03 - 0.03j, 0.04 + 0.05j), subspace)
    assert abs(found.centre - true.centre) < 0.005 * true.width
    assert abs(found.side / true.side - 1) < 0.02


def test_the_prior_is_under_two_megabytes():
    assert prior.PATH.stat().st_size < 2_000_000


@pytest.mark.parametrize(("zoom", "turn"), [(1, 0), (0.5, 0), (3, 0), (1, 15), (0.8, -15)])
def test_one_image_of_one_person_is_known_at_any_size_and_angle(astronaut, zoom, turn):
    image = Image.fromarray(pictures.astronaut()).rotate(turn, Image.BICUBIC, center=tuple(MIDDLE))
    (match,) = astronaut.identify([np.asarray(image.resize([round(512 * zoom)] * 2))])
    assert (astronaut.framing_, astronaut.calibrated_) == ("scenes", True)
    assert (match.label, match.reason, match.threshold) == ("Eileen", None, astronaut.threshold_)
    np.testing.assert_allclose(middle_of(match.box) / zoom, MIDDLE, atol=10)
    assert match.box[2] / zoom == pytest.approx(WIDTH, rel=0.2)


def test_any_depth_colour_or_tight_crop_gives_the_same_name(astronaut, portrait):
    grey = np.asarray(Image.fromarray(portrait).convert("L"))
    forms = [
        grey,
        grey / 255,
        grey.astype(np.uint16) * 257,
        portrait - 128.0,
        grey[75:170, 100:190],
    ]
    assert [match.label for match in astronaut.identify(forms)] == ["Eileen"] * 5


def test_no_face_is_unknown_whatever_the_threshold(astronaut, portrait, rng):
    painted = portrait.copy()
    painted[70:175, 95:195] = 180
    scenes = [*load_sample_images().images, painted, np.zeros((50, 60)), rng.random((1, 300))]
    lenient = ml.Recognizer(threshold=-1).fit(portrait[None], ["Eileen"])
    for match in lenient.identify(scenes):
        assert (match.label, match.box, match.candidates) == (None, None, [])
        assert match.reason == "no face found"
    probes = np.stack([portrait, painted])
    assert astronaut.predict(probes).tolist() == ["Eileen", None]
    assert astronaut.score(probes, ["Eileen"] * 2) == 0.5
    assert np.isnan(astronaut.transform(probes)).all(axis=1).tolist() == [False, True]


def test_every_face_in_a_group_is_answered_from_left_to_right(astronaut, portrait):
    head, scene = Image.fromarray(portrait[20:220, 60:230]), load_sample_images().images[0]
    scene = pasted(pasted(scene, head, (400, 150)), head.resize((85, 100)), (40, 30))
    small, large = astronaut.identify_faces(scene)
    assert (small.label, large.label) == ("Eileen", "Eileen")
    assert small.box[0] < 125 < 400 < large.box[0]
    assert middle_of(astronaut.identify(scene[None])[0].box) == pytest.approx(
        middle_of(large.box), abs=5
    )
    assert astronaut.identify_faces(load_sample_images().images[1]) == []


def test_enrolment_names_what_it_leaves_out(portrait):
    small = np.asarray(Image.fromarray(portrait).resize((170, 170)))
    beside = np.hstack([portrait, np.pad(small, [(0, 130), (0, 0), (0, 0)])])
    images = [portrait, pictures.coffee(), np.hstack([portrait, portrait]), beside]
    with pytest.warns(ml.EnrolmentWarning, match="no clear face: image 1.*several faces: image 2"):
        recognizer = ml.Recognizer(find="face").fit(images, ["a", "cup", "a", "a"])
    assert vars(recognizer.passed_) == {
        "no_face": ["image 1"],
        "several_faces": ["image 2"],
        "largest_of_several": ["image 3"],
        "people_left_out": ["cup"],
    }
    with pytest.raises(ml.MultilinearError, match="no clear face"):
        recognizer.enroll(pictures.coffee()[None], ["cup"])
    assert list(recognizer.classes_) == ["a"]


@pytest.mark.filterwarnings("ignore::multilinear.CalibrationWarning")
def test_only_scenes_lose_their_frame(portrait):
    def framing(images, **options):
        return ml.Recognizer(**options).fit(images, np.arange(len(images)) // 4).framing_

    crop, tiny = portrait[None, 60:180, 95:195], portrait[None, ::6, ::6]
    assert framing(crop) == "crops"
    assert framing(crop, find="face") == "scenes"
    assert framing(tiny) == framing(load_digits().images[:20]) == "pictures"
    assert framing(ml.make_faces(3, size=(120, 160)).images) == "pictures"
    assert framing(portrait[None], find="none") == framing(portrait[None], method="csa") == "given"
    whole = ml.Recognizer(find="none").fit(portrait[None], [0])
    assert whole.identify(portrait[None])[0].box is None
    with pytest.raises(ml.MultilinearError, match="find='face'"):
        whole.identify_faces(portrait)
    with pytest.raises(ml.MultilinearError, match="`find` must be"):
        framing(crop, find="faces")


def test_bad_probes_are_refused(astronaut, portrait):
    for probe in (portrait, portrait[..., 0]):
        with pytest.raises(ml.MultilinearError, match="single image in a list"):
            astronaut.identify(probe)
    with pytest.raises(ml.MultilinearError, match="NaN"):
        astronaut.identify(np.where(portrait > 250, np.nan, portrait)[None])


class TestCommands:
    @pytest.fixture
    def photographs(self, command, portrait):
        for name in ("in/ann", "new"):
            Path(name).mkdir(parents=True)
        Image.fromarray(portrait).save("in/ann/1.png")
        Image.fromarray(pictures.astronaut()).save("in/ann/2.jpg")
        Image.fromarray(pictures.coffee()).save("in/ann/3.png")
        Image.fromarray(np.hstack([portrait, portrait[::-1]])).save("new/$a_b$.png")
        Image.fromarray(pictures.coffee()).save("new/cup.png")
        return command

    def test_enrol_and_identify_photographs_of_any_size(self, photographs):
        report = photographs.json("enroll", "in", "-o", "g")
        assert (report["framing"], report["no_face"]) == ("scenes", ["ann/3.png"])
        face, cup = photographs.json("identify", "g", "new", "--all-faces", "-o", "out")
        assert (face["label"], face["reason"], face["threshold"]) == (
            "ann",
            None,
            report["threshold"],
        )
        assert middle_of(face["box"]) == pytest.approx(MIDDLE - [80, 0], abs=10)
        assert (cup["label"], cup["score"], cup["reason"]) == (None, None, "no face found")
        assert sorted(path.name for path in Path("out").glob("*.png")) == [
            "1-_a_b_.png",
            "2-cup.png",
        ]
        assert "(no face found)" in photographs.run("identify", "g", "new")[1]
        assert "add images to the source" in photographs.error(
            "identify", "g", "new", "-o", "new/x"
        )
        assert "--find face" in photographs.error("enroll", "in", "--into", "g", "--find", "none")

    def test_a_threshold_is_kept_through_edits_and_can_be_overridden(self, photographs):
        photographs.json("enroll", "in", "-o", "g", "--threshold", "1.5")
        photographs.json("enroll", "new", "--into", "g", "--label", "bo")
        assert photographs.json("forget", "g", "bo")["threshold"] == 1.5
        assert photographs.json("info", "g")["threshold"] == ml.load("g").threshold_ == 1.5
        assert photographs.json("identify", "g", "new")[0]["reason"] == "below the threshold"
        assert photographs.json("identify", "g", "new", "--threshold", "0.3")[0]["label"] == "ann"
        assert "--threshold" in photographs.error("identify", "g", "new", "--threshold", "nan")

    def test_damaged_photographs_are_skipped_on_request(self, photographs):
        Path("in/ann/0.png").write_bytes(Path("in/ann/1.png").read_bytes()[:500])
        assert "0.png" in photographs.error("enroll", "in", "-o", "g")
        report = photographs.json("enroll", "in", "-o", "g", "--skip-unreadable")
        assert (report["n_samples"], report["no_face"]) == (2, ["ann/3.png"])
        assert "0.png" in json.dumps(report["unreadable"])

    def test_other_commands_work_on_aligned_faces(self, photographs):
        assert "3.png" in photographs.error("fit", "in", "--find", "face", "-o", "m")
        report = photographs.json("fit", "in", "--find", "face", "--skip-unreadable", "-o", "m")
        assert (report["n_samples"], report["sample_shape"]) == (2, [96, 96, 3])
        # The model remembers to find the face.
        assert ml.load("m").transform("in/ann/2.jpg").shape[0] == 1
        one, other = ml.load_images("in", (40, 50), True, exclude="3.png", find="face").to_array()
        assert one.shape == (50, 40)
        assert np.corrcoef(one.ravel(), other.ravel())[0, 1] > 0.9


@pytest.fixture(scope="module")
def gallery(yale):
    x, y = yale
    train = portraits.gallery_rows(y, 10, 5, seed=0)
    with warnings.catch_warnings(action="ignore", category=ml.EnrolmentWarning):
        return ml.Recognizer().fit(x[train], y[train]), train


class TestRealPortraits:
    def test_the_face_is_named_however_it_is_framed(self, yale, gallery, rng):
        (x, y), (recognizer, train) = yale, gallery
        matches = recognizer.identify([portraits.reframed(image, rng) for image in x[~train]])
        said, known = np.array([m.label or "" for m in matches]), np.isin(y[~train], y[train])
        assert np.mean((said == y[~train])[known]) >= 0.75
        assert np.mean(said[~known] != "") <= 0.1

    def test_the_body_is_not_named(self, yale, gallery):
        (x, y), (recognizer, train) = yale, gallery
        bodies, donors = np.flatnonzero(train)[::3], np.flatnonzero(~np.isin(y, y[train]))[::3]
        forged = []
        for body, donor in zip(bodies, donors, strict=True):
            box, other = (match.box for match in recognizer.identify(x[[body, donor]]))
            if box and other:
                faces = portraits.cropped(x[donor], other), 120
                forged += [(portraits.with_face(x[body], box, face), y[body]) for face in faces]
        matches = recognizer.identify([image for image, _ in forged])
        assert len(forged) > 25
        assert (
            np.mean([m.label == name for m, (_, name) in zip(matches, forged, strict=True)]) <= 0.06
        )

    @pytest.mark.filterwarnings("ignore::multilinear.EnrolmentWarning")
    def test_a_misfiled_portrait_is_named_and_costs_little(self, yale, gallery):
        (x, y), (recognizer, train) = yale, gallery
        labels = y[train].copy()
        labels[2] = labels[-1]
        misled = ml.Recognizer().fit(x[train], labels)
        assert misled.conflicts_ == [
            {"image": "image 2", "label": labels[2], "resembles": labels[0]}
        ]
        assert misled.threshold_ < 1.1 * recognizer.threshold_

    def test_evaluation_counts_a_picture_with_no_face_as_an_error(self, yale, tmp_path):
        x, y = yale[0][:50].copy(), yale[1][:50]
        x[7] = 200
        result = ml.evaluate(x, y, methods="auto", out=tmp_path).results["auto"]
        assert result.summary()["no_face"] == 1
        assert result.guesses[result.probes == 7].tolist() == [None]
        assert 0.9 < result.accuracy <= 0.98

    def test_opencv_adds_profiles(self, data, monkeypatch):
        if proposals.opencv_profile_cascade() is None:
            pytest.skip("OpenCV's cascades are not installed")
        images = ml.load_images(
            data / "cmu", size=(256, 240), pattern="{person}_left_neutral_open_2.pgm"
        )

        def found():
            faces = [prior.finder().faces(Picture(image)) for image in images.to_array()[:10]]
            return sum(any(face.evidence >= 4 for face in some) for some in faces)

        with_opencv = found()
        monkeypatch.setattr(proposals, "opencv_profile_cascade", lambda: None)
        assert with_opencv > found()
