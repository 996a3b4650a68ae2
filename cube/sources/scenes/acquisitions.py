"""Each acquisition's clear pixels over a window, mosaicked on their own lattices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import groupby

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from ...geo.grid import box, nominal_resolution
from ...geo.warp import Lattice, Warp
from ...geo.window import Window
from ...physics import ESA_OFFSET
from ...sensors import SENSORS, CloudMask
from .overviews import shrunk
from .radiometry import is_clear, is_plain, power, reflectance_counts
from .raster import Block, Raster
from .reader import Read, Reader
from .scene import Scene

Mask = bool | np.ndarray
"""A block's clear pixels: all, none, or one bit for each."""


@dataclass
class Layer:
    """One band of one acquisition on one lattice. Zero means not observed."""

    acquisition_id: str
    target_window: Window
    warp: Warp
    """Onto the part of that window which the lattice's scenes reach."""
    sources: list[tuple[Scene, Raster]]
    """In order of preference: a later scene only fills what earlier ones left."""
    pixels: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def valid_window(self) -> Window:
        """The source pixels that its scenes can fill."""
        return Window.around(raster.window for _, raster in self.sources) & self.warp.source_window

    @cached_property
    def extent(self) -> Window:
        """The target pixels that its scenes can reach."""
        return self.warp.reached(self.valid_window)


