"""Settle how slides are to be embedded, from the options, the feature files among them, or a grader."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from histograde.encoders.presets import DEFAULT_ENCODER
from histograde.encoders.resolve import resolve_encoder, restore_encoder
from histograde.encoders.runtime import choose_hardware
from histograde.execution.errors import HistogradeError, SlideError
from histograde.execution.files import PathLike
from histograde.features.bag import FeatureSettings
from histograde.features.embedder import Embedder
from histograde.features.kit import Kit
from histograde.features.store import read_settings
from histograde.slides.sources import SlideSource
from histograde.slides.tiling import Tiling


def new_embedder(
    sources: Sequence[SlideSource],
    *,
    encoder: PathLike | None,
    tile_um: float | None,
    min_tissue: float | None,
    default_tile_um: float,
    device: str,
    precision: str,
) -> Embedder:
    """Feature files bring their own settings, which the options may not contradict."""
    hardware = choose_hardware(device, precision)
    asked = {name: value for name, value in {"tile_um": tile_um, "min_tissue": min_tissue}.items() if value is not None}
    stored = _stored_settings(sources)
    if stored is None:
        tiling = Tiling(**{"tile_um": default_tile_um, **asked})
        resolved = resolve_encoder(encoder or DEFAULT_ENCODER)
        return Embedder(Kit(FeatureSettings(encoder=resolved.pin, tiling=tiling), resolved), hardware)
    if stored.tiling.model_copy(update=asked) != stored.tiling:
        raise HistogradeError(f"The feature files are of {stored}. Drop --tile-um and --min-tissue, or embed again.")
    return Embedder(Kit(stored, restore_encoder(stored.encoder, encoder) if encoder is not None else None), hardware)


def embedder_for(kit: Kit, *, encoder: PathLike | None, device: str, precision: str) -> Embedder:
    """For a grader's kit. `encoder` says where its encoder is, on a machine that cannot download it."""
    located = kit if encoder is None else replace(kit, encoder=restore_encoder(kit.settings.encoder, encoder))
    return Embedder(located, choose_hardware(device, precision))


def _stored_settings(sources: Sequence[SlideSource]) -> FeatureSettings | None:
    first: tuple[SlideSource, FeatureSettings] | None = None
    for source in sources:
        if source.kind == "features":
            with suppress(SlideError):  # it gets its failed row later
                settings = read_settings(source.path)
                first = first or (source, settings)
                if not settings.matches(first[1]):
                    raise HistogradeError(
                        f"The feature files are mixed: {first[0].path.name} is of {first[1]}, and {source.path.name} "
                        f"of {settings}. Embed them all with the same settings."
                    )
    return first[1] if first else None
