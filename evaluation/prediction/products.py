"""The files that a prediction leaves: Cloud-Optimized GeoTIFFs, and a STAC item about them."""

import calendar
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.features import sieve
from shapely.geometry import mapping

from ...cube.common.files import write_atomically
from ...cube.geo.cog import Contents, write_cog
from ...cube.geo.grid import in_lon_lat
from ...cube.geo.window import Window
from ...cube.legend import NO_LABEL, Legend
from ...cube.store.store import Store
from ..class_map import PROVENANCE_TAG, TILE, Provenance
from .scratch import Scratch

LARGEST_MAPPING_UNIT = 500
_COG = "image/tiff; application=geotiff; profile=cloud-optimized"
_EXTENSIONS = [
    "https://stac-extensions.github.io/projection/v2.0.0/schema.json",
    "https://stac-extensions.github.io/classification/v2.0.0/schema.json",
]

Mask = Callable[[Window], np.ndarray]


def product_paths(out: Path) -> dict[str, Path]:
    layers = {name: out.with_suffix(f".{name}.tif") for name in ("confidence", "probabilities")}
    return layers | {"item": out.with_suffix(".stac.json"), "classes": out}


@dataclass
class Products:
    store: Store
    scratch: Scratch
    legend: Legend
    provenance: Provenance
    cropland: Mask | None
    mapping_unit: int

    def write(self, out: Path, probabilities: bool) -> dict[str, Path]:
        """The class map goes last: where it is, the others are."""
        paths = product_paths(out)
        if not probabilities:
            paths.pop("probabilities").unlink(missing_ok=True)
        else:
            layers = range(2, 2 + len(self.legend))
            self._cog(
                paths["probabilities"],
                "probabilities",
                self.legend.names,
                lambda w: self._read(w, layers),
            )
        self._cog(paths["confidence"], "confidence", ["confidence"], self._confidence)
        write_atomically(paths["item"], json.dumps(self._item(paths), indent=1).encode())
        self._cog(out, "classes", ["class"], self._classes)
        return paths

    def _read(self, window: Window, layers: Sequence[int]) -> np.ndarray:
        pixels = np.stack([self.scratch.read(window, layer) for layer in layers])
        if self.cropland:
            np.copyto(pixels, NO_LABEL, where=~self.cropland(window))
        return pixels

    def _confidence(self, window: Window) -> np.ndarray:
        """A pixel that the mapping unit moved to another class has none."""
        confidence = self._read(window, [1])
        if self.mapping_unit > 1:
            confidence[self._classes(window) != self._read(window, [0])] = NO_LABEL
        return confidence

    def _classes(self, window: Window) -> np.ndarray:
        if self.mapping_unit < 2:
            return self._read(window, [0])
        around = window.padded(2 * self.mapping_unit) & Window.whole(self.store.manifest.shape)
        (classes,) = self._read(around, [0])
        if classes.size > self.mapping_unit:
            classes = sieve(classes, self.mapping_unit, mask=classes != NO_LABEL)
        return classes[None, *window.within(around)]

    def _cog(
        self, path: Path, layer: str, bands: Sequence[str], read: Callable[[Window], np.ndarray]
    ) -> None:
        tags = {PROVENANCE_TAG: self.provenance.model_dump_json()}
        if layer == "classes":
            classes = list(zip(self.legend.names, self.legend.colours, strict=True))
            contents = Contents(bands, classes=classes, tags=tags)
        else:
            contents = Contents(bands, units=["percent"] * len(bands), tags=tags | {"LAYER": layer})
        write_cog(path, self.store.grid, contents, self.store.tiles(TILE), read)

    def _item(self, paths: dict[str, Path]) -> dict[str, Any]:
        grid, months = self.store.grid, self.provenance.months
        footprint = in_lon_lat(self.store.outline.convex_hull, grid).simplify(1e-5)
        last_day = calendar.monthrange(*map(int, months[-1].split("-")))[1]
        assets: dict[str, Any] = {
            name: {"href": f"./{path.name}", "type": _COG, "roles": ["data"]}
            for name, path in paths.items()
            if name != "item"
        }
        assets["classes"]["classification:classes"] = [
            {
                "value": k,
                "name": re.sub(r"[^\w-]", "_", name, flags=re.A),
                "title": name,
                "color_hint": colour[1:].upper(),
            }
            for k, (name, colour) in enumerate(
                zip(self.legend.names, self.legend.colours, strict=True)
            )
        ]
        crs = self.store.manifest.crs
        return {
            "type": "Feature",
            "stac_version": "1.1.0",
            "stac_extensions": _EXTENSIONS,
            "id": paths["classes"].stem,
            "geometry": mapping(shapely.orient_polygons(footprint)),
            "bbox": footprint.bounds,
            "properties": {
                "datetime": None,
                "start_datetime": f"{months[0]}-01T00:00:00Z",
                "end_datetime": f"{months[-1]}-{last_day}T23:59:59Z",
                "proj:code" if crs.startswith("EPSG") else "proj:wkt2": crs,
                "proj:shape": grid.shape.yx,
                "proj:transform": grid.transform[:6],
                "cropcube": self.provenance.model_dump(),
            },
            "assets": assets,
            "links": [],
        }
