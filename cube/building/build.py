"""`cube build`: from a catalog to a cube."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import shapely
from odc.geo.geobox import GeoBox
from shapely.geometry.base import BaseGeometry

from ..common.command_line import command_line
from ..common.file_options import FileOptions
from ..common.files import fingerprint
from ..common.runner import Runner
from ..common.storage import storage_at
from ..geo.grid import METRES, grid_for, in_pixels, nominal_resolution
from ..geo.projection import LON_LAT
from ..geo.region import Region, find_region
from ..labelling.mask import open_mask
from ..periods import Months, Period, parse_period_length, season_periods
from ..sensors import default_bands, parse_bands, parse_sensors
from ..sources.finding import CatalogOption, FoundScenes, checked_orbit, find_scenes
from ..sources.scenes.reader import Reader
from ..store.info import CubeInfo, info
from ..store.inventory import content_hash
from ..store.manifest import Manifest
from ..store.snapshot import CubeDamaged
from ..store.store import Store, claim_cube
from .cropland import outline_of_cropland
from .plan import Assignment, BuildPlan, build_plan, search_area, warn_of_gaps
from .scene_lists import parts_to_keep, scene_lists, with_earlier_offsets
from .settings import continued, tile_side
from .writer import CubeWriter

_SCENE_CHECKS = "provenance/checks.json"


def build(
    *,
    region: str | Path | Sequence[float],
    year: int,
    months: Months = "6-9",
    period: str | None = None,
    bands: str | Sequence[str] | None = None,
    resolution: float | None = None,
    catalog: CatalogOption = "planetary-computer",
    sensors: str | Sequence[str] | None = None,
    mask: str | Path | None = None,
    crs: str | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
    orbit: str = "auto",
    layer: str | None = None,
    where: str | None = None,
    encoding: str | None = None,
    collections: str | Mapping[str, str] | None = None,
    assets: str | Mapping[str, str] | None = None,
    offset: int | None = None,
    skip_unreadable: bool = False,
    drop_missing: bool = False,
    repair: bool = False,
    tile: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> CubeInfo | BuildPlan:
    """Build composites from a catalog. Running it again resumes, updates or repairs the cube.

    Parameters
    ----------
    region
        A name such as jilin, W,S,E,N in degrees, or a vector file.
    year
        The year in which the season ends.
    months
        Such as 6-9 or 7,8; 10-4 crosses the new year; 2018-03..2019-10 is a long season.
    period
        What one composite spans: month (the default), half-month or 10d.
    bands
        all, or names such as B02,B03,B04,B08. By default seven optical bands, VV and VH.
    resolution
        The size of a pixel in metres. By default 10.
    sensors
        s2, s1 or s2,s1. By default, those that the catalog offers.
    mask
        A raster or polygons of cropland. Blocks of 256 px that have none are not built.
    crs
        The grid's CRS. By default, the UTM zone of the region's centre.
    out
        A path, or a URL in an object store. By default, REGION-YEAR.zarr.
    dry_run
        Print the plan; read no scene's pixels and write nothing.
    orbit
        Radar direction: ascending, descending, both, or auto (one, if it covers the region).
    drop_missing
        Let an update go without stored scenes that are no longer listed or readable.
    repair
        Read every stored chunk, and make damaged composites again.
    tile
        The side of a tile in pixels. It does not change the values.
    overwrite
        Replace the cube at --out, with its labels and splits.
    """
    area = find_region(region, FileOptions(layer, where, encoding))
    out = out or f"{area.name}-{year}.zarr"
    storage = storage_at(out)
    search: dict[str, Any] = {"collections": collections, "assets": assets, "offset": offset}
    options = {
        "region": region,
        "layer": layer,
        "where": where,
        "encoding": encoding,
        "mask": mask,
        "year": year,
        "months": months,
        "period": period,
        "sensors": sensors,
        "bands": bands,
        "resolution": resolution,
        "crs": crs,
        "tile": tile,
        "catalog": catalog,
        "orbit": orbit,
        **search,
        "skip_unreadable": skip_unreadable,
        "out": out,
    }
    claiming = nullcontext() if dry_run else claim_cube(out)
    with claiming as claim, Runner(workers, scheduler) as runner, Reader() as reader:
        # Describe the cube. What is not given stays as it is in the cube that is there.
        old = None if overwrite else Store.find(storage)
        grid = _grid(area, crs, resolution, old)
        outline, mask_settings = _outline(area, grid, mask, old, runner)
        periods = _periods(year, months, period, old)
        wanted = Manifest(
            crs=str(grid.crs),
            transform=grid.transform[:6],
            shape=grid.shape.yx,
            tile=tile_side(grid.shape.yx, tile or (old.manifest.tile if old else None)),
            period=periods[0].length,
            periods=tuple(each.name for each in periods),
            bands=_bands(sensors, bands, old),
            sar_convention=old.manifest.sar_convention if old else None,
            settings={"year": year} | mask_settings,
            resume=command_line("build", options=options, defaults_of=build),
        )
        season = continued(old, wanted, outline) if old else wanted

        # Search the catalog for the whole season, and compare that with what the cube holds.
        ground = search_area(area.outline)
        found = find_scenes(
            catalog,
            ground,
            sorted(season.stored_periods),
            sensors=wanted.sensors if old or sensors is not None else None,
            bands=wanted.bands,
            orbit=_orbit(orbit, old),
            skip_unreadable=skip_unreadable,
            **search,
        )
        wanted = _as_found(wanted, found)
        writer = CubeWriter(storage, wanted, outline, overwrite=overwrite, repair=repair)
        found = replace(found, scenes=with_earlier_offsets(writer, found.scenes))
        kept = set() if drop_missing or overwrite else parts_to_keep(writer, found.scenes, periods)
        known = (writer.old and writer.old.files.get_json(_SCENE_CHECKS)) or {}
        if claim is None:
            scenes = found.checked(None, known).scenes if writer.old else found.scenes
            return build_plan(writer, scenes, kept, ground)

        # Check the scenes' pixels, and composite what is new, changed or damaged.
        warn_of_gaps(writer.store, found.scenes, ground)
        runner.connect()
        found = found.checked(reader, known, runner)
        sources = Assignment(writer, found.scenes).sources(kept, skip_unreadable)
        provenance = scene_lists(writer, found.scenes, kept) | {_SCENE_CHECKS: found.checks}
        writer.write(claim, sources, provenance, reader, runner, may_lose=drop_missing)
    return info(out)


def _grid(area: Region, crs: str | None, resolution: float | None, old: Store | None) -> GeoBox:
    if resolution is None:
        resolution = nominal_resolution(old.grid) if old else METRES
    return grid_for(area.outline, crs or (old.manifest.crs if old else None), resolution)


def _outline(
    area: Region, grid: GeoBox, mask: str | Path | None, old: Store | None, runner: Runner
) -> tuple[BaseGeometry, dict[str, str]]:
    """What is to be built, in pixels, and the setting that spares a rerun the mask's pixels."""
    outline = in_pixels(area.outline, LON_LAT, grid)
    if mask is None:
        return outline, {}
    cropland = open_mask(mask, grid)
    setting = fingerprint(cropland.fingerprint, content_hash(shapely.to_wkb(outline)))
    if old and old.manifest.settings.get("mask") == setting:
        with suppress(CubeDamaged):
            return old.outline, {"mask": setting}
    return outline_of_cropland(outline, cropland, runner), {"mask": setting}


