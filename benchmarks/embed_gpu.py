"""`embed` on a GPU, against its encoder alone on tiles in memory.

    python benchmarks/embed_gpu.py SLIDE [--encoders resnet50,vit_large_patch16_224] [--seconds 30]

The encoders are timm architectures with random weights, which take the time that trained ones do. Each gets as many
links to SLIDE as would keep it busy for `--seconds`. "Running" leaves out the start, which is mostly importing torch.
"""

import argparse
import re
import shutil
from pathlib import Path

from embed_timing import TILE_UM, encoder_rate, histograde, workspace

from histograde.encoders.runtime import choose_hardware
from histograde.encoders.trainable import random_encoder
from histograde.execution.parallel import usable_cores
from histograde.slides.discovery import source_at
from histograde.slides.tiling import Tiling


def main(slide: Path, encoders: str, seconds: float) -> None:
    source = source_at(slide)
    with source.open() as opened:
        tiles = len(source.lay_tiles(opened, Tiling(tile_um=TILE_UM)).corners)
    print(f"{choose_hardware()}, {usable_cores()} cores; tiles a second, and the share of the encoder's own rate")
    with workspace() as scratch:
        for name in encoders.split(","):
            encoder = str(random_encoder(name, seed=0).folder)
            alone = encoder_rate(encoder, slide, seconds=3)
            shutil.rmtree(cohort := scratch / "slides", ignore_errors=True)
            cohort.mkdir()
            for number in range(max(round(alone * seconds / tiles), 1)):
                # Hard links, since the cache knows a slide by where its symbolic links lead.
                (cohort / f"{number}{slide.suffix}").hardlink_to(slide)
            run = histograde("embed", cohort, "--encoder", encoder, "--tile-um", TILE_UM, scratch=scratch)
            spent = re.search(r"in ([\d.]+) s: ([\d.]+) s waiting for the model, ([\d.]+) s for", run.output)
            running = run.tiles / float(spent[1])
            print(
                f"{name}: alone {alone:,.0f}; running {running:,.0f} ({running / alone:.0%}); whole process "
                f"{run.rate:,.0f} ({run.rate / alone:.0%}), {run.tiles:,} tiles in {run.seconds:.1f} s, of which "
                f"{spent[2]} s for the model and {spent[3]} s for reading",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("slide", type=Path, help="on the disk of the temporary folder")
    parser.add_argument("--encoders", default="resnet50,vit_base_patch16_224,vit_large_patch16_224")
    parser.add_argument("--seconds", type=float, default=30)
    main(**vars(parser.parse_args()))
