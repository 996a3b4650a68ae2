"""Fields and what grows in them. The figures are plausible, not measured."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely
from scipy import ndimage
from shapely import affinity

from ..sensors import S2

CLASSES = ("rice", "maize", "soybean", "other")

_SOIL = np.array([0.07, 0.095, 0.12, 0.145, 0.165, 0.18, 0.195, 0.205, 0.28, 0.24])
_WATER = np.array([0.045, 0.06, 0.05, 0.055, 0.045, 0.045, 0.04, 0.035, 0.025, 0.02])
_LEAF = np.array([0.028, 0.055, 0.03, 0.09, 0.29, 0.39, 0.42, 0.44, 0.19, 0.085])
_TRAIT_OF_BAND = {
    "B05": "red_edge",
    "B06": "near_infrared",
    "B07": "near_infrared",
    "B08": "near_infrared",
    "B8A": "near_infrared",
    "B11": "short_wave",
    "B12": "short_wave",
}
_DISTRICT_PIXELS = 64


class Cover(NamedTuple):
    label: str
    share: float
    green_up: float
    """Day of the year."""
    senescence: float
    density: float
    wetness: float
    red_edge: float
    """This and the next two scale the common leaf's reflectance."""
    near_infrared: float
    short_wave: float
    vv: float
    """This and the next are dB under a full canopy."""
    vh: float


# Sorghum and peanut are `other`, yet look much like maize and soybean.
COVERS = (
    Cover("rice", 0.16, 180, 262, 0.90, 0.8, 1.00, 0.95, 0.85, -11.5, -17.5),
    Cover("maize", 0.36, 178, 262, 0.93, 0.0, 0.95, 0.98, 0.95, -8.8, -14.8),
    Cover("soybean", 0.16, 186, 252, 0.92, 0.0, 1.15, 1.14, 1.20, -9.6, -15.6),
    Cover("other", 0.03, 184, 256, 0.85, 0.0, 1.08, 0.92, 1.02, -9.6, -15.0),  # sorghum
    Cover("other", 0.03, 192, 262, 0.76, 0.0, 1.20, 1.10, 1.22, -10.6, -16.8),  # peanut
    Cover("other", 0.12, 130, 285, 0.95, 0.0, 0.85, 0.80, 0.85, -8.0, -13.5),  # forest
    Cover("other", 0.08, 150, 270, 0.60, 0.1, 1.20, 0.85, 1.20, -12.5, -19.0),  # grass
    Cover("other", 0.04, 140, 280, 0.20, 0.0, 1.00, 0.80, 1.00, -3.0, -11.0),  # villages
    Cover("other", 0.02, 170, 260, 0.03, 1.0, 1.00, 0.70, 0.70, -15.0, -21.0),  # ponds
)
_ROAD = Cover("other", 0, 150, 275, 0.35, 0.0, 1.10, 0.85, 1.10, -10.0, -17.0)


@dataclass
class Landscape:
    fields: np.ndarray
    """Polygons in pixel coordinates. Field 0 is the roads between them, and has no polygon."""
    labels: np.ndarray
    traits: dict[str, np.ndarray]

    @classmethod
    def generate(cls, side: int, random: np.random.Generator) -> Landscape:
        """Districts of strip fields, over a square of `side` pixels."""
        shares = np.array([cover.share for cover in COVERS])
        fields = [shapely.Polygon()]
        kinds = []
        for district in _districts(side, random):
            strips = _strips(district, random)
            # Neighbours tend to grow the same crop.
            local = random.dirichlet(3 * shares)
            fields += list(strips)
            kinds += random.choice(len(COVERS), len(strips), p=local).tolist()
        covers = [_ROAD, *(COVERS[kind] for kind in kinds)]
        columns = dict(zip(Cover._fields, zip(*covers, strict=True), strict=True))
        traits = {name: np.array(columns[name]) for name in Cover._fields[2:]}
        for name, spread in {"green_up": 6, "senescence": 6, "vv": 0.8, "vh": 0.8}.items():
            traits[name] = traits[name] + random.normal(0, spread, len(covers))
        for name in ("density", "red_edge", "near_infrared", "short_wave"):
            traits[name] = traits[name] * random.normal(1, 0.05, len(covers))
        traits["soil"] = random.normal(1, 0.15, len(covers))
        labels = np.array([CLASSES.index(cover.label) for cover in covers], np.uint8)
        return cls(np.array(fields), labels, traits)

    def _canopy(self, day: int) -> np.ndarray:
        rise = 1 / (1 + np.exp((self.traits["green_up"] - day) / 9))
        fall = 1 / (1 + np.exp((day - self.traits["senescence"]) / 9))
        return (self.traits["density"] * rise * fall).clip(0, 1)

    def reflectance(self, day: int) -> dict[str, np.ndarray]:
        """Each band's value in each field."""
        canopy = self._canopy(day)
        wet = self.traits["wetness"]
        reflectance = {}
        for band, leaf, soil, water in zip(S2.all_bands, _LEAF, _SOIL, _WATER, strict=True):
            trait = self.traits[_TRAIT_OF_BAND[band]] if band in _TRAIT_OF_BAND else 1
            ground = wet * water + (1 - wet) * soil * self.traits["soil"]
            reflectance[band] = canopy * leaf * trait + (1 - canopy) * ground
        return reflectance

    def backscatter(self, day: int) -> dict[str, np.ndarray]:
        """Linear power in each field."""
        canopy = self._canopy(day)
        wet = self.traits["wetness"]
        return {
            band: canopy * 10 ** (self.traits[band] / 10)
            + (1 - canopy) * 10 ** ((bare - 8 * wet) / 10)
            for band, bare in (("vv", -12), ("vh", -21))
        }


def smooth_noise(shape: tuple[int, int], scale: int, random: np.random.Generator) -> np.ndarray:
    """Noise of about unit spread that varies over `scale` pixels."""
    coarse = random.standard_normal((shape[0] // scale + 3, shape[1] // scale + 3), np.float32)
    step = min(4, scale)
    fine = np.asarray(ndimage.zoom(coarse, scale // step, order=2 if scale > step else 0))
    return fine.repeat(step, 0).repeat(step, 1)[: shape[0], : shape[1]]


def _districts(side: int, random: np.random.Generator) -> np.ndarray:
    centres = random.uniform(0, side, (max(4, (side // _DISTRICT_PIXELS) ** 2), 2))
    land = shapely.box(0, 0, side, side)
    cells = shapely.get_parts(
        shapely.voronoi_polygons(shapely.multipoints(centres), extend_to=land)
    )
    districts = shapely.buffer(shapely.intersection(cells, land), -0.6)
    return districts[shapely.area(districts) > 1]


def _strips(district: shapely.Polygon, random: np.random.Generator) -> np.ndarray:
    west, south, east, north = district.bounds
    reach = np.hypot(east - west, north - south)
    centre = district.centroid
    xs = centre.x - reach + np.cumsum([0, *random.uniform(8, 26, int(reach / 4) + 1)])
    plots = []
    for left, right in pairwise(xs):
        ys = centre.y - reach + np.cumsum([0, *random.uniform(20, 60, int(reach / 10) + 1)])
        plots += list(shapely.box(left, ys[:-1], right, ys[1:]))
    turned = affinity.rotate(shapely.multipolygons(plots), random.uniform(0, 180), centre)
    parts = shapely.get_parts(turned)
    strips = shapely.intersection(parts[shapely.intersects(parts, district)], district)
    return strips[shapely.area(strips) > 1]
