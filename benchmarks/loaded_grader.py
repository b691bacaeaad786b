"""Measure what a slide costs after `load`, alone against its share of a batch.

    python benchmarks/loaded_grader.py GRADER SLIDES... [--rounds 3]

Each round grades fresh copies of the slides one at a time, and then fresh copies as one batch. The times are CPU
seconds, of this process and of its slide readers.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import psutil

import histograde


def cpu_seconds() -> float:
    process = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children(recursive=True)))


def seconds_a_slide(grade: Callable[[list[str]], object], slides: list[Path]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        copies = [shutil.copy(slide, folder) for slide in slides]  # which the cache does not know
        before = cpu_seconds()
        grade(copies)
        return (cpu_seconds() - before) / len(slides)


def main(grader: Path, slides: list[Path], rounds: int) -> None:
    loaded = histograde.load(grader)

    def one_at_a_time(paths: list[str]) -> None:
        for path in paths:
            loaded.grade(path)

    print(f"The first slide: {seconds_a_slide(one_at_a_time, slides[:1]):.2f} s")
    for _ in range(rounds):
        alone, batched = seconds_a_slide(one_at_a_time, slides), seconds_a_slide(loaded.grade_many, slides)
        print(f"Alone {alone:.2f} s, in a batch {batched:.2f} s: {alone / batched:.2f} times", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grader", type=Path)
    parser.add_argument("slides", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    main(**vars(parser.parse_args()))
