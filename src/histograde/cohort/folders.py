"""List the files under a folder of annotations, tiles or a data set."""

from collections.abc import Iterator
from pathlib import Path

from histograde.execution.progress import log
from histograde.slides.discovery import warn_of_broken_link
from histograde.slides.sources import visible_entries


def files_under(*tops: Path) -> Iterator[Path]:
    """Yield the visible files at any depth, following links. What cannot be looked into gets a warning."""
    waiting, seen = list(reversed(tops)), set()
    while waiting:
        path = waiting.pop()
        try:
            if not path.is_dir():
                warn_of_broken_link(path)
                yield path
            elif path.resolve() not in seen:  # Links can make loops.
                seen.add(path.resolve())
                waiting += reversed(visible_entries(path))
        except OSError as error:
            log.warning("Cannot look in %s (%s), so what it holds is left out.", path, error.strerror)
