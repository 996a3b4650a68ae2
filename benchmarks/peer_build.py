"""The tuned peer for building: odc-stac, with bottleneck's median. Run by build.py."""

import json
import sys
import warnings
from typing import Any

import bottleneck
import dask.config
import numpy as np
import odc.stac
import pystac
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox

BANDS = ["B02", "B03", "B04", "B05", "B08", "B11", "B12"]
CHUNK = 1024


def monthly_median(values: xr.DataArray) -> xr.DataArray:
    def median(month: xr.DataArray) -> xr.DataArray:
        return xr.apply_ufunc(
            bottleneck.nanmedian,
            month.chunk(time=-1),
            input_core_dims=[["time"]],
            kwargs={"axis": -1},
            dask="parallelized",
            output_dtypes=[np.float32],
        )

    return values.groupby("time.month").map(median)


def acquisitions(items: list[pystac.Item], bands: list[str], grid: GeoBox) -> xr.Dataset:
    chunks: Any = {"x": CHUNK, "y": CHUNK}
    return odc.stac.load(
        items, bands, geobox=grid, chunks=chunks, groupby="time", resampling="nearest"
    )


def main(catalog: str, out: str, job_json: str, threads: str) -> None:
    shape, transform, crs, months = json.loads(job_json)
    grid = GeoBox(tuple(shape), Affine(*transform), crs)
    listed = pystac.Catalog.from_file(catalog).get_items()
    items = [item for item in listed if f"{item.datetime:%Y-%m}" in months]
    for item in items:
        item.make_asset_hrefs_absolute()
    optical = [item for item in items if item.properties.get("eo:cloud_cover", 100) < 80]
    scenes = acquisitions(optical, [*BANDS, "SCL"], grid)
    offsets = {
        item.datetime: 1000 if item.properties["s2:processing_baseline"] >= "04.00" else 0
        for item in optical
    }
    offset = xr.DataArray(np.float32([offsets[time] for time in sorted(offsets)]), dims="time")
    clear = ~scenes["SCL"].isin([0, 1, 3, 8, 9, 10, 11])
    result = {b: monthly_median(scenes[b].where(clear & (scenes[b] > 0)) - offset) for b in BANDS}
    radar_items = [item for item in items if "vv" in item.assets]
    if radar_items:
        for band, power in acquisitions(radar_items, ["vv", "vh"], grid).items():
            result[str(band).upper()] = monthly_median(1000 * np.log10(power.where(power > 0)))
    packed = xr.Dataset(result).round().fillna(-32768).astype(np.int16).drop_attrs()
    warnings.simplefilter("ignore")
    odc.stac.configure_rio(cloud_defaults=True)
    with dask.config.set(scheduler="threads", num_workers=int(threads)):
        packed.to_zarr(out, consolidated=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
