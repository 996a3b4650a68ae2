"""What a STAC item says about its scene, in each provider's dialect."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import shapely
from shapely.geometry import shape
from shapely.geometry.base import BaseGeometry

from ...common.errors import CubeError
from ...sensors import S2
from ..scenes.scene import ESA_OFFSET, SCL, Asset, Scene
from .stac import Found, Json, resolve

COMMON_NAMES = {
    "B02": "blue",
    "B03": "green",
    "B04": "red",
    "B05": "rededge1",
    "B06": "rededge2",
    "B07": "rededge3",
    "B08": "nir",
    "B8A": "nir08",
    "B11": "swir16",
    "B12": "swir22",
}
_FIRST_BASELINE_WITH_OFFSET = 4.0
_FIRST_DAY_WITH_OFFSET = datetime(2022, 1, 25, tzinfo=UTC)


def sensor_of(item: Json, names: Mapping[str, str]) -> str | None:
    """`s2` for Level-2A, `s1` for radar, `grd` for raw radar, or None for anything else."""
    properties, assets = item["properties"], item.get("assets", {})
    keys = ("constellation", "platform", "s2:product_type", "product:type")
    hints = " ".join(str(hint) for hint in (item.get("collection"), *map(properties.get, keys)))
    if "sar:instrument_mode" in properties or _asset_key(assets, "VV", names):
        vv = assets.get(_asset_key(assets, "VV", names), {})
        raw = any(key.startswith("schema-calibration") for key in assets) or (
            item.get("collection") == "sentinel-1-grd"
            and "float" not in str(field(vv, "data_type"))
        )
        return "grd" if raw else "s1"
    named = re.search("sentinel.?2", hints, re.I) and not re.search("l1c|msi1c", hints, re.I)
    return "s2" if named or _asset_key(assets, SCL, names) else None


def is_dual_polarised_iw(item: Json) -> bool:
    properties = item["properties"]
    polarisations = {each.upper() for each in properties.get("sar:polarizations", ("VV", "VH"))}
    mode = properties.get("sar:instrument_mode", "IW").upper()
    return mode == "IW" and polarisations >= {"VV", "VH"}


def time_of(item: Json) -> datetime:
    properties = item["properties"]
    time = datetime.fromisoformat(properties.get("datetime") or properties["start_datetime"])
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def footprint_of(item: Json) -> BaseGeometry:
    if item.get("geometry"):
        return shapely.make_valid(shapely.force_2d(shape(item["geometry"])))
    return shapely.box(-180, -90, 180, 90)


def asset_of(found: Found, key: str) -> Asset:
    asset = found.item["assets"][key]
    scale, nodata = field(asset, "scale"), field(asset, "nodata")
    return Asset(
        href=resolve(asset["href"], found.base),
        scale=None if scale in (None, 1) else float(scale),
        nodata=float(nodata) if isinstance(nodata, int | float) else None,
        in_db=str(field(asset, "unit")).lower() in ("db", "decibel", "decibels"),
    )


def scene_of(found: Found, sensor: str, bands: Sequence[str], names: Mapping[str, str]) -> Scene:
    item, properties = found.item, found.item["properties"]
    keys = {}
    for band in (*bands, SCL) if sensor == "s2" else bands:
        keys[band] = _asset_key(item.get("assets", {}), band, names)
        if not keys[band]:
            held = [each for each in bands if _asset_key(item.get("assets", {}), each, names)]
            without = f" Or give `cube parcels extract` the others: --bands {','.join(held)}."
            raise CubeError(
                f"The item {item['id']} has no {band} band. Its assets are: "
                f"{', '.join(item.get('assets', {}))}. If one of them is {band}, say which with "
                f"--assets {band}=NAME.{without if held and band in COMMON_NAMES else ''}"
            )
    baseline = _baseline(item) if sensor == "s2" else 0
    return Scene(
        id=item["id"],
        sensor=sensor,
        collection=item.get("collection") or "",
        time=time_of(item),
        footprint=footprint_of(item),
        assets={band: asset_of(found, key) for band, key in keys.items()},
        platform=re.sub(r"\W", "", str(properties.get("platform", "")).lower()),
        pass_id=_declared_pass(properties, sensor),
        baseline=baseline,
        offset=_offset(item, item["assets"][keys[bands[0]]], baseline) if sensor == "s2" else 0,
        cloud=float(properties.get("eo:cloud_cover") or 0),
        orbit=str(properties.get("sat:orbit_state") or "").lower() if sensor == "s1" else "",
    )


def _asset_key(assets: Json, band: str, names: Mapping[str, str]) -> str | None:
    keys = {key.lower(): key for key in assets}
    usual = (
        band,
        COMMON_NAMES.get(band, band),
        band.replace("B0", "B"),
        f"{band}_10m",
        f"{band}_20m",
    )
    candidates = [names[band]] if band in names else usual
    return next((keys[name.lower()] for name in candidates if name.lower() in keys), None)


def field(asset: Json, name: str) -> float | str | None:
    """A raster field, wherever STAC 1.0 or 1.1 puts it."""
    holders = [*asset.get("raster:bands", [])[:1], *asset.get("bands", [])[:1], asset]
    values = (holder.get(key) for holder in holders for key in (name, f"raster:{name}"))
    return next((value for value in values if value is not None), None)


def _declared_pass(properties: Json, sensor: str) -> str:
    if sensor == "s1":
        orbit = properties.get("sat:absolute_orbit")
        return f"{str(properties.get('platform', '')).lower()}/{orbit}" if orbit else ""
    datatake = properties.get("s2:datatake_id") or properties.get("eopf:datatake_id") or ""
    return re.sub(r"_N\d\d\.\d\d$", "", datatake)


def _baseline(item: Json) -> float:
    properties = item["properties"]
    stated = properties.get("s2:processing_baseline") or properties.get("processing:version")
    if match := re.fullmatch(r"N?(\d\d?)\.(\d+)", str(stated)):
        return float(f"{match[1]}.{match[2]}")
    hrefs = [asset.get("href", "") for asset in item["assets"].values()]
    names = " ".join([item["id"], properties.get("s2:product_uri", ""), *hrefs])
    match = re.search(r"_N(\d\d)(\d\d)_R\d{3}_", names)
    return float(f"{match[1]}.{match[2]}") if match else 0


def _offset(item: Json, asset: Json, baseline: float) -> int | None:
    """See docs/providers/: what a catalog declares is not always what its files hold."""
    if item.get("collection") == "sentinel-2-pre-c1-l2a":
        raise CubeError(
            "The reflectance offset of sentinel-2-pre-c1-l2a is unconfirmed. Use sentinel-2-l2a."
        )
    applied = item["properties"].get("earthsearch:boa_offset_applied")
    if applied is not None:
        return 0 if applied or baseline < _FIRST_BASELINE_WITH_OFFSET else None
    if (declared := field(asset, "offset")) is not None:
        in_counts = abs(float(declared)) >= 1
        return round(-float(declared) / (1 if in_counts else S2.scale))
    if baseline:
        return ESA_OFFSET if baseline >= _FIRST_BASELINE_WITH_OFFSET else 0
    return 0 if time_of(item) < _FIRST_DAY_WITH_OFFSET else None
