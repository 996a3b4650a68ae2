"""Build, label, predict and evaluate on three hosts, and compare with a local run.

    three_hosts.py FOLDER RUN

It runs under `hosts.ISOLATED`. The scenes, the cube and the map are on SeaweedFS, and the labels,
the mask and the run only on the client's disk.
"""

import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stderr
from pathlib import Path

import numpy as np
import xarray as xr
from archive import write_raster
from distributed import Client
from hosts import CLIENT, host, set_up_client
from object_servers import BUCKET, seaweedfs
from processes import program, wait_until
from runs import read
from services import serving

from cropcube import cube, evaluation
from cropcube.cube.common.storage import storage_at
from cropcube.cube.simulation import simulate
from cropcube.cube.store.store import Store

SCHEDULER = f"tcp://{CLIENT}:8786"
BUCKET_URL = f"s3://{BUCKET}"
CUBE = f"{BUCKET_URL}/cube.zarr"
MAP = f"{BUCKET_URL}/map.tif"


class Cluster:
    def __init__(self, folder, held):
        self._folder = folder
        self._held = held
        scheduler = [program("dask"), "scheduler", "--host", CLIENT, "--no-dashboard"]
        scheduler += ["--dashboard-address", "127.0.0.1:0"]
        held.enter_context(serving(scheduler, folder / "scheduler.log", lambda: True))
        self.hosts = [held.enter_context(host(n, folder, folder / "host.log")) for n in range(3)]
        self.workers = {}
        for each in self.hosts:
            self.start_worker(each)
        self.client = held.enter_context(Client(SCHEDULER, timeout=300, set_as_default=False))
        self.client.wait_for_workers(3, timeout=300)

    def start_worker(self, host):
        log = self._folder / f"worker{host.number}.log"
        self.workers[host.number] = self._held.enter_context(host.worker(SCHEDULER, log))

    def is_at_work(self, host):
        tasks = self.client.processing()
        return any(keys for address, keys in tasks.items() if f"//{host.address}:" in address)

    def cutting_off(self, host, once_stored, command):
        """Run `command`, and cut the host off with tiles in hand, after others were stored."""
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(command)

            def is_midway():
                if result.done():
                    raise AssertionError(f"It ended before the cut: {result.result()}")
                return len(storage_at(once_stored).sizes()) > 2 and self.is_at_work(host)

            wait_until(is_midway, pause=0.05)
            host.set_link("down")
            result = result.result()
        assert not any(f"//{host.address}:" in address for address in self.client.nthreads())
        return result


def main(folder, run):
    set_up_client()
    scenes = simulate(folder / "scenes", side=768, optical_passes=1, radar_passes=1, block=256)
    build = {"region": scenes.region, "year": 2019, "tile": 256}
    labels = {"codes": scenes.codes("primary")}
    local = folder / "cube.zarr"
    cube.build(**build, catalog=scenes.catalog, out=local)
    cube.labels(local, "primary", scenes.labels("primary"), **labels)
    grid = Store.open(local).grid
    cropland = np.uint8(np.indices(grid.shape.yx).sum(0) % 300 > 40)
    mask = write_raster(folder / "mask.tif", cropland, grid.transform, grid.crs)
    predict = {"runtime": "torch", "tile": 256, "mask": mask, "min_pixels": 4}
    local_map = evaluation.predict(run, local, out=folder / "map.tif", **predict)
    local_scores = evaluation.evaluate(folder / "map.tif", local, subset="all")

    with ExitStack() as held:
        os.environ |= held.enter_context(seaweedfs(folder / "s3", CLIENT))
        bucket = storage_at(BUCKET_URL)
        for file in [scenes.catalog, *scenes.folder.glob("*/*")]:
            bucket.put(file.relative_to(folder).as_posix(), file.read_bytes())
        cluster = Cluster(folder, held)
        first, second, third = cluster.hosts
        assert not any(each.sees(path) for each in cluster.hosts for path in (mask, scenes.folder))
        on_cluster = {"scheduler": SCHEDULER}

        catalog = f"{BUCKET_URL}/scenes/catalog.json"
        cluster.cutting_off(
            first,
            f"{CUBE}/optical",
            lambda: cube.build(**build, catalog=catalog, out=CUBE, **on_cluster),
        )
        cube.labels(CUBE, "primary", scenes.labels("primary"), **labels, **on_cluster)
        xr.testing.assert_equal(cube.open(CUBE), cube.open(local))

        cluster.workers[first.number].kill()
        first.set_link("up")
        cluster.start_worker(first)
        cluster.client.wait_for_workers(3, timeout=300)
        report = cluster.cutting_off(
            second,
            f"{MAP}.partial/work/scratch",
            lambda: evaluation.predict(run, CUBE, out=MAP, **predict, **on_cluster),
        )
        for layer in ("classes", "confidence", "quality"):
            (folder / "copy.tif").write_bytes(bucket.get(report.files[layer].rpartition("/")[2]))
            np.testing.assert_array_equal(read(folder / "copy.tif"), read(local_map.files[layer]))
        assert evaluation.evaluate(MAP, CUBE, subset="all", **on_cluster) == local_scores

        # A map on the client's disk, which no worker sees.
        evaluation.predict(run, CUBE, out=folder / "own.tif", **predict, **on_cluster)
        np.testing.assert_array_equal(read(folder / "own.tif"), read(folder / "map.tif"))

        # With its last workers lost midway, a command says what it waits for.
        with redirect_stderr(io.StringIO()) as said, ThreadPoolExecutor(1) as pool:
            again = pool.submit(
                evaluation.predict, run, CUBE, out=MAP, overwrite=True, **predict, **on_cluster
            )
            wait_until(lambda: cluster.is_at_work(third), pause=0.05)
            for each in (first, third):
                cluster.workers[each.number].kill()
            wait_until(lambda: f"run `dask worker {SCHEDULER}`" in said.getvalue(), pause=0.2)
            cluster.start_worker(third)
            again.result()
        assert evaluation.evaluate(MAP, CUBE, subset="all", **on_cluster) == local_scores


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
