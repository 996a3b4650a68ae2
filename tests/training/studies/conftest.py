import pandas as pd
import pytest

from cropcube.cube.parcels import extract
from cropcube.cube.sensors import S2


@pytest.fixture(scope="session")
def simulated_parcels(simulation, tmp_path_factory):
    """The simulated fields, and beside them the same fields a year later as `later.parquet`."""
    path = tmp_path_factory.mktemp("parcels") / "table.parquet"
    options = {"catalog": simulation.catalog, "months": "6-9", "bands": S2.bands, "column": "crop"}
    extract(simulation.fields, year=2019, out=path, **options)
    rows = pd.read_parquet(path).drop(columns="geometry")
    rows["date"] = pd.to_datetime(rows["date"]) + pd.Timedelta(days=370)
    rows.to_parquet(path.with_name("later.parquet"))
    return path
