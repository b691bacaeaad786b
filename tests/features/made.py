"""Small synthetic slides, and sources that misbehave. Reader processes import this too."""

import os
import signal
import time
from dataclasses import dataclass

import cv2
import numpy as np

from histograde.slides.sources import SlideSource
from histograde.synthetic.pyramid import write_pyramid

MPP, TILE_UM, SIDE = 1.0, 64.0, 64
PINK, PURPLE = (230, 140, 190), (130, 70, 170)
GRADES = ("pink", "purple")


def write_slide(path, seed=0, columns=6, rows=4, purple_columns=0):
    """Mottled pink tissue of whole tiles on glass, no two tiles alike, and purple from the left."""
    random = np.random.default_rng(seed)
    colours = np.where(np.arange(columns)[None, :, None] < purple_columns, PURPLE, PINK).repeat(rows, axis=0)
    tissue = (colours + random.integers(-15, 16, colours.shape)).repeat(SIDE, axis=0).repeat(SIDE, axis=1)
    grain = cv2.GaussianBlur(random.normal(0, 40, tissue.shape[:2]), (0, 0), 1)[..., None]
    pixels = np.pad((tissue + grain).clip(0, 255), ((128, 128), (128, 128), (0, 0)), constant_values=244)
    write_pyramid(path, pixels.astype(np.uint8), MPP, tile=128, levels=2)
    return path


def timeless(rows):
    """Return the rows of a run without their times, so that two runs can be compared."""
    return [{column: cell for column, cell in row.items() if column != "graded_at"} for row in rows]


def source_of(path):
    return SlideSource(path.stem, path, "file")


@dataclass(frozen=True)
class Faulty(SlideSource):
    """Finds its tissue well, and then fails as a native decoder does."""

    fault: str = "crash"
    side_level0: int = SIDE  # of the reads that fail

    def open(self):
        slide = super().open()
        sound = slide.tile_reader

        def tile_reader(corners, side_level0, side_px):
            if side_level0 != self.side_level0:
                return sound(corners, side_level0, side_px)
            if self.fault == "hang":
                time.sleep(600)
            if self.fault == "crash once" and self.path.with_suffix(".crashed").exists():
                return sound(corners, side_level0, side_px)
            self.path.with_suffix(".crashed").touch()
            os.kill(os.getpid(), signal.SIGKILL)

        slide.tile_reader = tile_reader
        return slide


def write_cohort(folder, count=12):
    """Slides of two grades, `pink` and `purple`, and their table."""
    (folder / "slides").mkdir(parents=True)
    lines = ["slide_id,patient_id,grade"]
    for number in range(count):
        write_slide(folder / "slides" / f"{number:03}.tiff", number, columns=4, rows=2, purple_columns=3 * (number % 2))
        lines.append(f"{number:03},p{number},{GRADES[number % 2]}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "slides", folder / "labels.csv"
