"""Tiny scenes with chosen values, and an independent NumPy composite of any static catalog."""

import json
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import rasterio
import shapely
import xarray as xr
from affine import Affine
from pyproj import Transformer
from rasterio.warp import transform_bounds

from cropcube import cube

CRS = "EPSG:32651"
WEST = 600_000
NORTH = 4_900_000
SIDE = 32
BANDS = ("B02", "B03", "B04", "B05", "B08", "B11", "B12")
EARTH_SEARCH_NAMES = dict(
    zip(
        (*BANDS, "SCL"),
        ("blue", "green", "red", "rededge1", "nir", "swir16", "swir22", "scl"),
        strict=True,
    )
)


def write_raster(path, pixels, transform=None, crs=CRS, **profile):
    pixels = np.asarray(pixels)
    pixels = pixels.reshape(-1, *pixels.shape[-2:])
    count, height, width = pixels.shape
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    profile |= {"crs": crs, "transform": transform or Affine(10, 0, WEST, 0, -10, NORTH)}
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=pixels.dtype, **profile
    ) as f:
        f.write(pixels)
    return path


def write_shapes(path, shapes, crs=CRS, **columns):
    import geopandas

    geopandas.GeoDataFrame(columns, geometry=list(shapes), crs=crs).to_file(path)
    return path


def pixel_box(top, left, bottom, right):
    return shapely.box(WEST + 10 * left, NORTH - 10 * bottom, WEST + 10 * right, NORTH - 10 * top)


def stored(path):
    """What plain xarray reads from a cube, as it is stored."""
    dataset = xr.open_zarr(path, mask_and_scale=False, chunks=None).sortby("time")
    return {name: dataset[name].values for name in dataset.data_vars if name != "spatial_ref"}


def assert_same_cube(one, other):
    """The same imagery and counts."""
    first = cube.open(one)
    second = cube.open(other)
    for name in ("optical", "sar", "optical_count", "sar_count"):
        np.testing.assert_array_equal(first[name], second[name])


