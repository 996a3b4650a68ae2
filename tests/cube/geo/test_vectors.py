import csv
import json
import shutil
import struct
import warnings
import zipfile
import zlib

import geopandas as gpd
import numpy as np
import openpyxl
import pandas as pd
import pyogrio.raw
import pytest
import shapely

from cropcube.cube.common.errors import CubeError
from cropcube.cube.common.file_options import FileOptions
from cropcube.cube.common.tables import read_table, write_table
from cropcube.cube.geo.vectors import read_register, read_vectors

CRS = "EPSG:32651"
CROPS = ["水稻", "玉米"]
PLACES = [(125.25, 43.5), (125.5, 43.75)]


def fields(crops=CROPS):
    shapes = [shapely.box(500_000 + x, 4_800_000, 500_100 + x, 4_800_100) for x in (0, 200)]
    return gpd.GeoDataFrame({"crop": crops, "area": [9, 10]}, geometry=shapes, crs=CRS)


def crops(path, **options):
    return read_vectors(path, CRS, FileOptions(**options))["crop"].tolist()


def test_a_zip_with_folders_and_several_layers(tmp_path):
    for folder, names in (("2020", ["a", "b"]), ("2021", CROPS)):
        (tmp_path / "register" / folder).mkdir(parents=True)
        fields(names).to_file(tmp_path / "register" / folder / f"fields{folder}.shp")
    path = tmp_path / "register.zip"
    shutil.make_archive(tmp_path / "register", "zip", tmp_path, "register")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/register/2021/._fields2021.shp", "resource fork")
    for source in (path, tmp_path / "register"):
        assert crops(source, layer="Fields2021") == CROPS
        with pytest.raises(CubeError, match="--layer: fields2020, fields2021"):
            crops(source)


@pytest.mark.parametrize("language", [0, 87])
def test_a_shapefile_is_in_its_declared_encoding_or_else_utf8(tmp_path, language):
    path = tmp_path / "fields.shp"
    for encoding in ("UTF-8", "GBK"):
        fields().to_file(path, encoding=encoding)
        assert crops(path) == CROPS
        path.with_suffix(".cpg").unlink()
        with path.with_suffix(".dbf").open("r+b") as file:
            file.seek(29)
            file.write(bytes([language]))
        assert crops(path, encoding=encoding, where="crop = '玉米'") == ["玉米"]
        if encoding == "UTF-8":
            assert crops(path) == CROPS
    with pytest.raises(CubeError, match="--encoding"):
        crops(path)


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson", ".parquet", ".csv", ".xlsx"])
def test_where_is_the_same_for_every_format(tmp_path, suffix):
    path = tmp_path / f"fields{suffix}"
    if suffix == ".shp":
        fields().to_file(path)
    elif suffix in (".csv", ".xlsx"):
        write_table(fields().assign(lon=125.0, lat=43.0), path)
    else:
        write_table(fields(), path)
    assert crops(path, where="area > 9") == ["玉米"]
    assert crops(path, where="\"crop\" IN ('水稻') AND area < 10") == ["水稻"]
    with pytest.raises(CubeError, match="No row"):
        crops(path, where="area > 10")
    with pytest.raises(CubeError, match=r"single quotes.*crop, area"):
        crops(path, where="crop = maize")
    with pytest.raises(CubeError, match="Cannot apply"):
        crops(path, where="area > 0 AND \"corp\" <> '水稻'")


