"""What keeps a method from running on a cohort. `train` refuses with the reason, and `compare` skips with it."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from histograde.cohort.tile_labels import weak_class
from histograde.scales.scale import Scale
from histograde.training.dataset import TrainingSet
from histograde.training.names import MIL_METHODS, NEED_TILE_LABELS, NEED_WEAK_LABELS
from histograde.training.settings import TrainingSettings


@dataclass(frozen=True)
class AvailableInputs:
    """What a cohort offers. What only its bags can tell is taken for granted until they are made."""

    pixels: bool
    tile_labels: bool
    context: bool  # its vectors join two magnifications
    weak_labels: bool = True
    blue_ratios: bool = True

    def given(self, data: TrainingSet, scale: Scale) -> "AvailableInputs":
        return replace(
            self,
            tile_labels=bool(data.labelled_tiles),
            weak_labels=any(weak_class(example.row, scale) is not None for example in data.examples),
            blue_ratios=all(slide.has_blue_ratios for slide in data.slides),
        )


def unmet_requirement(settings: TrainingSettings, means: AvailableInputs) -> str | None:
    method = settings.method
    if method in NEED_TILE_LABELS and not means.tile_labels:
        return "It learns from labelled tiles of the training patients. Give --annotations or --tile-labels."
    if settings.fine_tunes and not settings.classifies_tiles:
        return "Only tile classifiers fine-tune the encoder. Give an initialisation that ends in -frozen."
    if not means.pixels and (settings.init != "pretrained-frozen" or method == "teacher-student"):
        return "It needs pixels, and feature files hold none. Give the slides themselves."
    if settings.classifies_tiles and means.context:
        return "A tile classifier sees one magnification. Leave --context-um out."
    if method in NEED_WEAK_LABELS and not means.weak_labels:
        return "It needs each slide's primary pattern, which these grade groups leave open. Give Gleason scores."
    if not means.blue_ratios and (method in NEED_WEAK_LABELS or (settings.bluest and not settings.classifies_tiles)):
        return "It picks tiles by Blue Ratio, which these feature files lack. Give the slides themselves."
    return None


def idle_option_warnings(runs: Collection[TrainingSettings], scale: Scale, **given: object) -> list[str]:
    """For each option that was given, and that none of `runs` would notice."""
    methods = {run.method for run in runs}
    used = {
        "loss": methods & set(MIL_METHODS),
        "rule": scale.scoring == "gleason" and any(run.classifies_tiles or run.method == "auto" for run in runs),
        "teacher": "teacher-student" in methods,
        "pseudo_labels": "teacher-student" in methods,
        "bluest": not all(run.classifies_tiles for run in runs),
        "pretrain_epochs": any(run.start == "simclr" for run in runs),
    }
    idle = [name.replace("_", "-") for name, value in given.items() if value is not None and not used[name]]
    return [f"--{name} has no effect on {', '.join(sorted(methods))} here." for name in idle]
