import cv2
import numpy as np
import pytest
from PIL import Image
from slides import made

from histograde.slides.discovery import source_at
from histograde.slides.formats.images import read_image
from histograde.slides.quality.tissue import find_tissue, is_dark_field, segment_tissue
from histograde.slides.tiling import Tiling, find_candidates

MPP = 4.0
TISSUE = cv2.resize(made.tissue(800, 800), (200, 200), interpolation=cv2.INTER_AREA)
PENS = {
    "black": (20, 20, 25),
    "blue": (30, 70, 190),
    "navy": (25, 25, 110),
    "cyan": (60, 190, 220),
    "green": (30, 140, 90),
    "yellow": (245, 225, 50),
    "orange": (245, 130, 30),
    "brown": (120, 70, 30),
    "red": (210, 30, 40),
    "pink": (245, 70, 160),
    "purple": (110, 35, 150),
}


def scene():
    return made.on_glass(TISSUE, 100), np.pad(np.ones((200, 200), bool), 100)


def stroke(pixels, colour, start, end):
    """Pen is a filter of light, with soft edges. Returns where it is dense, and where it is absent."""
    density = cv2.GaussianBlur(cv2.line(np.zeros(pixels.shape[:2], np.float32), start, end, 1.0, 50), (0, 0), 3)
    pixels[:] = pixels * (np.array(colour) / 255) ** density[..., None]
    return density > 0.5, density < 0.001


def as_jpeg(pixels):
    return cv2.imdecode(cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1], 1)[..., ::-1].copy()


@pytest.mark.parametrize("pen", PENS)
def test_pen_of_every_colour_beside_the_tissue_is_left_out(pen):
    pixels, tissue = scene()
    dense, _ = stroke(pixels, PENS[pen], (50, 20), (70, 380))
    found = find_tissue(as_jpeg(pixels), MPP)
    assert found[dense].mean() < 0.02
    assert found[tissue].mean() > 0.97


@pytest.mark.parametrize("pen", PENS)
def test_pen_across_the_tissue_takes_only_what_it_covers(pen):
    pixels, tissue = scene()
    dense, absent = stroke(pixels, PENS[pen], (20, 180), (380, 220))
    found = find_tissue(as_jpeg(pixels), MPP)
    assert found[dense].mean() < 0.1
    assert found[tissue & absent].mean() > 0.97


def test_pale_pink_pen_on_the_glass_is_left_out():
    pixels, tissue = scene()
    dense, _ = stroke(pixels, (250, 150, 200), (40, 20), (50, 380))
    found = find_tissue(as_jpeg(pixels), MPP)
    assert found[dense].mean() < 0.02
    assert found[tissue].mean() > 0.97


@pytest.mark.parametrize(
    ("powers", "rows", "is_kept"),
    [((2.4, 2.4, 2.4), 190, False), ((3.6, 2.2, 1.8), 190, True), ((2.4, 2.4, 2.4), 100, True)],
    ids=["fold", "cord of tumour, which is bluer", "epithelium, at the edge"],
)
def test_a_fold_is_left_out_and_dark_bands_of_cells_are_not(powers, rows, is_kept):
    pixels, tissue = scene()
    band = np.s_[rows : rows + 30, 100:300]
    pixels[band] = made.GLASS * (pixels[band] / made.GLASS) ** np.array(powers)
    found = find_tissue(pixels, MPP)
    assert found[band].mean() > 0.97 if is_kept else found[band].mean() < 0.1
    tissue[band] = False
    assert found[tissue].mean() > 0.95


def test_no_tile_lies_under_real_red_pen(shared_data):
    path = shared_data / "artefacts" / "tcga-red-pen.png"
    red, green, blue = np.moveaxis(read_image(path).astype(int), -1, 0)
    pen = (red - blue > 40) & (blue - green < 20)  # eosin lets much more blue than green through
    with source_at(path).open() as slide:
        seen = find_candidates(slide, Tiling(tile_um=187.5), 4.0)
    assert max(pen[y : y + 47, x : x + 47].mean() for x, y in seen.corners) < 0.25
    assert seen.masks.tissue[180:, 280:].mean() > 0.95  # the carcinoma beside it


@pytest.mark.parametrize("odd", [TISSUE[:100, :, [1, 0, 2]], (110, 40, 140)], ids=["another stain", "dark and blurred"])
def test_tissue_that_is_taken_for_pen_is_owned_up_to(odd):
    pixels, tissue = scene()
    pixels[100:200, 100:300] = odd
    found = segment_tissue(pixels, MPP)
    assert found.tissue.sum() == pytest.approx(tissue.sum() / 2, rel=0.1)
    assert (found.tissue | found.obscured)[tissue].mean() > 0.95


