"""The folders that hold an encoder as an OpenVINO graph. Looking after them needs no OpenVINO."""

import hashlib
import shutil
from pathlib import Path

from histograde.execution.files import cache_folder

GRAPH_FILE = "graph.xml"
_GRAPH_VERSION = 1


def graph_folder(fingerprint: str, release: str) -> Path:
    return cache_folder("graphs") / f"{fingerprint}-{release}-{_GRAPH_VERSION}"


def forget_graphs(fingerprint: str) -> None:
    for folder in cache_folder("graphs").glob(f"{fingerprint}-*"):
        shutil.rmtree(folder, ignore_errors=True)


def graph_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.glob("graph.*")):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]
