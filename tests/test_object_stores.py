"""Cubes and maps on real servers: SeaweedFS for S3, and Azurite for Azure."""

from urllib.parse import parse_qs

import numpy as np
import pytest
import xarray as xr
from object_servers import BUCKET, SECRET, azure_token, azurite, seaweedfs
from runs import read

from cropcube import cube, evaluation
from cropcube.cube.common import storage as storage_module
from cropcube.cube.common.lock import Busy
from cropcube.cube.common.storage import storage_at
from cropcube.cube.store.store import Store

pytestmark = pytest.mark.acceptance


@pytest.fixture(scope="module")
def s3_variables(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("s3") / "server") as variables:
        yield variables


@pytest.fixture(scope="module")
def azure_variables(tmp_path_factory):
    with azurite(tmp_path_factory.mktemp("azure") / "server") as variables:
        yield variables


@pytest.fixture(params=["s3", "azure-key", "azure-token"])
def url(request, monkeypatch, tmp_path):
    """An empty prefix."""
    if request.param == "s3":
        variables = request.getfixturevalue("s3_variables")
    elif request.param == "azure-key":
        variables = request.getfixturevalue("azure_variables") | {
            "AZURE_STORAGE_ACCOUNT_KEY": SECRET
        }
    else:
        variables = request.getfixturevalue("azure_variables") | {
            "AZURE_STORAGE_SAS_KEY": azure_token()
        }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return f"{'s3' if request.param == 's3' else 'az'}://{BUCKET}/{tmp_path.name}"


def test_a_cube_and_a_map_equal_local_ones(url, simulation, labelled_cube, trained_run, tmp_path):
    remote = f"{url}/cube.zarr"
    cube.build(region=simulation.region, year=2019, catalog=simulation.catalog, out=remote)
    cube.labels(remote, "primary", simulation.labels("primary"), codes=simulation.codes("primary"))
    names = list(cube.open(remote).data_vars)
    xr.testing.assert_equal(cube.open(remote)[names], cube.open(labelled_cube)[names])
    evaluation.verify(remote)

    options = {"runtime": "torch", "min_pixels": 5}
    evaluation.predict(
        trained_run, remote, out=f"{url}/map.tif", runtime="torch", probabilities=True
    )
    report = evaluation.predict(
        trained_run, remote, out=f"{url}/map.tif", overwrite=True, **options
    )
    local = evaluation.predict(trained_run, labelled_cube, out=tmp_path / "map.tif", **options)
    storage = storage_at(url)
    assert set(storage.names()) == {"cube.zarr", *(path.name for path in tmp_path.iterdir())}
    for layer in ("classes", "confidence", "quality"):
        (tmp_path / "copy.tif").write_bytes(storage.get(report.files[layer].rpartition("/")[2]))
        np.testing.assert_array_equal(read(tmp_path / "copy.tif"), read(local.files[layer]))
    scores = evaluation.evaluate(f"{url}/map.tif", remote, subset="all")
    assert scores == evaluation.evaluate(tmp_path / "map.tif", labelled_cube, subset="all")
    assert evaluation.area(f"{url}/map.tif") == evaluation.area(tmp_path / "map.tif")

    stored = b"".join(map(storage.get, storage.sizes()))
    assert SECRET.encode() not in stored and b"sig=" not in stored


def test_a_second_writer_is_refused(url, labelled_cube, monkeypatch):
    monkeypatch.setattr("cropcube.cube.common.lock.HEARTBEAT_SECONDS", 0.3)
    for file in labelled_cube.rglob("*"):
        if file.is_file():
            storage_at(url).put(file.relative_to(labelled_cube).as_posix(), file.read_bytes())
    with Store.edit(url), pytest.raises(Busy), Store.edit(url):
        pass


def test_a_large_file_is_uploaded_in_parts(url, monkeypatch):
    monkeypatch.setattr(storage_module, "_UPLOAD_PART_BYTES", 5 << 20)
    pieces = [np.random.default_rng(seed).bytes(700_001) for seed in range(17)]
    storage = storage_at(url)
    storage.put_stream("draft", pieces)
    storage.move("draft", "whole")
    assert storage.names() == ["whole"] and storage.get("whole") == b"".join(pieces)


def test_a_refused_token_is_not_shown(
    azure_variables, monkeypatch, run, trained_run, labelled_cube
):
    token = azure_token(permissions="rl")
    for name, value in (azure_variables | {"AZURE_STORAGE_SAS_KEY": token}).items():
        monkeypatch.setenv(name, value)
    code, out, error = run("predict", trained_run, labelled_cube, "--out", f"az://{BUCKET}/map.tif")
    assert code and "denied" in error
    assert "sig=" not in out + error and parse_qs(token)["sig"][0] not in out + error
