import shutil

import pytest
from runs import radar_cube

from cropcube import training


@pytest.fixture(scope="session")
def _small_cube(tmp_path_factory):
    return radar_cube(tmp_path_factory.mktemp("small"))


@pytest.fixture
def small_cube(_small_cube, tmp_path):
    return shutil.copytree(_small_cube, tmp_path / "small.zarr")


@pytest.fixture
def train_small(small_cube, tmp_path):
    """Trains a very small network on radar cubes, and returns the run's folder."""

    def train(*cubes, out="run", settings="", **options):
        recipe = tmp_path / "small.toml"
        recipe.write_text(settings or "learning_rate = 2e-2\n[options]\nwidth = 4\ndropout = 0.0")
        usual = {"recipe": recipe, "patch": 16, "batch_size": 4, "epochs": 1, "steps_per_epoch": 2}
        if "from_run" not in options:
            usual["model"] = "unet"
        training.train(*(cubes or [small_cube]), out=tmp_path / out, **usual | options)
        return tmp_path / out

    return train
