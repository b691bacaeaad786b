from graphlib import TopologicalSorter
from pathlib import Path

import grimp
from importlinter.cli import lint_imports


def test_each_package_imports_only_those_below_it():
    assert lint_imports(str(Path(__file__).parents[1] / "pyproject.toml"), no_cache=True) == 0


def test_no_modules_import_one_another_in_a_circle():
    """Imports inside functions count too. The sort raises CycleError, which names the modules."""
    graph = grimp.build_graph("histograde", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules
