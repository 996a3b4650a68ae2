"""Writing a simulation as GeoTIFFs, a static STAC catalog and label maps."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from shapely.geometry import mapping

from ..geo.grid import box, in_lon_lat, rasterize
from ..geo.projection import LON_LAT, moved, transformer
from ..geo.warp import Lattice, Warp
from ..geo.window import Window
from ..physics import ESA_OFFSET
from ..sensors import S2
from . import sensing
from .files import EAST_ZONE, LABEL_MAPS, WEST_ZONE, FileLayout, Simulation, write_geotiff
from .landscape import CLASSES, Landscape, smooth_noise

_CENTRE = (125.995, 44.0)  # Near Changchun, at the edge of the two zones.
_MARGIN = 24
_CLOUD_SHARES = (0.05, 0.45, 0.2, 0.6, 0.0, 0.3, 0.7, 0.15)
_RADAR_NODATA = -32768

type Json = dict[str, Any]


def simulate(
    folder: Path,
    *,
    side: int = 768,
    months: Sequence[int] = (6, 7, 8, 9),
    optical_passes: int = 3,
    radar_passes: int = 2,
    bands: Sequence[str] = S2.all_bands,
    two_zones: bool = True,
    block: int | None = None,
    layout: FileLayout = "earth-search",
    label_noise: float = 1,
    seed: int = 0,
) -> Simulation:
    """Simulate a square region of `side` pixels, with so many acquisitions a month.

    With `two_zones`, each comes as two overlapping scenes, one in each UTM zone. `layout` says
    whose compression and blocks the files have; `block` gives blocks another side.
    `label_noise` scales the share of fields that each label map gets wrong.
    """
    folder.mkdir(parents=True, exist_ok=True)
    world = _World(Simulation(folder), side, two_zones, block, layout, seed)
    world.write_vectors()
    for name in LABEL_MAPS:
        world.write_labels(name, label_noise)
    # The default bands come first, so that their noise does not depend on the others.
    bands = sorted(bands, key=lambda band: band not in S2.bands)
    acquisitions = []
    for month in months:
        for sensor, count, hour in (("s2", optical_passes, 2), ("s1", radar_passes, 21)):
            days = [2 + number * 28 // count for number in range(count)]
            acquisitions += [
                (sensor, datetime(2019, month, day, hour, 30, tzinfo=UTC)) for day in days
            ]

    def write(number: int) -> list[str]:
        return world.write_acquisition(bands, number, *acquisitions[number])

    with ThreadPoolExecutor(2) as pool:
        names = chain.from_iterable(pool.map(write, range(len(acquisitions))))
        links = [{"rel": "item", "href": f"./{name}/item.json"} for name in names]
    about = "Simulated Sentinel-1 and Sentinel-2 scenes. Nothing here was observed."
    catalog = {"type": "Catalog", "stac_version": "1.0.0", "id": "simulated", "description": about}
    world.files.catalog.write_text(json.dumps(catalog | {"links": links}, indent=1))
    return world.files


class _World:
    def __init__(
        self,
        files: Simulation,
        side: int,
        two_zones: bool,
        block: int | None,
        layout: FileLayout,
        seed: int,
    ) -> None:
        self.files = files
        self.block = block
        self.layout: FileLayout = layout
        self.seed = seed
        self.whole = Window.square(0, 0, side + 2 * _MARGIN)
        self.region = self.whole.padded(-_MARGIN)
        x, y = transformer(LON_LAT, WEST_ZONE).transform(*_CENTRE)
        half = self.whole.right * 5
        west = round((x - half) / 60) * 60
        north = round((y + half) / 60) * 60
        self.lattice = Lattice(WEST_ZONE, Affine(10, 0, west, 0, -10, north))
        random = np.random.default_rng(seed)
        self.landscape = Landscape.generate(self.whole.right, random)
        self.fields = rasterize(
            [(shape, number) for number, shape in enumerate(self.landscape.fields) if number],
            self.whole,
        )
        self.texture = 1 + 0.04 * smooth_noise(self.whole.shape, 8, random)
        self.parts = {WEST_ZONE: self.whole}
        if two_zones:
            self.parts = {
                WEST_ZONE: self.whole._replace(right=self.whole.right * 6 // 10),
                EAST_ZONE: self.whole._replace(left=self.whole.right * 4 // 10),
            }

    def _warp(self, crs: str, size: float, part: Window, snap: int = 1) -> Warp:
        """From the landscape to a north-up grid around `part`."""
        lattice = Lattice(crs, Affine.scale(size, -size))
        west, north, east, south = Warp(lattice, self.lattice, part).to_source(box(part)).bounds
        edges = np.concatenate(
            [np.floor([north / snap, west / snap]), np.ceil([south / snap, east / snap])]
        )
        return Warp(self.lattice, lattice, Window(*(edges * snap).astype(int).tolist()))

    def _warped(self, warp: Warp, pixels: np.ndarray, fill: float) -> np.ndarray:
        padded = np.full(warp.source_window.shape, fill, pixels.dtype)
        held = warp.source_window & self.whole
        padded[held.within(warp.source_window)] = pixels[held.slices]
        return warp(padded)

    @cached_property
    def scene_warps(self) -> dict[str, Warp]:
        return {crs: self._warp(crs, 10, part, snap=6) for crs, part in self.parts.items()}

    def write_vectors(self) -> None:
        shapes = shapely.intersection(self.landscape.fields, box(self.region))
        fields = [
            (shape, {"id": number, "crop": CLASSES[self.landscape.labels[number]]})
            for number, shape in enumerate(shapes)
            if shape.area > 1
        ]
        self._write_shapes(self.files.region, [(box(self.region), {})])
        self._write_shapes(self.files.fields, fields)

    def _write_shapes(self, path: Path, rows: Sequence[tuple[Any, Json]]) -> None:
        crs = {"type": "name", "properties": {"name": WEST_ZONE}}
        features = [
            {
                "type": "Feature",
                "properties": row,
                "geometry": mapping(moved(shape, self.lattice.transform)),
            }
            for shape, row in rows
        ]
        path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))

    def write_labels(self, name: str, noise: float) -> None:
        kind = LABEL_MAPS[name]
        random = np.random.default_rng([self.seed, list(LABEL_MAPS).index(name)])
        labels = self.landscape.labels.copy()
        mistaken = 1 + np.flatnonzero(random.random(len(labels) - 1) < kind.share_wrong * noise)
        labels[mistaken] = (labels[mistaken] + random.integers(1, 4, len(mistaken))) % len(CLASSES)
        warp = self._warp(kind.crs, kind.pixel_size, self.whole)
        pixels = self._warped(warp, (labels + kind.first_code)[self.fields], kind.nodata)
        self._write(self.files.labels(name), pixels, _grid(warp), kind.nodata)

    def write_acquisition(
        self, bands: Sequence[str], number: int, sensor: str, time: datetime
    ) -> list[str]:
        random = np.random.default_rng([self.seed, 100 + number])
        day = time.timetuple().tm_yday
        cloud = _CLOUD_SHARES[number % len(_CLOUD_SHARES)]
        # Every third acquisition was reprocessed, and carries ESA's offset without declaring it.
        offset = ESA_OFFSET if number % 3 == 2 else 0
        if sensor == "s2":
            layers = sensing.optical(
                self.landscape, self.fields, self.texture, day, cloud, bands, random
            )
            properties = {
                "constellation": "sentinel-2",
                "eo:cloud_cover": 100 * cloud,
                "s2:processing_baseline": "05.00" if offset else "02.12",
            }
        else:
            layers = sensing.radar(self.landscape, self.fields, day, random)
            properties = {
                "constellation": "sentinel-1",
                "sar:instrument_mode": "IW",
                "sar:polarizations": ["VV", "VH"],
                "sat:orbit_state": "descending",
            }
        names = {crs: f"{sensor.upper()}_{time:%Y%m%d}_{crs[-2:]}" for crs in self.parts}
        assets: dict[str, Json] = {crs: {} for crs in self.parts}
        for band, pixels in layers:
            nodata = _RADAR_NODATA if sensor == "s1" else 0
            pixels = pixels + offset if band.startswith("B") else pixels
            for crs, warp in self.scene_warps.items():
                values = self._warped(warp, pixels, nodata)
                grid = _grid(warp)
                if sensor == "s2" and (band not in S2.all_bands or S2.band(band).metres == 20):
                    values = values[::2, ::2]
                    grid = grid.zoom_out(2)
                self._write(self.files.folder / names[crs] / f"{band}.tif", values, grid, nodata)
                assets[crs][band] = {
                    "href": f"./{band}.tif",
                    "type": "image/tiff; application=geotiff",
                    "roles": ["data"],
                    "proj:shape": list(grid.shape),
                    "proj:transform": grid.transform[:6],
                    "raster:bands": [{"data_type": values.dtype.name, "nodata": nodata}],
                }
        for crs, name in names.items():
            dated = properties | {"datetime": time.isoformat(), "proj:epsg": int(crs[5:])}
            self._write_item(name, sensor, dated, assets[crs], _grid(self.scene_warps[crs]))
        return list(names.values())

    def _write_item(
        self, name: str, sensor: str, properties: Json, assets: Json, grid: GeoBox
    ) -> None:
        footprint = in_lon_lat(box(Window.whole(grid.shape.yx)), grid).simplify(1e-4)
        item = {
            "type": "Feature",
            "stac_version": "1.0.0",
            "stac_extensions": [
                "https://stac-extensions.github.io/projection/v1.1.0/schema.json",
                "https://stac-extensions.github.io/raster/v1.1.0/schema.json",
            ],
            "id": name,
            "collection": "sentinel-2-l2a" if sensor == "s2" else "sentinel-1-rtc",
            "geometry": mapping(footprint),
            "bbox": footprint.bounds,
            "properties": properties,
            "assets": assets,
            "links": [],
        }
        (self.files.folder / name / "item.json").write_text(json.dumps(item))

    def _write(self, path: Path, pixels: np.ndarray, grid: GeoBox, nodata: float) -> None:
        write_geotiff(path, pixels, grid, nodata, self.layout, self.block)


def _grid(warp: Warp) -> GeoBox:
    corner = Affine.translation(warp.window.left, warp.window.top)
    return GeoBox(warp.window.shape, warp.target.transform @ corner, warp.target.crs)
