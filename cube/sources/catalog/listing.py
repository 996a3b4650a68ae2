"""One sensor's scenes over a region and season, grouped into acquisitions."""

import calendar
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import product

import shapely
from shapely.geometry.base import BaseGeometry

from ...common.errors import CubeError, ReadError, unknown
from ...common.http import CONNECTIONS
from ...geo.date_line import Bounds, search_boxes
from ...geo.grid import box, in_lon_lat
from ...periods import Period
from ...sensors import S1, S2, SENSORS
from ..products.downloads import Downloads
from ..providers import PROVIDERS
from ..scenes.reader import open_band
from ..scenes.scene import SAME_ACQUISITION, Scene
from . import items
from .stac import Catalog, CatalogItem

_USUAL_COLLECTION = {"s2": "sentinel-2-l2a", "s1": "sentinel-1-rtc"}
_COLLECTION_PATTERN = {"s2": r"sentinel.?2|\bs2|l2a", "s1": r"sentinel.?1|\bs1|rtc"}
_UNPROCESSED = {S1.name: items.RAW_RADAR, S2.name: items.TOP_OF_ATMOSPHERE}
_FEW_COLLECTIONS = 8
_SEARCHES_AT_ONCE = 4


class UnusableSensor(CubeError):
    """The catalog has the sensor, but in a form that cannot be used."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(f"{reason}. {remedy}")
        self.reason = reason


@dataclass(frozen=True)
class Query:
    outline: BaseGeometry
    """In longitude and latitude."""
    periods: Sequence[Period]
    collections: Mapping[str, str]
    """By sensor, where the user names them."""
    asset_names: Mapping[str, str]
    max_cloud: float


def list_scenes(
    catalog: Catalog | Downloads, query: Query, sensor: str, bands: Sequence[str]
) -> list[Scene]:
    """A sensor's scenes, in order of time. Each has an `acquisition_id`."""
    shapely.prepare(query.outline)
    names = {**catalog.provider.asset_names, **query.asset_names}
    scenes: dict[str, Scene] = {}
    has_unprocessed = False
    for found in _search(catalog, query, sensor):
        try:
            kind = _kind_if_wanted(found, query, names)
            if kind == sensor:
                scene = items.scene_of(found, sensor, bands, names)
                scenes[scene.id] = scene
        except (KeyError, TypeError, ValueError, shapely.errors.ShapelyError) as error:
            raise CubeError(
                f"The item {found.item.get('id')} is not valid STAC ({error!r}). Fix or remove it."
            ) from error
        has_unprocessed |= kind is not None and kind == _UNPROCESSED.get(sensor)
    if has_unprocessed and not scenes:
        raise _unprocessed(sensor)
    _require_one_kind(list(scenes.values()), query, sensor)
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        placed = pool.map(_with_true_footprint, scenes.values())
        over_the_region = [scene for scene in placed if query.outline.intersects(scene.footprint)]
    return _without_doubtful_duplicates(_with_acquisitions(over_the_region))


def _search(catalog: Catalog | Downloads, query: Query, sensor: str) -> list[CatalogItem]:
    """An API is asked for a month at a time, since long searches time out."""
    collections = _collections(catalog, sensor, query.collections.get(sensor))
    boxes = search_boxes(query.outline)
    months = sorted({period.month for period in query.periods})
    if not catalog.is_api:
        boxes = boxes[:1]
        months = months[:1]
    clouds = {"eo:cloud_cover": {"lt": query.max_cloud}} if sensor == S2.name else None

    def search(where: tuple[str, Bounds, str]) -> list[CatalogItem]:
        collection, bbox, month = where
        last_day = calendar.monthrange(*map(int, month.split("-")))[1]
        interval = f"{month}-01T00:00:00Z/{month}-{last_day}T23:59:59.999999Z"
        return list(catalog.items(collection, bbox, interval, clouds))

    with ThreadPoolExecutor(_SEARCHES_AT_ONCE if catalog.is_api else 1) as pool:
        results = pool.map(search, product(collections, boxes, months))
        found = [each for result in results for each in result]
    renamed = catalog.provider.property_names
    return [_in_usual_names(each, renamed) for each in found] if renamed else found


def _in_usual_names(found: CatalogItem, names: Mapping[str, str]) -> CatalogItem:
    properties = found.item.get("properties", {})
    usual = {name: properties[own] for name, own in names.items() if own in properties}
    return found._replace(item=found.item | {"properties": properties | usual})


