"""The benchmarks' layouts, filled with simulated pixels."""

import json
import pickle
import sys
import types
from datetime import datetime
from enum import Enum
from unittest.mock import Mock

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from dateutil.tz import tzutc

from cropcube.cube.common.errors import CubeError
from cropcube.cube.parcels import import_dataset, read_parcels

RANDOM = np.random.default_rng(0)


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)
    return array


def test_pastis(tmp_path, run, monkeypatch):
    instances, codes = np.zeros((2, 128, 128), np.uint8)
    instances[:4, :5], instances[10:20, 10:30], instances[50:60, 50:60] = 1, 2, 3
    codes[:4, :5], codes[10:20, 10:30], codes[50:60, 50:60] = 3, 18, 19
    save(tmp_path / "INSTANCE_ANNOTATIONS/INSTANCES_10000.npy", instances)
    save(tmp_path / "ANNOTATIONS/TARGET_10000.npy", np.stack([codes] * 3))
    optical = RANDOM.integers(-50, 4000, (11, 10, 128, 128), np.int16)
    optical[:, :, 10, 10:30] = -10000
    save(tmp_path / "DATA_S2/S2_10000.npy", optical)
    radar = RANDOM.uniform(-20, -5, (2, 3, 128, 128)).astype(np.float16)
    for orbit in ("S1A", "S1D"):
        save(tmp_path / f"DATA_{orbit}/{orbit}_10000.npy", radar)
    properties = {"ID_PATCH": 10000, "Fold": 4, "TILE": "t30uxv"}
    properties["dates-S2"] = json.dumps({str(i): 20190501 + i for i in range(11)}, sort_keys=True)
    properties["dates-S1A"] = properties["dates-S1D"] = {"0": 20181001, "1": 20190607}
    patch = gpd.GeoSeries([shapely.box(600000, 5500000, 601280, 5501280)], crs=32630)
    feature = {"properties": properties, "geometry": patch.to_crs(2154)[0].__geo_interface__}
    (tmp_path / "metadata.geojson").write_text(json.dumps({"features": [feature]}))

    before = set(tmp_path.iterdir())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(np, "load", Mock(side_effect=KeyboardInterrupt))
        import_dataset(tmp_path, out=tmp_path / "t.parquet")
    assert set(tmp_path.iterdir()) == before

    assert run("parcels", "import", tmp_path, "--out", tmp_path / "t.parquet")[0] == 0
    table = read_parcels(tmp_path / "t.parquet")
    assert table.parcels[["label", "fold"]].values.tolist() == [["corn", "4"], ["sorghum", "4"]]
    middle = gpd.GeoSeries([shapely.Point(600200, 5501130)], crs=32630).to_crs(4326)[0]
    assert table.parcels.loc[1, ["lon", "lat"]].tolist() == pytest.approx(
        middle.coords[0], abs=1e-5
    )
    pixels = optical[:, :, 11:20, 10:30] / 10000
    expected = np.hstack([pixels.mean((2, 3)), pixels.std((2, 3))])
    np.testing.assert_allclose(table.series["s2"].values[11:], expected, rtol=1e-5)
    np.testing.assert_allclose(
        table.series["s2"].cloud[:11], (optical[:, 0, :4, :5] > 2000).mean((1, 2)), rtol=1e-5
    )
    expected = radar[:, :, :4, :5].mean((2, 3), dtype=float)
    np.testing.assert_allclose(table.series["s1d"].values[:2, :3], expected, rtol=1e-5)


@pytest.fixture
def brandenburg(tmp_path, monkeypatch):
    module = types.ModuleType("sentinelhub.geometry")
    module.BBox = type("BBox", (), {"__module__": module.__name__})
    module.CRS = Enum("CRS", {"UTM_33N": "32633"}, module=module.__name__)
    monkeypatch.setitem(sys.modules, "sentinelhub", module)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    box = module.BBox()
    vars(box).update(min_x=432000, min_y=5808000, max_x=432300, max_y=5808200)
    box._crs = module.CRS.UTM_33N
    prefix, arrays = tmp_path / "dlr_fusion_competition_germany_train", {}
    for source, names in {"2": ("bands", "clp"), "1_asc": ("vv", "vh")}.items():
        folder = tmp_path / f"{prefix.name}_source_sentinel_{source}_33N_18E_242N_2018"
        for name in names:
            values = RANDOM.uniform(0.01, 0.3, (2, 20, 30, 12 if name == "bands" else 1))
            scale, kind = {"bands": (1e4, "u2"), "clp": (255, "u1")}.get(name, (1, "f4"))
            arrays[name] = save(folder / f"{name}.npy", (values * scale).astype(kind))
        times = [datetime(2018, 5, 1, 10), datetime(2018, 5, 6, 10, tzinfo=tzutc())]
        (folder / "timestamp.pkl").write_bytes(pickle.dumps(times))
        (folder / "bbox.pkl").write_bytes(pickle.dumps(box))
    shapes = [shapely.box(432250, 5808100, 432400, 5808200)]  # It runs off the images.
    (labels := tmp_path / f"{prefix.name}_labels_33N_18E_242N").mkdir()
    parcels = gpd.GeoDataFrame({"fid": [77], "crop_id": [5]}, geometry=shapes, crs=32633)
    parcels.to_crs(25833).to_file(labels / "labels.geojson")
    return {name: array[:, :10, 25:] for name, array in arrays.items()}


def test_brandenburg(tmp_path, brandenburg):
    import_dataset(tmp_path, out=tmp_path / "t.csv")
    rows = pd.read_csv(tmp_path / "t.csv").set_index("sensor")
    assert rows[["id", "label"]].drop_duplicates().values.tolist() == [[77, "corn"]]
    assert rows.date["s1a"].tolist() == ["2018-05-01", "2018-05-06"]
    for actual, pixels in (
        (rows.B11["s2"], brandenburg["bands"][..., 10:11] / 10000),
        (rows.cloud["s2"], brandenburg["clp"] / 255),
        (rows.VH["s1a"], 10 * np.log10(brandenburg["vh"])),
    ):
        np.testing.assert_allclose(actual, pixels.mean((1, 2, 3)), rtol=1e-5)
    with pytest.raises(CubeError, match="--year"):
        import_dataset(tmp_path, out=tmp_path / "other.csv", year=2019)


def test_a_pickle_that_names_other_code_is_refused(tmp_path, brandenburg):
    next(tmp_path.glob("*sentinel_2*/timestamp.pkl")).write_bytes(pickle.dumps(print))
    with pytest.raises(CubeError, match=r"builtins\.print"):
        import_dataset(tmp_path, out=tmp_path / "t.parquet")
    assert not (tmp_path / "t.parquet").exists()
