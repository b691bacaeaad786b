"""File extensions, and the slide id that a file name gives."""

import re
import unicodedata

WHOLE_SLIDE_EXTENSIONS = (
    *(".ome.tif", ".ome.tiff", ".ome.btf", ".ome.tf2", ".ome.tf8", ".tif", ".tiff", ".btf", ".tf2", ".tf8", ".bigtiff"),
    *(".svs", ".avs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".czi", ".dcm"),
)
IMAGE_EXTENSIONS = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
FEATURE_EXTENSIONS = (".h5", ".pt")
# OpenSlide opens none of these. They are listed so that each gets a row that says so, and does not vanish.
ZARR_EXTENSIONS = (".ome.zarr", ".zarr")  # folders
UNSUPPORTED_EXTENSIONS = (
    *(".isyntax", ".i2syntax", ".vsi", ".qptiff", ".kfb", ".sdpc", ".jp2", ".nd2", ".lif"),
    *ZARR_EXTENSIONS,
)
PACKED_EXTENSIONS = tuple(
    inner + outer
    for inner in WHOLE_SLIDE_EXTENSIONS + UNSUPPORTED_EXTENSIONS
    for outer in (".gz", ".bz2", ".xz", ".zip")
)

_KNOWN = WHOLE_SLIDE_EXTENSIONS + IMAGE_EXTENSIONS + FEATURE_EXTENSIONS + UNSUPPORTED_EXTENSIONS + PACKED_EXTENSIONS
_PICTURE_NAME = re.compile(r"(.+)[ _.-](?:label|macro|thumb|thumbnail)", re.IGNORECASE)


def extension_of(name: str) -> str:
    """The known extension that `name` ends with, in lower case, or an empty string."""
    lowered = name.lower()
    if not lowered.endswith(_KNOWN):
        return ""
    return next((known for known in _KNOWN if lowered.endswith(known) and lowered != known), "")


def slide_id_of(name: str) -> str:
    """`name` less its known extension. Accents are composed, since macOS spells them apart in file names."""
    return unicodedata.normalize("NFC", name[: len(name) - len(extension_of(name))])


def pictured_id(name: str) -> str | None:
    """The slide whose label, macro picture or thumbnail a file of this name would be. These may show the diagnosis."""
    match = _PICTURE_NAME.fullmatch(slide_id_of(name))
    return slide_id_of(match[1]) if match and extension_of(name) in (*IMAGE_EXTENSIONS, ".tif", ".tiff") else None


def file_stem(slide_id: str) -> str:
    """`slide_id` as a file name. Only ids from a table can hold the signs that are escaped."""
    return re.sub(r"[\x00-\x1f/\\]|^\.", lambda match: f"%{ord(match[0]):02X}", slide_id)
