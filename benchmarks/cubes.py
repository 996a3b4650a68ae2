"""What checksums and other periods cost: `python cubes.py [--peer OTHER/bin/python] [--side N]`.

The peer is another installation of cropcube, such as the last release. Times are processor seconds,
the least of a few runs in turn, on simulated scenes.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import xarray as xr

from cropcube import cube

RUNS = 3
READS = 300
ALL_BANDS = ("B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B11", "B12")


def processor_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def checksum_slowdown(work: Callable[[], object]) -> float:
    """Time with checksums over time without. Two whole runs would differ more by chance."""
    import google_crc32c

    checksum = google_crc32c.value
    spent = []

    def timed_checksum(content: bytes) -> int:
        started = time.perf_counter()
        value = checksum(content)
        spent.append(time.perf_counter() - started)
        return value

    with patch.object(google_crc32c, "value", timed_checksum):
        whole = processor_seconds(work)
    return whole / (whole - sum(spent))


def measure(job: dict[str, Any]) -> dict[str, float]:
    """In a process of its own, through names that every release has."""
    cost = checksum_slowdown if job.pop("checksums", False) else processor_seconds
    labels, codes = job.pop("labels")
    cube.build(**job | {"out": f"{job['out']}-warm", "months": 6, "overwrite": True})
    build = cost(lambda: cube.build(**job))
    cube.labels(job["out"], "primary", labels, codes=codes)
    cube.split(job["out"])
    patches = cube.patches(job["out"])
    numbers = np.random.default_rng(0).integers(len(patches), size=READS).tolist()

    def stream() -> None:
        for number in numbers:
            patches[number]

    return {"build": build, "patches": min(cost(stream) for _ in range(RUNS))}


def main() -> None:
    from common import DATA, scratch, simulated
    from targets import Targets

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--side", type=int, default=2048)
    options = parser.parse_args()
    sizes = {"side": options.side, "months": (6, 7), "optical_passes": 6, "radar_passes": 3}
    files = simulated(f"all-bands-{options.side}", bands=ALL_BANDS, two_zones=False, **sizes)
    job = {"region": str(files.region), "year": 2019, "months": "6,7", "workers": 1}
    job |= {"catalog": str(files.catalog)}
    job |= {"labels": (str(files.labels("primary")), files.codes("primary"))}
    variants = {
        "default": (sys.executable, {}),
        "checksums": (sys.executable, {"checksums": True}),
        "ten-day": (sys.executable, {"period": "10d", "bands": "all"}),
    }
    if options.peer:
        variants["peer"] = (options.peer, {})

    runs: dict[str, list[dict[str, float]]] = {name: [] for name in variants}
    for _ in range(RUNS):
        for name, (python, own) in variants.items():
            own_job = json.dumps(job | own | {"out": str(scratch(f"cubes/{name}.zarr"))})
            done = subprocess.run([python, __file__, "job", own_job], capture_output=True)
            if done.returncode:
                sys.exit(done.stderr.decode())
            runs[name].append(json.loads(done.stdout))
    build = {name: min(run["build"] for run in own) for name, own in runs.items()}
    stream = {name: min(run["patches"] for run in own) for name, own in runs.items()}
    slowdown = {"build": build.pop("checksums"), "patches": stream.pop("checksums")}
    for name in build:
        print(f"{name}: build {build[name]:.2f} s, {READS / stream[name]:.0f} patches a second")

    def source_bytes(cube_name: str) -> int:
        dataset = cube.open(DATA / "scratch" / "cubes" / f"{cube_name}.zarr")
        names = {"SCL", *dataset.band.values, *dataset.polarization.values}
        used = [path for path in files.folder.glob("*/*.tif") if path.stem.upper() in names]
        return sum(path.stat().st_size for path in used)

    targets = Targets()
    for name, ratio in slowdown.items():
        targets.at_most(f"{name}, with checksums over without", ratio, 1.05)
    per_byte = {name: build[name] / source_bytes(name) for name in ("default", "ten-day")}
    targets.at_most("ten-day, per source byte", per_byte["ten-day"] / per_byte["default"], 1.3)
    if options.peer:
        targets.at_most("build, over the peer's", build["default"] / build["peer"], 1)
        targets.at_most("patches, over the peer's", stream["default"] / stream["peer"], 1)
        ours, theirs = (
            xr.open_zarr(DATA / "scratch" / "cubes" / f"{name}.zarr")
            for name in ("default", "peer")
        )
        differing = sum(not ours[name].equals(theirs[name]) for name in ("optical", "sar"))
        targets.at_most("arrays that differ from the peer's", differing, 0)
    targets.exit()


if __name__ == "__main__":
    if sys.argv[1:2] == ["job"]:
        print(json.dumps(measure(json.loads(sys.argv[2]))))
    else:
        main()
