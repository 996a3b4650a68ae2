"""Runs every writing command on a disk with less and less room. It needs its own mount namespace.

`python disk_sweep.py FOLDER LEVELS [NAME...]` prints each fault, and fails if there is one.
"""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import rasterio
from made_up import parcel_rows, saved

from cropcube.cli.main import main
from cropcube.cube.simulation import simulate

PAGE = 4096
SCENES = "--year 2019 --catalog ../scenes/catalog.json"
BUILD = f"build --region ../scenes/region.geojson {SCENES} --out c.zarr"
LABELS = "labels c.zarr a ../scenes/truth.tif --codes 1=rice,2=maize,3=soybean,4=other"
TRAIN = "train ../in/c.zarr --model unet --recipe ../tiny.toml --out run"
PREDICT = "predict ../in/run ../in/c.zarr --out map.tif"
PARCELS = "parcels train ../table.parquet --model s2-gru --epochs 1 --checkpoints 07-31 --out p"
DECIDE = "parcels decide ../in/p ../table.parquet --as-of 2019-07-31 --out"
EXTRACT = f"parcels extract ../scenes/fields.geojson {SCENES} --out t.parquet"
MAP = "../in/map.tif"
# What is there before, and the command to try.
CASES = {
    "build": ([], BUILD),
    "update": ([f"{BUILD} --months 6"], BUILD),
    "rebuild": ([BUILD, LABELS], f"{BUILD} --months 7 --overwrite"),
    "import": ([], "import ../exports --out c.zarr"),
    "labels": ([BUILD, LABELS], f"{LABELS.replace('truth', 'primary')} --overwrite"),
    "split": ([BUILD, LABELS], "split c.zarr"),
    "train": ([TRAIN], f"{TRAIN} --seed 1 --overwrite"),
    "predict": ([PREDICT], f"{PREDICT} --probabilities --overwrite"),
    "evaluate": ([], f"evaluate {MAP} ../in/c.zarr --out s.xlsx --report r.html"),
    "sample": ([], f"sample {MAP} --size 60 --out points.gpkg"),
    "area": ([], f"area {MAP} --zones ../scenes/fields.geojson --column crop --out a.gpkg"),
    "fields": ([], f"fields {MAP} ../scenes/fields.geojson --out f.geojson"),
    "change": ([], f"change {MAP} ../in/sieved.tif --out change.csv"),
    "extract": ([f"{EXTRACT} --months 6"], f"{EXTRACT} --months 6-7"),
    "parcels train": ([], PARCELS),
    "calibrate": ([PARCELS], "parcels calibrate p ../next.parquet"),
    "decide": ([], f"{DECIDE} d.gpkg"),
    "study": ([], "study data ../in/c.zarr --budget tiny --out study"),
    "map": (
        [],
        f"map --region ../scenes/region.geojson {SCENES} --labels ../scenes/truth.tif --all-land "
        "--model unet --recipe ../tiny.toml --out job",
    ),
}


def run(command):
    said = io.StringIO()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(said):
        return main(command.split()), said.getvalue()


def must(*commands):
    for command in commands:
        status, said = run(command)
        assert status == 0, f"{command}: {said}"


def readable(path):
    """What a user would get from a file, less the times in it."""
    if path.suffix == ".tif":
        with rasterio.open(path) as raster:
            return raster.read().tobytes()
    if path.suffix in (".gpkg", ".geojson"):
        return geopandas.read_file(path, layer=0).to_csv()
    if path.suffix == ".xlsx":
        return [sheet.to_csv() for sheet in pd.read_excel(path, sheet_name=None).values()]
    if path.suffix == ".json":
        return type(json.loads(path.read_bytes()))
    if path.suffix == ".html":
        return path.read_text().rstrip()[-7:]
    return len(path.read_text().splitlines()) if path.name == "epochs.csv" else path.read_bytes()


def results(disk):
    """Every file but unfinished work, caches and the ballast."""
    files = (path for path in disk.rglob("*") if path.is_file())
    private = (".partial", ".parts", "/cache/", "ballast")
    return {path: readable(path) for path in files if not any(w in str(path) for w in private)}


def used(disk):
    return shutil.disk_usage(disk).used


def reset(disk, source=None):
    for path in disk.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    if source:
        shutil.copytree(source, disk, dirs_exist_ok=True)


def sweep(disk, earlier, command, levels):
    reset(disk)
    must(*earlier)
    start = shutil.copytree(disk, disk.with_name(f"start-{len(list(disk.parent.iterdir()))}"))
    before = results(disk)
    must(command)
    whole, room = results(disk), used(disk)
    outcomes = set()
    for pages in np.unique(np.geomspace(1, 4 * room / PAGE + 40, levels).astype(int)) - 1:
        reset(disk, start)
        (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - pages * PAGE))
        status, said = run(command)
        outcomes.add(status)
        if status:
            last_line = said.splitlines()[-1]
            if status != 1 or not any(word in last_line for word in ("space", "disk")):
                yield f"{pages} pages: unclear: {last_line}"
            if not before.items() <= results(disk).items():
                yield f"{pages} pages: the old result changed"
            (disk / "ballast").unlink()
            status, said = run(command)
            if status and "exists" in said:  # Of several files, one was finished.
                status, said = run(f"{command} --overwrite")
        if status or results(disk) != whole:
            yield f"{pages} pages: the result is not whole. {said[-200:]}"
    if outcomes != {0, 1}:
        yield f"every level ended in {outcomes}"


def prepare(folder, names):
    os.chdir(folder)
    simulate(Path("scenes"), side=64, block=64, optical_passes=1, radar_passes=1, two_zones=False)
    Path("tiny.toml").write_text("epochs=1\nsteps_per_epoch=2\npatch=16\n[options]\nwidth=4")
    with rasterio.open("scenes/truth.tif") as truth:
        profile = truth.profile | {"count": 2, "dtype": "float32", "nodata": None}
    Path("exports").mkdir()
    with rasterio.open("exports/radar_2019_06.tif", "w", **profile) as export:
        export.write(np.random.default_rng(0).normal(-12, 2, (2, *export.shape)).astype("f4"))
    Path("in").mkdir()
    os.chdir("in")
    must(BUILD, LABELS, TRAIN, PREDICT, f"{PREDICT.replace('map', 'sieved')} --min-pixels 9")
    if {"parcels train", "calibrate", "decide"} & set(names):
        saved(parcel_rows(300), folder / "table.parquet")
        saved(parcel_rows(300, year=2020, seed=1), folder / "next.parquet")
        must(PARCELS)


if __name__ == "__main__":
    folder, levels, names = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] or list(CASES)
    prepare(folder, names)
    (disk := folder / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", disk], check=True)
    os.chdir(disk)
    faults = 0
    for name in names:
        for fault in sweep(disk, *CASES[name], levels):
            print(f"{name}, {fault}", file=sys.stderr, flush=True)
            faults += 1
    sys.exit(bool(faults))
