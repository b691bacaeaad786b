"""Write files atomically, and find the user's cache folder."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

PathLike = str | os.PathLike[str]

PARTIAL = ".partial"


def cache_folder(name: str) -> Path:
    """Return a folder in the user's cache, which `HISTOGRADE_CACHE` moves."""
    return Path(os.environ.get("HISTOGRADE_CACHE") or user_cache_path("histograde")) / name


def temporary_name(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Give a temporary name to write to, which becomes `path` when the block ends well."""
    temporary = temporary_name(path)
    try:
        yield temporary
        sync(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk and would survive a power cut."""
    try:
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Windows, and some network disks, cannot sync a folder.
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise
