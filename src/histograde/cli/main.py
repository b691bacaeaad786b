"""The `histograde` command. Exit status: 0, done; 1, done but some slides failed; 2, refused."""

import logging
import os
import sys
from typing import Annotated

from typer import Exit, Option

from histograde import __version__
from histograde.cli import commands  # noqa: F401 (importing them registers them)
from histograde.cli.flags import app
from histograde.execution.errors import HistogradeError
from histograde.execution.parallel import usable_cores
from histograde.execution.processes import collect_garbage_rarely
from histograde.execution.progress import log

REFUSED = 2


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"histograde {__version__}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Grade histopathology slides, and say when a pathologist should look. Research software, not a medical device."""
    # PyTorch counts the machine's cores, and knows nothing of a container's quota.
    if (cores := usable_cores()) < (os.cpu_count() or 1):
        os.environ.setdefault("OMP_NUM_THREADS", str(cores))


class _Lines(logging.Handler):
    """Looks standard error up for each line, since a progress bar replaces it in order to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    log.handlers, log.propagate = [_Lines()], False
    log.setLevel(logging.INFO)
    if arguments is None:  # the process is this command's own
        collect_garbage_rarely()
    try:
        app(arguments, prog_name="histograde")
    except HistogradeError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(REFUSED)
    except OSError as error:  # a full disk, or a folder that may not be written
        print(f"Error: {error}. Mend that and run the same command again: finished slides are kept.", file=sys.stderr)
        sys.exit(REFUSED)
    except MemoryError:
        print("Error: Memory ran out. Run the same command with more: finished slides are kept.", file=sys.stderr)
        sys.exit(REFUSED)
