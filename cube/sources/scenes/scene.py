"""One acquisition of one sensor, whatever catalog it came from."""

from dataclasses import dataclass
from datetime import datetime

from shapely.geometry.base import BaseGeometry

SCL = "SCL"
ESA_OFFSET = 1000


@dataclass(frozen=True)
class Asset:
    href: str
    scale: float | None = None
    nodata: float | None = None
    in_db: bool = False


@dataclass(frozen=True)
class Scene:
    id: str
    sensor: str
    collection: str
    time: datetime
    footprint: BaseGeometry
    """In longitude and latitude."""
    assets: dict[str, Asset]
    platform: str = ""
    pass_id: str = ""
    """Shared by the tiles, slices and reprocessed versions of one overpass."""
    baseline: float = 0
    offset: int | None = 0
    """What to subtract from reflectance x 10,000; None until pixels have settled it."""
    offset_from: str = "metadata"
    cloud: float = 0
    orbit: str = ""

    @property
    def month(self) -> str:
        return f"{self.time:%Y-%m}"
