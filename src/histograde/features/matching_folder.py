"""Choose, among the feature folders of another tool's job, the one that a grader was trained on."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from histograde.execution.errors import HistogradeError, SlideError
from histograde.execution.files import PathLike
from histograde.execution.progress import log
from histograde.features.bag import FeatureSettings
from histograde.features.store import read_settings
from histograde.slides.job_folders import trident_feature_folders


def with_matching_features(slides: PathLike | Iterable[PathLike], wanted: FeatureSettings) -> list[Path]:
    """Return the paths, with each job folder of several encoders replaced by its features of `wanted`."""
    paths = []
    for path in map(Path, [slides] if isinstance(slides, str | os.PathLike) else slides):
        folders = trident_feature_folders(path) if wanted.made_by else []
        matching = [folder for folder in folders if _holds(folder, wanted)] if len(folders) > 1 else [path]
        if not matching:
            names = ", ".join(str(folder.relative_to(path)) for folder in folders)
            raise HistogradeError(f"None of {names} in {path} holds features of {wanted}. Extract those.")
        if len(matching) == 1 and matching != [path]:
            log.info("The features that are needed are those in %s.", matching[0])
        paths += matching
    return paths


def _holds(folder: Path, wanted: FeatureSettings) -> bool:
    for path in sorted(folder.glob("*.h5")):
        with suppress(SlideError):  # such as a slide with no tissue
            return read_settings(path).matches(wanted)
    return False
