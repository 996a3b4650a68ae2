"""The services' dialects and faults, against a stand-in on loopback."""

import json
import random
import time
from itertools import count

import pytest
from archive import BANDS, EARTH_SEARCH_NAMES, assert_same_cube, items_of, stored
from processes import free_port, running
from stand_in import BLOBS

from cropcube import cube
from cropcube.cube import CubeError
from cropcube.cube.common import http
from cropcube.cube.sources.catalog import items, paging, stac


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
    stand_in.fault = lambda request: 404 if request.path.endswith("scene4/B04.tif") else None
    with pytest.raises(CubeError, match=r"scene4/B04.tif: HTTP 404") as error:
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


@pytest.mark.parametrize("prefix", ["file://", "/vsisubfile/0,", ""])
def test_a_remote_catalog_cannot_name_a_local_file(scenes, stand_in, prefix):
    stand_in.items[0]["assets"]["B02"]["href"] = f"{prefix}{scenes.folder}/scene0/B02.tif"
    with pytest.raises(CubeError, match=r"only a catalog on this computer|https://planetary"):
        build(scenes)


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
            assert scene.offset == offset and scene.pass_id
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
