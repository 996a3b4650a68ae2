"""The one way from `--catalog` to scenes that are ready to read."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import shapely
from shapely.geometry.base import BaseGeometry

from ..band_names import band_name
from ..common.console import note
from ..common.errors import CubeError, unknown
from ..common.http import redacted
from ..common.options import parse_pairs
from ..common.runner import Runner
from ..periods import Period
from ..physics import ESA_OFFSET
from ..sensors import S1, S2, SENSORS, Bands, parse_sensors
from .catalog.listing import Query, UnusableSensor, list_scenes
from .catalog.stac import Catalog
from .checking import OFFSET_OPTION, Checks, check_scenes, read_scenes
from .products.downloads import Downloads, download_paths
from .scenes.reader import Reader
from .scenes.scene import Scene

__all__ = [
    "FOOTPRINT_MARGIN_DEGREES",
    "CatalogOption",
    "FoundScenes",
    "checked_orbit",
    "covered",
    "find_scenes",
    "open_catalog",
    "read_scenes",
]

MAX_CLOUD_PERCENT = 80
ORBITS = ("auto", "ascending", "descending", "both")
FOOTPRINT_MARGIN_DEGREES = 0.02
"""Footprints are simplified, so a scene may have pixels this far beyond its own."""

CatalogOption = str | Path | Sequence[str | Path]
"""A provider's name, a URL or a path; or several downloaded products."""


