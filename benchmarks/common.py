"""What the benchmarks share: simulated inputs and whole-process timing."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from cropcube import cube
from cropcube.cube.simulation import Simulation, simulate

DATA = Path(os.environ.get("CUBE_BENCH_DATA", Path(__file__).parent / "data"))
CUBE_COMMAND = str(Path(sys.executable).with_name("cube"))


def simulated(name: str, **options: Any) -> Simulation:
    """Simulated once and kept, since that takes longer than the benchmarks."""
    files = Simulation(DATA / name)
    if not files.catalog.exists():
        print(f"Simulating {files.folder} ...", flush=True)
        simulate(files.folder, **options)
    return files


def labelled_cube(side: int) -> Path:
    """Four simulated months, with labels and a split."""
    options = {"optical_passes": 2, "radar_passes": 1, "two_zones": False}
    files, path = simulated(f"season-{side}", side=side, **options), DATA / f"season-{side}.zarr"
    cube.build(region=files.region, year=files.year, catalog=files.catalog, out=path)
    cube.labels(path, "primary", files.labels("primary"), codes=files.codes("primary"))
    cube.split(path)
    return path


def scratch(name: str) -> Path:
    path = DATA / "scratch" / name
    shutil.rmtree(path, ignore_errors=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@dataclass
class Cost:
    seconds: float
    peak_bytes: int
    output: bytes

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_bytes / 1e9:.2f} GB"


def timed(*command: object) -> Cost:
    """Run a whole process, start-up included."""
    started, peak = time.perf_counter(), 0
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE)
    watched = psutil.Process(process.pid)
    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(process.communicate)
        while not ended.done():
            with suppress(psutil.Error):
                peak = max(peak, watched.memory_info().rss)
            time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{command[:2]} failed")
    return Cost(time.perf_counter() - started, peak, ended.result()[0])
