"""A look at a few places in a scene, to learn what its numbers are.

The places depend on the scene alone, so every tile and region gets the same answer. A glance at
one or two blocks of red confirms most scenes; only the others are examined further.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ... import physics
from ...common.errors import CubeError, ReadError
from ...common.http import redacted
from ...geo.warp import Warp
from ...geo.window import Window
from ...physics import COUNT, OffsetEvidence
from ...sensors import S2, SENSORS
from ..ranges import is_remote
from .gdal_raster import GdalRaster
from .radiometry import is_clear, is_measured, scaled
from .raster import Block, Raster
from .reader import Reader
from .scene import Scene

RED = "B04"
_PLACE_SIDE = 256
_CORNERS_AND_CENTRE = ((0.5, 0.5), (0.2, 0.2), (0.2, 0.8), (0.8, 0.2), (0.8, 0.8))
_FRACTIONS = (0.5, 0.3, 0.7, 0.1, 0.9)
_EVERYWHERE = tuple((down, across) for down in _FRACTIONS for across in _FRACTIONS)
_PLACES_EXAMINED = 4
_ENOUGH_VEGETATION = 1000
_LAND = (4, 5)
_LAND_AND_WATER = (4, 5, 6)
_CLOUD_CLASSES = (3, 8, 9, 10, 11)
_DULLEST_NEAR_INFRARED = 0.1


class Findings(NamedTuple):
    """What a scene's pixels showed. It is kept as JSON, so that a rerun need not read them."""

    evidence: str = OffsetEvidence.NONE.value
    scale: float | None = None
    """Of the optical bands, where it is not the declared one."""
    in_db: bool | None = None
    shows_ground: bool = True


def inspect(reader: Reader, scene: Scene) -> Findings:
    """Raises if the scene's scale or cloud mask cannot be used."""
    if SENSORS[scene.sensor].quantity == "backscatter":
        return _inspect_radar(reader, scene)
    if scene.sensor != S2.name:
        return Findings()
    return _OpticalScene(reader, scene).inspect()


def _places(raster: Raster, fractions: tuple[tuple[float, float], ...]) -> list[Window]:
    """Squares that start on multiples of their side, so that each lies within a usual block."""
    height, width = raster.window.shape
    places = []
    for down, across in fractions:
        top = raster.window.top + int(down * height) // _PLACE_SIDE * _PLACE_SIDE
        left = raster.window.left + int(across * width) // _PLACE_SIDE * _PLACE_SIDE
        places.append(Window.square(top, left, _PLACE_SIDE) & raster.window)
    return list(dict.fromkeys(places))


def _inspect_radar(reader: Reader, scene: Scene) -> Findings:
    asset = next(iter(scene.assets.values()))
    (raster,) = reader.open([asset.href])
    for place in _places(raster, _EVERYWHERE):
        (pixels,) = reader.samples(raster, [place])
        pixels = pixels[::2, ::2]
        measured = pixels[is_measured(pixels, raster, asset)]
        if measured.size:
            values = scaled(measured, asset) if asset.scale or asset.offset else measured
            return Findings(in_db=physics.is_in_decibels(values, redacted(asset.href), asset.in_db))
    return Findings()


