"""Describes what programs can rely on: functions, result fields, flags, routes, columns and JSON keys.

Run as a script against a release, it prints the fixture that `test_released_surface.py` holds later versions to.
"""

import dataclasses
import inspect
import json
import re
import sys
import tempfile
import typing
from pathlib import Path

import typer
from workflows.painted import paint_cohort, read_rows

import histograde
from histograde.cli.main import app


def type_names(hint):
    """The members of a union, without their modules, which are not public."""
    members = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, type(int | str)) else [hint]
    return sorted(re.sub(r"(\w+\.)+|<class '|'>", "", str(member)) for member in members)


def functions():
    found = {}
    for name in set(histograde.__all__) - {"HistogradeError"}:
        function = getattr(histograde, name)
        hints = typing.get_type_hints(function)
        parameters = {
            key: {
                "position": position if each.kind is each.POSITIONAL_OR_KEYWORD else None,
                "default": "required" if each.default is each.empty else repr(each.default),
                "types": type_names(hints[key]),
            }
            for position, (key, each) in enumerate(inspect.signature(function).parameters.items())
        }
        result = hints["return"]
        fields = [field.name for field in dataclasses.fields(result)] if dataclasses.is_dataclass(result) else []
        found[name] = {"parameters": parameters, "result": sorted(fields)}
    return found


def commands():
    return {
        name: {
            each.name: {
                "flags": [*each.opts, *each.secondary_opts] if each.param_type_name == "option" else [position],
                "values": 0 if getattr(each, "is_flag", False) else each.nargs,
                "required": each.required,
            }
            for position, each in enumerate(command.params)
        }
        for name, command in typer.main.get_command(app).commands.items()
    }


def outputs(painted, folder):
    """Run each command once, and list the columns of each table, the keys of each JSON file, and the routes."""
    options = {**painted.options, "annotations": painted.annotations, "epochs": 2}
    histograde.train(painted.slides, painted.labels, **options, method="supervised", out=folder / "train")
    histograde.compare(painted.slides, painted.labels, **options, methods="linear", repeats=1, out=folder / "compare")
    histograde.grade(folder / "train", painted.slides, table=painted.labels, out=folder / "grade")
    histograde.embed(painted.slides / "patient-0-s1.tiff", like=folder / "train", out=folder / "embed")
    histograde.inspect(painted.slides / "patient-0-s1.tiff", out=folder / "inspect")
    quick = {"scale": "gleason", "draws": 200}
    histograde.evaluate(folder / "grade" / "grades.csv", painted.labels, **quick, out=folder / "evaluate")
    histograde.agreement(folder / "grade" / "grades.csv", raters="range_low,grade", **quick, out=folder / "agreement")

    def name(path):
        return path.relative_to(folder).as_posix()

    found = {name(path): path.read_text("utf-8-sig").splitlines()[0].split(",") for path in folder.glob("*/*.csv")}
    assert read_rows(folder / "grade" / "grades.csv")
    for path in ("train/training.json", "train/metrics.json", "evaluate/metrics.json", "agreement/agreement.json"):
        found[path] = sorted(json.loads((folder / path).read_text()))
    found["files"] = sorted(name(path) for path in folder.glob("*/[!.]*") if not path.name.endswith(("-wal", "-shm")))
    return found


def routes(folder):
    from unittest import mock

    import flask

    apps, real = [], flask.Flask.__init__

    def remember(self, *arguments, **keywords):
        apps.append(self)
        real(self, *arguments, **keywords)

    with mock.patch.object(flask.Flask, "__init__", remember), histograde.review(folder / "grade", port=0):
        rules = list(apps[0].url_map.iter_rules())
    return sorted(
        f"{method} {re.sub(r'<[^>]*>', '*', rule.rule)}" for rule in rules for method in rule.methods & {"GET", "POST"}
    )


def describe(painted, folder):
    written = outputs(painted, folder)
    return {"functions": functions(), "commands": commands(), "outputs": written, "routes": routes(folder)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        cohort = paint_cohort(Path(scratch), Path(sys.argv[1]))
        print(json.dumps(describe(cohort, Path(scratch) / "out"), sort_keys=True, separators=(",", ":")))