@dataclass(frozen=True)
class FoundScenes:
    scenes: list[Scene]
    """By sensor, in order of time. With `skip_unreadable`, some may have a `fault`: `read_scenes`
    leaves those out."""
    sensors: tuple[str, ...]
    orbit: str | None
    """The radar direction that was kept, or `both`. None without radar."""
    sar_convention: str | None
    catalog: str
    """This and the next two are the options in a form to record, free of tokens."""
    collections: dict[str, str]
    assets: dict[str, str]
    skip_unreadable: bool
    checks: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What `checked` read from pixels, as JSON."""

    def checked(
        self, reader: Reader | None, known: Checks | None = None, runner: Runner | None = None
    ) -> FoundScenes:
        """With each scene's contents identified, and its units and offset held against its pixels.

        `known` is the `checks` of an earlier run, whose scenes are not read again. Without a
        `reader` no pixels are read, and other scenes stay as their metadata has them.
        """
        scenes, checks = check_scenes(
            self.scenes, reader, known or {}, runner, self.skip_unreadable
        )
        if reader:
            for sensor in self.sensors:
                _require_a_usable_scene([scene for scene in scenes if scene.sensor == sensor])
        return replace(self, scenes=scenes, checks=checks)


def open_catalog(catalog: CatalogOption | Catalog | Downloads) -> Catalog | Downloads:
    if isinstance(catalog, Catalog | Downloads):
        return catalog
    entries = [catalog] if isinstance(catalog, str | Path) else list(catalog)
    paths = download_paths(entries)
    return Downloads(paths) if paths else Catalog(entries[0])


def find_scenes(
    catalog: CatalogOption | Catalog | Downloads,
    outline: BaseGeometry,
    periods: Sequence[Period],
    *,
    sensors: str | Sequence[str] | None = None,
    bands: Bands | None = None,
    orbit: str = "auto",
    collections: str | Mapping[str, str] | None = None,
    assets: str | Mapping[str, str] | None = None,
    offset: int | None = None,
    skip_unreadable: bool = False,
    max_cloud: float = MAX_CLOUD_PERCENT,
) -> FoundScenes:
    """The scenes over `outline`, in longitude and latitude. Call `checked` before reading them.

    Without `sensors`, those that the catalog offers are taken. The other options are those of
    `cube build`. No pixels are read.
    """
    orbit = checked_orbit(orbit)
    if offset is not None and not 0 <= offset <= 2 * ESA_OFFSET:
        raise CubeError(f"--offset is what was added to reflectance: 0 or 1000, not {offset}.")
    named = parse_pairs(collections, "--collections", "s2=NAME,s1=NAME")
    named = {parse_sensors(sensor)[0]: name for sensor, name in named.items()}
    asset_names = _parse_assets(assets)
    chosen = parse_sensors(sensors) if sensors is not None else None
    source = open_catalog(catalog)
    query = Query(outline, tuple(periods), named, asset_names, max_cloud)
    by_sensor = _list_sensors(source, query, chosen, bands or {})
    for scenes in by_sensor.values():
        _require_a_usable_scene(scenes)
        faults = [scene.fault for scene in scenes if scene.fault]
        if faults and not skip_unreadable:
            raise CubeError(f"{faults[0]} To leave such scenes out, give --skip-unreadable.")
    if offset is not None and S2.name in by_sensor:
        settled = {"offset": offset, "offset_from": OFFSET_OPTION}
        by_sensor[S2.name] = [replace(scene, **settled) for scene in by_sensor[S2.name]]
    radar = by_sensor.get(S1.name)
    if radar:
        orbit = _choose_orbit(radar, outline) if orbit == "auto" else orbit
        by_sensor[S1.name] = _in_orbit(radar, orbit)
    return FoundScenes(
        scenes=[scene for scenes in by_sensor.values() for scene in scenes],
        sensors=tuple(by_sensor),
        orbit=orbit if radar else None,
        sar_convention=_sar_convention(radar[0], source) if radar else None,
        catalog=redacted(source.href).rstrip("/"),
        collections=named,
        assets=asset_names,
        skip_unreadable=skip_unreadable,
    )


def checked_orbit(orbit: str) -> str:
    orbit = orbit.strip().lower()
    if orbit not in ORBITS:
        raise CubeError(f"--orbit must be one of {', '.join(ORBITS)}.")
    return orbit


def covered(scenes: Sequence[Scene], outline: BaseGeometry) -> float:
    """The share of `outline` under the footprint of some usable scene."""
    footprints = shapely.union_all(list({scene.footprint for scene in scenes if not scene.fault}))
    return footprints.intersection(outline).area / outline.area


def _parse_assets(assets: str | Mapping[str, str] | None) -> dict[str, str]:
    known = {band for sensor in SENSORS.values() for band in sensor.all_bands}
    known |= {sensor.cloud_mask.asset for sensor in SENSORS.values() if sensor.cloud_mask}
    names = {}
    for spelling, name in parse_pairs(assets, "--assets", "B02=blue").items():
        band = band_name(spelling) or spelling.upper()
        if band not in known:
            raise unknown("band", spelling.upper(), known)
        names[band] = name
    return names


def _list_sensors(
    catalog: Catalog | Downloads, query: Query, chosen: Sequence[str] | None, bands: Bands
) -> dict[str, list[Scene]]:
    """A sensor that was not asked for by name may be absent, unless the provider should have it."""
    by_sensor = {}
    unusable = {}
    for sensor in chosen or SENSORS:
        try:
            wanted = bands.get(sensor, SENSORS[sensor].bands)
            by_sensor[sensor] = list_scenes(catalog, query, sensor, wanted)
        except UnusableSensor as error:
            unusable[sensor] = error
    present = {sensor: scenes for sensor, scenes in by_sensor.items() if scenes}
    kept = " and ".join(SENSORS[sensor].title for sensor in present)
    for sensor, error in unusable.items():
        if chosen or not present or sensor == S2.name:
            raise error
        note(f"{error.reason}, so only {kept} is used.")
    months = sorted(period.month for period in query.periods)
    where = f"over this region from {months[0]} to {months[-1]}"
    if not present:
        message = f"The catalog has no usable scene {where}."
        if isinstance(catalog, Downloads):
            message += f" Its files are from {catalog.dates}."
        if query.max_cloud <= 100:
            message += f" Scenes with {query.max_cloud:g}% cloud or more are not used."
        raise CubeError(f"{message} Check --region, --year and --months, or --catalog.")
    for sensor in by_sensor.keys() - present.keys():
        absence = f"The catalog has no usable {SENSORS[sensor].title} scene {where}"
        if chosen or sensor in catalog.provider.collections:
            raise CubeError(
                f"{absence}. Check --region, --year and --months, or use --sensors "
                f"{','.join(present)}."
            )
        note(f"{absence}, so only {kept} is used.")
    return present


def _require_a_usable_scene(scenes: Sequence[Scene]) -> None:
    if not scenes:
        raise CubeError("Every scene is too cloudy to be used. Choose other --months.")
    if all(scene.fault for scene in scenes):
        title = SENSORS[scenes[0].sensor].title
        raise CubeError(f"No {title} scene is readable. {scenes[0].fault}")


def _choose_orbit(scenes: Sequence[Scene], outline: BaseGeometry) -> str:
    """One direction if it covers, in every month, what both cover: directions differ in dB."""
    by_month = defaultdict(list)
    for scene in scenes:
        if not scene.fault:
            by_month[scene.month].append(scene)

    def suffices(direction: str) -> bool:
        for group in by_month.values():
            alone = [scene for scene in group if scene.orbit == direction]
            if covered(alone, outline) <= 0.995 * covered(group, outline):
                return False
        return True

    def count(direction: str) -> int:
        return sum(scene.orbit == direction for scene in scenes)

    return max(filter(suffices, ("descending", "ascending")), key=count, default="both")


def _in_orbit(scenes: list[Scene], orbit: str) -> list[Scene]:
    kept = [scene for scene in scenes if orbit in ("both", scene.orbit)]
    if not kept:
        raise CubeError(f"The catalog has no {orbit} Sentinel-1 scene here. Use --orbit auto.")
    return kept


def _sar_convention(scene: Scene, catalog: Catalog | Downloads) -> str:
    """Gamma0 and sigma0 differ by about a decibel, so a model must not be moved between them."""
    if re.search("sigma", scene.collection, re.I):
        return "sigma0"
    if re.search("gamma|rtc", scene.collection, re.I):
        return "gamma0"
    return catalog.provider.radar_convention or "unstated"
