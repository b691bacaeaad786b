import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp


def test_each_package_imports_only_those_below_it():
    """In a process of its own, since the linter turns other loggers off."""
    program = "import sys; from importlinter.cli import lint_imports; sys.exit(lint_imports(no_cache=True))"
    result = subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[1], capture_output=True)
    assert result.returncode == 0, result.stdout.decode()


def test_no_modules_import_one_another_in_a_circle():
    """Imports inside functions count too. The sort raises CycleError, which names the modules."""
    graph = grimp.build_graph("histograde", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules
