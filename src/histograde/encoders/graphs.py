"""Name, delete and identify the cached folders that hold OpenVINO graphs. This needs no OpenVINO import."""

import shutil
from pathlib import Path

from histograde.execution.digests import digest
from histograde.execution.files import cache_folder

GRAPH_FILE = "graph.xml"
_GRAPH_VERSION = 1


def graph_folder(fingerprint: str, release: str) -> Path:
    return cache_folder("graphs") / f"{fingerprint}-{release}-{_GRAPH_VERSION}"


def forget_graphs(fingerprint: str) -> None:
    for folder in cache_folder("graphs").glob(f"{fingerprint}-*"):
        shutil.rmtree(folder, ignore_errors=True)


def graph_digest(folder: Path) -> str:
    return digest(*(bytes.fromhex(digest(path)) for path in sorted(folder.glob("graph.*"))))[:32]
