import json
import os
import shutil
import subprocess
import sys
from threading import Thread

import numpy as np
import pystac
import pytest
import rasterio
import shapely
import torch
from archive import items_of, pixel_box, write_raster, write_shapes
from processes import dask_cluster, wait_until
from runs import read, untrained, whole_input
from scipy import ndimage

from cropcube import cube, evaluation, models, training
from cropcube.cube import CubeError
from cropcube.cube.common.storage import storage_at
from cropcube.cube.simulation import simulate
from cropcube.cube.store.store import Store
from cropcube.evaluation.prediction import runtime as runtime_module
from cropcube.evaluation.prediction import stages, tiles
from cropcube.evaluation.prediction.scratch import Scratch


@pytest.fixture(scope="module")
def odd_cube(tmp_path_factory):
    """531 by 299 pixels of other ground, with a corner outside the region."""
    folder = tmp_path_factory.mktemp("odd")
    files = simulate(folder, side=532, optical_passes=1, radar_passes=1, two_zones=False, seed=1)
    west, south, *_ = shapely.from_geojson(files.region.read_text()).bounds
    region = shapely.box(west, south, west + 5310, south + 2990) - shapely.Point(
        west, south
    ).buffer(400)
    region = write_shapes(folder / "odd.gpkg", [region])
    cube.build(region=region, year=2019, catalog=files.catalog, out=folder / "cube.zarr")
    cube.labels(folder / "cube.zarr", "truth", files.labels("truth"), codes=files.codes("truth"))
    return folder / "cube.zarr"


@pytest.fixture
def predict(trained_run, labelled_cube, tmp_path):
    def predict(name="map.tif", run=trained_run, cube=labelled_cube, **options):
        evaluation.predict(run, cube, out=tmp_path / name, **{"runtime": "torch"} | options)
        return tmp_path / name

    return predict


@pytest.mark.parametrize(("model", "runtime"), [("maostfnet", "openvino"), ("stlrnet", "torch")])
def test_tiles_equal_one_pass(predict, trained_run, odd_cube, tmp_path, model, runtime):
    run = untrained(trained_run, odd_cube, tmp_path / "run", model)
    found = read(predict(run=run, cube=odd_cube, tile=256, runtime=runtime))
    with torch.no_grad():
        whole = models.load(run).network(whole_input(models.load(run), odd_cube))[0].argmax(0)
    observed = cube.open(odd_cube).features.notnull().any(["time", "channel"]).values
    np.testing.assert_array_equal(found != 255, observed)
    assert (found == whole.numpy())[observed].mean() >= 0.9999
    assert np.bincount(found[observed]).max() < 0.97 * observed.sum() and not observed.all()


def test_blended_windows_do_not_depend_on_tiles(predict, trained_run, odd_cube, tmp_path):
    run = untrained(trained_run, odd_cube, tmp_path / "run", "deeplabv3plus", window=96)
    small, large = (read(predict(f"{t}.tif", run, odd_cube, tile=t)) for t in (256, 768))
    assert (small == large).mean() >= 0.9999 and (small != 255).mean() > 0.98


def test_the_products(predict, odd_cube):
    out = predict(cube=odd_cube, probabilities=True)
    with rasterio.open(out) as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG" and file.overviews(1)
        assert (file.transform, file.nodata) == (Store.open(odd_cube).grid.transform, 255)
        assert file.tags(1)["CLASS_0"] == "rice" and file.colormap(1)[0] == (43, 131, 186, 255)
    item = pystac.Item.from_file(out.with_suffix(".stac.json"))
    classes, confidence, probabilities, quality = (
        read(item.assets[name].get_absolute_href())
        for name in ("classes", "confidence", "probabilities", "quality")
    )
    mapped = classes != 255
    good = quality == 0
    np.testing.assert_array_equal(confidence, np.where(good, probabilities.max(0), 255))
    np.testing.assert_array_equal(probabilities[classes[good], good], confidence[good])
    np.testing.assert_allclose(probabilities.sum(0)[mapped], 100, atol=2)
    assert len(list(out.parent.iterdir())) == 5


def test_masks_and_the_minimum_mapping_unit(predict, labelled_cube, tmp_path):
    plain, grid = read(predict()), Store.open(labelled_cube).grid
    cropland = np.zeros(plain.shape, np.uint8)
    cropland[10:100, 30:200] = 1
    raster = write_raster(tmp_path / "mask.tif", cropland, grid.transform)
    polygons = write_shapes(tmp_path / "mask.gpkg", [grid[10:100, 30:200].extent.geom])
    for name, mask in (("raster.tif", raster), ("polygons.tif", polygons)):
        assert (read(predict(name, mask=mask)) == np.where(cropland, plain, 255)).all()
    with pytest.raises(CubeError, match="no cropland"):
        predict("far.tif", mask=write_shapes(tmp_path / "far.gpkg", [pixel_box(0, 0, 9, 9)]))

    def smallest_patch(classes):
        return min(np.bincount(ndimage.label(classes == k)[0].ravel()).min() for k in range(4))

    assert smallest_patch(plain) < 20 <= smallest_patch(read(predict("m.tif", min_pixels=20)))
    blank = (read(tmp_path / "m.tif") != plain) | (read(tmp_path / "map.confidence.tif") == 255)
    assert ((read(tmp_path / "m.confidence.tif") == 255) == blank).all()


