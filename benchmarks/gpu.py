"""Test and measure the CUDA path in under ten minutes, with no data and no download.

    python benchmarks/gpu.py [--device cuda:0] [--encoder vit_base_patch16_224] [--seconds 3] [--steps decoding,embed]

The encoder is a timm architecture with random weights, which take the time that trained ones do, and the slide is
synthetic. Each step is a process with a time limit, so one that fails or hangs leaves the others their time. The exit
status is 1 if any did. `--device cpu` runs all that needs no GPU, which checks this script.
"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

# The limits add up to 570 s. They are several times what a step should take.
STEP_SECONDS = {
    "prepare": 50,
    "decoding": 40,
    "copies": 25,
    "precision": 55,
    "embed": 120,
    "compile": 110,
    "tests": 170,
}


def run_step(name: str, limit: float, scratch: Path) -> bool:
    print(f"\n## {name}", flush=True)
    started = time.perf_counter()
    with psutil.Popen([sys.executable, __file__, *sys.argv[1:], "--only", name, "--scratch", str(scratch)]) as process:
        try:
            verdict = "FAILED" if process.wait(limit) else "done"
        except psutil.TimeoutExpired:
            verdict = "STOPPED"
            for each in (*process.children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
    print(f"({verdict} after {time.perf_counter() - started:.0f} s)", flush=True)
    return verdict == "done"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--encoder", default="vit_base_patch16_224")
    parser.add_argument("--seconds", type=float, default=3, help="of each measurement; `embed` takes five times that")
    parser.add_argument("--steps", default=",".join(STEP_SECONDS))
    parser.add_argument("--slower", type=float, default=1, help="multiplies the time limits, for a slow machine")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.only:
        from gpu_steps import Steps

        getattr(Steps(given.device, given.encoder, given.seconds, given.scratch), given.only)()
        return
    if unknown := set(steps := given.steps.split(",")) - STEP_SECONDS.keys():
        parser.error(f"There is no step {', '.join(unknown)}. Choose from {', '.join(STEP_SECONDS)}.")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(
            HF_HUB_OFFLINE="1", HISTOGRADE_CACHE=f"{scratch}/cache", TORCHINDUCTOR_CACHE_DIR=f"{scratch}/compiled"
        )
        if not run_step("prepare", given.slower * STEP_SECONDS["prepare"], Path(scratch)):
            sys.exit(1)
        later = [name for name in steps if name != "prepare"]
        if failed := [name for name in later if not run_step(name, given.slower * STEP_SECONDS[name], Path(scratch))]:
            sys.exit(f"These steps failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
