"""The options of the commands that learn from labels."""

from pathlib import Path
from typing import Annotated

from typer import Option

from histograde.training.names import PRESET_NAMES

MaxError = Annotated[float | None, Option(help="The share of accepted slides that may be wrong; 0.05 unless given.")]
MaxMissed = Annotated[
    float | None,
    Option(
        help="The share of cancers that may be accepted as not cancer; 0.01 unless given, and certified only if given."
    ),
]
Certify = Annotated[bool, Option("--certify", help="Set a third of the patients aside, to guarantee --max-error.")]
TargetAuc = Annotated[float | None, Option(help="In place of --max-error: accept while the macro AUC is above this.")]
Coverage = Annotated[float, Option(help="The share of slides whose range should hold the true grade.")]

Annotations = Annotated[Path | None, Option(help="A folder of QuPath GeoJSON, ASAP or ImageScope XML, or label masks.")]
TileLabels = Annotated[
    Path | None, Option(help="A table of tile labels, or a folder with a sub-folder for each class.")
]
Classes = Annotated[str | None, Option(help="What an annotation's names or numbers mean, as Tumor=GP4,0=ignore.")]
ByPatient = Annotated[bool, Option("--by-patient", help="A grade on any of a patient's rows is the patient's.")]
SlideTable = Annotated[Path | None, Option(help="Each patient's slides, where LABELS lists patients.")]

Preset = Annotated[str | None, Option(help=f"A paper's protocol: {' or '.join(PRESET_NAMES)}.")]
Folds = Annotated[int, Option(help="Folds of patients; a grader is the ensemble of their models.")]
Loss = Annotated[str | None, Option(help="For MIL heads: ce (cross-entropy, the usual) or cost (cost-sensitive).")]
Rule = Annotated[str | None, Option(help="From tiles to a Gleason score: biopsy (the usual) or majority.")]
Bluest = Annotated[
    bool | None, Option("--bluest/--all-tiles", help="Show MIL heads only the top 20% of tiles by Blue Ratio.")
]
Teacher = Annotated[str | None, Option(help="The encoder that teaches in teacher-student; resnet50 unless given.")]
PseudoLabels = Annotated[
    int | None, Option(help="The most tiles of a class that the teacher labels; 20,000 unless given.")
]
Epochs = Annotated[int | None, Option(help="The most epochs; each method has its own unless given.")]
PretrainEpochs = Annotated[int | None, Option(help="SimCLR's epochs, for the simclr initialisations.")]
LearningRate = Annotated[float | None, Option(help="Adam's; each method has its own unless given.")]
BatchSize = Annotated[int | None, Option(help="Bags or tiles in a step; each method has its own unless given.")]
