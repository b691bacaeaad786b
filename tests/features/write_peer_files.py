"""Make `tests/fixtures/peers` with other tools' own code, and have those tools read our feature file.

Run it from `tests`, as `python -m features.write_peer_files OUT`, in an environment that also has TRIDENT, Mussel,
slide2vec and AtlasPatch. The slide is synthetic, and each tool's "encoder" is the mean colour of a tile.
TRIDENT's logs, settings and outlines are not kept. The wheel of `trident-test` puts its modules at the top level: move
them into a folder `trident`.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from features.made import SIDE, TILE_UM, write_slide
from torchvision.transforms import ToTensor

import histograde
from histograde.features.store import read_bag


class MeanColour(torch.nn.Module):
    precision, eval_transforms = torch.float32, ToTensor()

    def __init__(self, name):
        super().__init__()
        self.enc_name = name

    def forward(self, images):
        return images.mean(dim=(2, 3)).repeat(1, 1 if self.enc_name == "colour" else 2)


class NotGlass(torch.nn.Module):
    precision, eval_transforms, input_size = torch.float32, ToTensor(), 128

    def forward(self, images):
        return ((images[:, 1] < 0.85) & (images[:, 0] > 0.1)).to(torch.uint8)


def write_theirs(slides):
    import trident
    from atlas_patch.services.storage import H5PatchWriter
    from ml_dtypes import bfloat16
    from mussel.utils.file import save_hdf5
    from slide2vec.artifacts import write_tile_embeddings

    job = trident.Processor("trident", str(slides), max_workers=1)
    job.run_segmentation_job(NotGlass(), device="cpu")
    tiling = Path(job.run_patching_job(10, SIDE, overlap=SIDE // 2, min_tissue_proportion=0.9)).name
    for name in ("colour", "colour_twice"):
        job.run_patch_feature_extraction_job(tiling, MeanColour(name), "cpu")

    bag = read_bag(Path("trident", tiling, "features_colour/a.h5"))
    for tool in ("mussel", "atlaspatch"):
        Path(tool).mkdir()
    save_hdf5(
        "mussel/a.h5", {"features": bag.features, "coords": bag.corners}, {"coords": {"patch_size": SIDE}}, mode="w"
    )
    save_hdf5("mussel/bfloat16.h5", {"features": bag.features.astype(bfloat16), "coords": bag.corners}, mode="w")
    write_tile_embeddings("a", bag.features, output_dir="slide2vec")
    sizes = {"patch_size": SIDE, "patch_size_level0": SIDE, "level0_mag": 10, "target_mag": 10, "overlap": SIDE // 2}
    writer = H5PatchWriter(chunk_rows=16, level0_wh=(640, 512), slide_stem="a", wsi_path="a.tiff", **sizes)
    entries = [(x, y, SIDE, SIDE, 0, vector) for (x, y), vector in zip(bag.corners, bag.features, strict=True)]
    writer.write_coords(path := Path("atlaspatch/a.h5"), entries, batch=16)
    features = {"feature_name": "colour", "feature_fn": np.stack, "feature_attrs": {"embedding_dim": 3}}
    writer.append_features(output_path=path, entries=entries, feature_batch=16, **features)


def have_them_read_ours(slide, scratch):
    import trident
    from mussel.utils.file import load_features_from_h5

    ours = histograde.embed(slide, encoder="resnet18", tile_um=TILE_UM, out=scratch / "ours").files["a"]
    bag = read_bag(ours)
    features, coords = load_features_from_h5(ours)
    assert np.array_equal(features, bag.features) and np.array_equal(coords, bag.corners)
    # TRIDENT cuts tiles by our coordinates and attributes. They must be the tiles that we cut.
    opened = trident.load_wsi(str(slide), max_workers=1)
    theirs = read_bag(Path(opened.extract_patch_features(MeanColour("colour"), str(ours), str(scratch), "cpu")))
    colours = [np.mean(opened.read_region((x, y), 0, (SIDE, SIDE)), axis=(0, 1)) / 255 for x, y in bag.corners]
    np.testing.assert_allclose(theirs.features, colours, atol=0.01)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        slide = write_slide(Path(temporary, "slides", "a.tiff"), purple_columns=3)
        Path(sys.argv[1]).mkdir()
        os.chdir(sys.argv[1])
        write_theirs(slide.parent)
        have_them_read_ours(slide, Path(temporary))
