import os
import runpy
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import requests
from hypothesis import settings
from processes import free_port, running
from stand_in import Rerouted, StandIn

GUARD = Path(__file__).parent / "support" / "guard"
runpy.run_path(str(GUARD / "sitecustomize.py"))
os.environ["PYTHONPATH"] = str(GUARD)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["XDG_CACHE_HOME"] = (_CACHE := TemporaryDirectory()).name

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if "CUBE_REAL_DATA" not in os.environ:
        pytest.skip("CUBE_REAL_DATA does not name the folder of real data")
    return Path(os.environ["CUBE_REAL_DATA"]).resolve()


@pytest.fixture
def run(capsys):
    """Runs `cube ...` in this process. Returns the exit code, output and error text."""
    from cropcube.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def archive(tmp_path):
    from archive import Archive

    return Archive(tmp_path / "archive")


@pytest.fixture
def stand_in(monkeypatch):
    """Answers in place of every https host, and makes retries quick."""
    from cropcube.cube.common import http
    from cropcube.cube.sources import signing

    server, session = StandIn(), http._session.__wrapped__(0)
    session.mount("https://", Rerouted(server))
    monkeypatch.setattr(http, "_session", lambda process: session)
    monkeypatch.setattr(http, "FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.setattr(signing, "_tokens", {})
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="session")
def s3_server():
    port = free_port()
    with running("moto_server", "-H", "127.0.0.1", "-p", port, port=port):
        requests.put(f"http://127.0.0.1:{port}/cubes").raise_for_status()
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def s3(s3_server, monkeypatch, tmp_path):
    """An empty prefix on an S3 server."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
    return f"s3://cubes/{tmp_path.name}"


@pytest.fixture(scope="session")
def simulation(tmp_path_factory):
    """256 px of simulated scenes in two UTM zones, June to September."""
    from cropcube.cube.simulation import simulate

    return simulate(tmp_path_factory.mktemp("scenes"), side=256, block=128)


@pytest.fixture(scope="session")
def labelled_cube(simulation, tmp_path_factory):
    """With the labels primary, secondary, coarse and truth, and a split. Copy it to change it."""
    from cropcube import cube

    path = tmp_path_factory.mktemp("cube") / "cube.zarr"
    cube.build(region=simulation.region, year=2019, catalog=simulation.catalog, out=path)
    for name in ("primary", "secondary", "coarse", "truth"):
        cube.labels(path, name, simulation.labels(name), codes=simulation.codes(name))
    cube.split(path)
    return path


@pytest.fixture(scope="session")
def trained_run(labelled_cube, tmp_path_factory):
    """A narrow MAOSTFNet, briefly trained on `primary`."""
    from cropcube import training

    folder = tmp_path_factory.mktemp("run")
    (folder / "tiny.toml").write_text("learning_rate = 1e-2\n[options]\nwidth = 8\ndropout = 0.0")
    sizes = {"patch": 32, "batch_size": 8, "epochs": 1, "steps_per_epoch": 60}
    options = {"labels": "primary", "recipe": folder / "tiny.toml", "out": folder / "run"}
    training.train(labelled_cube, model="maostfnet", **options, **sizes)
    return folder / "run"
