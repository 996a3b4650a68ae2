"""Downloaded products and folders of band files give the cube that a catalog of them gives."""

import shutil
from collections import Counter
from datetime import UTC, datetime
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
import pandas as pd
import pytest
import rasterio
from archive import BANDS, SIDE, stored, write_raster

from cropcube import cube
from cropcube.cube import CubeError, parcels
from cropcube.cube.simulation import simulate, write_products
from cropcube.cube.sources.products.names import read_name
from cropcube.cube.sources.scenes.gdal_raster import GdalRaster

LEAVES = dict(zip(BANDS, (300, 600, 400, 900, 4500, 1800, 900), strict=True))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Three acquisitions in two zones, the last from after baseline 04.00, and their cube."""
    folder = tmp_path_factory.mktemp("products")
    files = simulate(folder / "cogs", side=96, months=(7,), radar_passes=0, bands=BANDS)
    write_products(files, folder / "safe")
    build(files, files.catalog, folder / "cogs.zarr")
    return files


@pytest.fixture
def products(files, tmp_path):
    return shutil.copytree(files.folder.with_name("safe"), tmp_path / "safe")


def build(files, catalog, out, **options):
    cube.build(region=files.region, year=2019, months=7, catalog=catalog, out=out, **options)
    return stored(out)


def zipped(product, compression):
    with ZipFile(product.with_suffix(".zip"), "w", compression) as archive:
        for path in product.rglob("*"):
            archive.write(path, path.relative_to(product.parent))
    return product.with_suffix(".zip")


def as_downloaded(folder):
    """With coarser copies and quality masks, which name bands too."""
    for image in folder.glob("*/GRANULE/*/IMG_DATA/R10m/*_B04_10m.jp2"):
        decoy = next(image.parents[1].glob("R20m/*_B11_20m.jp2"))
        shutil.copy(decoy, decoy.with_name(image.name.replace("10m", "20m")))
        stem = image.name.removesuffix("_B04_10m.jp2")
        others = [f"IMG_DATA/R10m/{stem}_{name}_10m" for name in ("AOT", "TCI", "WVP")]
        others += [f"IMG_DATA/R60m/{stem}_{name}_60m" for name in ("B01", "B09", "B11", "SCL")]
        masks = ("DETFOO_B04", "QUALIT_B04", "CLASSI_B00", "CLDPRB_20m")
        others += [f"QI_DATA/{stem}_PVI", *(f"QI_DATA/MSK_{name}" for name in masks)]
        for name in others:
            (image.parents[2] / name).parent.mkdir(exist_ok=True)
            shutil.copy(decoy, image.parents[2] / f"{name}.jp2")
    return folder


def in_zips(folder):
    products = sorted(folder.iterdir())
    return [zipped(each, (ZIP_STORED, ZIP_DEFLATED)[n % 2]) for n, each in enumerate(products)]


def zipped_and_not(folder):
    in_zips(folder)
    return folder


def trimmed(folder):
    for path in list(folder.glob("*/*.xml")):
        path.unlink()
    return f"{folder}/S2A_*.SAFE"


def renamed(folder):
    for number, product in enumerate(sorted(folder.iterdir())):
        product.rename(folder / f"download {number}")
    return folder


def named_after_one_product(folder):
    """As unzipping several into the first one's folder leaves them."""
    return folder.rename(folder.with_name(min(folder.iterdir()).stem))


@pytest.mark.parametrize(
    "arrange", [as_downloaded, in_zips, zipped_and_not, trimmed, renamed, named_after_one_product]
)
def test_products_give_the_cube_of_the_same_pixels_in_cogs(files, products, tmp_path, arrange):
    found = build(files, arrange(products), tmp_path / "cube.zarr")
    expected = stored(files.folder.with_name("cogs.zarr"))
    assert expected["optical_count"].max() == 3
    for name in ("optical", "optical_count"):
        np.testing.assert_array_equal(found[name], expected[name])


def test_each_block_is_decoded_once_and_none_that_is_all_cloud(tmp_path, monkeypatch):
    options = {"months": (7,), "optical_passes": 2, "radar_passes": 0, "two_zones": False}
    files = simulate(tmp_path / "cogs", side=300, bands=["B04"], **options)
    mask = next(files.folder.glob("S2_20190716*/SCL.tif"))
    with rasterio.open(mask, "r+") as file:
        classes = file.read(1)
        classes[:64] = 9
        file.write(classes, 1)
    write_products(files, tmp_path / "safe", block=128)
    decoded = Counter()
    read = GdalRaster._read

    def counting(raster, dataset, block):
        decoded[raster.href.rpartition("/")[2][7:], block.number] += 1
        return read(raster, dataset, block)

    monkeypatch.setattr(GdalRaster, "_read", counting)
    build(files, tmp_path / "safe", tmp_path / "cube.zarr", bands="B04", tile=256)
    assert set(decoded.values()) == {1}
    clear, cloudy = (
        {n for name, n in decoded if name == f"201907{day}T023000_B04_10m.jp2"}
        for day in ("02", "16")
    )
    assert clear == set(range(9)) and cloudy and cloudy <= set(range(3, 9))


def test_parcels_and_raw_scenes_take_products_too(files, products, tmp_path):
    season = {"year": 2019, "months": 7}
    tables = []
    stacks = []
    for number, catalog in enumerate((files.catalog, products)):
        out = tmp_path / f"{number}.parquet"
        parcels.extract(files.fields, catalog=catalog, bands="B04", out=out, **season)
        tables.append(pd.read_parquet(out, columns=["id", "date", "B04"]))
        stacks.append(cube.raw_scenes(region=files.region, catalog=catalog, **season)[:, 2].values)
    assert len(tables[0]) > 20 and np.isfinite(stacks[0]).any()
    pd.testing.assert_frame_equal(*tables)
    np.testing.assert_array_equal(*stacks)