class Archive:
    """A static catalog over a square region, whose files carry no nodata tag."""

    def __init__(self, folder, side=SIDE):
        self.folder = folder
        self.side = side
        self.items = []
        folder.mkdir(parents=True, exist_ok=True)
        self.region = write_shapes(folder / "region.geojson", [pixel_box(0, 0, side, side)])

    def optical(self, day, value, scl=4, *, names=None, asset=None, **options):
        coarse = self.side // 2
        layers = {"SCL": np.broadcast_to(np.uint8(scl), (coarse, coarse))}
        for band in BANDS:
            pixels = np.broadcast_to(np.uint16(value), (self.side, self.side))
            layers[band] = pixels[::2, ::2] if band in ("B05", "B11", "B12") else pixels
        layers = {(names or {}).get(band, band): pixels for band, pixels in layers.items()}
        defaults = {"collection": "sentinel-2-l2a", "eo:cloud_cover": 10}
        return self._add(day, layers, asset, **defaults | options)

    def covers(self, day, *covers, plus=0, dtype="uint16", scale=1, asset=None, **options):
        """A scene of equal strips of ground, each given as its bands' counts and its class."""
        strips = np.repeat(np.array(covers), self.side // len(covers), axis=0).T
        strips = np.broadcast_to(strips[:, None], (len(strips), self.side, self.side))
        values = ((strips[:-1] + plus) * scale).astype(dtype)
        layers = dict(zip(BANDS, values, strict=True)) | {"SCL": strips[-1].astype("uint8")}
        return self._add(day, layers, asset, **{"collection": "sentinel-2-l2a"} | options)

    def radar(self, day, power, *, dtype="float32", asset=None, **options):
        pixels = np.broadcast_to(np.array(power, dtype), (self.side, self.side))
        defaults = {
            "collection": "sentinel-1-rtc",
            "sar:instrument_mode": "IW",
            "sar:polarizations": ["VV", "VH"],
            "sat:orbit_state": "descending",
        }
        return self._add(day, {"vv": pixels, "vh": pixels}, asset, **defaults | options)

    def _add(self, day, layers, asset, collection, id=None, left=0, **properties):
        id = id or f"scene{len(self.items)}"
        assets = {}
        for key, pixels in layers.items():
            size = 10 * self.side / len(pixels)
            transform = Affine(size, 0, WEST + 10 * left, 0, -size, NORTH)
            write_raster(self.folder / id / f"{key}.tif", pixels, transform, compress="deflate")
            assets[key] = {"href": f"{id}/{key}.tif"} | (asset or {})
        bounds = transform_bounds(
            CRS, 4326, *pixel_box(0, left, self.side, left + self.side).bounds
        )
        time = day if "T" in day else f"2019-{day}T02:30:00Z"
        self.items.append(
            {
                "type": "Feature",
                "stac_version": "1.0.0",
                "id": id,
                "collection": collection,
                "bbox": bounds,
                "geometry": shapely.box(*bounds).__geo_interface__,
                "properties": {"datetime": time} | properties,
                "assets": assets,
                "links": [],
            }
        )
        return self.items[-1]

    @property
    def catalog(self):
        path = self.folder / "items.json"
        path.write_text(json.dumps({"type": "FeatureCollection", "features": self.items}))
        return path

    def build(self, out="cube.zarr", **options):
        defaults = {"region": self.region, "year": 2019, "months": "7", "catalog": self.catalog}
        cube.build(out=self.folder / out, **defaults | options)
        return self.folder / out


def items_of(catalog):
    """A static catalog's items, with absolute paths for their assets."""
    links = json.loads(catalog.read_text())["links"]
    items = []
    for link in links:
        path = (catalog.parent / link["href"]).resolve()
        if link["rel"] == "child":
            items += items_of(path)
        elif link["rel"] == "item":
            item = json.loads(path.read_text())
            items.append(item)
            for asset in item["assets"].values():
                asset["href"] = str((path.parent / asset["href"]).resolve())
    return items


def numpy_composite(catalog, dataset, month):
    """Each band's median and count on a cube's grid: reflectance x 10,000, or decibels x 100."""
    x, y = np.meshgrid(dataset.x, dataset.y)

    def sampled(asset):
        with rasterio.open(asset["href"]) as file:
            ground = Transformer.from_crs(dataset.rio.crs, file.crs, always_xy=True).transform(x, y)
            columns, rows = np.floor(~file.transform @ ground).astype(int) + 1
            padded = np.pad(file.read(1).astype(float), 1)
            values = padded[rows.clip(0, file.height + 1), columns.clip(0, file.width + 1)]
        return np.where(values > 0, values, np.nan)

    passes = defaultdict(dict)
    for item in items_of(catalog):
        properties = item["properties"]
        assets = {k.upper(): a for k, a in item["assets"].items()}
        if (
            not properties["datetime"].startswith(month)
            or properties.get("eo:cloud_cover", 0) >= 80
        ):
            continue
        if "SCL" in assets:
            clear = np.isin(sampled(assets["SCL"]), (2, 4, 5, 6, 7))
            offset = 1000 * (properties.get("s2:processing_baseline", "") >= "04.00")
            layers = {b: np.where(clear, sampled(assets[b]) - offset, np.nan) for b in BANDS}
        else:
            layers = {band: 1000 * np.log10(sampled(assets[band])) for band in ("VV", "VH")}
        for band, values in layers.items():
            earlier = passes[band].get(properties["datetime"], values)
            passes[band][properties["datetime"]] = np.where(np.isnan(earlier), values, earlier)
    stacks = {band: np.array(list(layers.values())) for band, layers in passes.items()}
    with warnings.catch_warnings(action="ignore"):
        return {b: (np.nanmedian(s, 0), np.isfinite(s).sum(0)) for b, s in stacks.items()}


def share_equal_to_numpy(catalog, path):
    """The least share, over months and bands, of pixels within half a stored count."""
    dataset = cube.open(path).load()
    shares = []
    for time in dataset.time.values:
        month = dataset.sel(time=time)
        for band, (median, count) in numpy_composite(catalog, dataset, str(time)[:7]).items():
            if band in BANDS:
                values = month.optical.sel(band=band) * 1e4
                seen = month.optical_count
            else:
                values = month.sar.sel(polarization=band) * 100
                seen = month.sar_count
            same = np.isclose(values, median, rtol=0, atol=0.505, equal_nan=True)
            shares.append((same & (seen.values >= count)).mean())
            if band in ("B04", "VV"):
                shares.append((seen.values == count).mean())
    return min(shares)
