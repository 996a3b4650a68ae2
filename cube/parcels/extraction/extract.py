"""`cube parcels extract`"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import shapely
from shapely.geometry.base import BaseGeometry

from ...common.console import note
from ...common.file_options import FileOptions
from ...common.files import check_output, fingerprint
from ...common.outputs import claim_file
from ...common.runner import Runner
from ...common.tables import check_table_path
from ...periods import Months, season_periods
from ...sensors import S1, SENSORS, parse_bands, parse_sensors
from ...sources.finding import FOOTPRINT_MARGIN_DEGREES, CatalogOption, find_scenes
from ...sources.scenes.reader import Reader
from ...sources.scenes.scene import Scene
from ..columns import OPTICAL, OPTICAL_BANDS, RADAR_BANDS
from ..writer import TableReport, write_parcels
from .fields import Fields, Tile, neighbourhoods
from .parts import PartName, Parts, TablePart, catalog_setting, check_updatable, read_record
from .recipe import recipe_keeps_clouds
from .sampling import ExtractionJob, sample

# A parcel may be clear in the cloudiest scene, so none is ruled out.
_ANY_CLOUD = 101


def extract(
    parcels: str | Path,
    *,
    year: int,
    out: str | Path,
    catalog: CatalogOption = "planetary-computer",
    months: Months = "1-10",
    column: str | None = None,
    id_column: str | None = None,
    sensors: str | Sequence[str] | None = None,
    bands: str | Sequence[str] | None = None,
    keep_clouds: bool = False,
    recipe: str | Path | None = None,
    collections: str | Mapping[str, str] | None = None,
    assets: str | Mapping[str, str] | None = None,
    offset: int | None = None,
    skip_unreadable: bool = False,
    layer: str | None = None,
    where: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> TableReport:
    """Read each parcel's band values on every date. Run it again to add new dates.

    Parameters
    ----------
    parcels
        Field boundaries in a vector file, or points in a table. Their columns carry over.
    year
        The year in which the season ends.
    out
        The table: .parquet, .csv or .xlsx. What makes it resumable is kept in OUT.parts.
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
    overwrite
        Replace the table at --out, and read every scene anew.
    """
    source = Path(parcels).expanduser()
    inputs = [source, recipe, *([catalog] if isinstance(catalog, str | Path) else catalog)]
    out = check_output(out, overwrite=True, inputs=inputs)
    check_table_path(out, shapes=False)
    runner = Runner(workers, scheduler)
    optical = parse_bands(bands)[OPTICAL] if bands else OPTICAL_BANDS
    keep_clouds |= recipe_keeps_clouds(recipe)
    periods = season_periods(year, months)

    fields = Fields.read(source, id_column, column, FileOptions(layer, where, encoding))
    tiles = fields.tiles()
    found = find_scenes(
        catalog,
        _outline(tiles),
        periods,
        sensors=sensors,
        bands={OPTICAL: optical},
        orbit="both",
        collections=collections,
        assets=assets,
        offset=offset,
        skip_unreadable=skip_unreadable,
        max_cloud=_ANY_CLOUD,
    )
    settings = {
        "parcels": _fingerprint(fields.parcels),
        "year": year,
        "catalog": catalog_setting(found.catalog),
        "bands": list(optical),
        "keep_clouds": keep_clouds,
        "collections": found.collections,
        "assets": found.assets,
    }

    with claim_file(out, "table", inputs=inputs) as claim, runner, Reader() as reader:
        record = {} if overwrite else read_record(out)
        if not overwrite:
            check_updatable(out, record, settings)
        parts = Parts(out, claim.draft(settings, overwrite=overwrite), bool(record))
        found = found.checked(reader, record.get("checks"), runner)
        jobs = [
            ExtractionJob(outdated, scenes, optical, keep_clouds, skip_unreadable)
            for outdated, scenes in _outdated(parts, tiles, found.scenes)
        ]
        skipped = _update(parts, jobs, runner, reader)
        skipped.update(scene.id for scene in found.scenes if scene.fault)
        names = _asked_for(parts.names(), {period.month for period in periods}, sensors)
        report = _write_table(parts, names, fields, tiles, optical)
        parts.publish(settings, record.get("checks", {}) | found.checks)
    return report.model_copy(update={"table": out, "skipped": tuple(sorted(skipped))})


def _outline(tiles: list[Tile]) -> BaseGeometry:
    return shapely.union_all(shapely.buffer([tile.box for tile in tiles], 1e-4, join_style="mitre"))


def _fingerprint(parcels: pd.DataFrame) -> str:
    """Of the shapes alone: labels may be added as the season goes on."""
    shapes = shapely.to_wkb(parcels["geometry"].to_numpy())
    return hashlib.sha256(b"".join(shapes)).hexdigest()[:16]


def _outdated(
    parts: Parts, tiles: list[Tile], scenes: list[Scene]
) -> Iterator[tuple[dict[PartName, Tile], list[Scene]]]:
    """The parts whose scenes have changed, in groups of neighbours, each with its scenes."""
    footprints = shapely.STRtree([scene.footprint for scene in scenes])
    for neighbours in neighbourhoods(tiles):
        by_scenes = defaultdict(dict)
        for tile in neighbours:
            by_part = defaultdict(list)
            for number in sorted(footprints.query(tile.box, "dwithin", FOOTPRINT_MARGIN_DEGREES)):
                scene = scenes[number]
                by_part[PartName(tile.name, scene.sensor, scene.month)].append(number)
            for name, numbers in by_part.items():
                part = parts.get(name)
                if part is None or part.version not in _versions([scenes[n] for n in numbers]):
                    by_scenes[tuple(numbers)][name] = tile
        for numbers, outdated in by_scenes.items():
            yield outdated, [scenes[number] for number in numbers]


def _update(parts: Parts, jobs: list[ExtractionJob], runner: Runner, reader: Reader) -> set[str]:
    """Read and save the jobs' parts. Returns the ids of unreadable scenes."""
    skipped = set()
    kept_rows = 0
    for job, (tables, unreadable) in runner.map(sample, reader, jobs, title="Extracting"):
        skipped.update(unreadable)
        read = [scene for scene in job.scenes if scene.id not in unreadable]
        for name, rows in zip(job.tiles, tables, strict=True):
            part = TablePart.of(rows, _versions(read)[0], read)
            earlier = parts.get(name)
            if earlier:
                part = part.keeping(earlier)
                kept_rows += len(part.rows) - len(rows)
            parts.put(name, part)
    if kept_rows:
        note(f"Keeping {kept_rows:,} rows whose scenes are gone. --overwrite would drop them.")
    return skipped


