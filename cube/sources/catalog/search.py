"""The scenes of a region and season, grouped into passes."""

import calendar
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import timedelta

import shapely
from shapely.geometry.base import BaseGeometry

from ...common.console import note
from ...common.errors import CubeError, unknown
from ...common.options import parse_pairs
from ...sensors import S1, SENSORS, parse_sensors
from ..scenes.scene import SCL, Scene
from . import items
from .stac import PROVIDERS, Catalog, Found

MAX_CLOUD_PERCENT = 80
_USUAL_COLLECTION = {"s2": "sentinel-2-l2a", "s1": "sentinel-1-rtc"}
_COLLECTION_PATTERN = {"s2": r"sentinel.?2|\bs2|l2a", "s1": r"sentinel.?1|\bs1|rtc"}
_FEW_COLLECTIONS = 8
_SEARCHES_AT_ONCE = 4
# Slices of one pass are seconds apart; the next orbit comes 100 minutes later.
_SAME_PASS = timedelta(minutes=10)


class RawRadar(CubeError):
    """The catalog's only radar is GRD."""


@dataclass(frozen=True)
class Query:
    outline: BaseGeometry
    """In longitude and latitude."""
    months: Sequence[str]
    collections: Mapping[str, str] = field(default_factory=dict)
    """By sensor, where the user names them."""
    asset_names: Mapping[str, str] = field(default_factory=dict)
    max_cloud: float = MAX_CLOUD_PERCENT

    @classmethod
    def of(
        cls,
        outline: BaseGeometry,
        months: Sequence[str],
        collections: str | Mapping[str, str] | None,
        assets: str | Mapping[str, str] | None,
    ) -> "Query":
        """From the options as users give them."""
        named = parse_pairs(collections, "--collections", "s2=NAME,s1=NAME")
        keys = {k.upper(): v for k, v in parse_pairs(assets, "--assets", "B02=blue").items()}
        if strangers := keys.keys() - (bands := {*items.COMMON_NAMES, SCL, *S1.bands}):
            raise unknown("band", min(strangers), bands)
        return cls(outline, months, {parse_sensors(k)[0]: v for k, v in named.items()}, keys)


def find_all(catalog: Catalog, query: Query, sensors: Sequence[str] | None) -> list[Scene]:
    """A sensor that was not asked for by name may be absent, unless the catalog should have it."""
    scenes: list[Scene] = []
    expected = sensors or (SENSORS if catalog.href == PROVIDERS["planetary-computer"] else ())
    absent = []
    for sensor in sensors or SENSORS:
        try:
            found = find_scenes(catalog, query, sensor)
        except RawRadar:
            if sensor in expected or not scenes:
                raise
            note("The catalog's Sentinel-1 is raw GRD, so this cube is optical only.")
            continue
        scenes += found
        absent += [] if found else [sensor]
    for sensor in absent:
        what = f"no usable {SENSORS[sensor].title} scene" if scenes else "no usable scene"
        if scenes and sensor not in expected:
            note(f"The catalog has {what}, so this cube has one sensor.")
            continue
        remedy = f"use --sensors {scenes[0].sensor}" if scenes else "--catalog"
        raise CubeError(
            f"The catalog has {what} over this region from {min(query.months)} to "
            f"{max(query.months)}. Check --region, --year and --months, or {remedy}."
        )
    return scenes


def in_orbit(scenes: list[Scene], orbit: str) -> list[Scene]:
    kept = [scene for scene in scenes if scene.sensor == "s2" or orbit in ("both", scene.orbit)]
    if not any(scene.sensor == "s1" for scene in kept):
        raise CubeError(f"The catalog has no {orbit} Sentinel-1 scene here. Use --orbit auto.")
    return kept


