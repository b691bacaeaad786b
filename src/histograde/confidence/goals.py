"""Define the error rates that the user asks the thresholds to meet."""

from dataclasses import dataclass

from histograde.execution.errors import HistogradeError

DEFAULT_MAX_ERROR = 0.05
DEFAULT_MAX_MISSED = 0.01
DEFAULT_COVERAGE = 0.9


@dataclass(frozen=True)
class Goals:
    max_error: float = DEFAULT_MAX_ERROR  # the share of accepted slides that may be wrong
    max_missed: float | None = None  # the share of cancers that may be accepted as not cancer
    target_auc: float | None = None  # the rule of Lubrano et al., in place of `max_error`
    coverage: float = DEFAULT_COVERAGE
    certify: bool = False
    calibrate: bool = True

    def __post_init__(self) -> None:
        for name in ("max_error", "max_missed", "target_auc", "coverage"):
            if (value := getattr(self, name)) is not None and not 0 < value < 1:
                flag = name.replace("_", "-")
                raise HistogradeError(f"--{flag} is {value:g}. Give a share between 0 and 1, such as 0.05 for 5%.")
        if self.certify and self.target_auc is not None:
            raise HistogradeError("An AUC cannot be certified. Give --certify or --target-auc, not both.")
