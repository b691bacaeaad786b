"""Each named model as its card builds it and takes its vector, stated apart from our presets.

The hub's configurations are given only as far as they define the network.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import timm
import torch
import transformers
from safetensors.torch import save_file
from timm.layers import SwiGLUPacked
from torch import nn

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HALVES = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
BIOPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
SMALL_WIDTH = 48  # which every number of heads divides


def class_token(tokens):
    return tokens[:, 0]


def class_and_mean(first_patch):
    return lambda tokens: torch.cat([tokens[:, 0], tokens[:, first_patch:].mean(1)], dim=-1)


@dataclass
class TimmCard:
    architecture: str
    keywords: dict = field(default_factory=dict)  # those of the card's call
    model_args: dict = field(default_factory=dict)
    pretrained_cfg: dict = field(default_factory=dict)
    colours: tuple = IMAGENET
    pool: Callable = lambda output: output
    pickled: bool = False
    input_px = 224

    def write_config(self, folder):
        stated = {"input_size": [3, 224, 224], "mean": self.colours[0], "std": self.colours[1], "num_classes": 0}
        config = {"architecture": self.architecture, "pretrained_cfg": stated | self.pretrained_cfg}
        (folder / "config.json").write_text(json.dumps(config | {"model_args": self.model_args}))

    def publish(self, folder):
        """Write the repository, less its weights, and return the network that its card builds from that."""
        self.write_config(folder)
        return timm.create_model(f"local-dir:{folder}", **self.keywords | {"num_classes": 0})

    def save(self, model, folder):
        if self.pickled:
            torch.save(model.state_dict(), folder / "pytorch_model.bin")
        else:
            save_file(model.state_dict(), folder / "model.safetensors")

    def vectors(self, model, images):
        return self.pool(model(images))


@dataclass
class TransformersCard:
    model_type: str
    sizes: dict
    colours: tuple = IMAGENET
    pool: Callable = class_token
    input_px = 224

    def write_config(self, folder):
        transformers.AutoConfig.for_model(self.model_type, **self.sizes).save_pretrained(folder)

    def publish(self, folder):
        sizes = self.sizes | {"num_hidden_layers": 1, "hidden_size": SMALL_WIDTH}
        return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(self.model_type, **sizes))

    def save(self, model, folder):
        model.save_pretrained(folder)

    def vectors(self, model, images):
        return self.pool(model(images).last_hidden_state)


class HibouCard(TransformersCard):
    """Its own code is plain DINOv2, with registers put after the class token once the positions are added."""

    def publish(self, folder):
        model = super().publish(folder)
        model.embeddings.register_tokens = nn.Parameter(torch.zeros(1, 4, model.config.hidden_size))
        return model

    def vectors(self, model, images):
        def with_registers(module, inputs, tokens):
            return torch.cat([tokens[:, :1], module.register_tokens.expand(len(tokens), -1, -1), tokens[:, 1:]], 1)

        with model.embeddings.register_forward_hook(with_registers):
            return model(images).pooler_output


class ConchCard:
    """The whole vision and language model is one pickle, with no configuration."""

    colours = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
    input_px = 448

    def publish(self, folder):
        trunk = timm.create_model("vit_base_patch16_224", img_size=448, num_classes=0)
        width, pool = trunk.embed_dim, nn.Module()
        pool.query, pool.ln_q, pool.ln_k = nn.Parameter(torch.zeros(1, 512)), nn.LayerNorm(512), nn.LayerNorm(width)
        pool.attn = nn.MultiheadAttention(512, 8, kdim=width, vdim=width)
        visual = {"trunk": trunk, "attn_pool_contrast": pool, "ln_contrast": nn.LayerNorm(512)}
        return nn.ModuleDict(
            {"visual": nn.ModuleDict(visual | {"ln_caption": nn.LayerNorm(4)}), "text": nn.Linear(2, 2)}
        )

    def save(self, model, folder):
        torch.save(model.state_dict(), folder / "pytorch_model.bin")

    def vectors(self, model, images):
        pool = model.visual.attn_pool_contrast
        tokens = pool.ln_k(model.visual.trunk.forward_features(images)).transpose(0, 1)
        queries = pool.ln_q(pool.query)[:, None].repeat(1, len(images), 1)
        return model.visual.ln_contrast(pool.attn(queries, tokens, tokens)[0][0])


class ThreeConvolutions(nn.Module):
    """CTransPath's stem."""

    def __init__(self, embed_dim, norm_layer, **others):
        super().__init__()
        first, second, self.grid_size = embed_dim // 8, embed_dim // 4, (56, 56)
        self.proj = nn.Sequential(
            *(nn.Conv2d(3, first, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(first), nn.ReLU()),
            *(nn.Conv2d(first, second, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(second), nn.ReLU()),
            nn.Conv2d(second, embed_dim, 1),
        )
        self.norm = norm_layer(embed_dim)

    def forward(self, images):
        return self.norm(self.proj(images).movedim(1, -1))


def dinov2(width, depth, heads, **others):
    sizes = {"hidden_size": width, "num_hidden_layers": depth, "num_attention_heads": heads}
    return sizes | {"patch_size": 14, "image_size": 224} | others


def hibou(width, depth, heads):
    own_code = {"AutoModel": "modeling_dinov2.Dinov2ModelWithRegisters"}
    sizes = dinov2(width, depth, heads, use_swiglu_ffn=True, num_register_tokens=4, auto_map=own_code)
    return HibouCard("dinov2", sizes, ((0.7068, 0.5755, 0.722), (0.195, 0.2316, 0.1816)))


def h_optimus():
    keywords, stated = {"init_values": 1e-5, "dynamic_img_size": False}, {"fixed_input_size": True}
    return TimmCard("vit_giant_patch14_reg4_dinov2", keywords, {}, stated, BIOPTIMUS, pickled=True)


def virchow(first_patch, **registers):
    model_args = {
        "img_size": 224,
        "init_values": 1e-5,
        "mlp_ratio": 5.3375,
        "global_pool": "",
        "dynamic_img_size": True,
    }
    return TimmCard("vit_huge_patch14_224", SWIGLU, model_args | registers, pool=class_and_mean(first_patch))


def kaiko(architecture, stored_px=224):
    stated = {"tag": "kaiko_ai_towards_large_pathology_fms", "input_size": [3, stored_px, stored_px]}
    stated |= {
        "fixed_input_size": True,
        "mean": IMAGENET[0],
        "std": IMAGENET[1],
    }  # the card's colours are the right ones
    return TimmCard(architecture, {"dynamic_img_size": True}, {}, stated, HALVES)


UNI2 = {"img_size": 224, "patch_size": 14, "depth": 24, "num_heads": 24, "init_values": 1e-5, "embed_dim": 1536}
UNI2 |= {"mlp_ratio": 2.66667 * 2, "no_embed_class": True, "reg_tokens": 8, "dynamic_img_size": True, **SWIGLU}
GIGAPATH = {"img_size": 224, "patch_size": 16, "embed_dim": 1536, "depth": 40, "num_heads": 24, "mlp_ratio": 5.33334}
H0_MINI = {"img_size": 224, "mlp_ratio": 5.33334, "global_pool": "", "dynamic_img_size": True}
LUNIT = (0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464)

CARDS = {
    "dinov2-small": TransformersCard("dinov2", dinov2(384, 12, 6, image_size=518), pool=class_and_mean(1)),
    "resnet18": TimmCard("resnet18"),
    "resnet50": TimmCard("resnet50"),
    "densenet121": TimmCard("densenet121"),
    "resnext50": TimmCard("resnext50_32x4d"),
    "phikon": TransformersCard("vit", {"hidden_size": 768}),
    "phikon-v2": TransformersCard("dinov2", dinov2(1024, 24, 16, patch_size=16)),
    "midnight": TransformersCard(
        "dinov2", dinov2(1536, 40, 24, image_size=518, use_swiglu_ffn=True), HALVES, class_and_mean(1)
    ),
    "h-optimus-0": h_optimus(),
    "h-optimus-1": h_optimus(),
    "h0-mini": TimmCard("vit_base_patch14_reg4_dinov2", SWIGLU, H0_MINI, {}, BIOPTIMUS, class_token),
    "virchow": virchow(1),
    "virchow2": virchow(5, reg_tokens=4),
    "uni": TimmCard(
        "vit_large_patch16_224", {"init_values": 1e-5, "dynamic_img_size": True}, {}, {"tag": "uni_v1"}, pickled=True
    ),
    "uni2-h": TimmCard("vit_giant_patch14_224", UNI2, {}, {"tag": "uni2-h"}, pickled=True),
    "prov-gigapath": TimmCard("vit_giant_patch14_dinov2", {}, GIGAPATH, pickled=True),
    "hibou-b": hibou(768, 12, 12),
    "hibou-l": hibou(1024, 24, 16),
    "kaiko-vits16": kaiko("vit_small_patch16_224"),
    "kaiko-vits8": kaiko("vit_small_patch8_224"),
    "kaiko-vitb16": kaiko("vit_base_patch16_224"),
    "kaiko-vitb8": kaiko("vit_base_patch8_224"),
    "kaiko-vitl14": kaiko("vit_large_patch14_reg4_dinov2", 518),
    "lunit-dino": TimmCard("vit_small_patch16_224", {}, {}, {"tag": "lunit_dino"}, LUNIT),
    "ctranspath": TimmCard(
        "swin_tiny_patch4_window7_224", {"embed_layer": ThreeConvolutions}, {}, {"tag": "CTransPath"}
    ),
    "conch": ConchCard(),
}


def shrunk(create_model):
    """Wrap `timm.create_model`, so that the card's network and ours are both shallow and narrow."""

    def create(name, **keywords):
        source, _, folder = name.partition(":")
        architecture = json.loads(Path(folder, "config.json").read_text())["architecture"] if folder else source
        small = {
            "vit": {"depth": 1, "embed_dim": SMALL_WIDTH},
            "swi": {"depths": (1, 2, 1, 1), "embed_dim": 24},
            "res": {"layers": (1, 1, 1, 1), "channels": (32, 32, 32, 32)},
            "den": {"block_config": (1, 1, 1, 1)},
        }
        return create_model(name, **keywords | small[architecture[:3]])

    return create


@torch.no_grad()
def randomise(model):
    """Fresh layer scales and registers are near zero, and would hide a fault."""
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter += torch.randn(parameter.shape, generator=generator) * (0.3 if parameter.dim() == 1 else 0.03)
    return model.eval()
