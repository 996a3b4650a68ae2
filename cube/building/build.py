"""`cube build`: from a catalog to a cube."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import shapely

from ..common.console import note
from ..common.errors import CubeError
from ..common.files import fingerprint
from ..common.http import redacted
from ..common.options import as_text, season
from ..common.runner import Runner
from ..common.storage import storage_at
from ..geo.grid import grid_for, in_pixels
from ..geo.projection import LON_LAT
from ..geo.region import find_region
from ..sensors import SENSORS, parse_sensors
from ..sources.catalog.search import Query, find_all, in_orbit
from ..sources.catalog.stac import Catalog
from ..sources.scenes.radiometry import settle_offset
from ..sources.scenes.reader import Reader
from ..sources.scenes.scene import Scene
from ..store.info import CubeInfo, info
from ..store.manifest import Manifest
from ..store.records import parts, read_records
from ..store.store import Store
from . import plan, writer
from .scene_source import SceneSource, record_scenes, with_recorded_offsets


def build(
    *,
    region: str | Path | Sequence[float],
    year: int,
    months: str | int | Sequence[int] = "6-9",
    catalog: str | Path = "planetary-computer",
    sensors: str | Sequence[str] | None = None,
    crs: str | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
    orbit: str = "auto",
    collections: str | Mapping[str, str] | None = None,
    assets: str | Mapping[str, str] | None = None,
    offset: int | None = None,
    skip_unreadable: bool = False,
    tile: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> CubeInfo | plan.BuildPlan:
    """Build monthly composites from a STAC catalog. Running it again resumes or updates the cube.

    Parameters
    ----------
    region
        A name such as jilin, W,S,E,N in degrees, or a vector file.
    year
        The year in which the season ends.
    months
        Such as 6-9 or 7,8; 10-4 crosses the new year.
    catalog
        planetary-computer, earth-search, a STAC API's URL, or a static catalog's path or URL.
    sensors
        s2, s1 or s2,s1. By default, those that the catalog offers.
    crs
        The grid's CRS. By default, the UTM zone of the region's centre.
    out
        A path or an s3:// URL. By default, REGION-YEAR.zarr.
    dry_run
        Print the plan; read no pixels and write nothing.
    orbit
        Radar direction: ascending, descending, both, or auto (one, if it covers the region).
    collections
        The catalog's collections, as s2=NAME,s1=NAME, where they cannot be guessed.
    assets
        The catalog's asset names, as B02=NAME,SCL=NAME, where they cannot be guessed.
    offset
        The reflectance offset (0 or 1000) of scenes whose metadata leaves it in doubt.
    skip_unreadable
        Leave out scenes that cannot be read, and record which.
    tile
        The side of a tile in pixels. It does not change the values.
    overwrite
        Replace the cube at --out, with its labels and splits.
    workers
        Local worker threads. By default, one per core.
    scheduler
        The address of a Dask scheduler to use instead.
    """
    command = _command(dict(locals()))
    runner, area, orbit = Runner(workers, scheduler), find_region(region), plan.checked_orbit(orbit)
    storage = storage_at(out or f"{area.name}-{year}.zarr")
    existing = writer.existing_manifest(storage, overwrite)
    grid = grid_for(area.outline, crs or (existing.crs if existing else None))
    outline = in_pixels(area.outline, LON_LAT, grid)
    query = Query.of(area.outline, season(year, months), collections, assets)
    chosen = parse_sensors(sensors) if sensors is not None else existing and existing.sensors
    source = Catalog(catalog)
    settings: dict[str, Any] = {
        "outline": fingerprint(shapely.to_wkt(area.outline.normalize(), rounding_precision=7)),
        "year": year,
        "catalog": redacted(source.href).rstrip("/"),
        "collections": query.collections,
        "assets": query.asset_names,
    }
    wanted = Manifest(
        crs=str(grid.crs),
        transform=grid.transform[:6],
        shape=grid.shape.yx,
        tile=writer.tile_side(grid.shape.yx, tile or (existing.tile if existing else None)),
        months=tuple(query.months),
        sensors=chosen or (),
        sar_convention=existing.sar_convention if existing else None,
        settings=settings,
        resume=command,
    )
    query = replace(query, months=writer.merged(existing, wanted, storage.location).months)
    scenes = find_all(source, query, chosen or None)
    chosen = chosen or parse_sensors([scene.sensor for scene in scenes])
    wanted = wanted.changed(sensors=chosen, bands={name: SENSORS[name].bands for name in chosen})
    if radar := [scene for scene in scenes if scene.sensor == "s1"]:
        if orbit == "auto":
            orbit = (
                existing.settings["orbit"] if existing else plan.choose_orbit(radar, area.outline)
            )
        wanted = wanted.changed(
            settings=settings | {"orbit": orbit}, sar_convention=plan.sar_convention(radar)
        )
        scenes = in_orbit(scenes, orbit)

    draft = Store(storage, writer.merged(existing, wanted, storage.location))
    draft.outline = outline
    if offset is not None:
        settled = {"offset": offset, "offset_from": "--offset"}
        scenes = [replace(s, **settled) if s.offset is None else s for s in scenes]
    elif existing:
        scenes = with_recorded_offsets(draft, scenes)
    report = _plan(draft, existing, scenes, area.outline)
    if dry_run:
        return report
    _check(report, existing)
    writer.require_space(storage, report.bytes_to_store)
    with runner, Reader() as reader:
        runner.connect()
        doubtful = [scene for scene in scenes if scene.offset is None]
        checked = runner.map(settle_offset, reader, doubtful, title="Checking offsets")
        settled_scenes = {scene.id: scene for _, scene in checked}
        scenes = [settled_scenes.get(scene.id, scene) for scene in scenes]
        with writer.claimed(storage, wanted, outline, overwrite) as store:
            record_scenes(store, scenes)
            assigned, _ = plan.assign(store, scenes, parts(store))
            sources = {p: SceneSource(group, skip_unreadable) for p, group in assigned.items()}
            writer.update(store, sources, reader, runner)
    return info(storage.location)


def _plan(
    store: Store, existing: Manifest | None, scenes: list[Scene], area: Any
) -> plan.BuildPlan:
    assigned, fetched = plan.assign(store, scenes, parts(store))
    records = read_records(store) if existing else {}
    todo = writer.outdated(records, {p: SceneSource(s, False) for p, s in assigned.items()})
    new = [
        part for part in todo if assigned[part] and not (part in records and records[part].observed)
    ]
    return plan.BuildPlan(
        cube=store.location,
        crs=store.manifest.crs,
        shape=store.manifest.shape,
        tile=store.manifest.tile,
        tiles=len({part.tile for part in assigned}),
        parts=len(assigned),
        parts_to_build=len(todo),
        orbit=store.manifest.settings.get("orbit"),
        months=tuple(plan.month_plans(store, scenes, area)),
        bytes_to_fetch=round(sum(fetched[part] for part in todo)),
        bytes_to_store=round(writer.stored_bytes(store.outline, new)),
    )


def _check(report: plan.BuildPlan, existing: Manifest | None) -> None:
    """Say what is missing before the download, and never trade stored months for empty ones."""
    held = {
        (row.sensor, row.month) for row in (existing.coverage if existing else ()) if row.scenes
    }
    for row in report.months:
        what = f"{SENSORS[row.sensor].title} scenes for {row.month}"
        if not row.scenes and (row.sensor, row.month) in held:
            raise CubeError(
                f"The catalog no longer lists any {what}, which the cube holds. Nothing was "
                "changed. Try again later, or start afresh with --overwrite."
            )
        if row.covered < 0.99:
            note(f"Warning: {row.scenes} {what} cover {row.covered:.0%} of the region.")


def _command(options: dict[str, Any]) -> str:
    """The command line that repeats a call, without --overwrite and without secrets."""
    words, defaults = ["cube", "build"], build.__kwdefaults__ or {}
    for name, value in options.items():
        if name in ("overwrite", "dry_run", "workers", "scheduler") or value == defaults.get(name):
            continue
        if isinstance(value, Mapping):
            value = [f"{key}={each}" for key, each in value.items()]
        text = as_text(value)
        words += [f"--{name.replace('_', '-')}"] + ([] if value is True else [redacted(text)])
    return shlex.join(words)
