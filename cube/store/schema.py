"""The Zarr and CF metadata that a manifest implies."""

from typing import Any

import numpy as np
from affine import Affine
from pyproj import CRS

from ..legend import NO_LABEL
from ..sensors import NODATA, SENSORS, Sensor
from .layout import Layout, array_metadata
from .manifest import Manifest

SUBSETS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
_GEOREFERENCED = {"grid_mapping": "spatial_ref", "coordinates": "spatial_ref"}

type Json = dict[str, Any]


def measurements(manifest: Manifest, sensor: Sensor) -> Layout:
    """The array of a sensor's composites."""
    times = len(manifest.periods)
    bands = len(manifest.bands[sensor.name])
    return _layout(manifest, sensor.variable, "int16", NODATA, times, bands)


def observations(manifest: Manifest, sensor: Sensor) -> Layout:
    """The array of how many acquisitions made each pixel of those."""
    return _layout(manifest, sensor.count_variable, "uint8", 0, len(manifest.periods))


def labels(manifest: Manifest, name: str) -> Layout:
    return _layout(manifest, f"labels_{name}", "uint8", NO_LABEL)


def split(manifest: Manifest, name: str) -> Layout:
    return _layout(manifest, f"split_{name}", "uint8", NO_LABEL)


def imagery(manifest: Manifest, sensor: str) -> tuple[Layout, Layout]:
    """A sensor's measurements and observations."""
    return measurements(manifest, SENSORS[sensor]), observations(manifest, SENSORS[sensor])


def arrays(manifest: Manifest) -> list[Layout]:
    """Every array that has pixels."""
    found = [layout for sensor in manifest.sensors for layout in imagery(manifest, sensor)]
    found += [labels(manifest, name) for name in manifest.labels]
    return found + [split(manifest, name) for name in manifest.splits]


def _layout(
    manifest: Manifest,
    name: str,
    dtype: str,
    fill: int,
    times: int | None = None,
    bands: int | None = None,
) -> Layout:
    checksums = name not in manifest.without_checksums
    return Layout(name, dtype, fill, manifest.shape, manifest.tile, times, bands, checksums)


def variables(manifest: Manifest) -> dict[str, Json]:
    """The metadata of every array that has pixels."""
    result = {}
    for sensor in (SENSORS[name] for name in manifest.sensors):
        packing = {"scale_factor": sensor.scale, "_FillValue": NODATA, "units": sensor.units}
        result[sensor.variable] = measurements(manifest, sensor).metadata(
            ("time", sensor.dimension, "y", "x"),
            _GEOREFERENCED | packing | {"long_name": sensor.long_name},
        )
        counted = {"long_name": f"usable {sensor.title} acquisitions"}
        result[sensor.count_variable] = observations(manifest, sensor).metadata(
            ("time", "y", "x"), _GEOREFERENCED | counted
        )
    categories = [(labels(manifest, name), s.classes) for name, s in manifest.labels.items()]
    categories += [(split(manifest, name), SUBSETS) for name in manifest.splits]
    for layout, names in categories:
        flags = {
            "flag_values": list(range(len(names))),
            "flag_meanings": " ".join(name.replace(" ", "_") for name in names),
            "classes": list(names),
            # Not _FillValue, with which xarray would turn classes into floats.
            "nodata": NO_LABEL,
        }
        result[layout.name] = layout.metadata(("y", "x"), _GEOREFERENCED | flags)
    return result


def coordinates(manifest: Manifest) -> dict[str, tuple[Json, bytes]]:
    """Each coordinate's metadata, and its one uncompressed chunk."""
    crs = CRS(manifest.crs)
    transform = Affine(*manifest.transform)
    axes = {axis["axis"]: axis for axis in crs.cs_to_cf()}
    rows, columns = (np.arange(size) + 0.5 for size in manifest.shape)
    geotransform = " ".join(map(repr, transform.to_gdal()))
    days = np.array([each.start for each in manifest.stored_periods], "datetime64[D]").astype("<i4")
    described: dict[str, tuple[np.ndarray, Json]] = {
        "x": (transform.c + columns * transform.a, axes.get("X", {})),
        "y": (transform.f + rows * transform.e, axes.get("Y", {})),
        "time": (days, {"units": "days since 1970-01-01", "calendar": "proleptic_gregorian"}),
        "spatial_ref": (np.array(0, "<i4"), crs.to_cf() | {"GeoTransform": geotransform}),
    }
    for sensor in (SENSORS[name] for name in manifest.sensors):
        described[sensor.dimension] = np.array(manifest.bands[sensor.name]), {}
    result = {}
    for name, (values, attributes) in described.items():
        text = {"name": "fixed_length_utf32", "configuration": {"length_bytes": values.itemsize}}
        is_text = values.dtype.kind == "U"
        metadata = array_metadata(
            shape=list(values.shape),
            chunk=values.shape,
            data_type=text if is_text else values.dtype.name,
            fill_value="" if is_text else 0,
            dimension_names=[name] * values.ndim,
            attributes=attributes,
        )
        result[name] = metadata, values.tobytes()
    return result


def group(attributes: Json) -> Json:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}
