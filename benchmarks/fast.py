"""`grade --fast` and `--thorough` against each other, and against LazySlide embedding the same slides.

    python benchmarks/fast.py GRADER SLIDES [--parts day,avx2,foci,worst,scale] [--peer-env FOLDER] [--avx2-slides N]
        [--int8-grader FOLDER]

SLIDES is the folder that `make_cohorts.py day` wrote, and GRADER has the default encoder. Every time is of a whole
process, with the encoder downloaded and converted and no features cached. `avx2` holds both sides to that instruction
set, which stands in for a processor without bf16.
"""

import argparse
import csv
import json
import os
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
from embed import peer_python
from embed_timing import TILE_UM, Run, histograde, timed, workspace

from histograde.evaluation.metrics import confusion_matrix, kappa
from histograde.scales.load import load_scale

AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",  # OpenVINO, and PyTorch's convolutions
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
}
Rows = dict[str, dict[str, str]]


class Bench:
    def __init__(self, grader: Path, slides: Path, scratch: Path, peer_env: Path) -> None:
        self.grader, self.slides, self.scratch, self.peer_env = grader, slides, scratch, peer_env
        self.compared: dict[str, tuple[dict[str, str], dict[str, str]]] = {}  # each slide's fast row and full row

    def grade(self, slides: Path, flag: str, grader: Path | None = None, memory: bool = False) -> tuple[Run, Rows]:
        # The slides are of three patients, and each is judged on its own.
        arguments = grader or self.grader, slides, flag, "--device", "cpu", "--trust-drifted"
        if "ONEDNN_MAX_CPU_ISA" in os.environ:  # OpenVINO still reports the processor's bf16
            arguments += "--precision", "fp32"
        run = histograde("grade", *arguments, scratch=self.scratch, watch_memory=memory)
        with (self.scratch / "grade" / "grades.csv").open(encoding="utf-8-sig") as table:
            return run, {row["slide_id"]: row for row in csv.DictReader(table)}

    def warm_up(self) -> None:
        """Convert and compile both passes' encoders, which is done once."""
        self.grade(min((self.slides / "foci").iterdir()), "--fast")

    def both(self, label: str, slides: Path, peer: float | None = None, grader: Path | None = None) -> None:
        runs = {flag: self.grade(slides, flag, grader) for flag in ("--fast", "--thorough")}
        for flag, (run, rows) in runs.items():
            seen = sum(int(row["tiles_in_full"]) for row in rows.values()) / run.tiles
            accepted = sum(row["decision"] == "accept" for row in rows.values())
            speed = f"{peer / run.seconds:5.1f} times LazySlide" if peer else ""
            facts = f"{run.tiles:6,} tiles, {seen:4.0%} in full, {accepted} of {len(rows)} accepted"
            print(f"{label:9}{flag:11}{run.seconds:6.1f} s {facts} {speed}", flush=True)
        if grader is None:
            fast, full = (rows for _, rows in runs.values())
            self.compared |= {name: (fast[name], full[name]) for name in fast}

    def against_lazyslide(self, label: str, slides: Path, int8_grader: Path | None = None) -> None:
        script, counts = Path(__file__).with_name("embed_others.py"), self.scratch / "tiles.npy"
        run = timed([peer_python(self.peer_env), script, "lazyslide-dinov2", slides, TILE_UM, counts])
        print(f"{label:9}{'LazySlide':11}{run.seconds:6.1f} s {np.load(counts).sum():6,} tiles", flush=True)
        self.both(label, slides, run.seconds)
        if int8_grader:
            self.both("int8", slides, run.seconds, int8_grader)

    def on_avx2(self, count: int) -> None:
        (few := self.scratch / "few").mkdir()
        for slide in sorted((self.slides / "day").iterdir())[:count]:
            shutil.copy(slide, few)
        compared = dict(self.compared)
        with patch.dict(os.environ, AVX2):
            self.warm_up()
            self.against_lazyslide("avx2", few)
        self.compared = compared

    def worst(self) -> None:
        """Time a slide that is all tumour, and a benign one whose grader is made to doubt every slide."""
        self.both("tumour", self.slides / "tumour")
        path = shutil.copytree(self.grader, self.scratch / "doubting") / "grader.json"
        stored = json.loads(path.read_bytes())
        stored["thresholds"]["confidence"] = 1.0
        path.write_text(json.dumps(stored))
        self.both("doubtful", self.slides / "one", grader=path.parent)

    def growth(self) -> None:
        (one, _), (ten, rows) = (self.grade(self.slides / name, "--fast", memory=True) for name in ("one", "ten"))
        for run in (one, ten):
            print(f"{'scale':9}{'--fast':11}{run.seconds:6.1f} s {run.tiles:6,} tiles {run.peak_bytes / 2**20:.0f} MiB")
        print(
            f"Ten times the tissue: {ten.seconds / one.seconds:.1f} times the time, "
            f"{ten.peak_bytes / one.peak_bytes:.2f} times the memory, {rows['ten-00']['tiles_in_full']} tiles in full"
        )

    def show_agreement(self) -> None:
        with (self.slides / "labels.csv").open(encoding="utf-8-sig") as table:
            scale, labels = load_scale("gleason"), list(csv.DictReader(table))
        slides = [(label, *self.compared[label["slide_id"]]) for label in labels if label["slide_id"] in self.compared]
        for label, *rows in slides:
            calls = (f"{row['grade']:7}{row['decision']:7}{row['tiles_in_full']:>5}" for row in rows)
            print(f"{label['slide_id']:10}{label['gleason_score']} {label['tumour_percent']:>5}%", *calls, sep="  | ")
        accepted = [fast["grade"] == full["grade"] for _, fast, full in slides if fast["decision"] == "accept"]
        truth = [scale.read(label["gleason_score"]).grade for label, *_ in slides]
        kappas = (
            kappa(confusion_matrix(truth, [scale.read(each[way]["grade"]).grade for each in slides], 6), "quadratic")
            for way in (1, 2)
        )
        print(f"Same grade for {sum(accepted)} of {len(accepted)} accepted slides.", end=" ")
        print("Kappa {:.3f} fast, {:.3f} in full.".format(*kappas))
        for percent in (3, 1, 0.5):
            cleared = [
                [(row["grade"], row["decision"]) == ("benign", "accept") for row in rows]
                for label, *rows in slides
                if float(label["tumour_percent"]) == percent
            ]
            caught, lost = sum(not full for _, full in cleared), sum(fast > full for fast, full in cleared)
            print(f"Foci of {percent}%: the full pass caught {caught} of {len(cleared)}, and --fast cleared {lost}.")


def main(grader: Path, slides: Path, parts: str, peer_env: Path, avx2_slides: int, int8_grader: Path | None) -> None:
    print(json.loads((grader / "grader.json").read_bytes())["fast_note"])
    with workspace() as scratch:
        bench = Bench(grader, slides, scratch, peer_env)
        bench.warm_up()
        steps = {
            "day": lambda: bench.against_lazyslide("day", slides / "day", int8_grader),
            "avx2": lambda: bench.on_avx2(avx2_slides),
            "foci": lambda: bench.both("foci", slides / "foci"),
            "worst": bench.worst,
            "scale": bench.growth,
        }
        for part in parts.split(","):
            steps[part]()
        if bench.compared:
            bench.show_agreement()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("grader", "slides"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--parts", default="day,avx2,foci,worst,scale")
    parser.add_argument("--peer-env", type=Path, default=Path(".venv-lazyslide"))
    parser.add_argument("--avx2-slides", type=int, default=4, help="how many of the day's slides to time on AVX2")
    parser.add_argument("--int8-grader", type=Path, help="the same grader trained in int8, to time on the day's slides")
    main(**vars(parser.parse_args()))
