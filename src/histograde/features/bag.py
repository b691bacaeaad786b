"""One slide's vectors and where they came from."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from histograde.encoders.spec import EncoderPin
from histograde.slides.base import Corners
from histograde.slides.tiling import Tiling


class FeatureSettings(BaseModel):
    """What must be equal for two bags to be comparable."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    encoder: EncoderPin
    tiling: Tiling

    def matches(self, other: "FeatureSettings") -> bool:
        """An encoder is the same whatever it is called and wherever it was loaded from."""
        return self.encoder.fingerprint == other.encoder.fingerprint and self.tiling == other.tiling

    def __str__(self) -> str:
        encoder, tiling = self.encoder, self.tiling
        return (
            f"{encoder.name} [{encoder.fingerprint[:6]}], {tiling.tile_um:g} um tiles of {tiling.min_tissue:.0%} tissue"
        )


@dataclass(frozen=True)
class Bag:
    features: NDArray[np.float32]  # (tiles, width)
    corners: Corners
    side_level0: int
    mpp: float | None  # None for ready-cut tiles, whose corners are places on their contact sheet
    tissue_share: float  # how much of the tissue that was found lies in these tiles
    damaged_tiles: int  # how many more could not be read
    settings: FeatureSettings
    precision: str
    tile_names: tuple[str, ...] = ()  # the files of ready-cut tiles
    tissue_fractions: NDArray[np.float64] | None = None  # how much of each tile is tissue, where that is known

    def facts(self) -> dict[str, object]:
        """What a slide's row in a table says of its bag."""
        return {
            "tiles": len(self.features),
            "tissue_share": round(self.tissue_share, 3),
            "damaged_tiles": self.damaged_tiles,
            "mpp": self.mpp and round(self.mpp, 4),
        }