def test_without_an_other_class_a_mask_is_needed(predict, trained_run, tmp_path):
    card = (run := shutil.copytree(trained_run, tmp_path / "run")) / "card.json"
    card.write_text(card.read_text().replace('"other"', '"wheat"'))
    with pytest.raises(CubeError, match="--mask"):
        predict(run=run)
    assert predict(run=run, all_land=True).exists()


@pytest.mark.parametrize(
    "change",
    [
        {"sar_convention": "sigma0"},
        {"pixel_metres": [30, 30]},
        {"units": {"s2": "1", "s1": "linear"}},
    ],
)
def test_a_cube_of_another_kind_is_refused(predict, trained_run, tmp_path, change):
    card = (run := shutil.copytree(trained_run, tmp_path / "run")) / "card.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | change))
    with pytest.raises(CubeError, match="so the map would be wrong"):
        predict(run=run)


def test_an_interrupted_map_resumes(predict, odd_cube, monkeypatch, capsys):
    write, written = Scratch.write, []

    def interrupted(scratch, *arguments):
        if len(written) == 2:
            raise KeyboardInterrupt
        written.append(write(scratch, *arguments))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Scratch, "write", interrupted)
        predict(cube=odd_cube, tile=256, workers=1)
    resumed = read(predict(cube=odd_cube))
    assert "Predicting 4 of 6 tiles" in capsys.readouterr().err
    assert (resumed == read(predict("whole.tif", cube=odd_cube))).mean() >= 0.9999


@pytest.fixture(scope="module")
def compact_run(labelled_cube, tmp_path_factory):
    out = tmp_path_factory.mktemp("compact") / "run"
    training.train(labelled_cube, labels="truth", epochs=1, steps_per_epoch=60, out=out)
    return out


def test_pieces_equal_one_pass_and_the_export_is_kept(predict, compact_run, odd_cube, monkeypatch):
    monkeypatch.setattr(tiles, "_PIECE", 128)
    run = models.load(compact_run)
    with torch.no_grad():
        inputs = whole_input(run, odd_cube)
        whole = run.trust(inputs, run.network(inputs))
    for number, options in enumerate([{}, {"runtime": "openvino", "tile": 256}] * 2):
        out = predict(f"{number}.tif", run, cube.open(odd_cube), **options)
        confidence = read(out.with_suffix(".confidence.tif"))
        sure = confidence != 255
        assert sure.mean() > 0.8
        assert (read(out) == whole.probabilities[0].argmax(0).numpy())[sure].mean() >= 0.9999
        expected = 100 * whole.probabilities[0].amax(0).numpy()
        np.testing.assert_allclose(confidence[sure], expected[sure], atol=0.55)
        if options:
            monkeypatch.setattr(stages, "export", None)


def test_doubtful_land_is_marked_and_measured(compact_run, trained_run, labelled_cube, tmp_path):
    """Rows 0-19 were never seen, 20-39 only by radar, and in 40-59 near infrared is impossible."""
    source = cube.open(labelled_cube)
    values = np.concatenate([source.optical.values, source.sar.values], 1)
    values[:, :, :20] = values[:, :7, 20:40] = np.nan
    values[:, 4, 40:60] = np.array([0.9, 0.01, 0.9, 0.01])[:, None, None]
    for month, image in zip(range(6, 10), values, strict=True):
        write_raster(tmp_path / "in" / f"2019_{month:02}.tif", image, source.rio.transform())
    convention = cube.info(labelled_cube).sar_convention
    cube.import_files(tmp_path / "in", out=tmp_path / "c.zarr", sar_convention=convention)

    report = evaluation.predict(compact_run, tmp_path / "c.zarr", out=tmp_path / "map.tif")
    classes, confidence, quality = (
        read(report.files[name]) for name in ("classes", "confidence", "quality")
    )
    assert (classes[:20] == 255).all() and (classes[20:] != 255).all()
    assert (quality[:40] == 1).all() and (quality[40:60] == 2).mean() > 0.95
    assert (quality[60:] == 0).mean() > 0.95
    np.testing.assert_array_equal(confidence == 255, quality != 0)
    hectares = report.quality.few_observations_hectares, report.quality.unlike_training_hectares
    assert hectares == pytest.approx(np.bincount(quality.ravel())[1:] / 100, rel=0.005)

    never_learned = models.load(trained_run)
    never_learned = never_learned.of(
        never_learned.card.model_copy(update={"learned_gaps": False}), never_learned.weights()
    )
    for map_gaps in (False, True):
        out = tmp_path / f"{map_gaps}.tif"
        evaluation.predict(never_learned, tmp_path / "c.zarr", out=out, map_gaps=map_gaps)
        assert ((read(out)[20:40] != 255) == map_gaps).all()


def test_a_map_says_up_to_which_day_it_has_data(predict, simulation):
    last = max(item["properties"]["datetime"][:10] for item in items_of(simulation.catalog))
    item = pystac.Item.from_file(predict().with_suffix(".stac.json"))
    assert item.properties["end_datetime"][:10] == last != "2019-09-30"


