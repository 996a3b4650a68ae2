"""The services' dialects and faults, against a stand-in on loopback."""

import json
import random
import re
import time
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio.shutil
import shapely
from archive import BANDS, EARTH_SEARCH_NAMES, assert_same_cube, items_of, stored, write_raster
from processes import free_port, running
from stand_in import BLOBS, PLANETARY_COMPUTER

from cropcube import cube
from cropcube.cube import CubeError
from cropcube.cube.common import http
from cropcube.cube.periods import season_periods
from cropcube.cube.sources import providers
from cropcube.cube.sources.catalog import items, paging, stac
from cropcube.cube.sources.finding import find_scenes
from cropcube.cube.sources.providers import Provider
from cropcube.cube.sources.ranges import read_range
from cropcube.cube.sources.scenes.reader import Reader

GLOBE = shapely.box(-180, -90, 180, 90)
JULY = season_periods(2019, 7)
MOSAICS = "sentinel-1-global-mosaics"


@pytest.fixture
def scenes(archive, stand_in):
    """Three passes of each sensor, offered as Planetary Computer does."""
    for day, value in (("07-01", 400), ("07-15", 500), ("2019-07-31T23:59:58Z", 900)):
        archive.optical(day, value)
        archive.radar(day, value / 5000)
    stand_in.offer(archive.items, archive.folder, BLOBS)
    return archive


def assert_built_from_all(path):
    found = stored(path)
    assert (found["optical"] == 500).all() and (found["sar"] == -1000).all()
    assert (found["optical_count"] == 3).all() and (found["sar_count"] == 3).all()


def build(scenes, **options):
    return scenes.build(catalog="planetary-computer", **options)


def test_the_default_provider_signs_reads_and_keeps_tokens_out_of_the_cube(
    scenes, stand_in, run, monkeypatch
):
    monkeypatch.chdir(scenes.folder)
    monkeypatch.setenv("PC_SDK_SUBSCRIPTION_KEY", "secret-key")
    code, out, err = run("build", "--region", scenes.region, "--year", 2019, "--months", 7)
    assert code == 0
    assert_built_from_all(path := scenes.folder / "region-2019.zarr")
    assert len(stand_in.tokens) == 2
    written = b"".join(file.read_bytes() for file in path.rglob("*") if file.is_file())
    assert b"secret" not in written and "secret" not in out + err
    keyed = [r for r in stand_in.requests if "Ocp-Apim-Subscription-Key" in r.headers]
    assert keyed and all("/token/" in request.path for request in keyed)


def test_a_token_goes_to_no_other_host(archive, stand_in):
    archive.optical("07-01", 400)
    lookalike = "https://sentinel2l2a01.blob.core.windows.net.example.org/sentinel2-l2"
    stand_in.offer(archive.items, archive.folder, {"sentinel-2-l2a": lookalike})
    build(archive, sensors="s2")
    assert stand_in.reads() and not any(request.query for request in stand_in.reads())


def test_a_build_outlives_its_tokens(scenes, stand_in):
    stand_in.reads_per_token = 20
    assert_built_from_all(build(scenes))
    assert len(stand_in.tokens) > 2


def test_a_throttled_token_service_is_waited_for(scenes, stand_in):
    asked = count()
    stand_in.fault = lambda request: 429 if "/token/" in request.path and next(asked) < 5 else None
    assert_built_from_all(build(scenes))
    assert len(stand_in.tokens) == 2


