"""Carry a comparison's runs out, here or on workers, and save each as it ends."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from histograde.encoders.runtime import gpu_environments
from histograde.execution.executor import run_all
from histograde.execution.parallel import usable_cores
from histograde.execution.processes import Environment
from histograde.execution.progress import log, reminding
from histograde.models.catalogue import OWN_PREFIX
from histograde.study.plan import Entrants
from histograde.study.runs import Run, RunResult, Study
from histograde.study.time_estimate import TimeEstimate

_MAX_WORKERS = 4  # each holds its own copy of the bags
_SECONDS_WORTH_WORKERS = 60


def run_study(
    study: Study,
    runs: Sequence[Run],
    entrants: Entrants,
    folder: Path,
    estimate: TimeEstimate,
    device: str,
    cluster: str | None,
) -> dict[Run, RunResult]:
    """Return the result of each run, reusing those in `folder`. An entrant is skipped if any of its repeats fails."""
    results = {run: saved for run in runs if (saved := study.load(folder, run))}
    due, began, workers = [run for run in runs if run not in results], time.monotonic(), _workers(device, estimate)
    if any(run.method.startswith(OWN_PREFIX) for run in due):
        log.info("Your own head's code is in this process alone, so the runs take turns here.")
        workers, cluster = 1, None
    ended, estimate = set[Run](), replace(estimate, runs={run: estimate.runs[run] for run in due})

    def status() -> str:
        spent = timedelta(seconds=round(time.monotonic() - began))
        return f"Still training after {spent}: {len(ended)} of {len(due)} runs are done."

    with reminding(status):
        for done, (run, result) in enumerate(run_all(study.carry_out, due, workers=workers, cluster=cluster), 1):
            ended.add(run)
            if isinstance(result, str):
                entrants.skip({(run.method, run.init): result})
                continue
            study.save(folder, run, result)
            results[run] = result
            left = timedelta(seconds=round(estimate.seconds_left(ended, time.monotonic() - began)))
            log.info(
                "%d of %d: %s, %s, repeat %d. About %s left.", done, len(due), run.method, run.init, run.repeat, left
            )
    if not entrants.settings:
        raise entrants.nothing_ran()
    return {run: result for run, result in results.items() if (run.method, run.init) in entrants.settings}


def _workers(device: str, estimate: TimeEstimate) -> int | Sequence[Environment]:
    if estimate.seconds < _SECONDS_WORTH_WORKERS or len(estimate.runs) < 2:
        return 1
    if device == "cpu":
        return min(usable_cores(), _MAX_WORKERS, estimate.useful_processes)
    return gpus if len(gpus := gpu_environments()) > 1 and ":" not in device else 1