def test_level_1c_is_refused_by_name(files, products, tmp_path):
    product = min(products.iterdir())
    (product / "MTD_MSIL2A.xml").rename(product / "MTD_MSIL1C.xml")
    for granule in list(product.glob("GRANULE/*")):
        granule.rename(granule.with_name(granule.name.replace("L2A", "L1C")))
    product = product.rename(tmp_path / product.name.replace("L2A", "L1C"))
    for catalog in (product, zipped(product, ZIP_STORED)):
        with pytest.raises(CubeError, match=r"MSIL1C_.* is Level-1C.*Level-2A"):
            build(files, catalog, tmp_path / "cube.zarr")


def test_damaged_downloads_are_named(files, products, tmp_path):
    image = min(products.rglob("*_B08_10m.jp2"))
    image.write_bytes(image.read_bytes()[:-2000])
    with pytest.raises(CubeError, match=r"B08_10m.jp2: it is damaged.*--skip-unreadable"):
        build(files, products, tmp_path / "cube.zarr")
    archive = zipped(min(products.iterdir()), ZIP_STORED)
    archive.write_bytes(archive.read_bytes()[:5000])
    with pytest.raises(CubeError, match=r"\.zip: the zip is damaged or unfinished"):
        build(files, archive, tmp_path / "other.zarr")


def test_an_unfinished_zip_or_damaged_metadata_can_be_skipped(files, products, tmp_path):
    first, second = sorted(products.iterdir())[:2]
    shutil.rmtree(first)
    first.with_suffix(".zip").write_bytes(b"PK\x03\x04 and no more")
    (second / "MTD_MSIL2A.xml").write_text("<cut")
    with pytest.raises(CubeError, match=r"damaged.*--skip-unreadable"):
        build(files, products, tmp_path / "cube.zarr")
    found = build(files, products, tmp_path / "cube.zarr", skip_unreadable=True)
    assert found["optical_count"].max() == 2
    assert first.stem in str(cube.info(tmp_path / "cube.zarr"))


BROWSER = "2019-07-05-00_00_2019-07-05-23_59_Sentinel-2_L2A_{}_(Raw).tiff"


@pytest.mark.parametrize(
    ("pattern", "dtype", "scale"),
    [
        (BROWSER, "float32", 1e-4),
        (BROWSER, "uint16", 6.5535),
        (BROWSER, "uint16", 1),
        ("S2A_51TXK_20190705_0_L2A/{}.tif", "uint16", 1),
        ("{}/2019-07-05.TIF", "int16", 1),
    ],
)
def test_folders_of_band_files(archive, pattern, dtype, scale):
    folder = archive.folder / "downloads"
    for band, value in LEAVES.items():
        write_raster(folder / pattern.format(band), np.full((SIDE, SIDE), value * scale, dtype))
    with pytest.raises(CubeError, match="no SCL band, which is its cloud mask"):
        archive.build(catalog=folder)
    cloudy = np.broadcast_to(np.arange(SIDE) < 8, (SIDE, SIDE))
    if pattern == BROWSER:
        colours = np.where(cloudy, 255, np.reshape([0, 160, 0], (3, 1, 1))).astype("uint8")
        write_raster(folder / BROWSER.replace("{}_(Raw)", "Scene_classification_map_"), colours)
    else:
        write_raster(folder / pattern.format("SCL"), np.where(cloudy, 9, 4).astype("uint8"))
    optical = stored(archive.build(catalog=folder))["optical"][0]
    assert optical[:, 0, -1].tolist() == list(LEAVES.values())
    assert (optical[:, cloudy] == -32768).all()


def test_a_folder_of_radar_files(archive):
    for name, decibels in (("20190705_asc", -10), ("20190717_asc", -14)):
        for band in ("VV", "VH"):
            path = archive.folder / f"radar/sigma0_{name}_{band}_dB.tif"
            write_raster(path, np.full((SIDE, SIDE), decibels, "float32"))
    path = archive.build(catalog=archive.folder / "radar")
    assert (stored(path)["sar"] == -1200).all() and "ascending" in str(cube.info(path))


@pytest.mark.parametrize(
    ("path", "band", "hour"),
    [
        ("R10m/T51TXK_20190705T023551_B8A_20m", "B8A", 2),
        ("L2A_T51TXK_20190705T023551_SCL_20m", "SCL", 2),
        ("S2B_MSIL2A_20190705T023551_N0500_R089_T51TXK_20230101T000000/B04", "B04", 2),
        ("2019-07-05-00:00_2019-07-05-23:59_Sentinel-1_IW_VV+VH_VH_(Raw)", "VH", 0),
        ("farm_2019_07_05_red_edge_1", "B05", 0),
        ("tiles/51/T/XK/2019/7/5/0/R10m/nir", "B08", 0),
    ],
)
def test_names_give_the_band_and_the_time(path, band, hour):
    named = read_name(path.split("/"))
    assert named.band == band
    assert named.time.replace(minute=0, second=0) == datetime(2019, 7, 5, hour, tzinfo=UTC)


@pytest.mark.parametrize("name", ["20190705_TCI_10m", "20190705_NDVI", "20190705_VV_minus_VH"])
def test_other_layers_name_no_band(name):
    assert read_name([name]) is None


def test_a_folder_without_dates_says_how_to_name_files(archive):
    write_raster(archive.folder / "july/B04.tif", np.ones((SIDE, SIDE), "uint16"))
    with pytest.raises(CubeError, match=r"B04.tif gives no date.*cube import"):
        archive.build(catalog=archive.folder / "july")
