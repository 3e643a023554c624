"""Settings for `make docs`. The source is the whole clone, so that links need no change."""

import inspect
import re
import shutil
from pathlib import Path

import multilinear

project, release = "multilinear", multilinear.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc, include_patterns = "README", ["README.md", "CHANGELOG.md", "docs/*.md"]
html_theme, html_title, html_show_copyright, html_copy_source = "furo", project, False, False
myst_heading_anchors, smartquotes = 4, False

default_role = "py:obj"
add_module_names = False
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True

#: Members that only the package itself needs.
INTERNAL = {"besides_data", "by_form", "class_labels", "files", "find_samples", "includes"}
INTERNAL |= {"model_", "options", "prepared_as", "source", "whole", "method_name"}
INTERNAL |= {"has_sample_axis", "labels_file", "marks_holes", "one_by_one"}
INTERNAL |= {"has_labels", "n_listed", "resized"}


def is_hidden(app, kind, name, member, skip, options):
    """Also what is inherited from other packages, which have their own manuals."""
    home = getattr(getattr(member, "fget", member), "__module__", None) or ""
    is_foreign = callable(member) and not home.startswith("multilinear")
    return skip or name in INTERNAL or is_foreign


def keep_colons(app, kind, name, member, options, lines):
    """Napoleon takes all before the first colon of a property's docstring for its type."""
    if kind == "property":
        lines[:] = [*(inspect.getdoc(member) or "").splitlines(), ""]


def add_navigation(app, name, source):
    """The README's table of pages gives their order. A page that it lacks is a warning."""
    if name == root_doc:
        pages = re.findall(r"^\| \[.*?\]\((docs/.*?\.md)\)", source[0], re.MULTILINE)
        source[0] += "\n".join(["\n```{toctree}", ":hidden:", *pages, "CHANGELOG.md", "```"])


def add_index(app, error):
    if error is None:
        shutil.copy(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("autodoc-skip-member", is_hidden)
    app.connect("autodoc-process-docstring", keep_colons, priority=900)
    app.connect("source-read", add_navigation)
    app.connect("build-finished", add_index)
