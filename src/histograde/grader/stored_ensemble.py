"""Build a saved grader's networks when they are first needed, since importing torch takes as long as a biopsy."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING

from histograde.execution.errors import HistogradeError
from histograde.grader.settings import GraderSettings

if TYPE_CHECKING:
    from histograde.grader.ensemble import Ensemble


@dataclass
class StoredEnsemble:
    settings: GraderSettings
    weights: bytes = field(repr=False)  # a safetensors file
    misfit: str  # the message if the settings do not describe the weights
    _loaded: "Ensemble | None" = None

    def load(self) -> "Ensemble":
        """Return the ensemble. The first call also imports every library that grading a bag with it needs."""
        if self._loaded is None:
            from safetensors.torch import load

            from histograde.grader.ensemble import Ensemble

            if self.settings.measures:
                import_module("histograde.grader.cores")
            ensemble = Ensemble(self.settings)
            try:
                ensemble.load_state_dict(load(self.weights))
            except RuntimeError as error:
                raise HistogradeError(self.misfit) from error
            self._loaded, self.weights = ensemble, b""
        return self._loaded
