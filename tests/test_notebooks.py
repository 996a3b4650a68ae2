"""Runs each notebook in a Jupyter kernel, at a reduced size or, for acceptance, as it is."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
SHORT = 'TRAINING = {"epochs": 1, "steps_per_epoch": 30}'
REDUCED = {
    "0": ["SIDE = 256", 'MODEL = "forest"'],
    "1": ["SIDE = 144"],
    "2": ["SIDE = 112", SHORT],
    "3": ["SIDE = 144", SHORT],
    "4": ["SIDE = 272", SHORT],
    "5": ["SIDE = 272", 'TRAINING = {"epochs": 1, "recipe": "held-back.toml"}'],
}
"""By the notebook's number, what is added to its cell of parameters."""


@pytest.mark.parametrize(
    "full", [False, pytest.param(True, marks=pytest.mark.acceptance)], ids=["reduced", "full"]
)
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.slow
def test_a_notebook_runs_and_draws_with_no_warning(path, full, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "Clear its outputs."
    (parameters,) = (
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())
    )
    if not full:
        parameters.source = "\n".join([parameters.source, *REDUCED[path.name[0]]])
        # So few parcels would otherwise all train the model, and leave none to calibrate on.
        (tmp_path / "held-back.toml").write_text("split.folds = 0")
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    # So that running it again at another size meets none of these files.
    side = re.findall(r"SIDE = (\d+)", parameters.source)[-1]
    assert all(folder.name.endswith(f"-{side}") for folder in (tmp_path / "work").iterdir())
    nbformat.write(notebook, tmp_path / path.name)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    errors = "".join(output.text for output in outputs if output.get("name") == "stderr")
    # On a busy machine, Dask says that its workers took more than four seconds to close.
    assert [line for line in errors.splitlines() if "process still alive after" not in line] == []
    for kind in ("image/png", "text/html"):
        assert any(kind in output.get("data", ()) for output in outputs)
