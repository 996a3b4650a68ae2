"""Adding to the product from outside it."""

import shutil

import numpy as np
import pytest
from runs import read

from cropcube import cube, evaluation, models, training
from cropcube.cube import CubeError
from cropcube.cube.indices import INDICES


@pytest.fixture
def burn_ratio():
    index = cube.Index(("B08", "B12"), lambda nir, swir: (nir - swir) / (nir + swir), (-1, 1))
    cube.register_index("NBR", index)
    yield
    INDICES.pop("NBR", None)


def test_an_index_is_offered_trained_on_and_mapped(labelled_cube, trained_run, tmp_path, request):
    before = evaluation.predict(trained_run, labelled_cube, out=tmp_path / "before.tif")
    request.getfixturevalue("burn_ratio")
    dataset = cube.open(labelled_cube)
    nir, swir = dataset.optical.sel(band=["B08", "B12"]).transpose("band", ...).values
    expected = np.clip((nir - swir) / (nir + swir), -1, 1)
    np.testing.assert_allclose(dataset.features.sel(channel="NBR"), expected, atol=1e-6)

    after = evaluation.predict(trained_run, labelled_cube, out=tmp_path / "after.tif")
    assert (read(before.files["classes"]) == read(after.files["classes"])).all()

    (tmp_path / "nbr.toml").write_text('channels = ["nbr"]\nmodel = "forest"')
    path = shutil.copytree(labelled_cube, tmp_path / "cube.zarr")
    training.train(path, labels="truth", recipe=tmp_path / "nbr.toml", out=tmp_path / "run")
    assert models.load(tmp_path / "run").card.channels == ("NBR",)
    evaluation.predict(tmp_path / "run", path, out=tmp_path / "nbr.tif")
    assert evaluation.evaluate(tmp_path / "nbr.tif", path).kappa > 0.4

    del INDICES["NBR"]
    with pytest.raises(CubeError, match=r"NBR.*register_index"):
        models.load(tmp_path / "run")


def test_built_in_names_are_kept():
    with pytest.raises(CubeError, match="already"):
        cube.register_index("NDVI", cube.Index(("B08",), abs))