def find_scenes(
    catalog: Catalog, query: Query, sensor: str, bands: Sequence[str] | None = None
) -> list[Scene]:
    """A sensor's usable scenes, in order of time. Each has a `pass_id`."""
    shapely.prepare(query.outline)
    searches = [
        (collection, month)
        for collection in _collections(catalog, sensor, query.collections.get(sensor))
        for month in query.months
    ]

    def search(collection: str, month: str) -> list[Scene | None]:
        year, number = map(int, month.split("-"))
        last_day = calendar.monthrange(year, number)[1]
        # Full timestamps: some servers end a date-only interval as its last day begins.
        interval = f"{month}-01T00:00:00Z/{month}-{last_day}T23:59:59.999Z"
        clouds = {"eo:cloud_cover": {"lt": query.max_cloud}} if sensor == "s2" else None
        found = catalog.items(collection, query.outline.bounds, interval, clouds)
        return [
            scene
            for each in found
            for scene in _usable(each, query, month, sensor, bands or SENSORS[sensor].bands)
        ]

    with ThreadPoolExecutor(_SEARCHES_AT_ONCE if catalog.is_api else 1) as pool:
        results = [scene for found in pool.map(lambda s: search(*s), searches) for scene in found]
    scenes = {scene.id: scene for scene in results if scene}
    if results and not scenes:
        raise RawRadar(
            "The catalog's Sentinel-1 is raw GRD, which is neither calibrated nor on a map grid. "
            "Use --catalog planetary-computer, whose sentinel-1-rtc is both, or --sensors s2."
        )
    if sensor == "s1" and len(used := {scene.collection for scene in scenes.values()}) > 1:
        raise _ambiguous(sensor, used)
    return _without_doubtful_duplicates(_with_passes(scenes.values()))


def _usable(
    found: Found, query: Query, month: str, sensor: str, bands: Sequence[str]
) -> list[Scene | None]:
    """The item's scene; or nothing; or None for raw GRD that would otherwise have served."""
    item = found.item
    try:
        kind = items.sensor_of(item, query.asset_names)
        if kind not in (("s2",) if sensor == "s2" else ("s1", "grd")):
            return []
        if f"{items.time_of(item):%Y-%m}" != month:
            return []
        if not items.footprint_of(item).intersects(query.outline):
            return []
        if kind == "grd":
            return [None]
        if kind == "s1" and not items.is_dual_polarised_iw(item):
            return []
        if kind == "s2" and (item["properties"].get("eo:cloud_cover") or 0) >= query.max_cloud:
            return []
        return [items.scene_of(found, sensor, bands, query.asset_names)]
    except (KeyError, TypeError, ValueError, shapely.errors.ShapelyError) as error:
        raise CubeError(
            f"The item {item.get('id')} is not valid STAC ({error!r}). Mend it or remove it."
        ) from error


def _collections(catalog: Catalog, sensor: str, named: str | None) -> list[str]:
    offered = catalog.collections
    if named:
        if named not in offered:
            raise unknown("collection", named, offered)
        return [named]
    if _USUAL_COLLECTION[sensor] in offered:
        return [_USUAL_COLLECTION[sensor]]
    if not catalog.is_api or len(offered) <= _FEW_COLLECTIONS:
        return offered  # Their items say what they are.
    likely = [name for name in offered if re.search(_COLLECTION_PATTERN[sensor], name, re.I)]
    likely = [name for name in likely if not re.search("grd|l1c", name, re.I)] or likely
    if len(likely) > 1:
        raise _ambiguous(sensor, likely)
    return likely


def _ambiguous(sensor: str, names: Iterable[str]) -> CubeError:
    return CubeError(
        f"The catalog has several {SENSORS[sensor].title} collections: {', '.join(sorted(names))}. "
        f"Choose one with --collections {sensor}=NAME."
    )


def _with_passes(scenes: Iterable[Scene]) -> list[Scene]:
    """Where the catalog names no datatake or orbit, scenes minutes apart make one pass."""
    result: list[Scene] = []
    latest: dict[tuple[str, str], Scene] = {}
    for scene in sorted(scenes, key=lambda scene: (scene.time, scene.id)):
        key = scene.platform, scene.orbit
        if not scene.pass_id:
            follows = key in latest and scene.time - latest[key].time < _SAME_PASS
            own = "/".join((*key, scene.time.isoformat()))
            scene = replace(scene, pass_id=latest[key].pass_id if follows else own)
        latest[key] = scene
        result.append(scene)
    return result


def _without_doubtful_duplicates(scenes: list[Scene]) -> list[Scene]:
    """Drop a scene whose offset is in doubt if its pass has a sure version of the same ground."""
    sure = defaultdict(list)
    for scene in scenes:
        if scene.offset is not None:
            sure[scene.pass_id].append(scene.footprint)

    def replaceable(scene: Scene) -> bool:
        left = scene.footprint.difference(shapely.union_all(sure[scene.pass_id]))
        return left.area < 0.001 * scene.footprint.area

    return [scene for scene in scenes if scene.offset is not None or not replaceable(scene)]