@pytest.mark.parametrize(
    "content",
    [
        "Longitude,Latitude,crop\n125.25,43.5,水稻\n125.5,43.75,玉米\n",
        "调查\n纬度(°);经度(°);crop;\n43,500;125,250;水稻;\n;;;\n43,750;125,500;玉米;\n",
        "x,y,crop\n125°15'E,43°30'00\"N,水稻\n125.5°,N43°45',玉米\n",
        "WKT,crop\nPOINT (125.25 43.5),水稻\nPOINT Z (125.5 43.75 2),玉米\n",
        'crop,.geo\n水稻,"{""type"":""Point"",""coordinates"":[125.25,43.5]}"\n'
        '玉米,"{""geodesic"":false,""type"":""Point"",""coordinates"":[125.5,43.75]}"\n',
    ],
)
def test_points_in_a_table(tmp_path, content):
    path = tmp_path / "points.csv"
    path.write_text(content, encoding="gbk")
    options = FileOptions(encoding="GBK")
    points = read_vectors(path, "EPSG:4326", options)
    assert points["crop"].tolist() == CROPS
    np.testing.assert_allclose(shapely.get_coordinates(points.geometry), PLACES)
    rows = read_table(path, {"lon": "number", "lat": "number"}, ("lon", "lat"), options)
    np.testing.assert_allclose(rows, PLACES)
    with pytest.raises(CubeError, match="--encoding"):
        crops(path)


@pytest.mark.parametrize(
    ("row", "cause"), [("43.5,125.25", "swapped"), ("500000,4800000", "projected")]
)
def test_coordinates_that_are_not_degrees_are_named(tmp_path, row, cause):
    (tmp_path / "points.csv").write_text(f"x,y\n{row}\n")
    with pytest.raises(CubeError, match=cause):
        crops(tmp_path / "points.csv")


