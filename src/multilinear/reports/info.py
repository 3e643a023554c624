"""What one of our own files holds."""

from pathlib import Path

from multilinear.codec.container import is_archive, open_archive
from multilinear.io.dataset import PathLike, Report
from multilinear.io.model_file import load_model
from multilinear.recognition.by_hand import set_by_hand


def info(path: PathLike) -> Report:
    """Verify a model, a gallery or an archive, and describe it."""
    file = Path(path).expanduser()
    if is_archive(file):
        with open_archive(file) as archive:
            archive.verify()
            return {**archive.summary(), "format_version": archive.version}
    saved = load_model(file)
    return {
        "method": saved.method,
        **(saved.preparation.summary() if saved.preparation else {}),
        **saved.model.summary(),
        **set_by_hand(saved.options.get("threshold")),
        "format_version": saved.format_version,
        "bytes": file.stat().st_size,
    }
