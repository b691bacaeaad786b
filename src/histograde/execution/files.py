"""Write files atomically, and find the user's cache folder."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from histograde.execution.errors import HistogradeError

PathLike = str | os.PathLike[str]

PARTIAL = ".partial"


def cache_folder(name: str) -> Path:
    """Return a folder in the user's cache, which `HISTOGRADE_CACHE` moves."""
    return Path(os.environ.get("HISTOGRADE_CACHE") or user_cache_path("histograde")) / name


def _temporary_name(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Give a temporary name to write to, which becomes `path` when the block ends well."""
    temporary = _temporary_name(path)
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


@contextmanager
def cache_entry(path: Path) -> Iterator[Path]:
    """Give a temporary folder that becomes `path`. If another run made `path` first, that one stays."""
    temporary = _temporary_name(path)
    temporary.mkdir()
    try:
        yield temporary
        try:
            temporary.rename(path)
        except OSError:
            if not path.is_dir():
                raise
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def check_output(folder: Path, command: str) -> None:
    """Refuse a folder that holds anything but an earlier output of `command`."""
    if folder.exists() and not folder.is_dir():
        raise HistogradeError(f"{folder} is a file. Give a folder with --out.")
    is_ours = (folder / f".histograde-{command}").exists()
    if folder.is_dir() and not is_ours and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise HistogradeError(
            f"{folder} holds files that `histograde {command}` did not write. Give a new or empty folder with --out."
        )


def claim_output(folder: Path, command: str) -> None:
    """Mark `folder` as the output of `command` before anything is in it, so that a killed run can be run again."""
    check_output(folder, command)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f".histograde-{command}").touch()
    except OSError as error:
        raise HistogradeError(f"Cannot write to {folder} ({error.strerror}). Give another with --out.") from error
