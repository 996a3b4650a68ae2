import shutil

import pytest
from made_up import parcel_rows, saved

from cropcube.training.parcels import train


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """A folder with a simulated table, and a run trained on it."""
    folder = tmp_path_factory.mktemp("home")
    (folder / "small.toml").write_text("[architecture]\nwidth = 16\n[split]\ncalibration = 0.4\n")
    table = saved(parcel_rows(1500), folder / "table.parquet")
    train(table, out=folder / "run", model="gcat", recipe=folder / "small.toml", epochs=6)
    return folder


@pytest.fixture
def trained(home, tmp_path):
    return shutil.copytree(home / "run", tmp_path / "run")
