"""What a STAC item says about its scene, in the dialects that catalogs use."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import shapely
from shapely.geometry import shape
from shapely.geometry.base import BaseGeometry

from ... import physics
from ...band_names import band_name
from ...geo.date_line import cut_at_date_line
from ...sensors import S1, S2, SENSORS
from ..scenes.scene import Asset, Scene
from .stac import CatalogItem, Json, resolve

RAW_RADAR = "grd"
TOP_OF_ATMOSPHERE = "l1c"
FAULT = "cropcube:fault"
"""A property that says why a downloaded product cannot be read."""
GLOBE = shapely.box(-180, -90, 180, 90)
_FIRST_BASELINE_WITH_OFFSET = 4.0
_BASELINE_OF_OWN_PROCESSING = 99.99


def sensor_of(item: Json, names: Mapping[str, str]) -> str | None:
    """A sensor's name, `RAW_RADAR`, `TOP_OF_ATMOSPHERE`, or None for anything else."""
    properties = item["properties"]
    assets = item.get("assets", {})
    keys = asset_keys(assets, names)
    if "sar:instrument_mode" in properties or "VV" in keys:
        has_tables = any(key.startswith("schema-calibration") for key in assets)
        is_float = "float" in str(field(assets.get(keys.get("VV"), {}), "data_type"))
        is_raw = has_tables or (item.get("collection") == "sentinel-1-grd" and not is_float)
        return RAW_RADAR if is_raw else S1.name
    telling = ("constellation", "platform", "s2:product_type", "product:type")
    hints = " ".join(str(hint) for hint in (item.get("collection"), *map(properties.get, telling)))
    if "SCL" in keys:
        return S2.name
    if re.search("sentinel.?2", hints, re.I):
        return TOP_OF_ATMOSPHERE if re.search("l1c|msi1c", hints, re.I) else S2.name
    others = (sensor for sensor in SENSORS.values() if sensor not in (S1, S2))
    return next((sensor.name for sensor in others if keys.keys() >= set(sensor.bands)), None)


def is_dual_polarised_iw(item: Json) -> bool:
    properties = item["properties"]
    polarisations = {each.upper() for each in properties.get("sar:polarizations", ("VV", "VH"))}
    mode = properties.get("sar:instrument_mode", "IW").upper()
    return mode == "IW" and polarisations >= {"VV", "VH"}


def time_of(item: Json) -> datetime:
    properties = item["properties"]
    return _in_utc(properties.get("datetime") or properties["start_datetime"])


def footprint_of(item: Json) -> BaseGeometry:
    """Cut at the date line. `GLOBE` if the item has no geometry."""
    if not item.get("geometry"):
        return GLOBE
    footprint = shapely.make_valid(shapely.force_2d(shape(item["geometry"])))
    if circles_the_globe(footprint):
        _, south, _, north = footprint.bounds
        return shapely.box(-180, south, 180, north)
    return cut_at_date_line(footprint)


def circles_the_globe(footprint: BaseGeometry) -> bool:
    """No scene does, but careless footprints of those by the date line do."""
    bounds = shapely.bounds(shapely.get_parts(footprint))
    return bool((bounds[:, 2] - bounds[:, 0] > 180).any())


def asset_keys(assets: Json, names: Mapping[str, str]) -> dict[str, str]:
    """Each band's asset: the one in `names`, or else the finest that has a usual name."""
    keys: dict[str, str] = {}
    for key in sorted(assets, key=_preference):
        band = band_name(key)
        if band and band not in names:
            keys.setdefault(band, key)
    lowered = {key.lower(): key for key in assets}
    named = {band: lowered[name.lower()] for band, name in names.items() if name.lower() in lowered}
    return keys | named


def _preference(key: str) -> tuple[int, int]:
    metres = re.search(r"(\d+)m$", key, re.I)
    return int(metres[1]) if metres else 0, len(key)


def asset_of(found: CatalogItem, key: str) -> Asset:
    asset = found.item["assets"][key]
    scale = field(asset, "scale")
    nodata = field(asset, "nodata")
    return Asset(
        href=resolve(asset["href"], found.base),
        scale=None if scale in (None, 1) else float(scale),
        offset=float(field(asset, "offset") or 0),
        nodata=float(nodata) if isinstance(nodata, int | float) else None,
        in_db=str(field(asset, "unit")).lower() in ("db", "decibel", "decibels"),
        version=str(asset.get("file:checksum") or ""),
    )


