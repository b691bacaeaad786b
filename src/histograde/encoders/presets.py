"""The encoders that have a short name. Adding one is adding a row."""

from typing import NamedTuple

from histograde.encoders.spec import Recipe

DEFAULT_ENCODER = "dinov2-small"


class Preset(NamedTuple):
    hub_id: str
    recipe: Recipe = Recipe()


_LAYER_SCALE: dict[str, str | float | int | bool] = {"init_values": 1e-5}
_SWIGLU: dict[str, str | float | int | bool] = {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}

PRESETS = {
    "dinov2-small": Preset("facebook/dinov2-small", Recipe(pooling="class+mean")),
    "resnet18": Preset("timm/resnet18.a1_in1k"),
    "resnet50": Preset("timm/resnet50.a1_in1k"),
    "densenet121": Preset("timm/densenet121.tv_in1k"),
    "resnext50": Preset("timm/resnext50_32x4d.fb_swsl_ig1b_ft_in1k"),
    "phikon": Preset("owkin/phikon", Recipe(pooling="class")),
    "phikon-v2": Preset("owkin/phikon-v2", Recipe(pooling="class")),
    "midnight": Preset("kaiko-ai/midnight", Recipe(pooling="class+mean", mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))),
    "h-optimus-0": Preset(
        "bioptimus/H-optimus-0",
        Recipe(
            pooling="class",
            mean=(0.707223, 0.578729, 0.703617),
            std=(0.211883, 0.230117, 0.177517),
            arguments=_LAYER_SCALE,
        ),
    ),
    "virchow": Preset("paige-ai/Virchow", Recipe(pooling="class+mean", arguments=_SWIGLU)),
    "virchow2": Preset("paige-ai/Virchow2", Recipe(pooling="class+mean", first_patch_token=5, arguments=_SWIGLU)),
    "uni": Preset("MahmoodLab/UNI", Recipe(pooling="class", arguments=_LAYER_SCALE)),
    "lunit-dino": Preset(
        "1aurent/vit_small_patch16_224.lunit_dino",
        Recipe(pooling="class", mean=(0.7032, 0.5361, 0.6610), std=(0.2172, 0.2608, 0.2072)),
    ),
}


def find_preset(name: str) -> tuple[str, Preset] | None:
    """The preset with this short name or hub id, in any letter case."""
    return next((item for item in PRESETS.items() if name.lower() in (item[0], item[1].hub_id.lower())), None)
