"""`cube import`: a cube from composites made elsewhere."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from affine import Affine
from odc.geo.geobox import GeoBox

from ..common.errors import CubeError
from ..common.runner import Runner
from ..common.storage import storage_at
from ..geo.grid import box, checked
from ..geo.window import Window
from ..sensors import SENSORS
from ..store.info import CubeInfo, info
from ..store.manifest import Manifest
from ..store.records import parts, read_records
from ..store.store import Store
from . import writer
from .earth_engine import Shard, ShardSource

_ALIGNMENT = 0.01


def import_files(
    *files: str | Path,
    out: str | Path,
    year: int | None = None,
    sar_convention: Literal["sigma0", "gamma0"] = "sigma0",
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> CubeInfo:
    """Make a cube from Earth Engine's monthly GeoTIFF files, on their own grid.

    Parameters
    ----------
    files
        The files, or folders of them. Each names its month, as in jilin_2019_06.tif.
    out
        A path or an s3:// URL.
    year
        The year, where the names give only the month.
    sar_convention
        Earth Engine's S1_GRD is sigma0.
    overwrite
        Replace the cube at --out, with its labels and splits.
    workers
        Local worker threads. By default, one per core.
    scheduler
        The address of a Dask scheduler to use instead.
    """
    runner, storage = Runner(workers, scheduler), storage_at(out)
    existing = writer.existing_manifest(storage, overwrite)
    shards = _aligned([Shard.open(path, year) for path in _paths(files)])
    extent = Window.around(shard.window for shard in shards)
    crs, transform = shards[0].lattice
    grid = checked(
        GeoBox(extent.shape, transform @ Affine.translation(extent.left, extent.top), crs)
    )
    sensors = tuple(name for name in SENSORS if any(shard.has(name) for shard in shards))
    wanted = Manifest(
        crs=crs,
        transform=grid.transform[:6],
        shape=extent.shape,
        tile=writer.tile_side(extent.shape, None),
        months=tuple(sorted({shard.month for shard in shards})),
        sensors=sensors,
        sar_convention=sar_convention if "s1" in sensors else None,
        settings={"catalog": "imported files"},
        resume=f"run `cube import ... --out {shlex.quote(str(out))}` again with the same files",
    )
    draft = Store(storage, writer.merged(existing, wanted, storage.location))
    draft.outline = box(Window.whole(extent.shape))
    records = read_records(draft) if existing else {}
    sources = {}
    for part in parts(draft):
        place = part.tile.shifted(extent.top, extent.left)
        own = [s for s in shards if s.month == part.month and s.has(part.sensor)]
        own = [shard for shard in own if (shard.window & place).pixels]
        # What an earlier import stored stays, unless these files replace it.
        if own or part not in records:
            sources[part] = ShardSource(own, extent[:2])
    new = [part for part, source in sources.items() if source.shards and part not in records]
    writer.require_space(storage, writer.stored_bytes(draft.outline, new))
    with runner:
        runner.connect()
        with writer.claimed(storage, wanted, draft.outline, overwrite) as store:
            writer.update(store, sources, None, runner)
    return info(storage.location)


def _paths(files: tuple[str | Path, ...]) -> list[Path]:
    paths = set()
    for file in files:
        if not (path := Path(file).expanduser().resolve()).exists():
            raise CubeError(f"There is no file {file}.")
        inside = (each for each in path.rglob("*") if each.suffix.lower() in (".tif", ".tiff"))
        paths.update(inside if path.is_dir() else [path])
    if not paths:
        raise CubeError("Give the GeoTIFF files to import, or a folder that holds them.")
    return sorted(paths)


def _aligned(shards: list[Shard]) -> list[Shard]:
    """Shards are placed by their geotransforms, which must share one lattice."""
    first = shards[0]
    reference = first.lattice.transform
    if reference.b or reference.d or reference.a < 0 or reference.e > 0:
        raise CubeError(f"{first.path} is rotated or upside down. Export it north up.")
    placed = []
    for shard in shards:
        relative, own = ~reference @ shard.lattice.transform, shard.window
        left, top = relative @ (own.left, own.top)
        right, bottom = relative @ (own.right, own.bottom)
        window = Window(round(top), round(left), round(bottom), round(right))
        off_grid = np.abs(np.subtract(window, (top, left, bottom, right))).max() > _ALIGNMENT
        if shard.lattice.crs != first.lattice.crs or off_grid or window.shape != own.shape:
            raise CubeError(
                f"{shard.path} and {first.path} are on different grids. Export every month with "
                "the same crs and scale."
            )
        placed.append(replace(shard, window=window))
    return placed
