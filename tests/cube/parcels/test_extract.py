import json
import shutil

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio import features
from rasterio.warp import reproject

from cropcube.cube.common.errors import CubeError
from cropcube.cube.common.files import fingerprint
from cropcube.cube.geo.parcel_pixels import ParcelPixels, window_around
from cropcube.cube.parcels import extract, read_parcels
from cropcube.cube.parcels.columns import OPTICAL_BANDS
from cropcube.cube.parcels.extraction import fields, sampling
from cropcube.cube.parcels.reading import ParcelFile
from cropcube.cube.parcels.register import Register
from cropcube.cube.simulation import simulate, write_products

BANDS = ("B04", "B11")


@given(st.integers(0, 10**6))
def test_zones_are_the_pixel_centres_inside(seed):
    random = np.random.default_rng(seed)
    shapes = shapely.make_valid(shapely.polygons(random.uniform(-9, 9, (4, 7, 2))))
    shapes[0] = shapely.box(-8.2, -8.2, 8.2, 8.2).difference(shapes[1])
    window = window_around(shapes)
    zones = ParcelPixels.of_shapes(shapes, window)
    y, x = np.mgrid[window.slices] + 0.5
    for shape, pixels in zip(shapes, np.split(zones.pixels, zones.sizes.cumsum()), strict=False):
        inside = np.flatnonzero(shapely.contains_xy(shape, x, y))
        assert pixels.tolist() == inside.tolist() or (len(pixels), len(inside)) == (1, 0)


