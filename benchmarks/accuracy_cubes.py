"""The cubes of the accuracy benchmark, each made once and kept.

In a painted cube every simulated field carries the real series of one point in Arkansas. Spectra,
seasons, cloud gaps and the shift from north to south are real. Field shapes, mixed pixels at their
edges and noise are simulated, and there is no radar.
"""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pystac
import rasterio
import shapely
from common import DATA, simulated
from scipy import ndimage

from cropcube import cube

FOLDER = DATA / "accuracy"
CLASSES = ("corn", "cotton", "other", "rice", "soybean")
BANDS = ("B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B11", "B12")
TEN_METRE_BANDS = ("B02", "B03", "B04", "B08")
CRS = "EPSG:32615"
GRID = rasterio.Affine(10, 0, 600_000, 0, -10, 3_900_000)
FLANDERS = {2018: "3.0193,50.81309,3.02839,50.81884", 2019: "4.05846,50.74309,4.06766,50.74893"}
FLANDERS_CODES = (
    "1110=winter wheat,1200=maize,1500=barley,1510=winter barley,2130=cabbage,5100=potato,"
    "7900=legumes,8100=sugar beet,9120=grass"
)


@dataclass(frozen=True)
class Painting:
    zone: str
    side: int
    seed: int
    overcast_months: tuple[int, ...] = ()


PAINTINGS = {
    "north": Painting("north", 768, 0),
    "south": Painting("south", 512, 1),
    "cloud": Painting("south", 512, 1, overcast_months=(7, 8)),
}


@cache
def painted(name: str, ten_days: bool = False) -> Path:
    """June to September by month; or April to October by ten days, with all bands."""
    scenes = FOLDER / "scenes" / name
    if not (scenes / "catalog.json").exists():
        _paint(PAINTINGS[name], scenes)
    path = FOLDER / (f"{name}-10d.zarr" if ten_days else f"{name}.zarr")
    options = {"months": "4-10", "period": "10d", "bands": "all"} if ten_days else {}
    catalog = scenes / "catalog.json"
    cube.build(region=scenes / "region.geojson", year=2021, catalog=catalog, out=path, **options)
    cube.labels(path, "truth", truth(name), codes=_codes())
    if name == "north":
        cube.split(path, labels="truth")
    return path


def truth(name: str) -> Path:
    """A painting's classes, coded from one in the order of `CLASSES`."""
    return FOLDER / "scenes" / name / "truth.tif"


def labels_without(crop: str) -> str:
    """Add labels that lack one crop to the northern cube, and return their name."""
    cube.labels(painted("north"), f"no_{crop}", truth("north"), codes=_codes(without=crop))
    return f"no_{crop}"


def survey(points: int, seed: int) -> str:
    """Add labels at random points to the northern cube, and return their name."""
    path = painted("north")
    with rasterio.open(truth("north")) as file:
        codes = file.read(1)
    pixels = np.random.default_rng(seed).choice(codes.size, points, replace=False)
    rows, columns = np.unravel_index(pixels, codes.shape)
    places = gpd.points_from_xy(*rasterio.transform.xy(GRID, rows, columns), crs=CRS)
    table = gpd.GeoDataFrame({"crop": np.take(CLASSES, codes[rows, columns] - 1)}, geometry=places)
    name = f"points_{points}_{seed}"
    table.to_file(FOLDER / f"{name}.geojson")
    cube.labels(path, name, FOLDER / f"{name}.geojson", column="crop")
    return name


@cache
def demo() -> Path:
    """The simulated cube of `cube demo`, with the same split."""
    files = simulated("demo")
    path = FOLDER / "demo.zarr"
    cube.build(region=files.region, year=files.year, catalog=files.catalog, out=path)
    for name in ("primary", "secondary", "coarse"):
        cube.labels(path, name, files.labels(name), codes=files.codes(name))
    cube.split(path)
    return path


@cache
def flanders(year: int) -> Path:
    """Real scenes and the real parcel register, April to October."""
    files = _real_data() / f"flanders-{year}"
    path = FOLDER / f"flanders-{year}.zarr"
    catalog = files / "catalog.json"
    cube.build(region=FLANDERS[year], year=year, months="4-10", catalog=catalog, out=path)
    cube.labels(path, "truth", files / "labels.tif", codes=FLANDERS_CODES)
    return path


def _real_data() -> Path:
    if "CUBE_REAL_DATA" not in os.environ:
        sys.exit("Set CUBE_REAL_DATA to the folder of arkansas-2021.parquet and flanders-2018.")
    return Path(os.environ["CUBE_REAL_DATA"])


