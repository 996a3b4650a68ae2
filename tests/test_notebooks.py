"""Runs each notebook in a Jupyter kernel, at a reduced size or, for acceptance, as it is."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
REDUCED = """
SIDE = 272
TILE = 256
EPOCHS = 1
MODEL = "forest"
TRAINING = {"epochs": 1, "steps_per_epoch": 30}
"""


@pytest.mark.parametrize(
    "sizes", [REDUCED, pytest.param("", marks=pytest.mark.acceptance)], ids=["reduced", "full"]
)
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws_with_no_warning(path, sizes, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "Clear its outputs."
    (parameters,) = (
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())
    )
    parameters.source += f"\n{sizes}"
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / path.name)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    for kind in ("image/png", "text/html"):
        assert any(kind in output.get("data", ()) for output in outputs)
