import gc
import time
import weakref
from threading import Thread

import numpy as np
import pytest
from distributed import Client, LocalCluster

from cropcube.cube import CubeError
from cropcube.cube.common import runner as runner_module
from cropcube.cube.common.errors import ReadError
from cropcube.cube.common.runner import Runner


@pytest.fixture(scope="module")
def cluster():
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    loopback["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **loopback) as cluster:
        yield cluster


@pytest.fixture(params=["threads", "dask"])
def runner(request):
    if request.param == "threads":
        return Runner(workers=2)
    return Runner(scheduler=request.getfixturevalue("cluster").scheduler_address)


def test_nothing_writes_after_an_interruption(runner, tmp_path):
    def write(folder, job):
        time.sleep(0.2 * (job > 0))
        (folder / str(job)).touch()

    with runner:
        with pytest.raises(KeyboardInterrupt):
            for _ in runner.map(write, tmp_path, range(50), title=""):
                raise KeyboardInterrupt
        written = set(tmp_path.iterdir())
        time.sleep(0.4)
    assert set(tmp_path.iterdir()) == written and 1 <= len(written) <= 5


def test_a_failed_read_is_tried_again_and_others_go_on(runner, tmp_path):
    def read(folder, job):
        tried = (folder / str(job)).exists()
        (folder / str(job)).touch()
        if job == 3 or not tried:
            raise ReadError(f"Cannot read {job}.")
        return job

    done = []
    with runner, pytest.raises(ReadError, match="Cannot read 3"):
        done.extend(result for _, result in runner.map(read, tmp_path, range(9), title=""))
    assert sorted(done) == [0, 1, 2, 4, 5, 6, 7, 8]


def test_the_current_client_is_used(cluster):
    with Client(cluster), Runner() as runner:
        assert not runner.is_local


def test_a_cluster_without_workers_says_what_it_waits_for(cluster, monkeypatch, capsys):
    monkeypatch.setattr(runner_module, "_CHECK_EVERY_SECONDS", 0.05)
    with Client(cluster, set_as_default=False) as client:
        cluster.scale(0)
        while client.nthreads():
            time.sleep(0.02)
    Thread(target=lambda: [time.sleep(0.7), cluster.scale(1)]).start()
    with Runner(scheduler=cluster.scheduler_address) as runner:
        assert dict(runner.map(max, 0, [1], title="")) == {1: 1}
    assert "no worker. Waiting for one" in capsys.readouterr().err


def test_errors_spell_their_options_for_python():
    error = CubeError("Give --batch-size, or --overwrite. Or run `cube split --name NEW`.")
    assert error.__notes__ == [
        "In Python, --batch-size is batch_size=..., --overwrite is overwrite=True."
    ]


def test_finished_jobs_are_freed():
    loaded = []

    def load(job):
        loaded.append(weakref.ref(pixels := np.zeros(8)))
        return pixels

    with Runner(1) as runner:
        for _ in runner.map(lambda shared, job: 0, None, range(60), title="", load=load):
            pass
        gc.collect()
        assert sum(each() is not None for each in loaded) < 15


def test_jobs_are_submitted_in_bounded_batches():
    loaded = []
    with Runner(workers=2) as runner:
        jobs = runner.map(max, 0, range(60), title="", load=lambda job: loaded.append(job) or job)
        ahead = [len(loaded) - done for done, _ in enumerate(jobs)]
    assert len(ahead) == 60 and max(ahead) <= 5
