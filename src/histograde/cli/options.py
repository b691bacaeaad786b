"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

SlidesArgument = Annotated[
    list[Path], Argument(help="Slides, or folders of slides, tile folders or feature files.", show_default=False)
]
CohortArgument = Annotated[Path, Argument(help="A folder of slides, tile folders or feature files.")]
LabelsArgument = Annotated[Path, Argument(help="A CSV, TSV or xlsx table with a slide column and a grade column.")]
GraderArgument = Annotated[Path, Argument(help="The folder that `train` wrote.")]
OutOption = Annotated[Path, Option(help="The folder to write.", show_default=False)]
SeedOption = Annotated[int, Option(min=0, help="The same seed gives the same result.")]

ScaleOption = Annotated[str | None, Option(help="gleason, dysplasia, or a TOML file.")]
GradesOption = Annotated[str | None, Option(help="In place of --scale: your own grades, mildest first, as a,b,c.")]

LabelOption = Annotated[str | None, Option(help="The column of true grades.")]
SlideColumnOption = Annotated[str | None, Option(help="The column of slide ids.")]
PatientColumnOption = Annotated[str | None, Option(help="The column of patient ids.")]
SplitColumnOption = Annotated[str | None, Option(help="The column of train, val, test.")]
TableOption = Annotated[
    Path | None, Option(help="A table of the slides to take, which may give patient_id, mpp and path.")
]

MppOption = Annotated[float | None, Option(help="Micrometres per pixel, in place of what the files say.")]
TileUmOption = Annotated[float | None, Option(help="A tile's side in micrometres.")]
MinTissueOption = Annotated[float | None, Option(help="The share of a tile that must be tissue; 0.25 unless given.")]
ContextUmOption = Annotated[
    float | None, Option(help="Join to each tile's vector that of a larger tile round it, of this side in micrometres.")
]
FilterOption = Annotated[Path | None, Option(help="A folder that `train-filter` wrote. Only its tiles are kept.")]
MasksOption = Annotated[
    Path | None, Option(help="A folder of your own tissue masks, such as HistoQC's, to use in place of ours.")
]
FoldersOption = Annotated[
    str,
    Option(
        help="What a sub-folder of plain images is: tiles (one slide), images (a slide each), or auto (by size).",
    ),
]

EncoderOption = Annotated[
    str | None,
    Option(help="A preset, a hub id, a folder, or ARCH:FILE; dinov2-small unless given."),
]
EncoderPlaceOption = Annotated[
    str | None, Option(help="A folder that holds the grader's encoder, where it cannot be downloaded.")
]
PrecisionOption = Annotated[str, Option(help="auto, fp32, bf16, int8 on a CPU, or fp16 on a GPU.")]
DeviceOption = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps. auto and cuda use every GPU.")]
ClusterOption = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler whose workers do the work, as tcp://HOST:PORT.")
]
