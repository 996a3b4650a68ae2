"""Rows with shapes, held as WKB, which takes far less memory than shapely's shapes."""

from dataclasses import dataclass

import pyarrow as pa
from pyproj import CRS

from .cells import pc

_WKB_TYPES = {
    1: "Point",
    2: "LineString",
    3: "Polygon",
    4: "MultiPoint",
    5: "MultiLineString",
    6: "MultiPolygon",
    7: "GeometryCollection",
}


@dataclass(frozen=True)
class ShapeTable:
    attributes: pa.Table
    wkb: pa.ChunkedArray
    """Null for a row that has no shape."""
    crs: CRS

    def __len__(self) -> int:
        return len(self.wkb)

    @property
    def geometry_name(self) -> str:
        """A name for the shapes that no other column has."""
        name = "geometry"
        while name in self.attributes.column_names:
            name += "_"
        return name

    def geometry_type(self) -> str:
        """As GDAL names it: `Unknown` unless all the shapes are flat and of one type."""
        types = {_WKB_TYPES.get(code, "Unknown") for code in wkb_type_codes(self.wkb)}
        return types.pop() if len(types) == 1 else "Unknown"

    def to_arrow(self) -> pa.Table:
        """The attributes, and then the shapes."""
        columns = [*self.attributes.columns, self.wkb]
        return pa.table(columns, [*self.attributes.column_names, self.geometry_name])


def wkb_type_codes(wkb: pa.ChunkedArray) -> set[int]:
    """The distinct geometry types, read from the shapes' headers alone."""
    headers = pc.unique(pc.binary_slice(wkb, 0, 5)).drop_null().to_pylist()
    return {int.from_bytes(each[1:], "little" if each[0] else "big") for each in headers if each}
