"""Write the tutorial as tutorial.ipynb, in the current folder.

Usage: python docs/notebook.py [--draw]   (--draw runs it instead, and redraws the page's pictures)
"""

import re
import sys
import tempfile
from base64 import b64decode
from pathlib import Path

from nbformat import v4, write

DOCS = Path(__file__).parent


def notebook():
    """The page, without the pictures that its cells draw."""
    page = re.sub(r"^!\[.*\n\n", "", (DOCS / "tutorial.md").read_text("utf-8"), flags=re.MULTILINE)
    parts = re.split(r"```python\n(.*?)```", page, flags=re.DOTALL)
    kinds = (v4.new_markdown_cell, v4.new_code_cell)
    cells = [kinds[index % 2](part.strip()) for index, part in enumerate(parts)]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})


def outputs(folder):
    """Run it in `folder`, and give all that its cells show."""
    from nbclient import execute

    cells = execute(notebook(), cwd=str(folder)).cells
    return [output for cell in cells for output in cell.get("outputs", [])]


def pictures(shown):
    return [b64decode(output.data["image/png"]) for output in shown if "data" in output]


if __name__ == "__main__":
    if sys.argv[1:] == ["--draw"]:
        with tempfile.TemporaryDirectory() as folder:
            for number, picture in enumerate(pictures(outputs(folder)), 1):
                (DOCS / "tutorial" / f"{number}.png").write_bytes(picture)
    else:
        write(notebook(), "tutorial.ipynb")
