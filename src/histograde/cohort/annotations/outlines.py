"""Turn drawn shapes into regions of one class each, which do not overlap."""

import copy

import numpy as np
import shapely

from histograde.cohort.annotations.annotation import NO_CLASS, Annotation, Shares
from histograde.cohort.annotations.classes import ClassMap, quoted_list
from histograde.cohort.annotations.drawing import Drawing, Shape, past_limit
from histograde.execution.errors import HistogradeError, SlideError
from histograde.slides.base import Corners, Slide

MAX_OVERLAPS = 200_000
# A hand strays over the outer line, so a region is nested when this share of it is inside. Two outlines that are
# each this much inside the other are one region read twice, and neither wins.
_NESTED = 0.9


class Outlines(Annotation):
    def __init__(self, name: str, drawing: Drawing, class_map: ClassMap) -> None:
        self._name = name
        self._counts_from_bounds = drawing.counts_from_bounds
        self._in_micrometres = drawing.in_micrometres
        self._class_count = len(class_map.scale.tile_classes)
        self.notes = []
        for what, count in drawing.skipped.items():
            self._note(f"{what} were skipped ({count:,}).")
        if drawing.mended:
            self._note(f"outlines that cross themselves were mended ({drawing.mended:,}).")
        self._regions = self._without_overlaps(self._classified(drawing.shapes, class_map))

    def placed_on(self, slide: Slide) -> Annotation:
        if not self._in_micrometres:
            return self
        offset_um, pixel_um, centre = (
            slide.offset_from_glass_centre_um,
            slide.pixel_size_um,
            np.divide(slide.size_level0, 2),
        )
        if offset_um is None or pixel_um is None:
            raise SlideError(
                f"{self._name} counts from the centre of the glass, which only Hamamatsu's own files record. "
                "Give the NDPI file that it was drawn on."
            )
        placed = copy.copy(self)
        placed._in_micrometres = False
        placed._regions = {
            index: shapely.transform(region, lambda points: (points - offset_um) / pixel_um + centre)
            for index, region in self._regions.items()
        }
        return placed

    def shares(
        self, corners: Corners, side_level0: int, size_level0: tuple[int, int], origin: tuple[int, int] = (0, 0)
    ) -> Shares:
        assert not self._in_micrometres, "Call placed_on first."
        # Moving the tiles is cheaper than moving the outlines.
        offset = np.array(origin if self._counts_from_bounds else (0, 0))
        self._check_on_slide(shapely.box(*-offset, *(size_level0 - offset)), size_level0)
        starts = np.reshape(corners, (-1, 2)) - offset
        tiles = shapely.box(*starts.T, *(starts + side_level0).T)
        tree, shares = shapely.STRtree(tiles), np.zeros((len(tiles), self._class_count))
        for index, region in self._regions.items():
            for part in shapely.get_parts(region):
                inside = tree.query(part, "contains")
                on_edge = np.setdiff1d(tree.query(part, "intersects"), inside)
                shares[inside, index] = 1
                shares[on_edge, index] += shapely.area(shapely.intersection(tiles[on_edge], part)) / side_level0**2
        return shares

    def _check_on_slide(self, slide: shapely.Polygon, size_level0: tuple[int, int]) -> None:
        regions = self._regions.values()
        if 2 * sum(region.intersection(slide).area for region in regions) < sum(region.area for region in regions):
            raise SlideError(
                f"Most of what {self._name} outlines lies outside the slide's {size_level0[0]:,} by "
                f"{size_level0[1]:,} px. Check that it was drawn on this scan."
            )

    def _note(self, text: str) -> None:
        self.notes.append(f"{self._name}: {text}")

    def _classified(self, shapes: list[Shape], class_map: ClassMap) -> list[tuple[shapely.Polygon, int]]:
        parts, unknown, unclassified, contradictory = [], [], [], 0
        for shape in shapes:
            meanings = [class_map.of_class_name(shape.class_name), *map(class_map.of_caption, shape.captions)]
            known = {meaning for meaning in meanings if meaning is not None}
            if known:
                contradictory += len(known) > 1
                index = known.pop() if len(known) == 1 else NO_CLASS
                parts += [(part, index) for part in shapely.get_parts(shape.area)]
            elif shape.class_name:
                unknown.append(shape.class_name)
            else:
                unclassified.append(shape)
        if unknown:
            raise HistogradeError(
                f"It has classes that the {class_map.scale.name} scale does not know: {quoted_list(unknown)}. "
                + class_map.advice(unknown[0])
            )
        if unclassified:
            names = quoted_list(caption for shape in unclassified for caption in shape.captions)
            advice = f" --classes can give them one by name: {names}." if names else ""
            self._note(f"shapes with no class were skipped ({len(unclassified):,}).{advice}")
        if contradictory:
            self._note(f"regions whose text and layer name different classes give no label ({contradictory:,}).")
        return parts

    def _without_overlaps(self, parts: list[tuple[shapely.Polygon, int]]) -> dict[int, shapely.Geometry]:
        """Cut from each region every region of another class, except those that it is nested in."""
        areas, classes = np.array([area for area, _ in parts], object), np.array([index for _, index in parts], int)
        tree, overlaps, disputed = shapely.STRtree(areas), 0, 0
        kept: dict[int, list[shapely.Geometry]] = {}
        for area, index in parts:
            if index == NO_CLASS:
                continue
            near = tree.query(area, "intersects")
            others = near[classes[near] != index]
            overlaps += len(others)
            if overlaps > MAX_OVERLAPS:
                raise past_limit(f"{MAX_OVERLAPS:,} overlaps between classes")
            rivals = areas[others]
            common = shapely.area(shapely.intersection(area, rivals))
            inside, around = common >= _NESTED * area.area, common >= _NESTED * shapely.area(rivals)
            # Neighbours whose borders merely stray over each other are not worth a note.
            disputed += common[(inside == around) & (classes[others] != NO_CLASS)].sum() > (1 - _NESTED) * area.area
            kept.setdefault(index, []).append(area.difference(shapely.union_all(rivals[around | ~inside])))
        if disputed:
            self._note(f"regions overlap one of another class ({disputed:,}). The overlap gives no label.")
        return {index: shapely.union_all(pieces) for index, pieces in kept.items()}
