"""Maps in an object store."""

import shutil

import numpy as np
import pandas as pd
import pytest
from archive import write_shapes
from runs import read

from cropcube import cube, evaluation
from cropcube.cube import CubeError
from cropcube.cube.common import storage as storage_module
from cropcube.cube.common import stored_files
from cropcube.cube.common.storage import ObjectStorage, storage_at
from cropcube.cube.geo import cog
from cropcube.cube.geo.window import Window
from cropcube.cube.store.store import Store
from cropcube.evaluation.class_map import ClassMap


@pytest.fixture(scope="module")
def local_map(trained_run, labelled_cube, tmp_path_factory):
    out = tmp_path_factory.mktemp("local") / "map.tif"
    return out, evaluation.predict(trained_run, labelled_cube, out=out, runtime="torch")


@pytest.fixture
def predict(trained_run, labelled_cube, s3):
    def predict(**options):
        options = {"out": f"{s3}/map.tif", "runtime": "torch"} | options
        return evaluation.predict(trained_run, labelled_cube, **options)

    return predict


@pytest.fixture
def copied_map(local_map, s3):
    for file in local_map[0].parent.iterdir():
        storage_at(s3).put(file.name, file.read_bytes())
    return f"{s3}/map.tif"


def test_a_map_at_a_url_equals_a_local_one(predict, local_map, s3, tmp_path, capsys):
    local, local_report = local_map
    report = predict()
    storage = storage_at(s3)
    assert sorted(storage.sizes()) == sorted(file.name for file in local.parent.iterdir())
    for name in ("map.tif", "map.confidence.tif", "map.quality.tif"):
        (tmp_path / name).write_bytes(storage.get(name))
        np.testing.assert_array_equal(read(tmp_path / name), read(local.with_name(name)))
    assert report.files["classes"] == f"{s3}/map.tif"
    assert report.quality == local_report.quality == predict().quality
    assert "up to date" in capsys.readouterr().err
    assert evaluation.info(f"{s3}/map.tif").out_of_date is False


def test_the_old_map_stays_until_the_new_one_is_whole(predict, copied_map, s3, monkeypatch, capsys):
    storage = storage_at(s3)
    old = {key: storage.get(key) for key in storage.sizes()}
    with pytest.raises(CubeError, match="--overwrite"):
        predict(min_pixels=9)

    def cut_short(*arguments):
        yield b"II"
        raise CubeError("The link broke.")

    with monkeypatch.context() as patch, pytest.raises(CubeError, match="link broke"):
        patch.setattr(cog, "file_bytes", cut_short)
        predict(min_pixels=9, overwrite=True)
    assert {key: storage.get(key) for key in old} == old
    capsys.readouterr()
    predict(min_pixels=9, overwrite=True)
    assert "Predicting 0 of" in capsys.readouterr().err
    assert storage.sizes().keys() == old.keys() and storage.get("map.tif") != old["map.tif"]


def test_every_command_reads_a_url(copied_map, local_map, labelled_cube, tmp_path):
    grid = Store.open(labelled_cube).grid
    fields = write_shapes(tmp_path / "fields.gpkg", [grid[10:60, 30:90].extent.geom])
    copy = shutil.copytree(labelled_cube, tmp_path / "cube.zarr")

    def results(map, name):
        evaluation.sample(map, size=80, out=tmp_path / f"{name}-points.csv")
        evaluation.fields(map, fields, out=tmp_path / f"{name}-fields.csv")
        evaluation.change(map, map, out=tmp_path / f"{name}-change.csv")
        tables = [pd.read_csv(path).to_csv() for path in sorted(tmp_path.glob(f"{name}-*.csv"))]
        cube.labels(copy, name, map)
        return (
            evaluation.evaluate(map, labelled_cube, report=tmp_path / f"{name}.html").confusion,
            evaluation.area(map).classes,
            evaluation.info(map).provenance,
            list(evaluation.info(map).files),
            Store.open(copy).manifest.labels[name].fingerprint,
            tables,
        )

    assert results(copied_map, "remote") == results(local_map[0], "local")


def test_errors_name_the_url_and_the_cause(copied_map, s3, monkeypatch):
    with pytest.raises(CubeError, match=f"There is no file {s3}/none.tif"):
        evaluation.area(f"{s3}/none.tif")
    whole = storage_at(s3).get("map.tif")
    storage_at(s3).put("cut.tif", whole[:-200])
    with pytest.raises(CubeError, match=f"Cannot read {s3}/cut.tif: it is damaged"):
        evaluation.area(f"{s3}/cut.tif")
    monkeypatch.setattr(stored_files, "_PAGE_BYTES", len(whole) - 200)
    stored_files._page.cache_clear()
    with ClassMap.open(copied_map) as opened, pytest.raises(CubeError, match="was replaced"):
        storage_at(s3).put("map.tif", whole + b"\0")
        opened.read(Window.square(0, 0, 256))
    stored_files._page.cache_clear()


@pytest.mark.parametrize("url", ["az://maps/map.tif?sig=SECRET", "s3://me:SECRET@maps/map.tif"])
def test_a_token_in_a_url_is_refused_and_not_shown(run, trained_run, labelled_cube, url):
    for command in (
        ["predict", trained_run, labelled_cube, "--out", url],
        ["area", url],
        ["info", url],
        ["labels", labelled_cube, "map", url],
    ):
        code, out, error = run(*command)
        assert code and "variables" in error and "SECRET" not in out + error


def test_an_object_too_large_for_s3_to_copy_is_moved(s3, monkeypatch):
    monkeypatch.setattr(storage_module, "_LARGEST_S3_COPY", 100)
    monkeypatch.setattr(storage_module, "_UPLOAD_PART_BYTES", 5 << 20)
    content = np.random.default_rng(0).bytes(6 << 20)
    storage = ObjectStorage(s3)
    storage.put("draft", content)
    storage.move("draft", "whole")
    assert storage.names() == ["whole"] and storage.get("whole") == content


def test_pictures_read_a_url(copied_map, local_map, labelled_cube, tmp_path):
    pictures = cube.open(labelled_cube).crop
    remote = pictures.export(copied_map, tmp_path / "remote.tif")
    np.testing.assert_array_equal(read(remote), read(local_map[0]))
    pictures.prediction(copied_map)
    pictures.explore(copied_map)
