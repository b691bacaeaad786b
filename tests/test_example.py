"""Run the example notebook in a Jupyter kernel."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image


def test_the_notebook_goes_from_the_demos_slides_to_a_figure(tiny_encoder, tmp_path):
    notebook = nbformat.read(Path(__file__).parents[1] / "examples" / "demo.ipynb", as_version=4)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source += f"\nfolder, encoder = {str(tmp_path)!r}, {str(tiny_encoder)!r}"
    NotebookClient(notebook, timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    pages = [output.data.get("text/html", "") for output in outputs if output.output_type == "execute_result"]
    assert [(page.count("<img"), "<table" in page) for page in pages] == [(0, True), (2, True), (0, True)]
    assert "image/png" in outputs[-1].data
    assert Image.open(tmp_path / "figure.png").size == (1100, 400)
