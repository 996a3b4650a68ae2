"""The earlier search, until its callers use `finding.find_scenes`."""

from dataclasses import dataclass
from typing import Any

from ...common.errors import CubeError
from ...periods import Period
from .. import finding
from . import listing
from .listing import UnusableSensor as RawRadar

__all__ = ["RawRadar"]


@dataclass(frozen=True)
class Query:
    outline: Any
    months: Any
    collections: Any
    asset_names: Any
    max_cloud: float = 80

    @classmethod
    def of(cls, outline: Any, months: Any, collections: Any, assets: Any) -> "Query":
        named = finding.parse_pairs(collections, "--collections", "s2=NAME,s1=NAME")
        return cls(
            outline, months, {k.lower(): v for k, v in named.items()}, finding._parse_assets(assets)
        )


def find_all(catalog: Any, query: Query, sensors: Any, *bands: Any, **more: Any) -> Any:
    periods = [Period.named(month) for month in query.months]
    more |= {"bands": bands[0]} if bands else {}
    options = {"collections": query.collections, "assets": query.asset_names, "orbit": "both"}
    return finding.find_scenes(
        catalog, query.outline, periods, sensors=sensors, **options, **more
    ).scenes


def in_orbit(scenes: Any, orbit: str) -> Any:
    radar = [scene for scene in scenes if scene.sensor == "s1"]
    return [scene for scene in scenes if scene.sensor != "s1"] + finding._in_orbit(radar, orbit)


def find_scenes(catalog: Any, query: Query, sensor: str, bands: Any = None) -> Any:
    periods = [Period.named(month) for month in query.months]
    new = listing.Query(
        query.outline, periods, query.collections, query.asset_names, query.max_cloud
    )
    scenes = listing.list_scenes(catalog, new, sensor, bands or finding.SENSORS[sensor].bands)
    for scene in scenes:
        if scene.fault:
            raise CubeError(scene.fault)
    return scenes