def _versions(scenes: Sequence[Scene]) -> tuple[str, str]:
    """The fingerprint of the readable scenes, and the one that format 1 gave them."""
    return (
        fingerprint(sorted(scene.identity for scene in scenes if not scene.fault)),
        fingerprint([(scene.id, scene.baseline, scene.offset) for scene in scenes]),
    )


def _asked_for(
    names: Iterable[PartName], months: set[str], sensors: str | Sequence[str] | None
) -> list[PartName]:
    """The other parts stay on disk, so that asking for them again reads nothing."""
    chosen = parse_sensors(sensors) if sensors else SENSORS
    return sorted(name for name in names if name.month in months and name.sensor in chosen)


def _write_table(
    parts: Parts, names: list[PartName], fields: Fields, tiles: list[Tile], optical: Sequence[str]
) -> TableReport:
    by_tile = defaultdict(list)
    for name in names:
        by_tile[name.tile].append(name)
    sensors = {name.sensor for name in names}
    columns = []
    if OPTICAL in sensors:
        columns += [*optical, "cloud"]
    if S1.name in sensors:
        columns += RADAR_BANDS
    out = parts.draft.folder / parts.out.name
    parcels, crs = fields.for_table(out)

    def groups() -> Iterator[tuple[pd.DataFrame, list[pa.Table]]]:
        for tile in tiles:
            held = filter(None, map(parts.get, by_tile[tile.name]))
            yield parcels.loc[tile.rows], [part.rows for part in held]
        if len(parcels) > len(fields.parcels):
            yield parcels.loc[parcels["lon"].isna()], []

    return write_parcels(groups(), columns, out, crs)
