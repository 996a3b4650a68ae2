"""One image of one sensor, whatever catalog it came from."""

from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

from shapely.geometry.base import BaseGeometry

from ...common.files import fingerprint

SAME_ACQUISITION = timedelta(minutes=10)
"""Slices of one acquisition are seconds apart; the next orbit comes 100 minutes later."""


@dataclass(frozen=True)
class Asset:
    """One band's file."""

    href: str
    scale: float | None = None
    offset: float = 0
    """What to add after scaling. Reflectance has its offset in the scene."""
    nodata: float | None = None
    in_db: bool = False
    version: str = ""
    """The catalog's checksum of the file, if it gives one."""


@dataclass(frozen=True)
class Scene:
    id: str
    sensor: str
    collection: str
    time: datetime
    footprint: BaseGeometry
    """In longitude and latitude."""
    assets: dict[str, Asset]
    references: dict[str, Asset] = field(default_factory=dict)
    """Bands that were not asked for, but help to check the others."""
    platform: str = ""
    acquisition_id: str = ""
    """Shared by the tiles, slices and reprocessed versions of one acquisition."""
    baseline: float = 0
    offset: int | None = 0
    """What to subtract from reflectance x 10,000; None until pixels have settled it."""
    offset_from: str = "metadata"
    cloud: float = 0
    orbit: str = ""
    days: int = 1
    """More than one for a mosaic."""
    contents: str = ""
    """A fingerprint of its files, once it has been checked."""
    fault: str = ""
    """Why it cannot be used, if it cannot."""

    @property
    def day(self) -> date:
        return self.time.date()

    @property
    def month(self) -> str:
        return f"{self.time:%Y-%m}"

    @property
    def identity(self) -> str:
        """Changes with the files' contents and with how they are read, but not with their place."""
        units = {
            band: (asset.scale, asset.offset, asset.nodata, asset.in_db)
            for band, asset in self.assets.items()
        }
        reading = (self.acquisition_id, self.baseline, self.offset, units, bool(self.fault))
        return fingerprint(self.id, self.day, self.contents, reading)