def with_numpy(catalog, parcels, bands, keep_clouds=False):
    """The table by another route: GDAL's warper and rasteriser, and NumPy's mean and deviation."""
    west, south, east, north = (parcels.total_bounds // 10 + (0, 0, 1, 1)).astype(int)
    grid, shape = (
        rasterio.Affine(10, 0, west * 10, 0, -10, north * 10),
        (north - south, east - west),
    )
    masks = [features.rasterize([g], shape, transform=grid) > 0 for g in parcels.geometry]
    for mask, geometry in zip(masks, parcels.geometry, strict=True):
        if not mask.any():
            point = shapely.transform(geometry, lambda xy: xy * (1, -1)).representative_point()
            row, column = rasterio.transform.rowcol(grid, point.x, -point.y)
            mask[int(row), int(column)] = True
    rows = []
    for path in catalog.parent.rglob("*.json"):
        if (item := json.loads(path.read_text())).get("type") != "Feature":
            continue

        def read(band, folder=path.parent):
            with rasterio.open(folder / f"{band}.tif") as file:
                pixels = np.zeros(shape)
                reproject(rasterio.band(file, 1), pixels, dst_transform=grid, dst_crs=parcels.crs)
                return np.where(pixels > 0, pixels, np.nan)

        properties, cloudy = item["properties"], np.full(shape, np.nan)
        if "sat:orbit_state" in properties:
            names = {name.upper(): name for name in item["assets"]}
            stems = {b: item["assets"][names[b]]["href"].split("/")[-1][:-4] for b in ("VV", "VH")}
            images = {band: 10 * np.log10(read(stem)) for band, stem in stems.items()}
            images["VV_minus_VH"] = images["VV"] - images["VH"]
            sensor = "s1" + properties["sat:orbit_state"][0]
        else:
            offset = 1000 * (float(properties.get("s2:processing_baseline", 0)) >= 4)
            cloudy = ~np.isin(read("SCL"), (2, 4, 5, 6, 7)) | np.isnan(read(bands[0]))
            hidden = np.isnan(read(bands[0])) if keep_clouds else cloudy
            images = {b: np.where(hidden, np.nan, (read(b) - offset) / 10000) for b in bands}
            sensor = "s2"
        for name, mask in zip(parcels["id"], masks, strict=True):
            values = {b: x[mask][np.isfinite(x[mask])] for b, x in images.items()}
            row = {b: x.mean() for b, x in values.items() if x.size}
            row |= {f"{b}_std": values[b].std() for b in row}
            if row:
                key = {"id": name, "date": properties["datetime"][:10], "sensor": sensor}
                rows.append(key | row | {"cloud": cloudy[mask].mean()})
    return pd.DataFrame(rows)


def assert_same(path, expected):
    rows = pd.read_parquet(path).dropna(subset="date").astype({"date": str})
    rows, expected = (x.set_index(["id", "date", "sensor"]).sort_index() for x in (rows, expected))
    assert rows.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(rows[expected.columns], expected, rtol=1e-5, atol=2e-6)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    return simulate(folder, side=96, months=(6, 7), radar_passes=1, bands=BANDS, two_zones=False)


@pytest.fixture
def options(world, tmp_path):
    return {"year": 2019, "catalog": world.catalog, "bands": BANDS, "out": tmp_path / "t.parquet"}


def test_a_missing_band_names_those_that_there_are(world, options):
    with pytest.raises(CubeError, match=f"no B06 band.* --bands {','.join(BANDS)}\\."):
        extract(world.fields, **options | {"bands": [*BANDS, "B06"]})


@pytest.mark.parametrize("keep_clouds", [False, True])
def test_awkward_parcels_equal_numpy(world, options, tmp_path, monkeypatch, capsys, keep_clouds):
    monkeypatch.setattr(fields, "TILE_PIXELS", 64)
    parcels = gpd.read_file(world.fields)[["id", "geometry"]]
    west, south, east, north = parcels.total_bounds
    x, y = west + 301, south + 302
    awkward = [
        shapely.box(west + 1, y, east - 1, north - 101),  # across tiles, and over other parcels
        shapely.box(x, y, x + 2, y + 2),
        shapely.Polygon([(x, y), (x + 90, y + 71), (x + 90, y), (x, y + 71)]),
        shapely.Point(x, y),
        shapely.box(x - 50000, y, x - 49900, y + 100),  # beyond every scene
        None,
    ]
    added = gpd.GeoDataFrame({"id": range(9000, 9006)}, geometry=awkward, crs=parcels.crs)
    parcels = pd.concat([parcels, added])
    parcels.to_crs(4326).to_file(tmp_path / "parcels.gpkg", FID="id")
    report = extract(tmp_path / "parcels.gpkg", keep_clouds=keep_clouds, **options)

    near = parcels[:-2].set_geometry(parcels[:-2].make_valid())
    assert_same(options["out"], with_numpy(world.catalog, near, BANDS, keep_clouds))
    assert report.unobserved == 1
    assert "no geometry: 9005" in capsys.readouterr().err
    assert read_parcels(options["out"]).parcels.id.tolist() == sorted(parcels.id)[:-1]
    assert gpd.read_parquet(options["out"]).geometry.count() == len(parcels) - 1


@pytest.fixture
def months_read(monkeypatch):
    months = []
    observations = sampling._observations

    def counted(reader, job, scenes):
        months.extend(name.month for name in job.tiles)
        return observations(reader, job, scenes)

    monkeypatch.setattr(sampling, "_observations", counted)
    return months


@pytest.fixture
def own_world(world, options, tmp_path):
    """A copy of the scenes that a test may damage, which `options` then names."""
    copy = shutil.copytree(world.folder, tmp_path / "copy")
    options["catalog"] = copy / "catalog.json"
    return copy


def test_fewer_months_or_sensors_give_fewer_rows_and_lose_nothing(world, options, months_read):
    extract(world.fields, **options)
    whole = pd.read_parquet(options["out"])
    months_read.clear()
    extract(world.fields, months="6", sensors="s2", **options)
    rows = pd.read_parquet(options["out"]).dropna(subset="date")
    assert set(rows.sensor) == {"s2"}
    assert {day.month for day in rows.date} == {6}
    extract(world.fields, **options)
    pd.testing.assert_frame_equal(pd.read_parquet(options["out"]), whole)
    assert not months_read


@pytest.mark.parametrize("damage", ["truncated", "flipped"])
def test_a_damaged_part_is_read_again(world, options, tmp_path, damage, months_read):
    extract(world.fields, **options)
    whole = pd.read_parquet(options["out"])
    part = next(tmp_path.glob("t.parquet.parts/tiles/*/s2.2019-06.*"))
    content = bytearray(part.read_bytes())
    content[len(content) // 3] ^= 4
    part.write_bytes(content[:200] if damage == "truncated" else content)
    months_read.clear()
    extract(world.fields, **options)
    pd.testing.assert_frame_equal(pd.read_parquet(options["out"]), whole)
    assert months_read == ["2019-06"]


def test_a_scene_that_is_gone_costs_no_rows(world, options, own_world):
    extract(world.fields, **options)
    before = options["out"].read_bytes()
    whole = pd.read_parquet(options["out"])
    first = min(own_world.glob("S2_*"))
    (first / "B04.tif").unlink()
    with pytest.raises(CubeError, match="--skip-unreadable"):
        extract(world.fields, overwrite=True, **options)
    assert options["out"].read_bytes() == before
    assert len(extract(world.fields, skip_unreadable=True, **options).skipped) == 1
    pd.testing.assert_frame_equal(pd.read_parquet(options["out"]), whole)

    catalog = json.loads(options["catalog"].read_text())
    links = [link for link in catalog["links"] if first.name not in link["href"]]
    options["catalog"].write_text(json.dumps(catalog | {"links": links}))
    extract(world.fields, **options)
    pd.testing.assert_frame_equal(pd.read_parquet(options["out"]), whole)
    assert extract(world.fields, overwrite=True, **options).rows < len(whole)


def test_skipping_every_scene_makes_no_table(world, options, own_world):
    for path in own_world.glob("S*/*.tif"):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(CubeError, match="No Sentinel-2 scene is readable"):
        extract(world.fields, skip_unreadable=True, **options)
    assert not options["out"].exists()


def test_an_input_is_never_the_output(world, options):
    gpd.read_file(world.fields).to_parquet(options["out"])
    with pytest.raises(CubeError, match="also an input"):
        extract(options["out"], overwrite=True, **options)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_the_table_keeps_the_register(world, options, tmp_path, suffix):
    register = gpd.read_file(world.fields)[5::-1].to_crs(3857).reset_index(drop=True)
    register = register[["id", "geometry"]].assign(
        farm=["=1+1", "007", None, "NA", "é", "b"], date="sown"
    )
    register["number"] = pd.array([2**60 + 1, *[None] * 5], "Int64")
    register.loc[2, "geometry"] = None
    register.to_parquet(tmp_path / "register.parquet")
    out = tmp_path / f"t.{suffix}"
    extract(tmp_path / "register.parquet", months="6", **options | {"out": out})

    kept = Register.read(ParcelFile(out))
    ids = register.id.sort_values()
    assert ids.iloc[kept.order(ids)].tolist() == register.id.tolist()
    expected = register[["farm", "date", "number"]].astype("string")
    pd.testing.assert_frame_equal(kept.columns(register.id).astype("string"), expected)
    shapes = kept.shapes(register.id)
    assert shapes.crs == register.crs
    np.testing.assert_allclose(shapes.bounds, register.bounds, atol=1e-3)


def test_a_rerun_reads_only_what_is_new_wherever_the_folder_went(
    world, options, tmp_path, months_read
):
    copy = shutil.copytree(world.folder, tmp_path / "copy")
    catalog = json.loads(world.catalog.read_text())
    early = [link for link in catalog["links"] if link["href"] < "./S2_20190710"]
    (copy / "catalog.json").write_text(json.dumps(catalog | {"links": early}))
    options |= {"catalog": copy / "catalog.json"}
    assert extract(world.fields, **options).dates["s2"] == 4

    shutil.copy(world.catalog, copy)
    moved = copy.rename(tmp_path / "moved")
    months_read.clear()
    extract(world.fields, column="CROP", **options | {"catalog": moved / "catalog.json"})
    assert set(months_read) == {"2019-07"}
    assert_same(options["out"], with_numpy(world.catalog, gpd.read_file(world.fields), BANDS))
    assert read_parcels(options["out"]).parcels.label.notna().all()


def test_nothing_is_replaced_without_overwrite(world, options, tmp_path):
    options |= {"out": tmp_path / "t.csv", "months": "6", "sensors": "s2"}
    extract(world.fields, **options)
    with pytest.raises(CubeError, match=r"other settings \(keep_clouds\)"):
        extract(world.fields, recipe="gcat-paper", **options)
    options["out"].write_text("mine")
    with pytest.raises(CubeError, match="--overwrite"):
        extract(world.fields, **options)
    assert options["out"].read_text() == "mine"
    report = extract(world.fields, overwrite=True, **options)
    assert len(read_parcels(options["out"])) == report.parcels


@pytest.mark.parametrize("year", [pytest.param(2018, marks=pytest.mark.acceptance), 2019])
def test_flanders_equals_numpy(real_data, run, tmp_path, year):
    folder = real_data / f"flanders-{year}"
    with rasterio.open(folder / "labels.tif") as file:
        codes = file.read(1).astype(np.int32)
        traced = list(features.shapes(codes, codes > 0, transform=file.transform))
        shapes = [shapely.geometry.shape(shape) for shape, _ in traced]
        columns = {"id": range(len(traced)), "label": [code for _, code in traced]}
        parcels = gpd.GeoDataFrame(columns, geometry=shapes, crs=file.crs)
    parcels.to_file(tmp_path / "parcels.geojson")
    out, catalog = tmp_path / "t.parquet", folder / "catalog.json"
    arguments = (tmp_path / "parcels.geojson", "--year", year, "--catalog", catalog, "--out", out)
    assert run("parcels", "extract", *arguments)[0] == 0
    assert_same(out, with_numpy(catalog, parcels, OPTICAL_BANDS))


def test_a_format_1_extraction_is_updated_without_reading_it_again(
    world, options, tmp_path, months_read
):
    """Its parts had times for dates, and a fingerprint of their scenes' ids in their names."""
    options |= {"months": "6", "sensors": "s2"}
    extract(world.fields, **options)
    whole = pd.read_parquet(options["out"])
    items = [
        json.loads(path.read_text()) for path in sorted(world.folder.glob("S2_201906*/*.json"))
    ]
    baselines = [float(item["properties"]["s2:processing_baseline"]) for item in items]
    version = fingerprint(
        [
            (item["id"], each, 1000 * (each >= 4))
            for item, each in zip(items, baselines, strict=True)
        ]
    )
    for path in list(tmp_path.glob("t.parquet.parts/tiles/*/*")):
        rows = pd.DataFrame(pq.read_table(path).to_pydict()).astype({"date": "M8[s]"})
        rows = rows.astype(dict.fromkeys(rows.columns[3:], "float32"))
        path.unlink()
        rows.to_parquet(path.with_name(f"s2.2019-06.{version}.parquet"), index=False)
    record_path = tmp_path / "t.parquet.parts/extraction.json"
    record = json.loads(record_path.read_text())
    settings = record["settings"] | {"catalog": str(world.catalog)}
    record_path.write_text(json.dumps({"settings": settings, "tables": record["tables"]}))
    months_read.clear()
    extract(world.fields, **options)
    pd.testing.assert_frame_equal(pd.read_parquet(options["out"]), whole)
    assert not months_read


def test_downloaded_products_give_the_same_table(world, options, tmp_path):
    write_products(world, tmp_path / "downloads")
    options |= {"months": "6", "sensors": "s2"}
    extract(world.fields, **options)
    downloaded = {"catalog": tmp_path / "downloads", "out": tmp_path / "downloaded.parquet"}
    extract(world.fields, **options | downloaded)
    pd.testing.assert_frame_equal(*(pd.read_parquet(each["out"]) for each in (downloaded, options)))
