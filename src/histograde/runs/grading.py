"""Turn each slide's bag into its entry and its files, here or on a cluster."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from histograde.execution.errors import HistogradeError, SlideError
from histograde.execution.executor import run_all
from histograde.execution.parallel import ordered_map
from histograde.execution.progress import progress
from histograde.features.embedder import Embedded, Failed
from histograde.features.readers import Readers
from histograde.features.store import read_bag
from histograde.features.workers import KILLED_WORKERS, EmbedTask, with_absolute_paths
from histograde.grader.grader import Grader
from histograde.grader.settings import GraderSettings
from histograde.grader.storage import load_grader
from histograde.grader.worklist import Entry
from histograde.reports.slide_files import write_slide_files


class SlideGrader:
    """A SlideGrader grades bags and writes each slide's files. A worker's copy loads the grader from its folder."""

    def __init__(self, grader: Grader, grader_folder: Path, out: Path, patients: Mapping[str, str | None]) -> None:
        self._grader, self._grader_folder, self._out, self._patients = grader, grader_folder, out, patients
        self._readers = Readers(feeding_gpu=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_on_worker, (self._grader_folder, self._grader.settings, self._out, self._patients)

    def __call__(self, task: EmbedTask) -> Entry:
        return self.entry(Embedded(task.source, task.path, read_bag(task.path, task.source.mpp)))

    def entries(self, outcomes: Iterable[Embedded | Failed], cluster: str | None) -> Iterator[Entry]:
        """Yield an entry for every outcome, in any order."""
        if cluster is None:
            # The encoder goes on with the next slide while this one's pictures are drawn.
            with ThreadPoolExecutor(1, thread_name_prefix="histograde-grade") as thread:
                yield from ordered_map(thread, self.entry, outcomes, ahead=2)
            return
        tasks = []
        for outcome in outcomes:
            if isinstance(outcome, Failed):
                yield self.entry(outcome)
            else:
                tasks.append(EmbedTask(with_absolute_paths(outcome.source), outcome.path.absolute()))
        with progress("Grading", len(tasks)) as advance:
            finished = run_all(
                self, tasks, cluster=cluster, if_lost=lambda task: self.entry(Failed(task.source, KILLED_WORKERS))
            )
            for _, entry in finished:
                advance(1)
                yield entry

    def entry(self, outcome: Embedded | Failed) -> Entry:
        slide_id, grader = outcome.source.slide_id, self._grader
        patient = self._patients.get(slide_id)
        if isinstance(outcome, Failed):
            return Entry(slide_id, patient, None, outcome.reason)
        try:
            call, evidence = grader.call(outcome.bag)
        except SlideError as error:
            return Entry(slide_id, patient, None, str(error))
        if grader.settings.by_patient and call.accepted:
            call = replace(
                call, accepted=False, reason="This grader learned from whole patients: see the slide's case."
            )
        source = self._readers.guarded(outcome.source)
        write_slide_files(self._out, source, outcome.bag, call, evidence, grader.settings)
        return Entry(slide_id, patient, call, call.reason, outcome.bag.facts(), outcome.path)

    def close(self) -> None:
        self._readers.close()


def _load_on_worker(
    grader_folder: Path, settings: GraderSettings, out: Path, patients: Mapping[str, str | None]
) -> SlideGrader:
    if not (grader_folder.is_dir() and out.is_dir()):
        raise HistogradeError(f"The workers cannot see {grader_folder} and {out}. Put both on a disk that they share.")
    if (grader := load_grader(grader_folder)).settings.model_dump_json() != settings.model_dump_json():
        raise HistogradeError(f"The grader {grader_folder} changed during the run. Run the same command again.")
    return SlideGrader(grader, grader_folder, out, patients)
