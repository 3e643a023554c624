"""The manual's examples run as written."""

import doctest
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from PIL import Image

import multilinear as ml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def workspace(command):
    faces = ml.make_faces(people=6, size=(46, 56))
    for index, (image, person) in enumerate(zip(faces.images, faces.person, strict=True)):
        Path(f"faces/person{person}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"faces/person{person}/{index % 9}.png")
    return command


@pytest.mark.parametrize("page", [p for p in PAGES if "```" in p.read_text()], ids=lambda p: p.name)
def test_a_page_s_examples(page, workspace, cluster):
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(code.replace("tcp://scheduler:8786", cluster.scheduler_address), names)
        for line in code.splitlines():
            if line.startswith("multilinear "):
                status, _, message = workspace.run(*shlex.split(line, comments=True)[1:])
                assert (status, message) == (0, "")


@pytest.mark.parametrize("name", [n for n in ml.__all__ if ">>>" in getattr(ml, n).__doc__])
def test_a_docstring_s_example(name):
    example = doctest.DocTestParser().get_doctest(
        getattr(ml, name).__doc__, {"ml": ml}, name, "", 0
    )
    assert doctest.DocTestRunner().run(example).failed == 0


def test_the_reference_is_current():
    built = runpy.run_path(str(ROOT / "docs" / "build_reference.py"))
    assert built["page"]() == built["PAGE"].read_text("utf-8"), "run docs/build_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_a_page_s_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("arguments", [[], ["faces/person0/0.png"]])
def test_the_photograph_example(workspace, monkeypatch, arguments):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    monkeypatch.setattr(sys, "argv", ["photograph_svd.py", *arguments])
    runpy.run_path(str(ROOT / "examples" / "photograph_svd.py"))
    assert Path("photograph-svd.png").stat().st_size > 10_000


def test_the_parallel_clouds_defeat_only_the_first_component(command, monkeypatch, capsys):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    runpy.run_path(str(ROOT / "examples" / "parallel_clouds.py"))
    first, selected, lda = map(int, re.findall(r"(\d+)% right", capsys.readouterr().out))
    assert first < 60 < 98 < min(selected, lda)
    assert Path("parallel-clouds.png").stat().st_size > 10_000
