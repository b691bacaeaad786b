import logging

import pytest
import torch

from histograde.encoders.openvino_runtime import ConversionError, convert_network
from histograde.encoders.spec import Recipe
from histograde.execution.progress import log


class Untraceable(torch.nn.Module):
    recipe = Recipe(input_px=32)

    def forward(self, tiles):
        raise NotImplementedError


def test_warnings_are_still_shown_after_a_conversion_fails(tmp_path):
    with pytest.raises(ConversionError):
        convert_network(Untraceable(), tmp_path / "graph.xml")
    assert log.isEnabledFor(logging.WARNING)
