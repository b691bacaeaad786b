"""Know which sub-folders of another tool's job folder hold its features, and which hold only its working files."""

from pathlib import Path

# TRIDENT writes these beside its `features_ENCODER` folders, or one level above them.
_BESIDE_TRIDENT_FEATURES = ("patches", "patch_images", "visualization")
_ABOVE_TRIDENT_FEATURES = ("thumbnails", "contours")
_BESIDE_CLAM_FEATURES = ("pt_files", "patches", "masks", "stitches")  # only h5_files has coordinates and vectors


def is_working_folder(folder: Path) -> bool:
    """Say whether `folder` holds the patch coordinates, previews or second copies that go with a job's features."""
    if folder.name in _BESIDE_CLAM_FEATURES and folder.with_name("h5_files").is_dir():
        return True
    if folder.name in _BESIDE_TRIDENT_FEATURES or folder.name.startswith("slide_features_"):
        return any(folder.parent.glob("features_*/"))
    return folder.name in _ABOVE_TRIDENT_FEATURES and any(folder.parent.glob("*_overlap/features_*/"))


def trident_feature_folders(job: Path) -> list[Path]:
    """Return the folders of features in a TRIDENT job folder, or in its folder for one tiling."""
    return sorted([*job.glob("features_*/"), *job.glob("*_overlap/features_*/")])
