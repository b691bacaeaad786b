"""The two papers' protocols. An option that the user gives overrules its preset."""

from dataclasses import dataclass, replace
from typing import Any

from histograde.training.names import INITS, MIL_METHODS, PRESET_NAMES, SINGLE_METHODS, TILE_METHODS
from histograde.training.settings import TrainingSettings, one_of

NO_FILTER = "The recipe grades epithelium alone, but no --filter was given, so all tissue is used. See train-filter."


@dataclass(frozen=True)
class Preset:
    training: TrainingSettings = TrainingSettings()  # noqa: RUF009
    scale: str | None = None
    encoder: str | None = None
    target_auc: float | None = None
    expects_filter: bool = False
    # For `compare`.
    methods: tuple[str, ...] = SINGLE_METHODS
    inits: tuple[str, ...] = INITS[:1]
    repeats: int = 3

    def training_with(self, **options: Any) -> TrainingSettings:
        return replace(self.training, **{name: value for name, value in options.items() if value is not None})


_PRESETS = {
    "dominguez-morales": Preset(
        TrainingSettings(
            method="clam",
            rule="majority",
            bluest=True,
            teacher="resnext50",
            teachers=10,
            tune_teacher=True,
            epochs=15,
            further_epochs=5,
            learning_rate=1e-3,
            batch_size=32,
            weight_decay=0.0,
            patience=15,
            plain_schedule=True,
        ),
        scale="gleason",
        encoder="densenet121",
        methods=(*TILE_METHODS, *(name for name in MIL_METHODS if name not in ("additive", "clam-sb"))),
        inits=INITS,
        repeats=10,
    ),
    "lubrano": Preset(
        TrainingSettings(method="ordinal", init="simclr-frozen"),
        scale="dysplasia",
        encoder="densenet121",
        target_auc=0.9,
        expects_filter=True,
        methods=("ordinal",),
        inits=("simclr-frozen",),
    ),
}


def find_preset(name: str | None, own_encoder: bool) -> Preset:
    preset = Preset() if name is None else _PRESETS[one_of(name, PRESET_NAMES, "preset")]
    if own_encoder and preset.training.start == "simclr":
        # The user's encoder stands for that step of the recipe, so it is not pre-trained again.
        return replace(preset, training=replace(preset.training, init=INITS[0]), inits=INITS[:1])
    return preset
