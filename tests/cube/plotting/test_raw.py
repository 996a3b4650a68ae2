import pickle
import shutil

import numpy as np
import pytest

from cropcube import cube

pytest.importorskip("stackstac")


def raw(files, **options):
    return cube.raw_scenes(region=files.region, year=2019, catalog=files.catalog, **options)


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize(
    ("sensor", "stored", "count"), [("s2", "optical", 1e-4), ("s1", "sar", 1e-2)]
)
def test_the_median_of_the_passes_is_the_cube(simulation, labelled_cube, sensor, stored, count):
    """June has scenes in two zones, clouds, and a pass with an undeclared offset."""
    passes = pickle.loads(pickle.dumps(raw(simulation, months="6", sensor=sensor)))
    june = cube.open(labelled_cube).isel(time=0)
    assert np.array_equal(passes["x"], june["x"]) and np.array_equal(passes["y"], june["y"])
    values = passes.values
    np.testing.assert_allclose(np.nanmedian(values, 0), june[stored], atol=0.51 * count)
    assert np.array_equal((~np.isnan(values)).sum(0).max(0), june[f"{stored}_count"])


def test_clouds_can_be_left_in(archive):
    archive.optical("07-02", 7000, scl=9, **{"s2:processing_baseline": "05.00"})
    assert raw(archive).isnull().all()
    np.testing.assert_allclose(raw(archive, mask_clouds=False), 0.6, rtol=1e-6)


def test_no_pixel_is_read_until_asked_and_a_lost_file_is_an_error(archive):
    archive.optical("07-02", 500, id="lost")
    shutil.rmtree(archive.folder / "lost")
    passes = raw(archive)
    with pytest.raises(cube.CubeError, match=r"Cannot read .*lost"):
        passes.compute()


def test_downloaded_files_come_in_the_bands_and_resolution_asked_for(archive):
    pixels = np.random.default_rng(0).integers(100, 3000, (archive.side, archive.side))
    archive.optical("07-02", pixels, id="scene")
    downloads = archive.folder / "downloads"
    downloads.mkdir()
    for path in (archive.folder / "scene").iterdir():
        shutil.copy(path, downloads / f"T51TYJ_20190702T023000_{path.name}")
    options = {"catalog": downloads, "bands": "B04,B11", "resolution": 20}
    built = cube.open(archive.build(**options))["optical"]
    scenes = cube.raw_scenes(region=archive.region, year=2019, **options)
    assert scenes["band"].values.tolist() == ["B04", "B11"]
    assert np.array_equal(scenes["x"], built["x"])
    np.testing.assert_allclose(scenes, built, atol=1e-6)
