"""The `train` and `calibrate` commands."""

from typing import Annotated

from typer import Option

from histograde.cli import options
from histograde.cli import training_options as own
from histograde.cli.ending import exit_if_any_failed
from histograde.confidence.goals import DEFAULT_COVERAGE
from histograde.execution.progress import log
from histograde.training.names import ALL_METHODS, INITS


def train(
    slides: options.CohortArgument,
    labels: options.LabelsArgument,
    out: options.OutOption,
    scale: options.ScaleOption = None,
    grades: options.GradesOption = None,
    method: Annotated[str | None, Option(help=f"One of: {', '.join(ALL_METHODS)}; auto unless given.")] = None,
    encoder: options.EncoderOption = None,
    init: Annotated[str | None, Option(help=f"One of: {', '.join(INITS)}; the first unless given.")] = None,
    preset: own.Preset = None,
    seed: options.SeedOption = 0,
    folds: own.Folds = 5,
    max_error: own.MaxError = None,
    max_missed: own.MaxMissed = None,
    certify: own.Certify = False,
    target_auc: own.TargetAuc = None,
    coverage: own.Coverage = DEFAULT_COVERAGE,
    annotations: own.Annotations = None,
    tile_labels: own.TileLabels = None,
    classes: own.Classes = None,
    by_patient: own.ByPatient = False,
    table: own.SlideTable = None,
    loss: own.Loss = None,
    rule: own.Rule = None,
    bluest: own.Bluest = None,
    teacher: own.Teacher = None,
    pseudo_labels: own.PseudoLabels = None,
    epochs: own.Epochs = None,
    pretrain_epochs: own.PretrainEpochs = None,
    learning_rate: own.LearningRate = None,
    batch_size: own.BatchSize = None,
    bundle_encoder: Annotated[
        bool, Option("--bundle-encoder", help="Copy a hub encoder into the grader, if its licence allows.")
    ] = False,
    filter: options.FilterOption = None,
    masks: options.MasksOption = None,
    tile_um: options.TileUmOption = None,
    context_um: options.ContextUmOption = None,
    min_tissue: options.MinTissueOption = None,
    mpp: options.MppOption = None,
    folders: options.FoldersOption = "auto",
    precision: options.PrecisionOption = "auto",
    device: options.DeviceOption = "auto",
    cluster: options.ClusterOption = None,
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
    max_error: own.MaxError = None,
    max_missed: own.MaxMissed = None,
    certify: own.Certify = False,
    target_auc: own.TargetAuc = None,
    coverage: own.Coverage = DEFAULT_COVERAGE,
    seed: options.SeedOption = 0,
    encoder: options.EncoderPlaceOption = None,
    by_patient: own.ByPatient = False,
    table: own.SlideTable = None,
    masks: options.MasksOption = None,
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
