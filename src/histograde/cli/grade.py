"""The `grade` command."""

from histograde.cli import options
from histograde.cli.ending import exit_if_any_failed
from histograde.execution.progress import log


def grade(
    grader: options.GraderArgument,
    slides: options.SlidesArgument,
    out: options.OutOption,
    mpp: options.MppOption = None,
    table: options.TableOption = None,
    masks: options.MasksOption = None,
    encoder: options.EncoderPlaceOption = None,
    folders: options.FoldersOption = "auto",
    precision: options.PrecisionOption = "auto",
    device: options.DeviceOption = "auto",
    cluster: options.ClusterOption = None,
    slide_column: options.SlideColumnOption = None,
    patient_column: options.PatientColumnOption = None,
) -> None:
    """Grade slides, and say which a pathologist should review."""
    arguments = dict(locals())
    from histograde.workflows.grade import grade

    result = grade(**arguments)
    accepted, failed = sum(row["decision"] == "accept" for row in result.rows), len(result.failed)
    log.info(
        "%d accepted, %d to review, %d failed: %s", accepted, len(result.rows) - accepted - failed, failed, result.table
    )
    log.info("Report: %s", result.report)
    exit_if_any_failed(result.failed)
