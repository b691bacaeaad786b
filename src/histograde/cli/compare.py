"""The `compare` command."""

from typing import Annotated

from typer import Option

from histograde.cli import options
from histograde.cli import training_options as own
from histograde.cli.ending import exit_if_any_failed
from histograde.execution.progress import log
from histograde.training.names import INITS, SINGLE_METHODS


def compare(
    slides: options.CohortArgument,
    labels: options.LabelsArgument,
    out: options.OutOption,
    scale: options.ScaleOption = None,
    grades: options.GradesOption = None,
    methods: Annotated[str | None, Option(help=f"Some of: {', '.join(SINGLE_METHODS)}; all unless given.")] = None,
    inits: Annotated[str | None, Option(help=f"Some of: {', '.join(INITS)}; the first unless given.")] = None,
    repeats: Annotated[int | None, Option(help="How often each is trained, with a new seed; 3 unless given.")] = None,
    encoder: options.EncoderOption = None,
    preset: own.Preset = None,
    seed: options.SeedOption = 0,
    folds: own.Folds = 5,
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
    """Train by several methods on the same patients, and say which is best."""
    arguments = dict(locals())
    from histograde.workflows.compare import compare

    result = compare(**arguments)
    log.info("%s\nReport: %s", result.verdict, result.report)
    exit_if_any_failed(result.failed)
