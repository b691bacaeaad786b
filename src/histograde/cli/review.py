"""The `review` command."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from histograde.cli import options
from histograde.execution.progress import log


def review(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder that `grade` wrote.")],
    name: Annotated[str | None, Option(help="Your name, for your readings; your login name unless given.")] = None,
    readers: Annotated[str, Option(help="Blind readers, as Ana,Ben. Each gets a link.", show_default=False)] = "",
    reviewers: Annotated[str, Option(help="Others who review with the model in view.", show_default=False)] = "",
    labels: Annotated[Path | None, Option(help="The slides' original labels, patients and splits.")] = None,
    slides: Annotated[Path | None, Option(help="The folder that the slides have moved to.")] = None,
    port: Annotated[int | None, Option(min=0, max=65535, help="8642 unless given, or any free port.")] = None,
    export: Annotated[Path | None, Option(help="Write the reviewed grades to this CSV file, and stop.")] = None,
    label: options.LabelOption = None,
    slide_column: options.SlideColumnOption = None,
    patient_column: options.PatientColumnOption = None,
    split_column: options.SplitColumnOption = None,
) -> None:
    """Review graded slides in a browser: triage, blind reading, consensus and export."""
    arguments = dict(locals())
    from histograde.workflows.review import export_review, review

    if arguments.pop("export"):
        table = {key: arguments[key] for key in ("labels", "label", "slide_column", "patient_column", "split_column")}
        log.info("Reviewed grades: %s", export_review(folder, out=str(export), **table))
        return
    with review(**arguments) as server, suppress(KeyboardInterrupt):
        print(server.url, *(f"{person}: {link}" for person, link in server.links.items()), sep="\n", flush=True)
        log.info("Open the first address in a browser. Each reading is saved as it is given. Ctrl-C stops the server.")
        server.wait()
