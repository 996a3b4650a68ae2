"""The Zarr and CF metadata that a manifest implies."""

from typing import Any

import numpy as np
from affine import Affine
from pyproj import CRS

from ..legend import NO_LABEL
from ..sensors import NODATA, SENSORS, Sensor
from .manifest import Manifest
from .shards import Layout, array_metadata

SUBSETS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
_GEOREFERENCED = {"grid_mapping": "spatial_ref", "coordinates": "spatial_ref"}

Json = dict[str, Any]


def measurements(manifest: Manifest, sensor: Sensor) -> Layout:
    times = len(manifest.months)
    bands = len(manifest.bands[sensor.name])
    return Layout(sensor.variable, "int16", NODATA, manifest.shape, manifest.tile, times, bands)


def observations(manifest: Manifest, sensor: Sensor) -> Layout:
    times = len(manifest.months)
    return Layout(sensor.count_variable, "uint8", 0, manifest.shape, manifest.tile, times)


def labels(manifest: Manifest, name: str) -> Layout:
    return Layout(f"labels_{name}", "uint8", NO_LABEL, manifest.shape, manifest.tile)


def split(manifest: Manifest, name: str) -> Layout:
    return Layout(f"split_{name}", "uint8", NO_LABEL, manifest.shape, manifest.tile)


def variables(manifest: Manifest) -> dict[str, Json]:
    result = {}
    for sensor in map(SENSORS.__getitem__, manifest.sensors):
        packing = {"scale_factor": sensor.scale, "_FillValue": NODATA, "units": sensor.units}
        result[sensor.variable] = measurements(manifest, sensor).metadata(
            ("time", sensor.dimension, "y", "x"),
            _GEOREFERENCED | packing | {"long_name": sensor.long_name},
        )
        result[sensor.count_variable] = observations(manifest, sensor).metadata(
            ("time", "y", "x"), _GEOREFERENCED | {"long_name": f"usable {sensor.title} passes"}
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
    crs, transform = CRS(manifest.crs), Affine(*manifest.transform)
    axes = {axis["axis"]: axis for axis in crs.cs_to_cf()}
    rows, columns = (np.arange(size) + 0.5 for size in manifest.shape)
    geotransform = " ".join(map(repr, transform.to_gdal()))
    days = np.array([each.start for each in manifest.stored_periods], "datetime64[D]").astype("<i4")
    arrays: dict[str, tuple[np.ndarray, Json]] = {
        "x": (transform.c + columns * transform.a, axes.get("X", {})),
        "y": (transform.f + rows * transform.e, axes.get("Y", {})),
        "time": (days, {"units": "days since 1970-01-01", "calendar": "proleptic_gregorian"}),
        "spatial_ref": (np.array(0, "<i4"), crs.to_cf() | {"GeoTransform": geotransform}),
    }
    for sensor in map(SENSORS.__getitem__, manifest.sensors):
        arrays[sensor.dimension] = np.array(manifest.bands[sensor.name]), {}
    result = {}
    for name, (values, attributes) in arrays.items():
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


def group(attributes: Json, members: dict[str, Json] | None = None) -> Json:
    """With `members`, their metadata is consolidated, so that opening takes one read."""
    result: Json = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    if members is not None:
        inline = {"kind": "inline", "must_understand": False, "metadata": members}
        result["consolidated_metadata"] = inline
    return result
