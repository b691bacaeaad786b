"""Compile an OpenVINO graph for this processor, and cache the result, which loads in half the time."""

import io
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import openvino as ov

from histograde.encoders.int8_convolutions import with_fast_int8_layers
from histograde.execution.cache import cache_entry, is_cached
from histograde.execution.digests import digest
from histograde.execution.files import cache_folder

_COMPILED_FILE = "compiled.blob"


def compile_graph(graph: Path, settings: Mapping[str, object]) -> ov.CompiledModel:
    """Compile the graph, or load what an earlier run compiled. Only a graph that is itself in the cache is kept.

    OpenVINO's own cache is not used, since it has no checksum and a damaged weight would go unnoticed.
    """
    core = ov.Core()
    if graph.parent.parent != cache_folder("graphs"):
        return core.compile_model(with_fast_int8_layers(core.read_model(graph)), "CPU", settings)
    processor = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    key = digest(repr((graph.name, graph.stat().st_mtime_ns, settings, processor, ov.__version__)))[:16]
    entry = graph.parent.with_name(f"{graph.parent.name}-{key}")  # so it is forgotten with its graph
    with suppress(OSError, RuntimeError):
        if is_cached(entry):
            return core.import_model(ov.Tensor(np.fromfile(entry / _COMPILED_FILE, np.uint8)), "CPU", settings)
    model = core.compile_model(graph, "CPU", settings)
    with suppress(OSError, RuntimeError), cache_entry(entry) as temporary:  # the cache may be full, or read-only
        model.export_model(exported := io.BytesIO())
        (temporary / _COMPILED_FILE).write_bytes(exported.getbuffer())
    return model
