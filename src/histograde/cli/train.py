"""The `train` and `calibrate` commands."""

from typing import Annotated

from typer import Option

from histograde.cli import options
from histograde.cli.ending import exit_if_any_failed
from histograde.confidence.goals import DEFAULT_COVERAGE, DEFAULT_MAX_ERROR
from histograde.execution.progress import log
from histograde.training.names import ALL_METHODS

MaxError = Annotated[float, Option(help="The share of accepted slides that may be wrong.")]
MaxMissed = Annotated[
    float | None, Option(help="The share of cancers that may be accepted as not cancer; 0.01 unless given.")
]
Certify = Annotated[bool, Option("--certify", help="Set a third of the patients aside, to guarantee those shares.")]
TargetAuc = Annotated[float | None, Option(help="In place of --max-error: accept while the macro AUC is above this.")]
Coverage = Annotated[float, Option(help="The share of slides whose range should hold the true grade.")]


def train(
    slides: options.CohortArgument,
    labels: options.LabelsArgument,
    out: options.OutOption,
    scale: options.ScaleOption = None,
    grades: options.GradesOption = None,
    method: Annotated[str, Option(help=f"One of: {', '.join(ALL_METHODS)}.")] = "auto",
    encoder: options.EncoderOption = None,
    seed: options.SeedOption = 0,
    folds: Annotated[int, Option(help="Folds of patients; the grader is the ensemble of their models.")] = 5,
    max_error: MaxError = DEFAULT_MAX_ERROR,
    max_missed: MaxMissed = None,
    certify: Certify = False,
    target_auc: TargetAuc = None,
    coverage: Coverage = DEFAULT_COVERAGE,
    bundle_encoder: Annotated[
        bool, Option("--bundle-encoder", help="Copy a hub encoder into the grader, if its licence allows.")
    ] = False,
    tile_um: options.TileUmOption = None,
    min_tissue: options.MinTissueOption = None,
    mpp: options.MppOption = None,
    folders: options.FoldersOption = "auto",
    precision: options.PrecisionOption = "auto",
    device: options.DeviceOption = "auto",
    label: options.LabelOption = None,
    slide_column: options.SlideColumnOption = None,
    patient_column: options.PatientColumnOption = None,
    split_column: options.SplitColumnOption = None,
) -> None:
    """Train a grader on slides and a table of their grades."""
    arguments = dict(locals())
    from histograde.workflows.train import train

    result = train(**arguments)
    log.info("Report: %s", result.report)
    exit_if_any_failed(result.failed)


def calibrate(
    grader: options.GraderArgument,
    slides: options.CohortArgument,
    labels: options.LabelsArgument,
    out: options.OutOption,
    max_error: MaxError = DEFAULT_MAX_ERROR,
    max_missed: MaxMissed = None,
    certify: Certify = False,
    target_auc: TargetAuc = None,
    coverage: Coverage = DEFAULT_COVERAGE,
    seed: options.SeedOption = 0,
    encoder: options.EncoderPlaceOption = None,
    mpp: options.MppOption = None,
    folders: options.FoldersOption = "auto",
    precision: options.PrecisionOption = "auto",
    device: options.DeviceOption = "auto",
    label: options.LabelOption = None,
    slide_column: options.SlideColumnOption = None,
    patient_column: options.PatientColumnOption = None,
    split_column: options.SplitColumnOption = None,
) -> None:
    """Set a grader's thresholds anew on another lab's labelled slides."""
    arguments = dict(locals())
    from histograde.workflows.calibrate import calibrate

    result = calibrate(**arguments)
    log.info("Report: %s", result.report)
    exit_if_any_failed(result.failed)