class Acquisitions:
    """The acquisitions of one sensor over a window of the target lattice.

    Only blocks that have a clear pixel and touch `wanted` (a shape in target pixels) are fetched.
    Those that reach on into the rest of `region` are kept for its other windows. Overviews are
    read in place of finer pixels, if their own are no larger than `overview_metres`.
    """

    def __init__(
        self,
        reader: Reader,
        scenes: Sequence[Scene],
        target: Lattice,
        window: Window,
        wanted: BaseGeometry | None = None,
        *,
        region: BaseGeometry | None = None,
        mask_clouds: bool = True,
        overview_metres: float = 0,
    ) -> None:
        self._reader = reader
        self._scenes = scenes
        self._target = target
        self.window = window
        self._wanted = box(window) if wanted is None else wanted
        rim = box(window.padded(2)).difference(box(window.padded(1)))
        self._rim = rim if region is None else rim.intersection(region)
        sensor = SENSORS[scenes[0].sensor] if scenes else None
        self._optical = sensor is not None and sensor.quantity == "reflectance"
        self._cloud_mask = sensor.cloud_mask if sensor and mask_clouds else None
        keys = [(scene, band) for scene in scenes for band in scene.assets]
        rasters = reader.open(scene.assets[band].href for scene, band in keys)
        self._rasters = {
            (scene.id, band): raster for (scene, band), raster in zip(keys, rasters, strict=True)
        }
        for scene, band in keys:
            self._rasters[scene.id, band] = self._coarsest(scene, band, overview_metres)
        self._warps: dict[Lattice, Warp] = {}
        self._clear: dict[str, tuple[Window, np.ndarray]] = {}
        self._masks: dict[tuple[str, Lattice, Window], Mask] = {}
        self._reach: dict[Lattice, tuple[BaseGeometry, BaseGeometry]] = {}
        plain = all(
            not scene.offset and is_plain(self._rasters[scene.id, band], scene.assets[band])
            for scene, band in keys
            if sensor and band in sensor.all_bands
        )
        self.bias = 0 if plain or not self._optical else ESA_OFFSET
        """Optical layers hold reflectance x 10,000 plus this; radar layers hold linear power."""
        self.dtype = np.dtype(np.uint16 if self._optical else np.float32)

    def layers(self, band: str) -> list[Layer]:
        """A band's layers, not yet read. Those of one acquisition are together, best first."""
        sources = [(scene, self._rasters[scene.id, band]) for scene in self._scenes]
        sources.sort(key=_preference)
        # Index maps are large, so only those of the current resolution are kept.
        self._warps = {
            lattice: self._warps.get(lattice) or self._warp_from(lattice)
            for lattice in {raster.lattice for _, raster in sources}
        }
        sources = [
            (scene, raster)
            for scene, raster in sources
            if (raster.window & self._warps[raster.lattice].source_window).pixels
        ]
        runs = groupby(sources, lambda source: (source[0].acquisition_id, source[1].lattice))
        return [
            Layer(acquisition_id, self.window, self._warps[lattice], list(run))
            for (acquisition_id, lattice), run in runs
        ]

    def read(self, band: str) -> list[Layer]:
        """The layers with their pixels, which this thread's next read overwrites."""
        if self._cloud_mask and not self._clear:
            self._read_cloud_masks(self._cloud_mask)
        layers = self.layers(band)
        self._allocate(layers)
        for rank in range(max((len(layer.sources) for layer in layers), default=0)):
            self._reader.read(
                self._plan(layer, rank, band) for layer in layers if rank < len(layer.sources)
            )
        return layers

    def _coarsest(self, scene: Scene, band: str, metres: float) -> Raster:
        raster = self._rasters[scene.id, band]
        overview = raster.overview
        if overview is None or scene.assets[band].nodata not in (None, raster.nodata):
            return raster
        if self._cloud_mask:
            # Only on the mask's own grid is each of its pixels wholly clear or wholly cloud.
            mask = self._rasters[scene.id, self._cloud_mask.asset]
            if (overview.lattice, overview.window) != (mask.lattice, mask.window):
                return raster
        return overview if round(_pixel_metres(overview.lattice)) <= metres else raster

    def _warp_from(self, lattice: Lattice) -> Warp:
        """Onto only the part of the window that scenes reach, so that their layers stay small."""
        whole = Warp(lattice, self._target, self.window)
        own = (raster.window for raster in self._rasters.values() if raster.lattice == lattice)
        reached = whole.reached(Window.around(own))
        return Warp(lattice, self._target, reached) if reached.pixels else whole

    def _allocate(self, layers: list[Layer]) -> None:
        ends = np.cumsum([0] + [layer.warp.source_window.pixels for layer in layers])
        scratch = self._reader.scratch("layers", (ends[-1],), self.dtype)
        for layer, start, stop in zip(layers, ends, ends[1:], strict=False):
            layer.pixels = scratch[start:stop].reshape(layer.warp.source_window.shape)

    def _read_cloud_masks(self, cloud_mask: CloudMask) -> None:
        rasters = [self._rasters[scene.id, cloud_mask.asset] for scene in self._scenes]
        lattices = {raster.lattice for raster in rasters}
        margin = max(2, *(raster.spread for raster in self._rasters.values()))
        source_windows = {
            each: Warp(each, self._target, self.window).source_window.padded(margin)
            for each in lattices
        }
        windows = [raster.window & source_windows[raster.lattice] for raster in rasters]
        classes = self._reader.windows(zip(rasters, windows, strict=True))
        for scene, window in zip(self._scenes, windows, strict=True):
            clear = is_clear(classes.pop(0), cloud_mask.clear_classes)
            # Every band loses the same rim around clouds, so that all have the same dates.
            spread = max(self._rasters[scene.id, band].spread for band in scene.assets)
            self._clear[scene.id] = (window, shrunk(clear, spread))

    def _plan(self, layer: Layer, rank: int, band: str) -> Read:
        scene, raster = layer.sources[rank]
        chosen = []
        shared = set()
        masks = {}
        for block, straddles in self._wanted_blocks(layer.warp, raster):
            part = block.window & layer.warp.source_window
            mask = self._mask(scene, raster, part)
            if mask is False:
                continue
            if rank:
                empty = layer.pixels[part.within(layer.warp.source_window)] == 0
                if not (empty & _unpacked(mask, part)).any():
                    continue
            chosen.append(block)
            masks[block.number] = mask
            if straddles:
                shared.add(block.number)
        return Read(raster, chosen, partial(self._place, layer, rank, band, masks), shared)

    def _wanted_blocks(self, warp: Warp, raster: Raster) -> list[tuple[Block, bool]]:
        """The blocks that touch what is wanted, and whether each reaches a neighbour too."""
        if warp.source not in self._reach:
            self._reach[warp.source] = warp.to_source(self._wanted), warp.to_source(self._rim)
            shapely.prepare(self._reach[warp.source])
        blocks = raster.blocks(warp.source_window)
        top, left, bottom, right = np.array([block.window for block in blocks]).reshape(-1, 4).T
        boxes = shapely.box(left, top, right, bottom)
        wanted, shared = (shapely.intersects(shape, boxes) for shape in self._reach[warp.source])
        return [(blocks[number], shared[number]) for number in np.flatnonzero(wanted)]

    def _mask(self, scene: Scene, raster: Raster, part: Window) -> Mask:
        """Bands of one resolution share their masks."""
        if not self._cloud_mask:
            return True
        key = (scene.id, raster.lattice, part)
        if key not in self._masks:
            window, clear = self._clear[scene.id]
            warp = Warp(
                self._rasters[scene.id, self._cloud_mask.asset].lattice, raster.lattice, part
            )
            known = warp.source_window & window
            clear = clear[known.within(window)]
            if known != warp.source_window:
                padded = np.zeros(warp.source_window.shape, bool)
                padded[known.within(warp.source_window)] = clear
                clear = padded
            mixed = clear.any() and not clear.all()
            self._masks[key] = np.packbits(warp(clear), axis=1) if mixed else bool(clear.any())
        return self._masks[key]

    def _place(
        self,
        layer: Layer,
        rank: int,
        band: str,
        masks: dict[int, Mask],
        block: Block,
        pixels: np.ndarray,
    ) -> None:
        scene, raster = layer.sources[rank]
        part = block.window & layer.warp.source_window
        pixels = pixels[part.within(block.window)]
        out = layer.pixels[part.within(layer.warp.source_window)]
        if self._optical:
            shift = self.bias - (scene.offset or 0)
            pixels = reflectance_counts(pixels, raster, scene.assets[band], shift)
        else:
            pixels = power(pixels, raster, scene.assets[band])
        clear = _unpacked(masks[block.number], part)
        if rank:
            out += pixels * ((out == 0) & clear)
        elif clear is True:
            out[:] = pixels
        else:
            np.multiply(pixels, clear, out=out)