def test_a_black_dot_does_not_take_a_dark_tumour_with_it():
    pixels, tissue = scene()
    pixels[100:300, 100:300] = TISSUE * np.array([0.45, 0.35, 0.6])
    cv2.circle(pixels, (85, 200), 20, PENS["black"], -1)
    assert find_tissue(pixels, MPP)[tissue].mean() > 0.97


@pytest.mark.parametrize("shade", [0, 12, 90, 170, 255])
def test_padding_and_shadows_are_not_tissue(shade):
    pixels, tissue = scene()
    pixels = np.pad(pixels, ((0, 0), (0, 1200), (0, 0)), constant_values=shade)
    assert not is_dark_field(pixels)
    assert (find_tissue(as_jpeg(pixels), MPP) != np.pad(tissue, ((0, 0), (0, 1200)))).sum() < 0.05 * tissue.sum()


@pytest.mark.parametrize("tint", [(243, 243, 243), (225, 216, 228), (240, 236, 222), (210, 222, 220)])
def test_glass_of_any_tint_is_not_tissue(tint):
    noise = np.random.default_rng(0).normal(0, 0.7, (300, 300, 3))
    assert not find_tissue((noise + tint).astype(np.uint8), MPP).any()


def test_faint_tissue_and_a_small_fragment_are_kept_beside_dark_tissue():
    pixels, _ = scene()
    pixels[100:300, 200:300] = made.GLASS - (made.GLASS - TISSUE[:, :100].astype(int)) * 0.15
    pixels[20:35, 20:35] = TISSUE[:15, :15]  # 60 um
    pixels[20:23, 300:303] = TISSUE[:3, :3]
    found = find_tissue(pixels, MPP)
    assert found[100:300, 200:300].mean() > 0.97
    assert found[20:35, 20:35].mean() > 0.9
    assert not found[:40, 280:].any()


def test_a_pool_of_mounting_medium_is_not_faint_tissue():
    pixels, tissue = scene()
    pixels[:60] = (233, 226, 236)
    assert find_tissue(as_jpeg(pixels), MPP)[~tissue].mean() < 0.02


def test_saffron_is_a_stain():
    pixels, tissue = scene()
    pixels[100:300, 100:200] = TISSUE[:, :100] * np.array([1.05, 1.3, 0.7])
    assert find_tissue(pixels, MPP)[tissue].mean() > 0.97


@pytest.mark.parametrize("name", ["coverslip_edge", "pen_green"])
@pytest.mark.parametrize("mpp", [4, 32])
def test_real_artefacts_are_removed_and_their_tissue_kept(shared_data, name, mpp):
    pixels = read_image(shared_data / "artefacts" / f"{name}.png")
    artefact = np.asarray(Image.open(shared_data / "artefacts" / f"{name}_mask.png"))
    saturation = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)[..., 1]
    tissue = ~artefact & (saturation > cv2.threshold(saturation[~artefact], 0, 255, cv2.THRESH_OTSU)[0])
    found = find_tissue(pixels, mpp)
    assert found[artefact].mean() <= 0.1
    assert found[tissue].mean() >= 0.95


def test_the_real_biopsy_keeps_what_its_own_mask_marks(shared_data):
    path = shared_data / "prostate_slides" / "006f6aa35a78965c92fffd1fbd53a058.tiff"
    with source_at(path).open() as slide:
        seen = find_candidates(slide, Tiling(tile_um=187.5))
    with Image.open(path.with_stem(f"{path.stem}_mask")) as mask:
        marked = np.asarray(mask)[4::8, 4::8, 0]  # 1 is stroma, with a halo of glass; epithelium is above
    assert seen.masks.tissue[marked > 1].mean() > 0.99
    assert (marked[seen.masks.tissue] > 0).mean() > 0.99
    assert not seen.blurred.any()


def test_real_tumours_as_blue_as_a_pen_are_kept(shared_data):
    files = sorted(shared_data.glob("dysplasia/slides/*/*"))
    tiles = [cv2.imread(str(path), cv2.IMREAD_REDUCED_COLOR_4)[..., ::-1].copy() for path in files]
    bluest = sorted(tiles, key=lambda tile: tile[..., 0].mean() - tile[..., 2].mean())[:30]
    assert not any(segment_tissue(tile, MPP).ink.mean() > 0.1 for tile in bluest)
