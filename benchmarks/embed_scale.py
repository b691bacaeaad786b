"""How `embed` grows with the slide, how near it comes to its encoder alone, and what `grade` and `--help` add.

    python benchmarks/embed_scale.py GRADER SLIDE LARGER_SLIDE

Both commands use GRADER's encoder and tiles. Memory is the peak of a command and its readers together.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

from embed_timing import Run, encoder_rate, histograde, timed, workspace


def show(label: str, run: Run, remark: str) -> None:
    print(
        f"{label:14}{run.tiles:7,} tiles {run.seconds:6.1f} s {run.peak_bytes / 2**20:6.0f} MiB   {remark}", flush=True
    )
    print(f"{'':14}{next(line for line in run.output.splitlines() if line.startswith('Embedded'))}")


def main(grader: Path, slide: Path, larger_slide: Path) -> None:
    bare, helped = (
        statistics.median(timed([sys.executable, *words]).seconds for _ in range(11))
        for words in (["-c", "pass"], ["-m", "histograde", "--help"])
    )
    print(f"--help: {helped:.3f} s, {helped / bare:.1f} times a bare start of {bare:.3f} s")
    encoder = json.loads((grader / "grader.json").read_bytes())["encoder"]["name"]
    with workspace() as scratch:
        before = encoder_rate(encoder, slide)
        small, large = (
            histograde("embed", each, "--like", grader, scratch=scratch, watch_memory=True)
            for each in (slide, larger_slide)
        )
        alone = statistics.mean([before, after := encoder_rate(encoder, slide)])
        print(f"{encoder} alone: {before:.1f} tiles/s before, {after:.1f} after")
        show("embed", small, f"{small.rate / alone:.0%} of the encoder alone")
        growth = f"{large.seconds / small.seconds:.1f}x the time, {large.peak_bytes / small.peak_bytes:.2f}x the memory"
        show("embed, larger", large, f"{large.rate / alone:.0%} of the encoder alone; {growth}")
        graded = histograde("grade", grader, larger_slide, scratch=scratch, watch_memory=True)
        show("grade, larger", graded, f"{graded.seconds / large.seconds:.2f}x the time of embed")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("grader", "slide", "larger_slide"):
        parser.add_argument(name, type=Path)
    main(**vars(parser.parse_args()))