@lru_cache
def _pixel_metres(lattice: Lattice) -> float:
    return nominal_resolution(lattice.grid)


def _unpacked(mask: Mask, part: Window) -> np.ndarray | bool:
    if isinstance(mask, bool):
        return mask
    return np.unpackbits(mask, axis=1, count=part.shape[1]).view(bool)


def warped_acquisitions(layers: list[Layer], part: Window | None = None) -> dict[str, np.ndarray]:
    """One array per acquisition on the target lattice, so that each counts once per pixel.

    An array may be a view of a layer's own pixels, which merging then changes.
    """
    merged: dict[str, np.ndarray] = {}
    gathers: dict[tuple[Warp, Window], Callable[[np.ndarray], np.ndarray]] = {}
    for layer in layers:
        part = part or layer.target_window
        held = layer.extent & part
        pixels = merged.get(layer.acquisition_id)
        if pixels is None and held != part:
            pixels = merged[layer.acquisition_id] = np.zeros(part.shape, layer.pixels.dtype)
        if not held.pixels:
            continue
        if (layer.warp, held) not in gathers:
            gathers[layer.warp, held] = layer.warp.onto(held)
        found = gathers[layer.warp, held](layer.pixels)
        if pixels is None:
            merged[layer.acquisition_id] = found
        else:
            out = pixels[held.within(part)]
            out += found * (out == 0)
    return merged


def _preference(source: tuple[Scene, Raster]) -> tuple[object, ...]:
    """Newest processing first. Nothing in it depends on the window or the catalog's order."""
    scene, raster = source
    # Ids end with a sequence number or a processing time, so the later id is the newer product.
    later_id_first = [-code for code in scene.id.encode()]
    return scene.acquisition_id, -scene.baseline, raster.lattice.crs, later_id_first