class _OpticalScene:
    def __init__(self, reader: Reader, scene: Scene) -> None:
        assert S2.cloud_mask
        assets = scene.assets | scene.references
        self._reader = reader
        self._scene = scene
        self._assets = assets
        self._clear_classes = S2.cloud_mask.clear_classes
        # Without red, another band still shows the scale and the kind of mask.
        self._first_band = RED if RED in assets else next(iter(assets))
        hrefs = [assets[S2.cloud_mask.asset].href, assets[self._first_band].href]
        self._mask, self._first_raster = reader.open(hrefs)

    def inspect(self) -> Findings:
        raster = self._first_raster
        is_sure = self._scene.offset is not None
        scale = self._assets[self._first_band].scale
        in_counts = raster.dtype.kind != "f" and scale in (None, COUNT)
        if is_sure and in_counts:
            if isinstance(raster, GdalRaster) and is_remote(raster.href):
                return Findings()  # A glance would cost the download of a whole band.
            findings = self._glance()
            if findings:
                return findings
        return self._examine()

    def _glance(self) -> Findings | None:
        """None if the sample casts any doubt on the metadata."""
        chosen = self._best_places(_CORNERS_AND_CENTRE, count=1)
        if not chosen:
            return Findings(shows_ground=False)
        classes = _joined(chosen.values())
        values = self._read(self._first_band, chosen)
        clear = is_clear(classes, self._clear_classes)
        if not physics.is_scene_classification(classes, values):
            return None
        if self._scale(values[clear]) != COUNT:
            return None
        evidence = physics.offset_evidence({self._first_band: values[clear]}, classes[clear])
        # Without vegetation, the other bands would seldom tell more.
        is_bare = evidence is OffsetEvidence.NONE and not _vegetation_pixels(classes)
        return (
            Findings(evidence.value) if is_bare or evidence.offset == self._scene.offset else None
        )

    def _examine(self) -> Findings:
        chosen = self._best_places(_EVERYWHERE, _PLACES_EXAMINED)
        if not chosen:
            return Findings(shows_ground=False)
        classes = _joined(chosen.values())
        clear = is_clear(classes, self._clear_classes)
        values = {self._first_band: self._read(self._first_band, chosen)}
        for band in self._assets.keys() & set(physics.OFFSET_BANDS) - values.keys():
            try:
                values[band] = self._read(band, chosen)
            except ReadError:
                if band in self._scene.assets:
                    raise
        land = np.isin(classes, _LAND)
        scale = self._scale(np.concatenate([each[clear] for each in values.values()]))
        if "B08" in values:
            scale = _scale_of_land(values["B08"][land], scale, self._scene.id)
        counts = {band: each * (scale / COUNT) for band, each in values.items()}
        if not physics.is_scene_classification(classes, counts[self._first_band]):
            raise CubeError(
                f"The cloud mask {redacted(self._mask.href)} is not Sen2Cor's scene classification "
                "(SCL), in which 0 is no data, 4 to 6 are ground and 8 to 10 are cloud. Use the "
                "scene's SCL, or recode the mask to those classes."
            )
        counts = {band: each[clear] for band, each in counts.items()}
        evidence = physics.offset_evidence(counts, classes[clear])
        shows_ground = bool(np.isin(classes, _LAND_AND_WATER).mean() > 0.02)
        is_declared = scale == (self._assets[self._first_band].scale or self._default_scale)
        return Findings(evidence.value, None if is_declared else scale, shows_ground=shows_ground)

    @property
    def _default_scale(self) -> float:
        return 1.0 if self._first_raster.dtype.kind == "f" else COUNT

    def _scale(self, values: np.ndarray) -> float:
        asset = self._assets[self._first_band]
        dtype = self._first_raster.dtype
        values = values[np.isfinite(values)].astype(dtype)
        # Eight bits cannot be counts.
        stated = asset.scale or (self._default_scale if dtype.itemsize > 1 else None)
        return physics.reflectance_scale(values, redacted(asset.href), stated)

    def _best_places(
        self, fractions: tuple[tuple[float, float], ...], count: int
    ) -> dict[Window, np.ndarray]:
        """The places with most vegetation, or else most ground, with their classes.

        A place that SCL would call empty comes too, since other masks say "clear" that way.
        """
        classes = self._classes(_places(self._mask, fractions))
        oddest = max(classes, key=lambda place: _odd_share(classes[place]))
        if max(map(_vegetation_pixels, classes.values())) < _ENOUGH_VEGETATION:
            classes |= self._classes(self._every_place_best_first[:count])
        scores = {place: self._score(each) for place, each in classes.items()}
        chosen = sorted(filter(scores.__getitem__, classes), key=scores.__getitem__)[-count:]
        if _odd_share(classes[oddest]) > 0.05:
            chosen.append(oddest)
        return {place: classes[place] for place in chosen}

    def _classes(self, places: list[Window]) -> dict[Window, np.ndarray]:
        return dict(zip(places, self._reader.samples(self._mask, places), strict=True))

    def _score(self, classes: np.ndarray) -> int:
        ground = np.count_nonzero(is_clear(classes, self._clear_classes))
        return int(10 * _vegetation_pixels(classes) + ground)

    @cached_property
    def _every_place_best_first(self) -> list[Window]:
        """From the whole cloud mask, since a cloudy scene's gaps may lie anywhere."""
        scores = {}

        def score_places(block: Block, classes: np.ndarray) -> None:
            for tile in Window.whole(classes.shape).tiles(_PLACE_SIDE):
                place = tile.shifted(block.window.top, block.window.left)
                scores[place] = self._score(classes[tile.slices])

        self._reader.scan(self._mask, score_places)
        return sorted(scores, key=lambda place: (-scores[place], place))

    def _read(self, band: str, places: dict[Window, np.ndarray]) -> np.ndarray:
        """The band's numbers under the places' pixels, NaN where nothing was measured."""
        asset = self._assets[band]
        (raster,) = self._reader.open([asset.href])
        warps = [Warp(raster.lattice, self._mask.lattice, place) for place in places]

        def is_not_all_cloud(block: Block) -> bool:
            under = Warp(self._mask.lattice, raster.lattice, block.window).source_window
            parts = [each[(under & place).within(place)] for place, each in places.items()]
            return not all(np.isin(part, _CLOUD_CLASSES).all() for part in parts)

        windows = [warp.source_window for warp in warps]
        sources = self._reader.samples(raster, windows, is_not_all_cloud)
        pixels = _joined(warp(source) for warp, source in zip(warps, sources, strict=True))
        return np.where(is_measured(pixels, raster, asset), pixels, np.nan).astype(np.float32)


def _vegetation_pixels(classes: np.ndarray) -> int:
    return int(np.count_nonzero(classes == physics.VEGETATION_CLASS))


def _odd_share(classes: np.ndarray) -> float:
    return float(np.mean((classes <= 1) | (classes > physics.LAST_SCENE_CLASS)))


def _joined(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Every third pixel of large places says as much as all of them."""
    return np.concatenate([each.ravel()[:: 3 if each.size > 10_000 else 1] for each in arrays])


def _scale_of_land(near_infrared: np.ndarray, scale: float, name: str) -> float:
    """Land is neither black nor white in the near infrared, which tells 16-bit scales apart."""
    values = near_infrared[np.isfinite(near_infrared)]
    if scale == 1 or values.size < 50:
        return scale
    bright = float(np.percentile(values, 75))
    if bright * scale < _DULLEST_NEAR_INFRARED <= bright * COUNT:
        return COUNT
    if bright * scale > 1.2:
        raise physics.unknown_scale(name, bright)
    return scale