def test_items_repeated_between_pages_count_once(scenes, stand_in, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_SIZES", (1,))
    stand_in.page_overlap = 1
    assert_built_from_all(build(scenes))


def test_earth_search_pages_shrink_and_its_raw_radar_is_left_out(archive, stand_in, capsys):
    for day in range(1, 8):
        archive.optical(f"07-0{day}", 100 * day, names=EARTH_SEARCH_NAMES)
    archive.radar("07-05", 200, dtype="uint16", collection="sentinel-1-grd")
    stand_in.offer(archive.items, archive.folder)
    stand_in.fault = lambda request: 500 if request.body.get("limit", 0) > 5 else None
    found = stored(archive.build(catalog="earth-search"))
    assert (found["optical"] == 400).all() and (found["optical_count"] == 7).all()
    assert "raw GRD" in capsys.readouterr().err
    with pytest.raises(CubeError, match="--catalog planetary-computer"):
        archive.build("both.zarr", catalog="earth-search", sensors="s2,s1")


def test_a_partial_search_is_never_accepted(scenes, stand_in, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_SIZES", (2,))
    stand_in.fault = lambda request: 504 if "token" in request.body else None
    with pytest.raises(CubeError, match="HTTP 504"):
        build(scenes)
    assert not (scenes.folder / "cube.zarr").exists()


def test_an_unreadable_asset_is_named_and_skipping_it_is_recorded(scenes, stand_in):
    stand_in.fault = lambda request: 404 if request.path.endswith("scene4/B03.tif") else None
    with pytest.raises(CubeError, match=r"scene4/B03.tif: HTTP 404") as error:
        build(scenes)
    assert "secret" not in str(error.value)
    with pytest.raises(CubeError, match="To finish it: cube build --region"):
        cube.open(scenes.folder / "cube.zarr")
    assert "unreadable scenes: scene4" in str(cube.info(build(scenes, skip_unreadable=True)))
    stand_in.fault = lambda request: None
    assert_built_from_all(build(scenes))


def test_a_read_that_hangs_times_out_and_is_tried_again(scenes, stand_in, monkeypatch):
    monkeypatch.setattr(http, "TIMEOUT_SECONDS", 1)
    asked = count()

    def hang_once(request):
        if request.path.endswith("scene0/B02.tif") and not next(asked):
            time.sleep(3600)

    stand_in.fault, stand_in.block_on_close = hang_once, False
    assert_built_from_all(build(scenes))


def test_a_remote_catalog_cannot_name_a_local_file(scenes, stand_in):
    stand_in.items[0]["assets"]["B02"]["href"] = f"file://{scenes.folder}/scene0/B02.tif"
    with pytest.raises(CubeError, match="only a catalog on this computer may name local files"):
        build(scenes)


@pytest.mark.parametrize("prefix", ["/vsisubfile/0,", ""])
def test_a_remote_catalogs_paths_lie_on_its_own_server(scenes, stand_in, prefix):
    path = f"{prefix}{scenes.folder}/scene0/B02.tif"
    stand_in.items[0]["assets"]["B02"]["href"] = path
    stand_in.fault = lambda request: 404 if request.path == path else None
    with pytest.raises(CubeError, match=re.escape(f"https://{PLANETARY_COMPUTER}{path}: HTTP 404")):
        build(scenes)


@pytest.mark.parametrize("catalog", ["planetary-computer", "earth-search"])
def test_a_search_whose_links_are_dropped_is_still_whole(archive, stand_in, monkeypatch, catalog):
    item = archive.optical("07-01", 400)
    for number in range(23):
        moment = {"datetime": f"2019-07-{1 + number // 5 * 7:02}T02:30:00Z"}
        archive.items.append(item | {"id": f"copy{number}", "properties": moment})
    stand_in.offer(archive.items, archive.folder)
    stand_in.drops_links = True
    monkeypatch.setattr(paging, "PAGE_SIZES", (4,))
    assert len(find_scenes(catalog, GLOBE, JULY, sensors="s2").scenes) == 24


@pytest.mark.parametrize("status", [202, 429, 503, 504])
@pytest.mark.parametrize("path", ["/v1", "/search"])
def test_a_search_outlasts_an_outage_of_a_minute(scenes, stand_in, monkeypatch, path, status):
    waited = []
    monkeypatch.setattr(http, "FIRST_WAIT_SECONDS", 0.2)
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=waited.append))
    stand_in.fault = lambda asked: (
        status if asked.path.endswith(path) and sum(waited) < 60 else None
    )
    assert len(find_scenes("planetary-computer", GLOBE, JULY).scenes) == 6
    assert sum(waited) >= 60


def test_a_range_follows_a_redirect(stand_in, tmp_path):
    (tmp_path / "file").write_bytes(b"0123456789")
    moved = {"/old%20name": f"/files{tmp_path}/file"}
    stand_in.fault = lambda request: moved.get(request.path)
    assert read_range(f"{stand_in.url}/old name", 2, 5) == (b"234", 10)


@pytest.mark.parametrize(
    ("driver", "options"),
    [
        ("JP2OpenJPEG", {"codec": "JP2", "reversible": "yes", "quality": 100}),
        ("COG", {}),
        ("GTiff", {}),
    ],
)
def test_remote_files_that_gdal_reads(stand_in, tmp_path, driver, options):
    pixels = np.random.default_rng(0).integers(1, 9000, (300, 300), "uint16")
    source = write_raster(tmp_path / "source.tif", pixels)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True, GDAL_PAM_ENABLED=False):
        if driver != "JP2OpenJPEG":
            with rasterio.open(source, "r+") as file:
                file.write_mask(pixels > 1000)
            pixels[pixels <= 1000] = 0
        rasterio.shutil.copy(source, tmp_path / "band", driver=driver, **options)
    with Reader() as reader:
        (raster,) = reader.open([f"{stand_in.url}/files{tmp_path}/band"])
        assert driver == "GTiff" or len(stand_in.reads()) == 1
        np.testing.assert_array_equal(reader.windows([(raster, raster.window)])[0], pixels)