def test_masks_are_told_apart_by_their_contents(predict, labelled_cube, tmp_path):
    grid = Store.open(labelled_cube).grid
    for folder, rows in (("a", 50), ("b", 100), ("c", 50)):
        (tmp_path / folder).mkdir()
        write_shapes(tmp_path / folder / "mask.gpkg", [grid[:rows, :50].extent.geom])
        os.utime(tmp_path / folder / "mask.gpkg", (1.7e9, 1.7e9))
    written = predict(mask=tmp_path / "a/mask.gpkg").stat().st_mtime_ns
    assert predict(mask=tmp_path / "c/mask.gpkg").stat().st_mtime_ns == written
    with pytest.raises(CubeError, match="other options"):
        predict(mask=tmp_path / "b/mask.gpkg")


def test_a_lost_layer_is_made_again_and_a_cut_one_is_named(predict, tmp_path):
    whole = predict().read_bytes()
    (tmp_path / "map.quality.tif").unlink()
    assert predict().read_bytes() == whole and (tmp_path / "map.quality.tif").exists()
    (tmp_path / "map.tif").write_bytes(whole[:-9])
    with pytest.raises(CubeError, match="changed or damaged"):
        predict()


def test_a_map_is_never_replaced_unasked(predict, tmp_path):
    written = predict().stat().st_mtime_ns
    assert predict().stat().st_mtime_ns == written
    with pytest.raises(CubeError, match="--overwrite"):
        predict(min_pixels=5)
    predict(probabilities=True, overwrite=True)
    (tmp_path / "mine.tif").write_text("mine")
    with pytest.raises(CubeError, match="--overwrite"):
        predict("mine.tif")


@pytest.mark.slow
def test_int8_is_measured_and_sends_no_telemetry(predict, labelled_cube, tmp_path):
    """A network must be sure of most pixels for int8 to agree, so this one trains for longer."""
    (tmp_path / "tiny.toml").write_text("learning_rate = 1e-2\n[options]\nwidth = 8\ndropout = 0.0")
    sizes = {"patch": 32, "batch_size": 8, "epochs": 1, "steps_per_epoch": 300}
    trained_run, recipe = tmp_path / "run", tmp_path / "tiny.toml"
    training.train(
        labelled_cube, model="unet", labels="truth", recipe=recipe, out=trained_run, **sizes
    )
    out, home = tmp_path / "int8.tif", tmp_path / "home"
    home.mkdir()
    script = """
import sys
contacts = []
sys.addaudithook(lambda e, _: e in ("socket.connect", "urllib.Request") and contacts.append(1))
from cropcube import evaluation
print(evaluation.predict(*sys.argv[1:3], out=sys.argv[3], precision="int8").int8_agreement)
assert not contacts and not [m for m in sys.modules if m.startswith("openvino_telemetry.")]
# OpenVINO can leave a freed signal stack behind, on which the next Ctrl-C would crash.
import gc, signal
gc.collect()
signal.signal(signal.SIGINT, lambda *_: None)
signal.raise_signal(signal.SIGINT)
"""
    command = [sys.executable, "-c", script, trained_run, labelled_cube, out]
    guarded = {"HOME": str(home), "PYTHONPATH": os.environ["PYTHONPATH"], "OMP_NUM_THREADS": "1"}
    claimed = float(subprocess.check_output(command, env=guarded))
    assert (read(out) == read(predict(run=trained_run))).mean() == pytest.approx(claimed, abs=0.005)
    assert claimed >= 0.99
    assert not (home / "intel").exists()


def test_int8_that_disagrees_is_refused(predict, monkeypatch, tmp_path):
    def spoiled(exported, calibration):
        return exported._replace(weights=exported.weights.replace(b"\x3e", b"\xbe"))

    monkeypatch.setattr(runtime_module, "quantise", spoiled)
    with pytest.raises(CubeError, match="Use --precision float32"):
        predict(precision="int8", runtime="auto")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_cluster_on_s3_that_loses_a_worker(predict, odd_cube, s3, tmp_path):
    for file in filter(lambda path: path.is_file(), odd_cube.rglob("*")):
        storage_at(s3).put(str(file.relative_to(odd_cube)), file.read_bytes())
    exactly = {"runtime": "openvino", "precision": "float32"}
    with dask_cluster(tmp_path) as (address, workers):

        def kill_midway():
            wait_until(lambda: any(tmp_path.glob("*.partial/work/scratch/*_*")))
            workers[0].kill()

        Thread(target=kill_midway, daemon=True).start()
        out = predict("cluster.tif", cube=s3, tile=256, **exactly, scheduler=address)
        assert workers[0].poll() is not None
        scores = evaluation.evaluate(out, s3, subset="all", scheduler=address)
        areas = evaluation.area(out, scheduler=address)
    assert (read(out) == read(predict(cube=odd_cube))).mean() >= 0.9999
    assert scores == evaluation.evaluate(out, odd_cube, subset="all", workers=1)
    assert areas == evaluation.area(out, workers=1)
