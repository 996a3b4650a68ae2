"""PASTIS-R (Sainte Fare Garnot, Landrieu and Chehata, 2022)."""

import json
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from ...common.console import progress_bar
from ...geo.parcel_pixels import ParcelPixels
from ...geo.projection import LON_LAT, reprojected, transformer
from ...sensors import S2
from ..columns import OPTICAL_BANDS, RADAR_BANDS
from ..writer import observations

METADATA = "metadata.geojson"
# Codes 1 to 18. Zero is background, and 19 is void.
CLASSES = (
    *("meadow", "soft winter wheat", "corn", "winter barley", "winter rapeseed", "spring barley"),
    *("sunflower", "grapevine", "beet", "winter triticale", "winter durum wheat"),
    *("fruits, vegetables, flowers", "potatoes", "leguminous fodder", "soybeans", "orchard"),
    *("mixed cereal", "sorghum"),
)
_STREAMS = {"S2": (OPTICAL_BANDS, S2.scale), "S1A": (RADAR_BANDS, 1), "S1D": (RADAR_BANDS, 1)}
_FILL = -10000
# PASTIS has no cloud mask. Crops and soil are darker than this in blue, and thick cloud brighter.
_CLOUDY_BLUE = 0.2
_LAMBERT_93 = "EPSG:2154"


def read_pastis(folder: Path) -> Iterator[tuple[pd.DataFrame, list[pa.Table]]]:
    """Each patch's crop parcels and their observations. The patch is the parcels' block."""
    patches = json.loads((folder / METADATA).read_bytes())["features"]
    # Plain PASTIS is PASTIS-R without the radar.
    streams = [name for name in _STREAMS if name == "S2" or (folder / f"DATA_{name}").is_dir()]
    with progress_bar("Importing", len(patches)) as advance:
        for patch in patches:
            found = _patch(folder, patch, streams)
            if found:
                yield found
            advance(1)


def _patch(
    folder: Path, patch: dict[str, Any], streams: list[str]
) -> tuple[pd.DataFrame, list[pa.Table]] | None:
    properties = patch["properties"]
    number = int(properties["ID_PATCH"])
    codes = np.load(folder / "ANNOTATIONS" / f"TARGET_{number}.npy")[0]
    instances = np.load(folder / "INSTANCE_ANNOTATIONS" / f"INSTANCES_{number}.npy").astype(int)
    zones, kept = ParcelPixels.of_raster(instances * ((codes >= 1) & (codes <= len(CLASSES))))
    if not len(kept):
        return None
    by_parcel = np.split(zones.gather(codes).astype(int), np.cumsum(zones.sizes)[:-1])
    lon, lat = _positions(patch, zones, codes.shape)
    parcels = pd.DataFrame(
        {
            "id": [f"{number}_{instance}" for instance in kept],
            "label": [CLASSES[np.bincount(each).argmax() - 1] for each in by_parcel],
            "lon": lon,
            "lat": lat,
            "block": number,
            "fold": int(properties["Fold"]),
        }
    )
    rows = []
    for stream in streams:
        bands, scale = _STREAMS[stream]
        days = _dates(properties[f"dates-{stream}"])
        images = np.load(folder / f"DATA_{stream}" / f"{stream}_{number}.npy")
        # A table has one row a date and sensor, so of two images of a day the last is kept.
        for day, image in dict(zip(days, images, strict=True)).items():
            values = {b: zones.gather(x).astype(float) for b, x in zip(bands, image, strict=True)}
            statistics = {
                band: zones.statistics(x * scale, np.isfinite(x) & (x > _FILL))
                for band, x in values.items()
            }
            blue = values.get("B02")
            cloud = None if blue is None else zones.sums(blue * scale > _CLOUDY_BLUE) / zones.sizes
            rows.append(observations(stream.lower(), day, statistics, cloud))
    return parcels, rows


def _dates(listed: str | dict[str, int]) -> list[date]:
    by_index = json.loads(listed) if isinstance(listed, str) else listed
    return [date.fromisoformat(str(by_index[key])) for key in sorted(by_index, key=int)]


def _positions(patch: dict[str, Any], zones: ParcelPixels, shape: tuple[int, ...]) -> Any:
    """The outline is given in Lambert-93, but the pixels are square in their tile's UTM zone."""
    utm = f"EPSG:326{patch['properties']['TILE'][1:3]}"
    outline = shapely.from_geojson(json.dumps(patch["geometry"]))
    west, south, east, north = reprojected(outline, _LAMBERT_93, utm).bounds
    rows, columns = (zones.sums(at) / zones.sizes + 0.5 for at in np.divmod(zones.pixels, shape[1]))
    x = west + columns / shape[1] * (east - west)
    y = north - rows / shape[0] * (north - south)
    return transformer(utm, LON_LAT).transform(x, y)
