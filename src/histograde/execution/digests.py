"""The digest that names cache entries and checks stored files."""

import hashlib
from pathlib import Path


def digest(*parts: bytes | str | Path) -> str:
    """Return the SHA-256 of the parts joined, in hex. Text counts as UTF-8, and a path as its file's content."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            with part.open("rb") as file:
                hashlib.file_digest(file, lambda: total)
        else:
            total.update(part.encode(errors="surrogateescape") if isinstance(part, str) else part)
    return total.hexdigest()
