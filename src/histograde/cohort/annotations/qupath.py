"""Read QuPath's GeoJSON."""

import ast
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import shapely

from histograde.cohort.annotations.drawing import MAX_DEPTH, POINTS_AND_LINES, Drawing, read_within_limits, too_deep
from histograde.execution.errors import HistogradeError

# Their classes come from a cell classifier, and would cut holes in the regions around them.
_DETECTIONS = ("cell", "detection", "PathCellObject", "PathDetectionObject")
_ROOTS = ("root", "PathRootObject")
_STRUCTURE = re.compile(r"""\s*(\{\s*["'}]|\[\s*["'{\]])""")
_LONGEST_PRINTED = 10_000
_TILES = ("tile", "PathTileObject")
_NO_AREA = ("Point", "MultiPoint", "LineString", "MultiLineString")


def read_geojson(path: Path) -> Drawing:
    drawing = Drawing(counts_from_bounds=True)
    try:
        document = json.loads(read_within_limits(path, b"[{"))
        features = list(_features(document, depth=1))
        regions = [feature for feature in features if _kind(feature) not in _TILES]
        # `grade` exports both. Tiles would win over a region that a pathologist then corrects, being nested in it.
        if len(regions) < len(features) and any(map(_is_classified_region, regions)):
            drawing.skipped["tile objects beside the annotations"] = len(features) - len(regions)
            features = regions
        for feature in features:
            _add_feature(drawing, feature)
    except RecursionError as error:
        raise too_deep() from error
    except (AttributeError, LookupError, OverflowError, SyntaxError, TypeError, ValueError) as error:
        raise HistogradeError("It is not GeoJSON, or is cut short. Export the objects from QuPath again.") from error
    return drawing


def _features(node: Any, depth: int) -> Iterator[dict[str, Any]]:
    """Yield every object in a list, a collection or QuPath's hierarchy, which nests them under `childObjects`."""
    if depth > MAX_DEPTH:
        raise too_deep()
    if isinstance(node, list) or "features" in node:
        children = node if isinstance(node, list) else node["features"]
    else:
        if _kind(node) not in _ROOTS:
            yield node
        children = _decoded((node.get("properties") or {}).get("childObjects") or node.get("childObjects") or [])
    for child in children:
        yield from _features(child, depth + 1)


def _decoded(value: Any) -> Any:
    """Parse a property that a GIS tool or GeoPandas saved as text, in JSON or as Python prints it."""
    if not (isinstance(value, str) and _STRUCTURE.match(value)):
        return value
    try:
        return json.loads(value)
    except ValueError:
        return ast.literal_eval(value[:_LONGEST_PRINTED])


def _kind(feature: dict[str, Any]) -> Any:
    properties = feature.get("properties") or {}
    return properties.get("objectType") or properties.get("object_type") or feature.get("id")


def _is_classified_region(feature: dict[str, Any]) -> bool:
    named = _class_name((feature.get("properties") or {}).get("classification"))
    has_area = (feature.get("geometry") or {}).get("type") not in _NO_AREA
    return bool(named) and has_area and _kind(feature) not in _DETECTIONS


def _add_feature(drawing: Drawing, feature: dict[str, Any]) -> None:
    properties = feature.get("properties") or {}
    if _kind(feature) in _DETECTIONS:
        drawing.skipped["cells or other detections"] += 1
        return
    geometry = feature.get("geometry") if feature["type"] == "Feature" else feature
    areas = list(_areas(drawing, geometry, depth=1)) if geometry else [shapely.Polygon()]
    if areas:
        class_name = _class_name(properties.get("classification"))
        captions = [] if class_name else [str(properties.get("name") or "")]
        drawing.add(areas[0] if len(areas) == 1 else shapely.union_all(areas), class_name, captions)


def _class_name(classification: Any) -> str:
    classification = _decoded(classification)
    if isinstance(classification, list):
        classification = {"names": classification}
    if not isinstance(classification, dict):
        return "" if classification is None else str(classification)
    # A derived class is stored as its parts, and QuPath shows them joined by colons.
    parts = classification.get("names") or [classification.get("name")]
    return ": ".join(str(part) for part in parts if part is not None)


def _areas(drawing: Drawing, geometry: dict[str, Any], depth: int) -> Iterator[shapely.Geometry]:
    if depth > MAX_DEPTH:
        raise too_deep()
    kind = geometry["type"]
    if kind == "Polygon":
        yield drawing.polygon(geometry["coordinates"])
    elif kind == "MultiPolygon":
        yield from map(drawing.polygon, geometry["coordinates"])
    elif kind == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _areas(drawing, member, depth + 1)
    elif kind in _NO_AREA:
        drawing.skipped[POINTS_AND_LINES] += 1
    else:
        raise ValueError(kind)