def _codes(without: str | None = None) -> str:
    names = ["none" if name == without else name for name in CLASSES]
    return ",".join(f"{code}={name}" for code, name in enumerate(names, 1))


def _paint(painting: Painting, folder: Path) -> None:
    """Write a static catalog with a scene for each of the table's dates, and the true classes."""
    print(f"Painting {folder} ...", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(painting.seed)
    table = pd.read_parquet(_real_data() / "arkansas-2021.parquet")
    table["date"] = pd.to_datetime(table["date"], utc=True)
    table = table[(table["zone"] == painting.zone) & table["date"].dt.month.between(4, 10)]
    crops = table.groupby("id")["label"].first()
    fields = _field_map(painting.side, random)
    points = random.choice(crops.index, fields.max() + 1, replace=False)
    codes = np.array([CLASSES.index(crop) + 1 for crop in crops[points]], np.uint8)
    _write(folder / "truth.tif", codes[fields])

    bounds = rasterio.transform.array_bounds(painting.side, painting.side, GRID)
    square = gpd.GeoSeries([shapely.box(*bounds)], crs=CRS)
    square.buffer(-1, join_style="mitre").to_crs(4326).to_file(folder / "region.geojson")
    footprint = square.to_crs(4326).iloc[0]
    roughness = ndimage.gaussian_filter(random.standard_normal(fields.shape, np.float32), 2)
    properties = {
        "constellation": "sentinel-2",
        "eo:cloud_cover": 30,
        "s2:processing_baseline": "03.00",
    }
    scenes = []
    for day, rows in table.groupby("date"):
        place = footprint.__geo_interface__, list(footprint.bounds)
        scene = pystac.Item(f"S2_{day:%Y%m%d}", *place, day.to_pydatetime(), dict(properties))
        spectra = rows.set_index("id").reindex(points)
        overcast = day.month in painting.overcast_months
        for name, values in _layers(spectra, fields, 1 + roughness / 4, overcast, random):
            path = (folder / f"{scene.id}_{name}.tif").resolve()
            _write(path, values)
            scene.add_asset(name, pystac.Asset(str(path), media_type=pystac.MediaType.GEOTIFF))
        scenes.append(scene)
    collection = pystac.Collection("sentinel-2-l2a", "Painted", pystac.Extent.from_items(scenes))
    collection.add_items(scenes)
    catalog = pystac.Catalog("painted", "Real series on simulated fields")
    catalog.add_child(collection)
    catalog.normalize_and_save(str(folder), pystac.CatalogType.SELF_CONTAINED)


def _field_map(side: int, random: np.random.Generator) -> np.ndarray:
    """Each pixel's field. Fields are rectangles of 8 to 24 px, laid in rows."""
    rows: list[np.ndarray] = []
    count = 0
    while len(rows) < side:
        height = random.integers(8, 25)
        widths: list[int] = []
        while sum(widths) < side:
            widths.append(int(random.integers(8, 25)))
        rows += [np.repeat(count + np.arange(len(widths)), widths)[:side]] * height
        count += len(widths)
    return np.array(rows[:side])


def _layers(
    spectra: pd.DataFrame,
    fields: np.ndarray,
    texture: np.ndarray,
    overcast: bool,
    random: np.random.Generator,
) -> Iterator[tuple[str, np.ndarray]]:
    """One date's cloud mask and bands. A field whose point has no value is under cloud."""
    vegetation, bare, cloud = 4, 5, 9
    surface = np.where(spectra["B08"] > 2.5 * spectra["B04"], vegetation, bare)
    surface[spectra["B04"].isna() | overcast] = cloud
    mask = surface.astype(np.uint8)[fields]
    yield "SCL", mask
    for band in BANDS:
        by_field = spectra[band].fillna(spectra[band].median()).fillna(0.3).to_numpy(np.float32)
        blurred = ndimage.gaussian_filter(by_field[fields], 0.5 if band in TEN_METRE_BANDS else 1)
        noise = (0.002 + 0.02 * blurred) * random.standard_normal(fields.shape, np.float32)
        reflectance = np.where(mask == cloud, 0.6, blurred * texture + noise)
        yield band, np.clip(10_000 * reflectance, 1, 20_000).astype(np.uint16)


def _write(path: Path, values: np.ndarray) -> None:
    height, width = values.shape
    layout = {"tiled": True, "compress": "deflate", "zlevel": 1, "nodata": 0}
    with rasterio.open(
        path, "w", "GTiff", width, height, 1, CRS, GRID, values.dtype, **layout
    ) as file:
        file.write(values, 1)
