import json
from pathlib import Path

import pytest
import released_surface

RELEASED = json.loads((Path(__file__).parent / "fixtures" / "surface-0.1.0.json").read_text())


def missing(released, present, place=""):
    """What the release had and this version lacks. A dictionary or a list may only grow."""
    if isinstance(released, dict):
        absent = [f"{place}/{key}" for key in released if key not in present]
        kept = [key for key in released if key in present]
        return absent + [each for key in kept for each in missing(released[key], present[key], f"{place}/{key}")]
    if isinstance(released, list):
        return [f"{place}: {each}" for each in released if each not in present]
    if place.endswith("/labels/values") and (released, present) == (1, -1):
        return []  # The last argument may take more values than it did.
    # What was required may become optional.
    return [] if released in (present, "required") or released is True else [f"{place}: {released} is now {present}"]


def test_a_lost_name_flag_or_default_is_noticed():
    released = {"f": {"flags": ["--a"], "default": "5", "gone": {}}}
    assert missing(released, {"f": {"flags": ["--b"], "default": "3"}}) == [
        "/f/gone",
        "/f/flags: --a",
        "/f/default: 5 is now 3",
    ]


@pytest.mark.parametrize("part", ["functions", "commands"])
def test_every_released_argument_is_kept_and_no_new_one_is_required(part):
    present = getattr(released_surface, part)()
    assert missing(RELEASED[part], present) == []
    for name, released in RELEASED[part].items():
        before, now = released.get("parameters", released), present[name].get("parameters", present[name])
        assert not [
            key for key in now.keys() - before if now[key].get("required") or now[key].get("default") == "required"
        ]


def test_every_released_file_column_and_route_is_kept(painted, tmp_path):
    assert missing(RELEASED["outputs"], released_surface.outputs(painted, tmp_path)) == []
    assert missing(RELEASED["routes"], released_surface.routes(tmp_path)) == []
