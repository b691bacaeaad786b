"""Define the parts of named models that neither timm nor transformers has, so that no code from the hub is run.

Attributes are named as the weights in those models' files are.
"""

from itertools import pairwise
from typing import Any

import timm
from torch import Tensor, nn


class ConvStem(nn.Module):
    """CTransPath embeds patches by two strided 3 by 3 convolutions, in place of Swin's one of 4 by 4."""

    def __init__(self, img_size: Any, in_chans: int, embed_dim: int, norm_layer: Any, **unused: Any) -> None:
        super().__init__()
        self.grid_size = tuple(side // 4 for side in timm.layers.to_2tuple(img_size))
        self.proj, self.norm = nn.Sequential(), norm_layer(embed_dim)
        for inputs, outputs in pairwise([in_chans, embed_dim // 8, embed_dim // 4]):
            self.proj.extend([nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()])
        self.proj.append(nn.Conv2d(embed_dim // 4, embed_dim, 1))

    def forward(self, images: Tensor) -> Tensor:
        return self.norm(self.proj(images).permute(0, 2, 3, 1))


class _AttentionPool(nn.Module):
    """One learned query attends to all tokens, as in CoCa (Yu et al. 2022)."""

    def __init__(self, token_width: int, width: int) -> None:
        super().__init__()
        self.query = nn.Embedding(1, width).weight
        self.ln_q, self.ln_k = nn.LayerNorm(width), nn.LayerNorm(token_width)
        self.attn = nn.MultiheadAttention(width, 8, kdim=token_width, vdim=token_width, batch_first=True)

    def forward(self, tokens: Tensor) -> Tensor:
        keys = self.ln_k(tokens)
        return self.attn(self.ln_q(self.query).expand(len(keys), -1, -1), keys, keys, need_weights=False)[0][:, 0]


class ConchImageTower(nn.Module):
    """CONCH's image vector is a pool of ViT-B/16's tokens. Its card takes it before the projection towards text."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = timm.create_model("vit_base_patch16_224", img_size=448, num_classes=0, dynamic_img_size=True)
        self.attn_pool_contrast, self.ln_contrast = _AttentionPool(self.trunk.num_features, 512), nn.LayerNorm(512)

    def forward(self, images: Tensor) -> Tensor:
        return self.ln_contrast(self.attn_pool_contrast(self.trunk.forward_features(images)))
