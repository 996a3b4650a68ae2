"""The area that a sample of parcels stands for."""

import numpy as np
import pandas as pd
import shapely
from pydantic import BaseModel, ConfigDict
from pyproj import Proj
from scipy.spatial import KDTree

MARGIN_KM = 1.0
_SITE_KM = 5.0
_FEW_SITES = 12


class Area(BaseModel):
    """The sample's convex hull with a margin, less any gap far wider than its own spacing."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    centre: tuple[float, float]
    outline: str
    """Well-known text, in kilometres east and north of `centre`."""

    @classmethod
    def around(cls, parcels: pd.DataFrame) -> Area:
        """The area that these parcels stand for."""
        lon, lat = parcels[["lon", "lat"]].to_numpy(float).T
        middle = np.angle(np.exp(1j * np.radians(lon)).mean(), deg=True)
        centre = (float(middle), float(lat.mean()))
        points = _kilometres(parcels, centre)
        sites = (np.unique(points // _SITE_KM, axis=0) + 0.5) * _SITE_KM
        spacing = _SITE_KM
        if len(sites) > _FEW_SITES:
            # The third neighbour, since one surveyed block may fall on several sites.
            spacing = np.max(KDTree(sites).query(sites, 4)[0], -1)
        reach = max(2 * float(np.quantile(spacing, 0.8)), 2 * _SITE_KM)
        near = shapely.union_all(shapely.buffer(shapely.points(sites), reach, quad_segs=3))
        hull = shapely.convex_hull(shapely.multipoints(points))
        outline = shapely.intersection(near, shapely.buffer(hull, MARGIN_KM, quad_segs=3))
        return cls(centre=centre, outline=str(shapely.to_wkt(outline, rounding_precision=3)))

    @property
    def square_km(self) -> float:
        return shapely.from_wkt(self.outline).area

    def holds(self, parcels: pd.DataFrame) -> np.ndarray:
        """Which of the parcels lie in the area."""
        outline = shapely.from_wkt(self.outline)
        shapely.prepare(outline)
        return np.asarray(shapely.intersects_xy(outline, *_kilometres(parcels, self.centre).T))


def _kilometres(parcels: pd.DataFrame, centre: tuple[float, ...]) -> np.ndarray:
    project = Proj(proj="laea", lon_0=centre[0], lat_0=centre[1], R=6371000, units="km")
    return np.column_stack(project(*parcels[["lon", "lat"]].to_numpy(float).T))