def test_the_sheet_with_points_is_found_or_named(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the survey"])
    for year in ("2019", "2020"):
        sheet = book.create_sheet(year)
        for row in (["Survey"], [], ["lng", "lat", "crop"], [125, "43.5", 1], [125.5, 43, year]):
            sheet.append(row)
        book.save(tmp_path / f"{year}.xlsx")
    assert crops(tmp_path / "2019.xlsx") == ["1", "2019"]
    assert crops(tmp_path / "2020.xlsx", layer="2020") == ["1", "2020"]
    with pytest.raises(CubeError, match="--layer: 2019, 2020"):
        crops(tmp_path / "2020.xlsx")


@pytest.mark.parametrize("suffix", [".gpkg", ".parquet"])
def test_a_register_keeps_its_rows_columns_and_crs(tmp_path, suffix):
    register = fields().assign(fid=[3, 8], code=pd.array([2**60 + 1, None], "Int64"))
    register["sown"] = [pd.Timestamp("2019-05-01").date(), None]
    register.loc[1, "geometry"] = None
    write_table(register, tmp_path / f"first{suffix}")
    write_table(read_register(tmp_path / f"first{suffix}"), tmp_path / f"second{suffix}")
    again = read_register(tmp_path / f"second{suffix}")
    assert again.crs == CRS
    pd.testing.assert_frame_equal(again, register, check_like=True)


def test_arcs_become_lines_and_gdal_stays_quiet(tmp_path):
    circle = struct.pack("<BIIBII6d", 1, 10, 1, 1, 8, 3, 0, 0, 20, 0, 0, 0)
    path = tmp_path / "pivots.gpkg"
    shapes = np.array([circle], object)
    pyogrio.raw.write(path, shapes, [], [], crs=CRS, geometry_type="Unknown")
    misnamed = path.rename(tmp_path / "pivots.db")
    with warnings.catch_warnings(action="error"):
        assert read_vectors(misnamed, CRS).area[0] == pytest.approx(314, abs=1)


def test_broken_files_are_named(tmp_path):
    for name in ("a.zip", "a.gpkg", "a.xlsx", "a.parquet", "a.xls"):
        (tmp_path / name).write_text(json.dumps({"not": "that"}))
        with pytest.raises(CubeError, match="Cannot read"):
            crops(tmp_path / name)
    path = tmp_path / "cut.shp"
    for suffix in (".shp", ".dbf"):
        fields().to_file(path)
        part = path.with_suffix(suffix)
        part.write_bytes(part.read_bytes()[:-60])
        with pytest.raises(CubeError, match="Cannot read"):
            crops(path)


def test_merged_cells_and_full_width_digits(tmp_path):
    book = openpyxl.Workbook()
    rows = (
        ["crop", "坐标"],
        [None, "经度", "纬度"],
        ["水稻", "\uff11\uff12\uff15", 43],
        [None, 126, 44],
    )
    for row in rows:
        book.active.append(row)
    for cells in ("A1:A2", "B1:C1", "A3:A4"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "survey.xlsx")
    points = read_vectors(tmp_path / "survey.xlsx", "EPSG:4326")
    assert (points["crop"].tolist(), points.geometry.x.tolist()) == (["水稻"] * 2, [125, 126])


@pytest.mark.parametrize("adds_unicode_names", [False, True])
def test_a_zip_from_a_chinese_computer(tmp_path, adds_unicode_names):
    fields().rename(columns={"area": "面积"}).to_file(tmp_path / "a.shp", encoding="GBK")
    (tmp_path / "a.cpg").unlink()
    path = tmp_path / "register.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for part in tmp_path.glob("a.*"):
            name = f"地块{part.suffix}"
            member = zipfile.ZipInfo(f"NAME{part.suffix}")
            if adds_unicode_names:
                field = struct.pack("<BI", 1, zlib.crc32(name.encode("gbk"))) + name.encode()
                member.extra = struct.pack("<HH", 0x7075, len(field)) + field
            archive.writestr(member, part.read_bytes())
    path.write_bytes(path.read_bytes().replace(b"NAME.", "地块.".encode("gbk")))
    assert crops(path, layer="地块", encoding="gbk", where="面积 > 9") == ["玉米"]
    with pytest.raises(CubeError, match="--encoding"):
        crops(path, where="crop = '玉米'")


def test_geoparquet_in_its_native_encoding(tmp_path):
    fields().to_parquet(
        tmp_path / "a.parquet", geometry_encoding="geoarrow", write_covering_bbox=True
    )
    pd.testing.assert_frame_equal(read_register(tmp_path / "a.parquet"), fields())


def test_a_local_crs_is_none(tmp_path):
    local = fields().set_crs('LOCAL_CS["site",UNIT["metre",1]]', allow_override=True)
    local.to_file(tmp_path / "a.gpkg")
    with pytest.raises(CubeError, match="has no CRS"):
        crops(tmp_path / "a.gpkg")


def test_an_encoding_meant_for_another_file_leaves_declared_utf8_alone(tmp_path):
    villages = gpd.GeoDataFrame({"name": ["西村"]}, geometry=[shapely.Point(1, 2)], crs=4326)
    villages.to_file(tmp_path / "true.shp", encoding="UTF-8")
    villages.to_file(tmp_path / "false.shp", encoding="GBK")
    (tmp_path / "false.cpg").write_text("UTF-8")
    villages.assign(lon=1, lat=2).to_csv(tmp_path / "marked.csv", encoding="utf-8-sig")
    for name in ("true.shp", "false.shp", "marked.csv"):
        assert list(read_register(tmp_path / name, FileOptions(encoding="gbk"))["name"]) == ["西村"]


@pytest.mark.parametrize("cell", ["see map", "125,3,4", "125°x"])
@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_bad_coordinate_is_named_by_the_row_that_a_spreadsheet_shows(tmp_path, suffix, cell):
    rows = [["Survey"], [], ["note", "lon", "lat"], [cell, 125, 43], [], ["a\nb", 125, 43]]
    rows.append(["", f" {cell}", 43])
    path = tmp_path / f"points{suffix}"
    if suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    else:
        pd.DataFrame(rows).to_excel(path, header=False, index=False)
    with pytest.raises(CubeError, match=f"row 7: the longitude '{cell}'"):
        crops(path)
    with pytest.raises(CubeError, match=f"row 7: the lon '{cell}'"):
        read_table(path, {"lon": "number", "lat": "number"})


def test_a_detailed_outline_in_geojson_is_not_too_large(tmp_path):
    outline = shapely.Point(125, 43).buffer(1, quad_segs=10_000)
    feature = {"type": "Feature", "properties": {}, "geometry": outline.__geo_interface__}
    path = tmp_path / "outline.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    pyogrio.set_gdal_config_options({"OGR_GEOJSON_MAX_OBJ_SIZE": "1"})  # In place of 200 MB.
    assert read_register(path).count_coordinates()[0] == len(outline.exterior.coords)
