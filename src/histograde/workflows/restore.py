"""Run `histograde restore`: bring back rows that `grade` set aside."""

from pathlib import Path

from histograde.execution.progress import log
from histograde.options.declare import public
from histograde.runs.run import GradeResult
from histograde.runs.set_aside import restore_slides
from histograde.workflows.options import RestoreOptions


@public(RestoreOptions)
def restore(options: RestoreOptions) -> GradeResult:
    """Put the rows and evidence that `grade` set aside back in the run, where their readings count again."""
    folder, names = Path(options.folder), options.slides
    index, restored = restore_slides(
        folder, [name.strip() for name in names.split(",")] if isinstance(names, str) else names
    )
    log.info("Slides brought back: %d.", len(restored))
    return GradeResult.of(folder, index, ())
