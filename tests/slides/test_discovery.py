import os
import unicodedata

import pytest
from slides import made

from histograde.execution.errors import HistogradeError, Problems
from histograde.slides.discovery import find_slides, source_at
from histograde.slides.names import slide_id_of

TILE = made.tissue(32, 32)


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"x")


def found(*paths, **options):
    problems = Problems()
    sources = find_slides(paths, problems, **options)
    problems.refuse_if_any()
    return sorted((source.slide_id, source.kind) for source in sources)


def ids(*paths, **options):
    return [slide_id for slide_id, _ in found(*paths, **options)]


@pytest.mark.parametrize(
    ("name", "slide_id"),
    [
        ("007.svs", "007"),
        ("1.10.SVS", "1.10"),
        ("NA.ndpi", "NA"),
        ("a.OME.TIFF", "a"),
        ("a.b", "a.b"),
        ("1e5.tif", "1e5"),
    ],
)
def test_an_id_is_the_name_less_a_known_extension(name, slide_id):
    assert slide_id_of(name) == slide_id


def test_folders_as_they_come(tmp_path):
    touch(tmp_path, "2021/batch 1/Biopsie é.SVS", unicodedata.normalize("NFD", "2022/Müller.ndpi"), "odd.isyntax")
    touch(tmp_path, "2021/._a.svs", "Thumbs.db", ".DS_Store", "notes.txt", "README", "__MACOSX/b.svs", "@eaDir/c.jpg")
    touch(tmp_path, "graded/.histograde-grade", "graded/heatmaps/d.png")
    (tmp_path / "2021" / "loop").symlink_to(tmp_path)
    assert ids(tmp_path, tmp_path / "2021") == ["Biopsie é", "Müller", "odd"]


def test_masks_and_other_side_files_are_not_slides(tmp_path):
    touch(tmp_path, "a.svs", "a_mask.tiff", "b.jpg", "marked/mask1_b.png", "masks/a.png", "lone_mask.svs")
    touch(tmp_path, "qc/a.svs/a.svs_mask_use.png", "qc/a.svs/a.svs_thumb.png", "v.vms", "v(0,1).jpg", "v_macro.jpg")
    made.png(tmp_path / "marked" / "mask_b.png", made.glass(8, 1100))
    assert ids(tmp_path) == ["a", "b", "lone_mask", "v"]
    assert "a_mask" in ids(tmp_path, expected_ids={"a", "a_mask"})


def test_a_folder_of_small_masks_is_not_a_slide(tmp_path):
    touch(tmp_path, "a.svs", "b.svs")
    for name in "masks/a.png", "masks/b.png", "tissue/a_mask.png":
        made.png(tmp_path / name, TILE)
    assert ids(tmp_path) == ["a", "b"]


def test_slides_of_one_id_are_all_reported(tmp_path):
    touch(tmp_path, "a.svs", "a.tiff", "more/a.svs")
    assert ids(tmp_path) == ["a"] * 3


def test_small_images_are_tiles_and_large_ones_slides(tmp_path):
    made.png(tmp_path / "s1" / "0.png", TILE)
    touch(tmp_path, "s1/Thumbs.db", "s1/._0.png")
    made.png(tmp_path / "cores" / "c1.png", made.glass(8, 1025))
    (tmp_path / "s2").mkdir()
    assert found(tmp_path) == [("c1", "file"), ("s1", "tiles"), ("s2", "tiles")]
    assert ids(tmp_path, folders="images") == ["0", "c1"]
    assert ids(tmp_path, folders="tiles") == ["cores", "s1", "s2"]
    assert (ids(tmp_path / "s1"), ids(tmp_path / "s1", mpp=0.5)) == (["s1"], ["0"])


def test_a_resolution_does_not_make_slides_of_a_folders_tiles(tmp_path, caplog):
    for number in range(3):
        made.png(tmp_path / "a" / f"{number}.png", made.glass(8, 224))
    assert found(tmp_path / "a", mpp=0.5) == [("a", "tiles")]
    assert "--folders images" in caplog.text
    assert ids(tmp_path / "a", mpp=0.5, folders="images") == ["0", "1", "2"]
    assert ids(tmp_path / "a", mpp=4.0) == ["0", "1", "2"]  # 896 um, as a TMA core is
    assert "--folders tiles" in caplog.text


def test_features_are_found_once(tmp_path):
    touch(tmp_path, "clam/h5_files/a.h5", "clam/pt_files/a.pt", "bare/pt_files/b.pt")
    touch(tmp_path, "ours/.histograde-embed", "ours/c.h5", "ours/int8/tiles.png")
    assert found(tmp_path) == [("a", "features"), ("b", "features"), ("c", "features")]


def test_a_missing_path_and_an_empty_folder_are_both_reported(tmp_path):
    with pytest.raises(HistogradeError, match=r"(?s)does not exist.*holds no slides"):
        found(tmp_path / "absent", tmp_path)


def test_the_signature_changes_with_the_content_even_at_the_same_size_and_time(tmp_path):
    touch(tmp_path, "a.svs")
    path = tmp_path / "a.svs"
    before, status = source_at(path).signature(), path.stat()
    assert source_at(path).signature() == before
    path.write_bytes(b"y")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert source_at(path).signature() != before


def test_pictures_of_a_slides_label_are_not_slides(tmp_path):
    touch(tmp_path, "a.svs", "a_label.jpg", "a-Macro.PNG", "a.svs_thumb.png", "a_thumbnail.tif", "lone_label.jpg")
    for name in "pictures/a_label.png", "labels/a.png", "t/0.png", "t/t_label.png":
        made.png(tmp_path / name, TILE)
    assert ids(tmp_path) == ["a", "lone_label", "t"]
    assert "a_label" in ids(tmp_path, expected_ids={"a", "a_label"})
    with source_at(tmp_path / "t").open() as slide:
        assert [file.name for file in slide.files] == ["0.png"]
