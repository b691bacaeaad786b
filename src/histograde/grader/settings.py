"""The content of `grader.json`."""

from pydantic import BaseModel, ConfigDict

from histograde.confidence.policy import Policy
from histograde.encoders.spec import EncoderPin
from histograde.features.bag import FeatureSettings
from histograde.scales.scale import Scale
from histograde.slides.tiling import Tiling

FORMAT_VERSION = 1


class Member(BaseModel):
    """One method's share of the grade: a head for each fold."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    head: str
    options: dict[str, str | int | float | bool] = {}
    folds: int


class GraderSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    scale: Scale
    tiling: Tiling
    encoder: EncoderPin
    width: int  # of the encoder's vectors
    method: str  # as it was asked for; `members` is what came of it
    members: tuple[Member, ...]
    focus_folds: int
    thresholds: Policy = Policy()
    coarsest_mpp: float  # the coarsest scan that training or the tile size allows for
    slides_by_grade: tuple[int, ...]
    usual_scores: tuple[str, ...] = ()  # each grade group's commonest Gleason score in training
    seed: int
    versions: dict[str, str]
    weights_sha256: str = ""

    @property
    def features(self) -> FeatureSettings:
        return FeatureSettings(encoder=self.encoder, tiling=self.tiling)

    @property
    def chosen(self) -> str:
        return " + ".join(member.head for member in self.members)
