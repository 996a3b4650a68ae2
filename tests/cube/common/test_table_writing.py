import resource

import geopandas as gpd
import numpy as np
import openpyxl
import pandas as pd
import pyogrio
import pytest
import shapely

from cropcube.cube.common.errors import CubeError
from cropcube.cube.common.tables import write_table, write_tables
from cropcube.cube.geo.vectors import read_register

ROWS = pd.DataFrame({"name": ["=1+1", "玉米", "#N/A"], "code": [2**60, 7, 8], "ha": [1.5, None, 2]})


def test_excel_gets_text_as_text_and_every_digit(tmp_path):
    write_tables({"areas": ROWS, "a/b": ROWS[:1]}, tmp_path / "out.xlsx")
    book = openpyxl.load_workbook(tmp_path / "out.xlsx")
    assert book.sheetnames == ["areas", "a_b"]
    assert list(book["areas"].values)[1:3] == [("=1+1", str(2**60), 1.5), ("玉米", 7, None)]
    assert {cell.data_type for cell in book["areas"]["A"]} == {"s"}


def test_csv_has_a_byte_order_mark_only_where_excel_needs_one(tmp_path):
    write_table(ROWS, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbfname,")
    write_table(ROWS[:1], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().startswith(b"name,")


def test_a_geopackage_holds_layers_and_any_column_name(tmp_path):
    points = shapely.points([1, 2, 3], 0)
    mapped = gpd.GeoDataFrame(ROWS.assign(fid=[2, 2, 1], geom="a"), geometry=points, crs=4326)
    write_tables({"zones": mapped, "totals": ROWS}, tmp_path / "out.gpkg")
    pd.testing.assert_frame_equal(gpd.read_file(tmp_path / "out.gpkg", layer="zones"), mapped)
    pd.testing.assert_frame_equal(pyogrio.read_dataframe(tmp_path / "out.gpkg", "totals"), ROWS)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".gpkg", ".geojson"])
def test_a_full_disk_leaves_the_old_file(tmp_path, suffix):
    lon, lat = np.random.default_rng(0).uniform(0, 80, (2, 300))
    columns = {"lon": lon, "lat": lat, "crop": "玉米"}
    rows = gpd.GeoDataFrame(columns, geometry=shapely.points(lon, lat), crs=4326)
    path = tmp_path / f"out{suffix}"
    write_table(rows, path)
    size = path.stat().st_size
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for free in np.linspace(0, size - 20, 8).astype(int):
        resource.setrlimit(resource.RLIMIT_FSIZE, (free, limits[1]))
        try:
            with pytest.raises(CubeError, match="space"):
                write_table(rows, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert list(tmp_path.iterdir()) == [path]
    assert len(read_register(path)) == len(rows)


@pytest.mark.parametrize("name", ["project.gpkg", "project.xlsx"])
def test_a_users_other_layers_and_sheets_are_never_erased(tmp_path, name):
    rows = gpd.GeoDataFrame({"a": [1]}, geometry=[shapely.Point(1, 2)], crs=4326)
    write_tables({"scores": rows, "zones": rows}, path := tmp_path / name)
    write_table(rows, path)
    if path.suffix == ".gpkg":
        rows.to_file(path, layer="roads")
    else:
        book = openpyxl.load_workbook(path)
        book.create_sheet("roads")
        book.save(path)
    before = path.read_bytes()
    with pytest.raises(CubeError, match="holds roads, which this command did not write"):
        write_table(rows, path)
    assert path.read_bytes() == before


def test_times_in_utc_stay_dates_in_excel(tmp_path):
    write_table(pd.DataFrame({"sown": [pd.Timestamp("2019-04-01", tz="UTC")]}), tmp_path / "a.xlsx")
    assert pd.read_excel(tmp_path / "a.xlsx").sown[0] == pd.Timestamp("2019-04-01")
