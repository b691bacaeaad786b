"""What it takes, beside the slides, to make bags of given settings; and how that travels with a grader."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from histograde.encoders.resolve import restore_encoder, save_encoder
from histograde.encoders.spec import Encoder
from histograde.features.bag import FeatureSettings

ENCODER_FOLDER = "encoder"


@dataclass(frozen=True)
class Kit:
    settings: FeatureSettings
    encoder: Encoder | None = None  # None is fetched from the hub, and only if some bag has to be made

    def with_encoder(self, encoder: Encoder) -> Self:
        """The same tiles through another network."""
        return replace(self, settings=self.settings.model_copy(update={"encoder": encoder.pin}), encoder=encoder)

    def for_travel(self, bundle_encoder: bool) -> Self:
        """Some hub models may not be passed on. Nobody could fetch a local one by its name, so it always goes."""
        if bundle_encoder:
            return replace(self, encoder=self.encoder or restore_encoder(self.settings.encoder))
        return self if self.settings.encoder.hub_id is None else replace(self, encoder=None)

    def save(self, folder: Path) -> None:
        if self.encoder is None or self.encoder.folder.resolve() != (folder / ENCODER_FOLDER).resolve():
            shutil.rmtree(folder / ENCODER_FOLDER, ignore_errors=True)
            if self.encoder is not None:
                save_encoder(self.encoder, folder / ENCODER_FOLDER)

    @classmethod
    def load(cls, settings: FeatureSettings, folder: Path) -> Self:
        bundled = folder / ENCODER_FOLDER
        return cls(settings, restore_encoder(settings.encoder, bundled) if bundled.is_dir() else None)
