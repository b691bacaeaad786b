"""Write the evidence, pictures and GeoJSON of one graded slide."""

import shutil
from pathlib import Path

from histograde.features.bag import Bag
from histograde.grader.ensemble import Evidence
from histograde.grader.grader import Call, top_tiles
from histograde.grader.settings import GraderSettings
from histograde.reports.geojson import GEOJSON_FOLDER, write_geojson
from histograde.reports.pictures import FOLDERS, TOP_TILES, read_slide_pixels, write_pictures
from histograde.reports.record import EVIDENCE_FOLDER, TileRecord, write_tiles
from histograde.slides.sources import SlideSource


def write_slide_files(
    folder: Path, source: SlideSource, bag: Bag, call: Call, evidence: Evidence, settings: GraderSettings
) -> None:
    tiles = TileRecord(
        corners=bag.corners,
        side_level0=bag.side_level0,
        mpp=bag.mpp,
        classes=settings.map_classes,
        probabilities=evidence.probabilities,
        attention=evidence.attention,
        telling=top_tiles(call, evidence, settings, TOP_TILES),
        votes=settings.votes,
        has_places=bag.has_places,
    )
    write_tiles(folder, source.slide_id, tiles)
    views = read_slide_pixels(source, tiles)
    write_pictures(folder, source.slide_id, tiles, views)
    if bag.on_slide:
        write_geojson(folder, source.slide_id, tiles, settings.scale, views.origin if views else (0, 0))


def clear_slide_files(folder: Path) -> None:
    """Delete every slide's files, so that no earlier picture stands beside a new grade."""
    for name in (*FOLDERS, EVIDENCE_FOLDER, GEOJSON_FOLDER):
        shutil.rmtree(folder / name, ignore_errors=True)
