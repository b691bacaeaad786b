"""Keep only the tiles that hold the tissue of interest, by a U-Net that `train-filter` has trained."""

import copy
import json
import threading
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PositiveInt
from safetensors import SafetensorError
from safetensors.torch import load, save

from histograde.execution.digests import digest
from histograde.execution.errors import HistogradeError
from histograde.execution.files import PathLike, atomic_file, write_text
from histograde.execution.output import finish_replacement
from histograde.models.unet import UNet
from histograde.slides.base import Corners, Slide

FORMAT_VERSION = 1
SETTINGS_FILE = "filter.json"
WEIGHTS_FILE = "filter.safetensors"

PATCH_PX = 224  # the side of a training patch, and of a ready-cut tile, at the filter's um/px
REDUCTION = 2  # the network sees a picture this many times smaller
_BATCH_PIXELS = 32 * (PATCH_PX // REDUCTION) ** 2


class FilterSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    um_per_px: float = Field(default=1.0, gt=0)
    widths: tuple[PositiveInt, ...] = Field(default=(16, 32, 64, 128), min_length=1)
    threshold: float = Field(default=0.4, gt=0, lt=1)  # Lubrano et al.'s
    # A few cells of a 224 um tile: a stray speck keeps no tile, and the edge of a lesion does.
    min_share: float = Field(default=0.01, gt=0, le=1)
    weights_sha256: str = ""


class TissueFilter:
    def __init__(self, settings: FilterSettings, weights: bytes, folder: Path) -> None:
        self.settings, self.folder, self._weights = settings, folder, weights
        # Of the folder's content, so that a copy of a filter is the same filter.
        stated = settings.model_dump_json(include={"um_per_px", "threshold", "min_share", "weights_sha256"})
        self.fingerprint = digest(stated)[:32]
        with torch.device("meta"):  # which draws no random numbers
            network = UNet(settings.widths)
        network.load_state_dict(load(weights), assign=True)
        self._networks = {"cpu": network.eval().to(memory_format=torch.channels_last)}
        self._moving = threading.Lock()

    @classmethod
    def create(cls, network: UNet, settings: FilterSettings, folder: Path) -> "TissueFilter":
        """Write a network that has just been trained."""
        weights = save({name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()})
        made = cls(settings.model_copy(update={"weights_sha256": digest(weights)}), weights, folder)
        made.save(folder)
        return made

    @classmethod
    def load(cls, folder: PathLike) -> "TissueFilter":
        folder, cure = Path(folder), "Copy the whole folder again, or run `train-filter` again."
        finish_replacement(folder)
        if not (folder / SETTINGS_FILE).is_file():
            raise HistogradeError(
                f"{folder} is not a filter: it has no {SETTINGS_FILE}. Give the folder that `train-filter` wrote."
            )
        try:
            stored = json.loads((folder / SETTINGS_FILE).read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                raise HistogradeError(f"The filter {folder} was made by a newer histograde. Upgrade this one.")
            settings, weights = FilterSettings.model_validate(stored), (folder / WEIGHTS_FILE).read_bytes()
            if digest(weights) != settings.weights_sha256:
                raise HistogradeError(f"The filter's weights are not those that {folder / SETTINGS_FILE} names. {cure}")
            return cls(settings, weights, folder)
        except (ValueError, KeyError, TypeError, OSError, RuntimeError, SafetensorError) as error:
            raise HistogradeError(f"The filter {folder} is damaged or incomplete. {cure}") from error

    def save(self, folder: PathLike) -> None:
        """Write the filter. Its settings name the weights' digest, so `load` notices weights that do not belong."""
        with atomic_file(Path(folder, WEIGHTS_FILE)) as temporary:
            temporary.write_bytes(self._weights)
        write_text(Path(folder, SETTINGS_FILE), self.settings.model_dump_json(indent=2) + "\n")

    def shares(
        self, slide: Slide, corners: Corners, side_level0: int, mpp: float | None, device: str = "cpu"
    ) -> NDArray[np.float64]:
        """Return each tile's share of tissue of interest, or NaN if it is damaged. Ready-cut tiles have no `mpp`."""
        full_px = PATCH_PX if mpp is None else side_level0 * mpp / self.settings.um_per_px
        side_px, network = max(round(full_px / REDUCTION), 1), self._network_on(device)
        shares = np.full(len(corners), np.nan)
        with closing(slide.read_tiles(corners, side_level0, side_px)) as tiles, torch.inference_mode():
            readable = ((position, tile) for position, tile in enumerate(tiles) if tile is not None)
            while batch := dict(islice(readable, max(_BATCH_PIXELS // side_px**2, 1))):
                images = torch.from_numpy(np.stack(list(batch.values()))).to(device).permute(0, 3, 1, 2) / 255
                marked = network(images).sigmoid() >= self.settings.threshold
                shares[list(batch)] = marked.float().mean(dim=(1, 2, 3)).cpu().numpy()
        return shares

    def keeps(
        self, slide: Slide, corners: Corners, side_level0: int, mpp: float | None, device: str = "cpu"
    ) -> NDArray[np.bool_]:
        """Return which tiles to keep. A damaged tile is kept, so that the next step counts it as damaged."""
        try:
            # Several threads come here beside the encoder, which MPS does not allow.
            shares = self.shares(slide, corners, side_level0, mpp, "cpu" if device == "mps" else device)
        except torch.OutOfMemoryError:  # the encoder has filled the GPU
            shares = self.shares(slide, corners, side_level0, mpp)
        return np.isnan(shares) | (shares >= self.settings.min_share)

    def _network_on(self, device: str) -> UNet:
        with self._moving:
            if device not in self._networks:
                self._networks[device] = copy.deepcopy(self._networks["cpu"]).to(device)
            return self._networks[device]
