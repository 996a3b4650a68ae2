"""`cube parcels extract`"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
import shapely

from ...building.plan import by_month
from ...common import options
from ...common.console import note
from ...common.errors import CubeError, unknown
from ...common.files import fingerprint
from ...common.http import redacted
from ...common.runner import Runner
from ...sensors import SENSORS, parse_sensors
from ...sources.catalog.search import Query, RawRadar, find_scenes
from ...sources.catalog.stac import Catalog
from ...sources.scenes.radiometry import settle_offset
from ...sources.scenes.reader import Reader
from ...sources.scenes.scene import Scene
from ..columns import OPTICAL, OPTICAL_BANDS, POLARISATIONS, RADAR_BANDS
from ..writer import TableReport, check_suffix, write_parcels
from .fields import Tile, read_fields, tiles_of
from .parts import Parts
from .recipe import recipe_keeps_clouds
from .sampling import Job, sample

# Footprints are simplified, so a scene may have pixels a little beyond its own.
_MARGIN_DEGREES = 0.02
# A parcel may be clear in the cloudiest scene, so none is ruled out.
_ANY_CLOUD = 101


def extract(
    parcels: str | Path,
    *,
    year: int,
    out: str | Path,
    catalog: str | Path = "planetary-computer",
    months: str | int | Sequence[int] = "1-10",
    column: str | None = None,
    id_column: str | None = None,
    sensors: str | Sequence[str] | None = None,
    bands: str | Sequence[str] | None = None,
    keep_clouds: bool = False,
    recipe: str | Path | None = None,
    collections: str | Mapping[str, str] | None = None,
    assets: str | Mapping[str, str] | None = None,
    offset: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> TableReport:
    """Read each parcel's band means and deviations on every date. Run it again to add new dates.

    Parameters
    ----------
    parcels
        A vector file of field boundaries. Its `declared`, `block` and `fold` columns carry over.
    year
        The year in which the season ends.
    out
        The table: .parquet or .csv. What makes it resumable is kept in OUT.parts.
    catalog
        planetary-computer, earth-search, a STAC API's URL, or a static catalog's path or URL.
    months
        Such as 4-9; 10-9 starts in the autumn before.
    column
        The column of crop labels. By default, `label` if there is one.
    id_column
        The column of parcel ids. By default, `id` if there is one.
    sensors
        s2, s1 or s2,s1. By default, those that the catalog offers.
    bands
        The Sentinel-2 bands, such as B02,B03,B04,B08. By default, all ten of 10 m and 20 m.
    keep_clouds
        Keep cloudy pixels, as the GCAT paper does.
    recipe
        gcat-paper, or a TOML file of settings. Extraction reads its `keep_clouds`.
    collections
        The catalog's collections, as s2=NAME,s1=NAME, where they cannot be guessed.
    assets
        The catalog's asset names, as B02=NAME,SCL=NAME, where they cannot be guessed.
    offset
        The reflectance offset (0 or 1000) of scenes whose metadata leaves it in doubt.
    overwrite
        Replace the table at --out, and read every scene anew.
    workers
        Local worker threads. By default, one per core.
    scheduler
        The address of a Dask scheduler to use instead.
    """
    out, runner, optical = Path(out), Runner(workers, scheduler), _parse_bands(bands)
    check_suffix(out)
    keep_clouds |= recipe_keeps_clouds(recipe)
    if out.resolve() == Path(parcels).resolve():
        raise CubeError(f"{out} is the file of parcels itself. Choose another --out.")
    fields = read_fields(Path(parcels), id_column, column)
    tiles, source = tiles_of(fields), Catalog(catalog)
    grounds = [shapely.box(*shapely.total_bounds(tile.shapes)) for tile in tiles]
    outline = shapely.union_all(shapely.buffer(grounds, 1e-4, join_style="mitre"))
    query = Query.of(outline, options.season(year, months), collections, assets)
    settings = {
        "parcels": _fingerprint(fields),
        "year": year,
        "catalog": redacted(source.href).rstrip("/"),
        "bands": list(optical),
        "keep_clouds": keep_clouds,
        "collections": query.collections,
        "assets": query.asset_names,
    }
    parts = Parts(out, settings)
    if not overwrite:
        parts.check()
    scenes = _search(source, replace(query, max_cloud=_ANY_CLOUD), sensors, optical)
    if offset is not None:
        scenes = [replace(s, offset=offset) if s.offset is None else s for s in scenes]
    with parts.claimed(overwrite), runner, Reader() as reader:
        jobs = _jobs(tiles, grounds, scenes, optical, keep_clouds)
        jobs = _with_offsets([job for job in jobs if not parts.has(job.name)], runner, reader)
        for job, rows in runner.map(sample, reader, jobs, title="Extracting"):
            parts.put(job.name, rows)
        held = {OPTICAL: (*optical, "cloud"), "s1": RADAR_BANDS}
        columns = [name for sensor in parts.sensors() for name in held[sensor]]
        groups = ((fields.iloc[tile.rows], parts.of_tile(tile.name)) for tile in tiles)
        report = write_parcels(groups, columns, parts.folder / f"table{out.suffix}")
        parts.publish(report.table)
    return report.model_copy(update={"table": out})


def _parse_bands(bands: str | Sequence[str] | None) -> tuple[str, ...]:
    names = {name.upper() for name in options.parse_names(bands)} or set(OPTICAL_BANDS)
    if strangers := names.difference(OPTICAL_BANDS):
        raise unknown("band", min(strangers), OPTICAL_BANDS)
    return tuple(band for band in OPTICAL_BANDS if band in names)


def _fingerprint(fields: pd.DataFrame) -> str:
    """Of the shapes alone: labels may be added as the season goes on."""
    return hashlib.sha256(b"".join(shapely.to_wkb(fields["geometry"].to_numpy()))).hexdigest()[:16]


def _search(
    catalog: Catalog, query: Query, sensors: str | Sequence[str] | None, optical: tuple[str, ...]
) -> list[Scene]:
    scenes: list[Scene] = []
    season = f"over the parcels from {min(query.months)} to {max(query.months)}"
    for sensor in parse_sensors(sensors) if sensors else SENSORS:
        try:
            found = find_scenes(
                catalog, query, sensor, optical if sensor == OPTICAL else POLARISATIONS
            )
        except RawRadar:
            if sensors or not scenes:
                raise
            found = []
        if not found:
            absence = f"The catalog has no usable {SENSORS[sensor].title} scene {season}."
            if sensors:
                raise CubeError(f"{absence} Check --year, --months and --sensors.")
            note(absence)
        scenes += found
    if not scenes:
        raise CubeError("There is nothing to extract. Check --year, --months and --catalog.")
    return scenes


def _jobs(
    tiles: list[Tile],
    grounds: list[shapely.Polygon],
    scenes: list[Scene],
    bands: tuple[str, ...],
    keep_clouds: bool,
) -> Iterator[Job]:
    tree = shapely.STRtree([scene.footprint for scene in scenes])
    for tile, ground in zip(tiles, grounds, strict=True):
        near = [scenes[at] for at in sorted(tree.query(ground, "dwithin", _MARGIN_DEGREES))]
        for (sensor, month), group in by_month(near).items():
            version = fingerprint([(scene.id, scene.baseline, scene.offset) for scene in group])
            yield Job(f"{tile.name}.{sensor}.{month}.{version}", tile, group, bands, keep_clouds)


def _with_offsets(jobs: list[Job], runner: Runner, reader: Reader) -> list[Job]:
    doubtful = {scene.id: scene for job in jobs for scene in job.scenes if scene.offset is None}
    checked = runner.map(settle_offset, reader, list(doubtful.values()), title="Checking offsets")
    settled = {scene.id: scene for _, scene in checked}
    return [replace(job, scenes=[settled.get(s.id, s) for s in job.scenes]) for job in jobs]