def _kind_if_wanted(found: CatalogItem, query: Query, names: Mapping[str, str]) -> str | None:
    item = found.item
    kind = items.sensor_of(item, names)
    if kind is None:
        return None
    day = items.time_of(item).date()
    if Period.containing(day, query.periods[0].length) not in query.periods:
        return None
    if not query.outline.intersects(items.footprint_of(item)):
        return None
    if kind == S1.name and not items.is_dual_polarised_iw(item):
        return None
    if kind == S2.name and (item["properties"].get("eo:cloud_cover") or 0) >= query.max_cloud:
        return None
    return kind


def _unprocessed(sensor: str) -> UnusableSensor:
    if sensor == S2.name:
        return UnusableSensor(
            "The catalog's Sentinel-2 is Level-1C, which is not corrected for the atmosphere",
            "Use Level-2A.",
        )
    return UnusableSensor(
        "The catalog's Sentinel-1 is raw GRD, which is neither calibrated nor on a map grid",
        "Use --catalog planetary-computer, whose sentinel-1-rtc is both, or --sensors s2.",
    )


def _require_one_kind(scenes: list[Scene], query: Query, sensor: str) -> None:
    used = {scene.collection for scene in scenes}
    for provider in PROVIDERS.values():
        for name in used & provider.refused_collections.keys():
            raise CubeError(
                f"The collection {name} cannot be used: {provider.refused_collections[name]}. "
                f"Use {provider.collections[sensor]}."
            )
    if sensor == S1.name and len(used) > 1:
        raise _ambiguous(sensor, used)
    if query.periods[0].length != "month" and any(scene.days > 16 for scene in scenes):
        raise UnusableSensor(
            f"The catalog's {SENSORS[sensor].title} is monthly mosaics, which cannot fill shorter "
            "periods",
            "Use --period month, or leave that sensor out of --sensors.",
        )


def _collections(catalog: Catalog | Downloads, sensor: str, named: str | None) -> list[str]:
    if not named and sensor in catalog.provider.collections:
        return [catalog.provider.collections[sensor]]
    offered = catalog.collections
    if named:
        if named not in offered:
            raise unknown("collection", named, offered)
        return [named]
    if _USUAL_COLLECTION.get(sensor) in offered:
        return [_USUAL_COLLECTION[sensor]]
    if not catalog.is_api or len(offered) <= _FEW_COLLECTIONS:
        return offered  # Their items say what they are.
    pattern = _COLLECTION_PATTERN.get(sensor, re.escape(SENSORS[sensor].title))
    likely = [name for name in offered if re.search(pattern, name, re.I)]
    likely = [name for name in likely if not re.search("grd|l1c", name, re.I)] or likely
    if len(likely) > 1:
        raise _ambiguous(sensor, likely)
    return likely


def _ambiguous(sensor: str, names: Iterable[str]) -> CubeError:
    return CubeError(
        f"The catalog has several {SENSORS[sensor].title} collections: {', '.join(sorted(names))}. "
        f"Choose one with --collections {sensor}=NAME."
    )


def _with_true_footprint(scene: Scene) -> Scene:
    """A footprint that is missing, or circles the globe, is replaced by the file's own extent."""
    if not (scene.assets and items.circles_the_globe(scene.footprint)):
        return scene
    try:
        raster = open_band(next(iter(scene.assets.values())).href)
    except ReadError as error:
        return replace(scene, fault=scene.fault or str(error))
    return replace(scene, footprint=in_lon_lat(box(raster.window), raster.lattice.grid))


def _with_acquisitions(scenes: Iterable[Scene]) -> list[Scene]:
    """Where the catalog names no datatake or orbit, scenes minutes apart make one acquisition."""
    result: list[Scene] = []
    latest: dict[tuple[str, str], Scene] = {}
    for scene in sorted(scenes, key=lambda scene: (scene.time, scene.id)):
        key = (scene.platform, scene.orbit)
        if not scene.acquisition_id:
            follows = key in latest and scene.time - latest[key].time < SAME_ACQUISITION
            own = "/".join((*key, scene.time.isoformat()))
            scene = replace(scene, acquisition_id=latest[key].acquisition_id if follows else own)
        latest[key] = scene
        result.append(scene)
    return result


def _without_doubtful_duplicates(scenes: list[Scene]) -> list[Scene]:
    """Drop a faulty or doubtful scene if its acquisition has a sound version of the same ground."""

    def is_sound(scene: Scene) -> bool:
        return scene.offset is not None and not scene.fault

    sound = defaultdict(list)
    for scene in filter(is_sound, scenes):
        sound[scene.acquisition_id].append(scene.footprint)

    def is_replaceable(scene: Scene) -> bool:
        left = scene.footprint.difference(shapely.union_all(sound[scene.acquisition_id]))
        return left.area < 0.001 * scene.footprint.area

    return [scene for scene in scenes if is_sound(scene) or not is_replaceable(scene)]