def _periods(
    year: int, months: Months, period: str | None, old: Store | None
) -> tuple[Period, ...]:
    if period is None:
        period = old.manifest.period if old else "month"
    return season_periods(year, months, parse_period_length(period))


def _bands(
    sensors: str | Sequence[str] | None, bands: str | Sequence[str] | None, old: Store | None
) -> dict[str, tuple[str, ...]]:
    """By sensor. Without `sensors`, a new cube starts from every sensor."""
    held = old.manifest.bands if old else default_bands()
    chosen = default_bands() | held if bands is None else parse_bands(bands)
    names = tuple(held) if sensors is None else parse_sensors(sensors)
    return {name: chosen[name] for name in names}


def _orbit(asked: str, old: Store | None) -> str:
    """An update keeps the direction that was chosen at first."""
    asked = checked_orbit(asked)
    recorded = old.manifest.orbit if old else None
    return recorded if recorded and asked == "auto" else asked


def _as_found(wanted: Manifest, found: FoundScenes) -> Manifest:
    """With what only the search could tell."""
    settings = {"catalog": found.catalog, "collections": found.collections, "assets": found.assets}
    if found.orbit:
        settings["orbit"] = found.orbit
    return wanted.changed(
        bands={sensor: wanted.bands[sensor] for sensor in found.sensors},
        sar_convention=found.sar_convention,
        settings=wanted.settings | settings,
    )
