import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import multilinear as ml
from benchmarks import splits
from multilinear.cli.options import RECOGNITION_METHODS
from multilinear.faces.finder import Finder
from multilinear.io.model_file import read_container
from multilinear.recognition.calibrate import prediction_bound
from multilinear.recognition.evaluation import held_out_masks
from multilinear.recognition.match import Enrolled
from multilinear.recognition.pipeline import METHODS, Method

pytestmark = pytest.mark.filterwarnings("ignore::multilinear.CalibrationWarning")
# Research sets hold a few dark faces and look-alikes.
real_images = pytest.mark.filterwarnings("ignore::multilinear.EnrolmentWarning")


@pytest.fixture(scope="module")
def people():
    """Images, names, and which to enrol: p0 to p19, under two of three expressions."""
    faces = ml.make_faces(24, poses=1, lights=[-15, 15], expressions=3, size=(32, 40))
    names = np.array([f"p{person}" for person in faces.person])
    return faces.images, names, (faces.person < 20) & (faces.expression != 0.5)


@pytest.fixture
def folders(command, people):
    for index, (image, name, enrolled) in enumerate(zip(*people, strict=True)):
        path = Path("known" if enrolled else "new", name, f"{index}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return command


def labels_of(matches):
    return [match.label for match in matches]


@real_images
@pytest.mark.parametrize("name", [name for name in splits.CLOSED if splits.CLOSED[name][1]])
def test_accuracy_targets(data, name):
    x, y, train = splits.CLOSED[name][0]()
    accuracy = ml.Recognizer().fit(x[train], y[train]).score(x[~train], y[~train])
    assert 100 * accuracy >= splits.CLOSED[name][1]


def test_eigenfaces_reference_value(orl):
    y, train = np.arange(400) // 10, np.arange(400) % 10 < 5
    assert (
        ml.Recognizer("eigenfaces").fit(orl[train], y[train]).score(orl[~train], y[~train]) == 0.9
    )


@pytest.mark.parametrize("name", ["cmu, left-facing", "generated, profile to front"])
def test_auto_is_our_best_on_unseen_poses(data, name):
    x, y, train = splits.CLOSED[name][0]()
    scores = {
        m: ml.Recognizer(m).fit(x[train], y[train]).score(x[~train], y[~train]) for m in METHODS
    }
    assert scores["auto"] == max(scores.values())


@real_images
@pytest.mark.parametrize("name", splits.OPEN)
def test_open_set_targets(data, name, monkeypatch):
    search, seen = Finder.faces, {}

    def once_for_all_splits(finder, picture, *more, **options):
        if (key := picture.in_bytes(0.25).tobytes()) not in seen:
            seen[key] = search(finder, picture, *more, **options)
        return seen[key]

    def described_once(steps, images, describe=Method.describe):
        keys = [(repr(steps.features), image.tobytes()) for image in images]
        if new := [row for row, key in enumerate(keys) if key not in seen]:
            seen.update(zip([keys[row] for row in new], describe(steps, images[new]), strict=True))
        return np.stack([seen[key] for key in keys])

    monkeypatch.setattr(Finder, "faces", once_for_all_splits)
    monkeypatch.setattr(Method, "describe", described_once)
    most_accepted, least_named = splits.OPEN[name][1]
    accepted, named = splits.open_set_rates(*splits.OPEN[name][0](), ml.Recognizer)
    assert 100 * accepted <= most_accepted
    assert 100 * named >= least_named


def test_the_bound_holds_its_rate_on_clustered_scores(rng):
    person, exceeded = np.arange(50) // 5, []
    for _ in range(2000):
        scores = rng.normal(size=10)[person] + rng.normal(size=50)
        exceeded.append(np.mean(rng.normal(0, 2**0.5, 50) > prediction_bound(scores, person, 0.05)))
    assert 0.025 < np.mean(exceeded) <= 0.05


def test_a_looser_rate_lowers_the_threshold(people):
    x, y, enrolled = people
    thresholds = [
        ml.Recognizer("auto", r).fit(x[enrolled], y[enrolled]).threshold_ for r in (0.01, 0.2)
    ]
    assert thresholds[0] > thresholds[1]


@pytest.mark.parametrize("method", METHODS)
class TestEveryMethod:
    def test_shortened_features_give_the_same_scores(self, method, people):
        steps, images = METHODS[method], people[0][:60].astype(np.float32) + 1000
        images[7], groups = images[6], np.arange(48) // 6
        long = steps.describe(images)
        short = steps.shortened(long, (40, 32))
        assert (short.shape[1] < long.shape[1] / 2) == (steps.plain_features is not None)
        found, expected = (
            steps.fit(Enrolled(rows[:48], groups, {}, (40, 32))).match(rows[48:]).values
            for rows in (short, long)
        )
        np.testing.assert_allclose(found, expected, atol=1e-3 * np.ptp(expected))

    def test_noise_and_blanks_are_unknown(self, method, people, rng):
        x, y, enrolled = people
        recognizer = ml.Recognizer(method, 0.2).fit(x[enrolled], y[enrolled])
        blanks = np.ones((4, 40, 32)) * np.array([0, 1, 128, 255])[:, None, None]
        noise = [rng.integers(0, 256, (20, 40, 32)), rng.normal(128, 5, (20, 40, 32))]
        matches = recognizer.identify(np.vstack([blanks, *noise]))
        assert labels_of(matches) == [None] * 44
        assert all(np.isfinite(match.score) for match in matches)

    def test_a_reload_keeps_labels_scores_and_threshold(self, method, people, tmp_path):
        x, _, enrolled = people
        recognizer = ml.Recognizer(method).fit(x[enrolled], (np.arange(144) // 6)[enrolled])
        recognizer.save(tmp_path / "gallery")
        assert stat.S_IMODE((tmp_path / "gallery").stat().st_mode) == 0o600
        copy = ml.load(tmp_path / "gallery")
        assert copy.threshold_ == recognizer.threshold_
        for found, expected in zip(copy.identify(x), recognizer.identify(x), strict=True):
            assert (found.label, type(found.label)) == (expected.label, type(expected.label))
            assert found.score == pytest.approx(
                expected.score, rel=1e-4, abs=0.002 * abs(copy.threshold_)
            )

    def test_enrolling_in_steps_and_forgetting_equal_a_fresh_fit(self, method, people, tmp_path):
        x, y, enrolled = people
        early, secret = enrolled & (np.arange(144) < 60), y == "p23"
        ml.Recognizer(method).fit(x[early], y[early]).save(tmp_path / "gallery")
        stepped = ml.load(tmp_path / "gallery").enroll(x[enrolled | secret], y[enrolled | secret])
        rows = stepped.model_.roster.samples[-6:]
        assert list(stepped.predict(x[secret])) == ["p23"] * 6
        stepped.forget("p23").save(tmp_path / "gallery")
        content = (tmp_path / "gallery").read_bytes()
        assert b"p23" not in content
        assert not any(row.tobytes() in content for row in rows)
        ml.Recognizer(method).fit(x[enrolled], y[enrolled]).save(tmp_path / "fresh")
        kept, fresh = (read_container(tmp_path / name)[1] for name in ("gallery", "fresh"))
        assert {k: v.shape for k, v in kept.items()} == {k: v.shape for k, v in fresh.items()}
        assert stepped.threshold_ == pytest.approx(ml.load(tmp_path / "fresh").threshold_, rel=1e-3)

    @pytest.mark.parametrize("images", [1, 4])
    def test_a_tiny_gallery_refuses_and_says_so(self, method, people, images):
        x, y, _ = people
        rows = [*range(images), *range(6, 6 + images)]
        with pytest.warns(ml.CalibrationWarning, match="too small"):
            recognizer = ml.Recognizer(method).fit(x[rows], y[rows])
        assert not recognizer.calibrated_
        assert labels_of(recognizer.identify(x[rows])) == list(y[rows])
        assert np.mean(np.not_equal(labels_of(recognizer.identify(x[12:])), None)) <= 0.02


def test_one_person_one_image_each_small_images_and_any_scale(people):
    x, y, _ = people
    alone = ml.Recognizer().fit(x[:3], y[:3])
    assert labels_of(alone.identify(x[[0, 50, 100]])) == ["p0", None, None]
    assert ml.Recognizer().fit(x[::6], y[::6]).score(x[4::6], y[4::6]) > 0.9
    tiny = x.reshape(-1, 10, 4, 8, 4).mean(axis=(2, 4))
    assert ml.Recognizer().fit(tiny[::2], y[::2]).score(tiny[1::2] / 255, y[1::2]) > 0.9


def test_mistakes_in_the_gallery_do_not_spoil_it(people, rng):
    x, y, enrolled = people
    clean = ml.Recognizer().fit(x[enrolled], y[enrolled])
    mistakes = np.stack([x[0], rng.integers(0, 3, (40, 32), dtype=np.uint8)])
    spoilt = ml.Recognizer().fit(np.vstack([x[enrolled], mistakes]), [*y[enrolled], "p1", "p2"])
    assert spoilt.calibrated_
    assert spoilt.threshold_ < 1.1 * clean.threshold_
    assert labels_of(spoilt.identify(rng.integers(0, 256, (30, 40, 32)))) == [None] * 30


def test_a_blank_row_is_unknown(people):
    x, y, enrolled = people
    dark = x.reshape(len(x), -1) * np.where(np.arange(len(x)) % 6, 1, 0.001)[:, None]
    recognizer = ml.Recognizer("eigenfaces", 0.5).fit(dark[enrolled], y[enrolled])
    assert labels_of(recognizer.identify(np.zeros((1, 1280)))) == [None]


def test_the_subspace_method_names_digits():
    digits = load_digits()
    recognizer = ml.Recognizer("subspace").fit(digits.images[::2], digits.target[::2])
    assert np.mean(labels_of(recognizer.identify(digits.images[1::2])) == digits.target[1::2]) > 0.4


def test_the_command_offers_every_method():
    assert set(RECOGNITION_METHODS) == set(METHODS)


class TestCommands:
    def test_enrol_identify_add_and_forget(self, folders):
        report = folders.json("enroll", "known", "-o", "g")
        assert (report["people"], report["calibrated"]) == (20, True)
        found = folders.json("identify", "g", "new/p3", "new/p21", "new/p4/25.png")
        assert [match["label"] for match in found] == ["p3"] * 2 + [None] * 6 + ["p4"]
        assert set(found[0]) == {
            "path",
            "label",
            "score",
            "candidates",
            "box",
            "threshold",
            "reason",
        }
        assert found[0]["path"] == "new/p3/19.png"
        assert found[0]["candidates"][0]["source_name"].startswith("p3/")
        scores = [candidate["score"] for candidate in found[0]["candidates"]]
        assert scores == sorted(scores, reverse=True)

        Path("known").rename("elsewhere")
        folders.json("enroll", "new/p22", "--into", "g", "--label", "\x1b[red]")
        assert "\\x1b[red]" in folders.run("identify", "g", "new/p22")[1]
        assert folders.json("forget", "g", "p3")["people"] == 20
        assert "not in the gallery" in folders.run("identify", "g", "new/p3")[1]
        assert stat.S_IMODE(Path("g").stat().st_mode) == 0o600
        assert "p3" not in folders.json("info", "g")["labels"]
        assert "Nobody named 'p3'" in folders.error("forget", "g", "p3")

    @pytest.mark.parametrize(
        ("names", "pattern", "count"),
        [
            (["alice.png", "bob.png"], "{person}.png", 2),
            (["a.happy", "a.sad", "b.happy"], "{person}.{condition}", 2),
            (["1-01.png", "1-02.png", "2-01.png"], "{person}-{view}.png", 2),
            (["1.png", "2.png"], "{person}/{}.png", 1),
        ],
    )
    def test_a_flat_folder_gets_a_pattern_that_fits(self, command, people, names, pattern, count):
        Path("flat").mkdir()
        for name, image in zip(names, people[0], strict=False):
            Image.fromarray(image).save(f"flat/{name}", "PNG")
        assert f"--pattern '{pattern}'" in command.error("enroll", "flat", "-o", "g")
        report = command.json("enroll", "flat", "-o", "g", "--pattern", pattern)
        assert report["people"] == count
        assert "too small" in report["note"]

    def test_simultaneous_enrolments_all_land(self, folders):
        folders.json("enroll", "known", "-o", "g")
        enrol = [sys.executable, "-m", "multilinear", "enroll", "--into", "g", "--json"]
        runs = [
            subprocess.Popen([*enrol, f"new/{name}", "--label", name], stdout=subprocess.DEVNULL)
            for name in ("p20", "p21", "p22")
        ]
        assert [run.wait() for run in runs] == [0, 0, 0]
        assert folders.json("info", "g")["people"] == 23

    def test_evaluate_agrees_with_the_estimator_and_draws(self, folders):
        report = folders.json("evaluate", "known", "--train", 1, "-o", "plots")
        images = ml.load_images("known")
        train, test = images[::4], images[np.arange(80) % 4 > 0]
        for row in report["methods"]:
            expected = ml.Recognizer(row["method"]).fit(train).score(test, test.labels)
            assert row["accuracy"] == pytest.approx(expected)
            assert row["interval"][0] < row["accuracy"] <= row["interval"][1]
            assert sum(pair["count"] for pair in row["confusions"]) == row["errors"]
            assert Path(f"plots/wrong-{row['method']}-1.png").exists() == (row["errors"] > 0)
            assert row["false_accepts"] < 0.1
        assert Path("plots/match-rank.png").exists()
        assert Path("plots/open-set.png").exists()


@pytest.mark.parametrize("split", ["cv", "first", "loo"])
def test_copies_never_straddle_a_split(rng, split):
    groups = np.arange(41) // 8
    pictures = np.arange(41)
    pictures[[7, 12, 20, 39]] = [0, 11, 3, 38]
    masks = held_out_masks(groups, pictures, split, 4, 3)
    for mask in masks:
        assert not set(pictures[mask]) & set(pictures[~mask])
        assert set(groups[~mask]) == set(groups)
    if split != "first":
        assert np.array_equal(np.sum(masks, axis=0), groups < 5)


def test_evaluation_finds_yale_s_duplicates(data):
    images = ml.load_images(data / "yale", pattern="{person}.{condition}")
    assert ml.evaluate(images, methods="csa").duplicates == 9
