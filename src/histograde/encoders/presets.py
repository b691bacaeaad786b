"""List the encoders that have a short name. To add one, add a row."""

from typing import NamedTuple

from histograde.encoders.spec import Recipe

DEFAULT_ENCODER = "dinov2-small"


class EncoderPreset(NamedTuple):
    hub_id: str
    recipe: Recipe = Recipe()


_LAYER_SCALE: dict[str, str | float | int | bool] = {"init_values": 1e-5}
_SWIGLU: dict[str, str | float | int | bool] = {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}

PRESETS = {
    "dinov2-small": EncoderPreset("facebook/dinov2-small", Recipe(pooling="class+mean")),
    "resnet18": EncoderPreset("timm/resnet18.a1_in1k"),
    "resnet50": EncoderPreset("timm/resnet50.a1_in1k"),
    "densenet121": EncoderPreset("timm/densenet121.tv_in1k"),
    "resnext50": EncoderPreset("timm/resnext50_32x4d.fb_swsl_ig1b_ft_in1k"),
    "phikon": EncoderPreset("owkin/phikon", Recipe(pooling="class")),
    "phikon-v2": EncoderPreset("owkin/phikon-v2", Recipe(pooling="class")),
    "midnight": EncoderPreset(
        "kaiko-ai/midnight", Recipe(pooling="class+mean", mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))
    ),
    "h-optimus-0": EncoderPreset(
        "bioptimus/H-optimus-0",
        Recipe(
            pooling="class",
            mean=(0.707223, 0.578729, 0.703617),
            std=(0.211883, 0.230117, 0.177517),
            arguments=_LAYER_SCALE,
        ),
    ),
    "virchow": EncoderPreset("paige-ai/Virchow", Recipe(pooling="class+mean", arguments=_SWIGLU)),
    "virchow2": EncoderPreset(
        "paige-ai/Virchow2", Recipe(pooling="class+mean", first_patch_token=5, arguments=_SWIGLU)
    ),
    "uni": EncoderPreset("MahmoodLab/UNI", Recipe(pooling="class", arguments=_LAYER_SCALE)),
    "lunit-dino": EncoderPreset(
        "1aurent/vit_small_patch16_224.lunit_dino",
        Recipe(pooling="class", mean=(0.7032, 0.5361, 0.6610), std=(0.2172, 0.2608, 0.2072)),
    ),
}


def find_preset(name: str) -> tuple[str, EncoderPreset] | None:
    """Return the short name and preset that `name` stands for. It is a short name or a hub id, in any letter case."""
    return next((item for item in PRESETS.items() if name.lower() in (item[0], item[1].hub_id.lower())), None)