def scene_of(
    found: CatalogItem, sensor: str, bands: Sequence[str], names: Mapping[str, str]
) -> Scene:
    """The item's scene, which has a `fault` if it lacks a band."""
    item = found.item
    properties = item["properties"]
    keys = asset_keys(item.get("assets", {}), names)
    cloud_mask = SENSORS[sensor].cloud_mask
    needed = [*bands, cloud_mask.asset] if cloud_mask else list(bands)
    missing = [band for band in needed if band not in keys]
    fault = _missing_band(item, missing[0], bands, keys) if missing else ""
    baseline = 0
    offset = 0
    references = {}
    if sensor == S2.name:
        baseline = _baseline(item)
        first = next((item["assets"][keys[band]] for band in bands if band in keys), {})
        offset = _offset(item, first, baseline)
        unasked = keys.keys() & set(physics.OFFSET_BANDS) - set(bands)
        references = {band: asset_of(found, keys[band]) for band in sorted(unasked)}
    return Scene(
        id=item["id"],
        sensor=sensor,
        collection=item.get("collection") or "",
        time=time_of(item),
        footprint=footprint_of(item),
        assets={band: asset_of(found, keys[band]) for band in needed if band in keys},
        references=references,
        platform=re.sub(r"\W", "", str(properties.get("platform", "")).lower()),
        acquisition_id=_declared_acquisition(properties, sensor),
        baseline=baseline,
        offset=offset,
        cloud=float(properties.get("eo:cloud_cover") or 0),
        orbit=str(properties.get("sat:orbit_state") or "").lower() if sensor == S1.name else "",
        days=_days(properties),
        fault=properties.get(FAULT, fault),
    )


def _missing_band(item: Json, band: str, bands: Sequence[str], keys: Mapping[str, str]) -> str:
    assets = ", ".join(item.get("assets", {}))
    what = "SCL band, which is its cloud mask" if band == "SCL" else f"{band} band"
    message = f"The scene {item['id']} has no {what}. It has: {assets}."
    if len(keys) < len(item.get("assets", {})):
        message += f" If one of them is {band}, say which with --assets {band}=NAME."
    held = [each for each in bands if each in keys]
    if held and band in bands:
        message += f" To do without it, give --bands {','.join(held)}."
    return message


def field(asset: Json, name: str) -> float | str | None:
    """A raster field, wherever STAC 1.0 or 1.1 puts it."""
    for holder in [*asset.get("raster:bands", [])[:1], *asset.get("bands", [])[:1], asset]:
        for key in (name, f"raster:{name}"):
            if holder.get(key) is not None:
                return holder[key]
    return None


def _in_utc(text: str) -> datetime:
    time = datetime.fromisoformat(text)
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def _days(properties: Json) -> int:
    if not (properties.get("start_datetime") and properties.get("end_datetime")):
        return 1
    span = _in_utc(properties["end_datetime"]) - _in_utc(properties["start_datetime"])
    return max(1, round(span.total_seconds() / 86_400))


def _property(properties: Json, name: str) -> Any:
    """Under any prefix: `s2:`, `sentinel:`, `earthsearch:`, `eopf:` and others are in use."""
    for key, value in properties.items():
        if key.rpartition(":")[2].lower() == name and value is not None:
            return value
    return None


def _declared_acquisition(properties: Json, sensor: str) -> str:
    if sensor == S1.name:
        orbit = properties.get("sat:absolute_orbit")
        return f"{str(properties.get('platform', '')).lower()}/{orbit}" if orbit else ""
    return re.sub(r"_N\d\d\.\d\d$", "", str(_property(properties, "datatake_id") or ""))


def _baseline(item: Json) -> float:
    """0 if the item names none."""
    properties = item["properties"]
    stated = _property(properties, "processing_baseline") or properties.get("processing:version")
    match = re.fullmatch(r"N?(\d\d?)\.(\d+)", str(stated))
    if not match:
        hrefs = [asset.get("href", "") for asset in item.get("assets", {}).values()]
        names = " ".join([item["id"], properties.get("s2:product_uri", ""), *hrefs])
        match = re.search(r"_N(\d\d)(\d\d)_R\d{3}_", names)
    baseline = float(f"{match[1]}.{match[2]}") if match else 0
    return 0 if baseline == _BASELINE_OF_OWN_PROCESSING else baseline


def _offset(item: Json, asset: Json, baseline: float) -> int | None:
    """What the metadata says, or None if it is in doubt. docs/providers/ has the reasons."""
    is_removed = _property(item["properties"], "boa_offset_applied")
    if is_removed is not None:
        if is_removed or 0 < baseline < _FIRST_BASELINE_WITH_OFFSET:
            return 0
        return None if baseline else physics.usual_offset(time_of(item).date())
    declared = field(asset, "offset")
    if declared is not None:
        in_counts = abs(float(declared)) >= 1
        return round(-float(declared) / (1 if in_counts else physics.COUNT))
    if baseline:
        return physics.ESA_OFFSET if baseline >= _FIRST_BASELINE_WITH_OFFSET else 0
    return physics.usual_offset(time_of(item).date())
