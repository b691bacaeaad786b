"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

SlidesArgument = Annotated[
    list[Path], Argument(help="Slides, or folders of slides, tile folders or feature files.", show_default=False)
]
OutOption = Annotated[Path, Option(help="The folder to write.", show_default=False)]
SeedOption = Annotated[int, Option(min=0, help="The same seed gives the same result.")]

ScaleOption = Annotated[str | None, Option(help="gleason, dysplasia, or a TOML file.")]
GradesOption = Annotated[str | None, Option(help="In place of --scale: your own grades, mildest first, as a,b,c.")]

_COLUMNS = "Table columns"
LabelOption = Annotated[str | None, Option(help="The column of true grades.", rich_help_panel=_COLUMNS)]
SlideColumnOption = Annotated[str | None, Option(help="The column of slide ids.", rich_help_panel=_COLUMNS)]
PatientColumnOption = Annotated[str | None, Option(help="The column of patient ids.", rich_help_panel=_COLUMNS)]
SplitColumnOption = Annotated[str | None, Option(help="The column of train, val, test.", rich_help_panel=_COLUMNS)]
TableOption = Annotated[
    Path | None, Option(help="A table of the slides to take, which may give patient_id, mpp and path.")
]

_TILES = "Slides and tiles"
MppOption = Annotated[
    float | None, Option(help="Micrometres per pixel, in place of what the files say.", rich_help_panel=_TILES)
]
TileUmOption = Annotated[float | None, Option(help="A tile's side in micrometres.", rich_help_panel=_TILES)]
MinTissueOption = Annotated[
    float | None, Option(help="The share of a tile that must be tissue; 0.25 unless given.", rich_help_panel=_TILES)
]
FoldersOption = Annotated[
    str,
    Option(
        help="What a sub-folder of plain images is: tiles (one slide), images (a slide each), or auto (by size).",
        rich_help_panel=_TILES,
    ),
]

_ENCODER = "Encoder"
EncoderOption = Annotated[
    str | None,
    Option(help="A preset, a hub id, a folder, or ARCH:FILE; dinov2-small unless given.", rich_help_panel=_ENCODER),
]
PrecisionOption = Annotated[str, Option(help="auto, fp32, bf16, or fp16 on a GPU.", rich_help_panel=_ENCODER)]
DeviceOption = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.", rich_help_panel=_ENCODER)]
