"""Where the time of `histograde grade` goes on one small slide: whole processes, with no features cached.

    python benchmarks/startup.py GRADER SLIDE [--runs 5] [--against OTHER_CHECKOUT/src [--its-grader GRADER]]

`--against` also times another version, in turns with this one. A first run of each is left out, since it converts
the encoder and compiles the Python.
"""

import argparse
import csv
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Each step is a function, and the name by which its caller finds it. Steps on different threads overlap.
STEPS = {
    "Read the grader's files": "workflows.grade:open_grader",
    "Import OpenVINO, and choose the device": "workflows.grade:embedder_for",
    "Wait for the reader, and find the tissue": "features.pipeline:Pipeline.lay",
    "Find the encoder, and load it": "features.setup:EmbeddingSetup.start_runtime",
    "Load the heads, and what they import": "grader.stored_ensemble:StoredEnsemble.predictor",
    "Encode the tiles, until the last vector": "features.pipeline:Pipeline._receive",
    "Grade the bag": "runs.grading:grade_bag",
    "Pictures and evidence": "runs.grading:write_slide_files",
    "Tables and report": "runs.update:RunUpdate.write",
}
IMPORTS, EXIT = "Start Python, and import", "Exit"

# The command as usual, but that it notes when each step began and ended.
TRACED = f"""
import json, pkgutil, sys, time
import histograde
from histograde.cli.main import main

spans, target = {{}}, sys.argv.pop(1)

def trace(name, place):
    owner, _, attribute = place.replace(":", ".").rpartition(".")
    function = getattr(owner := pkgutil.resolve_name("histograde." + owner), attribute)
    def traced(*arguments, **keywords):
        began = time.time()
        try:
            return function(*arguments, **keywords)
        finally:
            if name not in spans or attribute in ("_receive", "start_runtime"):
                spans[name] = spans.get(name, [began])[0], time.time()
    setattr(owner, attribute, traced)

def grade(**options):
    from histograde.workflows.grade import grade
    for name, place in {STEPS!r}.items():
        trace(name, place)
    spans[{IMPORTS!r}] = None, time.time()
    result = grade(**options)
    spans[{EXIT!r}] = time.time(), None
    with open(target, "w") as file:
        json.dump(spans, file)
    return result

histograde.grade = grade
main()
"""


def run_grade(start: list[str], grader: Path, slide: Path, scratch: Path, source: Path | None) -> tuple[float, ...]:
    """Return when the process began and ended, and the processor seconds that it and its readers took."""
    for folder in (scratch / "cache" / "features", scratch / "run"):
        shutil.rmtree(folder, ignore_errors=True)
    environment = (
        os.environ | {"HISTOGRADE_CACHE": str(scratch / "cache")} | ({"PYTHONPATH": str(source)} if source else {})
    )
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled
    command = [sys.executable, *start, "grade", grader, slide, "--out", scratch / "run"]
    used, began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.time()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return began, time.time(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def main(grader: Path, slide: Path, runs: int, against: Path | None, its_grader: Path | None) -> None:
    versions = {"This version": (grader, None)} | (
        {"The other": (its_grader or grader, against.resolve())} if against else {}
    )
    with tempfile.TemporaryDirectory() as name:
        scratch, times, timelines = Path(name), {version: [] for version in versions}, []
        for _ in range(runs + 1):
            for version, (own_grader, source) in versions.items():
                times[version].append(run_grade(["-m", "histograde"], own_grader, slide, scratch / version, source))
        print("| | Tiles | Grade | Confidence | Seconds | Range | Processor seconds |\n|---|---|---|---|---|---|---|")
        for version, (_, *own) in times.items():
            with (scratch / version / "run" / "grades.csv").open(encoding="utf-8-sig") as table:
                row = next(csv.DictReader(table))
            seconds, used = [ended - began for began, ended, _ in own], statistics.median(each[2] for each in own)
            print(
                f"| {version} | {row['tiles']} | {row['grade']} | {row['confidence']} "
                f"| {statistics.median(seconds):.2f} | {min(seconds):.2f} to {max(seconds):.2f} | {used:.1f} |"
            )
        for _ in range(min(runs, 3)):
            start = ["-c", TRACED, str(scratch / "spans.json")]
            began, ended, _ = run_grade(start, grader, slide, scratch / "This version", None)
            spans = json.loads((scratch / "spans.json").read_text())
            timelines.append({step: ((a or began) - began, (b or ended) - began) for step, (a, b) in spans.items()})
    print("\n| Step | From, s | To, s |\n|---|---|---|")
    middle = sorted(timelines, key=lambda each: each[EXIT][1])[len(timelines) // 2]
    for step, (began, ended) in sorted(middle.items(), key=lambda each: each[1]):
        print(f"| {step} | {began:.2f} | {ended:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("grader", type=Path)
    parser.add_argument("slide", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--against", type=Path)
    parser.add_argument("--its-grader", type=Path, help="for the other version, if it cannot open GRADER")
    main(**vars(parser.parse_args()))