def test_an_empty_202_is_never_taken_for_the_file(stand_in, monkeypatch):
    monkeypatch.setattr(http, "ATTEMPTS", 3)
    stand_in.fault = lambda request: 202
    with pytest.raises(CubeError, match="HTTP 202 Accepted and sent no file"):
        http.request(f"{stand_in.url}/map.tif", lambda response: response.content)


def test_a_region_across_the_date_line_is_searched_on_both_sides(archive, stand_in):
    for west in (179.5, -180.0, 179.8):
        item = archive.radar(f"07-0{len(archive.items) + 1}", 0.1)
        item["geometry"] = shapely.box(west, -17, west + 0.4, -16).__geo_interface__
    stand_in.offer(archive.items, archive.folder)
    region = shapely.box(179.7, -17, 180, -16) | shapely.box(-180, -17, -179.9, -16)
    assert len(find_scenes("planetary-computer", region, JULY, sensors="s1").scenes) == 3
    boxes = sorted(request.body["bbox"] for request in stand_in.requests if request.body)
    np.testing.assert_allclose(boxes, [[-180, -17, -179.9, -16], [179.7, -17, 180, -16]])


def test_a_provider_is_added_from_outside(archive, stand_in, monkeypatch):
    names = {"B02": "channel-1"}
    archive.optical("07-05", 3600, scl=5, names=names, collection="optical", release="05.00")
    stand_in.offer(archive.items, archive.folder, {"optical": "https://files.example.org"})
    ours = Provider(
        name="ours",
        url="https://stac.example.org/v1",
        collections={"s2": "optical"},
        property_names={"s2:processing_baseline": "release"},
        asset_names=names,
        file_prefixes=("https://files.example.org/",),
        sign=lambda url, refused: f"{url}?key=ours",
    )
    monkeypatch.setitem(providers.PROVIDERS, "ours", None)  # So that it is forgotten afterwards.
    providers.register(ours)
    assert (stored(archive.build(catalog="ours"))["optical"] == 2600).all()
    assert {request.query for request in stand_in.reads()} == {"key=ours"}


@pytest.fixture
def copernicus(archive, stand_in, monkeypatch):
    """JPEG 2000 scenes and a monthly radar mosaic, in the Data Space's dialect, on its own S3."""
    for day in range(1, 4):
        about = {"processing:version": "05.00", "eopf:datatake_id": f"GS2A_{day}_N05.00"}
        item = archive.optical(f"07-0{day}", 1300 + 100 * day, **about)
        assets = {}
        for band, asset in item["assets"].items():
            path = archive.folder / asset["href"]
            options = {"driver": "JP2OpenJPEG", "reversible": "yes", "quality": 100}
            rasterio.shutil.copy(path, path.with_suffix(".jp2"), **options)
            units = {} if band == "SCL" else {"raster:scale": 0.0001, "raster:offset": -0.1}
            assets[f"{band}_60m"] = {"href": "gone.jp2"}
            assets[f"{band}_20m"] = {"href": str(path.with_suffix(".jp2"))} | units
        item["assets"] = assets
    month = {"start_datetime": "2019-07-01T00:00:00Z", "end_datetime": "2019-07-31T23:59:59Z"}
    mosaic = archive.radar(month["start_datetime"], 0.1, collection=MOSAICS, **month)
    del mosaic["properties"]["sat:orbit_state"]
    hosts = dict.fromkeys(("sentinel-2-l2a", MOSAICS), "s3://eodata")
    stand_in.offer(archive.items, archive.folder, hosts)
    monkeypatch.setenv("CDSE_S3_ENDPOINT", stand_in.url)
    monkeypatch.setenv("CDSE_S3_ACCESS_KEY", "copernicus-key")
    monkeypatch.setenv("CDSE_S3_SECRET_KEY", "secret")
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"):
        monkeypatch.setenv(f"AWS_{name}", "the-cubes")
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.setenv(name, f"{stand_in.url}/the-cubes")
    return archive


def test_the_data_space_is_read_with_its_own_keys_on_four_connections(copernicus, stand_in):
    waiting = []
    at_once = []

    def linger(request):
        waiting.append(request)
        at_once.append(sum("/files/" in each.path for each in list(waiting)))
        time.sleep(0.01)
        waiting.pop()

    stand_in.fault = linger
    path = copernicus.build(catalog="cdse")
    found = stored(path)
    assert (found["optical"] == 500).all() and (found["sar"] == -1000).all()
    assert "gamma0" in str(cube.info(path)) and 1 < max(at_once) <= 4
    for request in stand_in.reads():
        assert "Credential=copernicus-key/" in request.headers["Authorization"]
        assert "the-cubes" not in f"{request.path} {request.headers}"
    # Its header, and then the whole file.
    assert sum(request.path.endswith("scene0/B04.jp2") for request in stand_in.reads()) == 2


