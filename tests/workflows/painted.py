"""A synthetic prostate cohort so small and plain that any method learns it: each pattern is one shade of stain."""

import csv
import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from histograde.slides.sources import SlideSource
from histograde.synthetic.pyramid import write_pyramid

SIDE = 64  # pixels, and micrometres
ROWS = 2
SHADES = {0: (235, 170, 205), 3: (205, 125, 195), 4: (150, 85, 175), 5: (110, 45, 120)}
NAMES = {0: "benign", 3: "GP3", 4: "GP4", 5: "GP5"}
COLUMNS = {
    "0+0": [0] * 8,
    "3+3": [0, 0, 3, 3, 3, 3, 3, 0],
    "3+4": [0, 3, 3, 3, 3, 4, 4, 0],
    "4+3": [0, 4, 4, 4, 4, 3, 3, 0],
    "4+4": [0, 0, 4, 4, 4, 4, 4, 0],
    "5+5": [0, 5, 5, 5, 5, 5, 0, 0],
}
TEST_PATIENTS = ("patient-8", "patient-9")


def tile(pattern, rng):
    grain = np.kron(rng.normal(0, 9, (SIDE // 2, SIDE // 2, 1)), np.ones((2, 2, 1)))
    return (np.array(SHADES[pattern]) + grain).clip(0, 255).astype(np.uint8)


def paint(path, columns, rng):
    """One tile of glass all round."""
    pixels = np.full(((ROWS + 2) * SIDE, (len(columns) + 2) * SIDE, 3), 245, np.uint8)
    rows = [np.hstack([tile(pattern, rng) for pattern in columns]) for _ in range(ROWS)]
    pixels[SIDE:-SIDE, SIDE:-SIDE] = np.vstack(rows)
    write_pyramid(path, pixels, 1.0, levels=2)


def outline(columns):
    def region(column, pattern):
        left, right, top, bottom = (column + 1) * SIDE, (column + 2) * SIDE, SIDE, (ROWS + 1) * SIDE
        ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
        properties = {"classification": {"name": NAMES[pattern]}}
        return {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": properties}

    return json.dumps({"type": "FeatureCollection", "features": [region(*each) for each in enumerate(columns)]})


def read_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


@dataclass(frozen=True)
class Painted:
    slides: Path
    labels: Path
    annotations: Path
    options: dict

    @property
    def rows(self):
        return read_rows(self.labels)

    @property
    def test_slides(self):
        return {row["slide_id"]: row["gleason_score"] for row in self.rows if row["split"] == "test"}


class Crashing(SlideSource):
    def open(self):
        os._exit(1)


def paint_cohort(folder, encoder):
    rng, rows = np.random.default_rng(0), []
    (folder / "annotations").mkdir()
    for patient in (f"patient-{number}" for number in range(10)):
        for number, (score, columns) in enumerate(COLUMNS.items()):
            slide_id, split = f"{patient}-s{number}", "test" if patient in TEST_PATIENTS else "train"
            paint(folder / "slides" / f"{slide_id}.tiff", columns, rng)
            (folder / "annotations" / f"{slide_id}.geojson").write_text(outline(columns))
            rows.append({"slide_id": slide_id, "patient_id": patient, "gleason_score": score, "split": split})
    options = {"scale": "gleason", "encoder": encoder, "tile_um": SIDE, "folds": 3, "precision": "fp32"}
    return Painted(folder / "slides", write_rows(folder / "labels.csv", rows), folder / "annotations", options)
