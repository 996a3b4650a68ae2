"""Whether the cube that is asked for continues the one that is there."""

import math
from typing import Any

import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from shapely.geometry.base import BaseGeometry

from ..common.errors import CubeError
from ..geo.grid import nominal_resolution
from ..periods import require_one_season
from ..store.inventory import content_hash
from ..store.manifest import CHUNK, Manifest
from ..store.snapshot import CubeDamaged
from ..store.store import Store

LARGEST_TILE = 4096
IMPORTED = "imported files"
"""What stands for the catalog in an imported cube."""
_SAME_PLACE_PIXELS = 1e-3


class OtherSettings(CubeError):
    """The cube at `--out` is not the one that was asked for."""

    @classmethod
    def of(cls, location: str, difference: str) -> OtherSettings:
        return cls(
            f"{location} was made with {difference}. "
            "Choose another --out, or replace it with --overwrite."
        )


def tile_side(shape: tuple[int, int], asked: int | None) -> int:
    """By default, the fewest equal tiles: every cut through a source block decodes it twice."""
    if asked is None:
        across = math.ceil(max(shape) / LARGEST_TILE)
        return math.ceil(max(shape) / across / CHUNK) * CHUNK
    if asked % CHUNK or not CHUNK <= asked <= LARGEST_TILE:
        raise CubeError(f"--tile must be a multiple of {CHUNK}, up to {LARGEST_TILE}.")
    return asked


def identity(manifest: Manifest) -> dict[str, Any]:
    """What an update cannot change, by the names that messages use."""
    grid = GeoBox(manifest.shape, Affine(*manifest.transform), manifest.crs)
    # The outline itself is compared, whatever mask or file it came from.
    settings = {
        key: own for key, own in manifest.settings.items() if key not in ("outline", "mask")
    }
    catalog = settings.get("catalog", IMPORTED)
    if catalog != IMPORTED and "://" not in catalog.removeprefix("file://"):
        # A project's folder may move. Its scenes are known by their contents.
        settings["catalog"] = "on this computer"
    return {
        "crs": manifest.crs,
        "resolution": nominal_resolution(grid),
        "region": (manifest.transform, manifest.shape),
        "tile": manifest.tile,
        "period": manifest.period,
        **settings,
        "sensors": ",".join(manifest.sensors),
        "bands": ",".join(band for bands in manifest.bands.values() for band in bands),
        "sar_convention": manifest.sar_convention,
    }


def continued(old: Store, wanted: Manifest, outline: BaseGeometry) -> Manifest:
    """The old cube's manifest with any new periods; or an error if `wanted` is another cube."""
    if _command(old.manifest) != _command(wanted):
        raise OtherSettings.of(old.location, _command(old.manifest))
    had = identity(old.manifest)
    asked = identity(wanted)
    if set(wanted.periods) >= set(old.manifest.periods):
        asked.pop("year", None)  # The season has only grown, into the next year.
    for key, value in asked.items():
        if had.get(key) != value:
            difference = (
                "another region" if key == "region" else f"{key} {had.get(key)}, not {value}"
            )
            raise OtherSettings.of(old.location, difference)
    if not _has_outline(old, outline):
        raise OtherSettings.of(old.location, "another region or --mask")
    manifest = old.manifest.changed(
        periods=tuple(dict.fromkeys(old.manifest.periods + wanted.periods)),
        settings=old.manifest.settings | wanted.settings,
        resume=wanted.resume,
    )
    require_one_season(manifest.stored_periods)
    return manifest


def _command(manifest: Manifest) -> str:
    return "`cube import`" if manifest.settings.get("catalog") == IMPORTED else "`cube build`"


def _has_outline(old: Store, outline: BaseGeometry) -> bool:
    if old.manifest.outline_hash == content_hash(shapely.to_wkb(outline)):
        return True
    try:
        stored = old.outline
    except CubeDamaged:
        # Format 1 has no hash, so its grid is all that is left to go by.
        return old.manifest.outline_hash is None
    # Other versions of PROJ round otherwise, and a file that is saved again may reorder its parts.
    if stored.equals_exact(outline, _SAME_PLACE_PIXELS):
        return True
    return stored.symmetric_difference(outline).area < _SAME_PLACE_PIXELS * max(stored.length, 1)