def test_the_data_space_says_which_keys_it_needs(copernicus, stand_in, monkeypatch):
    stand_in.fault = lambda request: 403 if "/files/" in request.path else None
    with pytest.raises(CubeError, match=r"denied. Check CDSE_S3_ACCESS_KEY"):
        copernicus.build(catalog="cdse", skip_unreadable=True)
    monkeypatch.delenv("CDSE_S3_SECRET_KEY")
    copernicus.build(catalog="cdse", dry_run=True)
    with pytest.raises(CubeError, match=r"set CDSE_S3_ACCESS_KEY and CDSE_S3_SECRET_KEY"):
        copernicus.build(catalog="cdse")


def test_monthly_mosaics_never_stand_for_ten_days(copernicus):
    periods = season_periods(2019, 7, "10d")
    assert find_scenes("cdse", GLOBE, periods).sensors == ("s2",)
    with pytest.raises(CubeError, match=r"monthly mosaics.*--period month"):
        find_scenes("cdse", GLOBE, periods, sensors="s1")


def test_a_dry_run_reads_no_pixels_and_writes_nothing(scenes, stand_in, run):
    out = scenes.folder / "cube.zarr"
    options = "--region", scenes.region, "--year", 2019, "--months", "7,8", "--out", out
    plan = json.loads(run("build", *options, "--dry-run", "--json")[1])
    assert [row["scenes"] for row in plan["months"]] == [3, 3, 0, 0]
    assert plan["shape"] == [32, 32] and plan["bytes_to_fetch"] > plan["bytes_to_store"] > 0
    assert not stand_in.reads() and not out.exists()


def test_failing_requests_change_nothing(simulation, labelled_cube, stand_in, tmp_path):
    stand_in.offer(items_of(simulation.catalog), hosts=BLOBS)
    luck, faults = random.Random(0), (500, 503, 429, "drop", "cut")
    stand_in.fault = lambda request: luck.choice(faults) if luck.random() < 0.05 else None
    stand_in.reads_per_token = 150
    cube.build(region=simulation.region, year=2019, out=tmp_path / "cube.zarr")
    assert_same_cube(tmp_path / "cube.zarr", labelled_cube)


def test_through_a_real_stac_api_server(simulation, labelled_cube, stand_in, tmp_path):
    stand_in.offer(items_of(simulation.catalog))
    listing, port = tmp_path / "items.json", free_port()
    listing.write_text(json.dumps({"type": "FeatureCollection", "features": stand_in.items}))
    address = f"127.0.0.1:{port}"
    with running("rustac", "serve", listing, "--create-collections", "-a", address, port=port):
        out = tmp_path / "cube.zarr"
        cube.build(region=simulation.region, year=2019, catalog=f"http://{address}", out=out)
    assert_same_cube(out, labelled_cube)


@pytest.mark.parametrize(
    ("pattern", "kind", "offset"),
    [
        ("planetary-computer/sentinel-2-l2a/item-S2A_MSIL2A_2019*", "s2", 0),
        ("planetary-computer/sentinel-2-l2a/item-S2B_MSIL2A_202*", "s2", 1000),
        ("planetary-computer/sentinel-1-rtc/item-*", "s1", 0),
        ("earth-search/sentinel-2-l2a/item-*", "s2", 0),
        ("earth-search/sentinel-2-c1-l2a/item-*", "s2", 1000),
        ("*/sentinel-1-grd/*item-*", "grd", None),
    ],
)
def test_the_services_own_items(real_data, pattern, kind, offset):
    paths = list((real_data / "stac-responses").glob(pattern))
    assert paths
    for item in (json.loads(path.read_text()) for path in paths):
        assert items.sensor_of(item, {}) == kind
        if kind != "grd":
            bands = BANDS if kind == "s2" else ("VV", "VH")
            scene = items.scene_of(stac.CatalogItem(item, ""), kind, bands, {})
            assert scene.offset == offset and scene.acquisition_id
            assert all(asset.href.endswith((".tif", ".tiff")) for asset in scene.assets.values())


def test_the_services_own_landing_pages_and_duplicates(real_data, stand_in, tmp_path):
    saved = real_data / "stac-responses" / "earth-search"
    stand_in.downloads["/v1"] = (saved / "landing-page.json").read_bytes()
    for page in saved.glob("sentinel-2-l2a/search-page-*.json"):
        stand_in.items += json.loads(page.read_text())["features"]
    for item in stand_in.items:
        item["properties"]["eo:cloud_cover"] = 0
    options = {"year": 2020, "months": "3", "catalog": "earth-search", "out": tmp_path / "cube"}
    (month,) = cube.build(region="9,47,10,48", dry_run=True, **options).months
    days = {item["properties"]["datetime"][:10] for item in stand_in.items}
    assert (month.scenes, month.passes) == (len(stand_in.items), len(days))
