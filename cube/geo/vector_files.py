"""Reading one layer of a vector file, zip or folder through GDAL."""

import warnings
import zipfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyogrio
import pyogrio.raw
from pyproj import CRS

from ..common.errors import CubeError
from ..common.file_options import FileOptions
from ..common.tables import pc
from ..common.tables.formats import check_gdal_path
from ..common.tables.shape_table import wkb_type_codes
from . import shapefile
from .stored_features import StoredFeatures
from .zips import readable_name, zip_members

_VECTOR_SUFFIXES = (".shp", ".gpkg", ".geojson", ".fgb", ".gdb", ".gml", ".kml", ".tab", ".mif")
_LAST_LINEAR_WKB_TYPE = 7
_SAMPLE_ROWS = 1000
_LOCAL_TIME = r"^[\d-]+(T[\d:.]+)?"


@dataclass(frozen=True)
class _GdalLayer:
    dataset: str
    """The path that GDAL opens."""
    name: str
    member: str | None = None
    """The dataset's path inside a zip or a folder."""


def read_layer(path: Path, options: FileOptions, with_key: bool) -> StoredFeatures:
    """The chosen layer's rows. `with_key` makes a column of a GeoPackage's primary key."""
    check_gdal_path(path)
    # By default GDAL refuses a GeoJSON feature with some millions of vertices.
    pyogrio.set_gdal_config_options({"OGR_GEOJSON_MAX_OBJ_SIZE": "0"})
    layer = None
    try:
        with warnings.catch_warnings(record=True) as gdal_warnings:
            warnings.simplefilter("always")
            layer = _choose_layer(path, options)
            features = _read(path, layer, options, with_key)
        if any("couldn't be converted" in str(each.message) for each in gdal_warnings):
            raise UnicodeError
    except UnicodeError:
        if layer and not layer.dataset.lower().endswith((".shp", ".dbf", ".shz")):
            raise CubeError(f"The text in {path} is not UTF-8. Save it in that encoding.") from None
        raise options.wrong_encoding(path) from None
    except (ValueError, RuntimeError, OSError, zipfile.BadZipFile) as error:
        reason = str(error).split("; It might help")[0][:300]
        raise CubeError(
            f"Cannot read {path} as a vector file ({reason}). Give a whole GeoPackage, GeoJSON, "
            "shapefile or GeoParquet file, or points in CSV or Excel."
        ) from None
    return features


def _choose_layer(path: Path, options: FileOptions) -> _GdalLayer:
    layers = []
    for dataset, member in _datasets(path):
        for name, geometry_type in pyogrio.list_layers(dataset):
            if geometry_type:
                layers.append(_GdalLayer(dataset, str(name), member))
    if not layers:
        raise CubeError(f"{path} holds no layer with shapes.")
    counts = Counter(layer.name for layer in layers)
    by_name = {}
    for layer in layers:
        name = layer.name if counts[layer.name] == 1 else f"{layer.member}/{layer.name}"
        by_name[readable_name(name, options.codec) if layer.member else name] = layer
    return by_name[options.choose_layer(path, list(by_name))]


def _datasets(path: Path) -> list[tuple[str, str | None]]:
    """GDAL's path of each dataset in a zip or folder, at any depth, and its path inside."""
    if path.suffix.lower() == ".zip":
        names = list(zip_members(path))
        root = f"/vsizip/{path.resolve().as_posix()}"
    elif path.is_dir() and path.suffix.lower() != ".gdb":
        names = [file.relative_to(path).as_posix() for file in path.rglob("*")]
        root = path.resolve().as_posix()
    else:
        return [(str(path.resolve()), None)]
    members = set()
    for name in names:
        member = PurePosixPath(name)
        if member.parent.suffix.lower() == ".gdb":
            member = member.parent
        is_hidden = member.name.startswith(".")  # macOS adds such twins to its zips.
        if member.suffix.lower() in _VECTOR_SUFFIXES and not is_hidden:
            members.add(str(member))
    return [(f"{root}/{member}", member) for member in sorted(members)]


def _read(path: Path, layer: _GdalLayer, options: FileOptions, with_key: bool) -> StoredFeatures:
    info: Any = pyogrio.read_info(layer.dataset, layer.name)
    if not _is_on_earth(info["crs"]):
        raise CubeError(f"{path} has no CRS. Set one, or keep a shapefile's .prj beside it.")
    encoding = _shapefile_encoding(path, layer, info, options)
    request: dict[str, Any] = {"layer": layer.name, "encoding": encoding}
    columns = list(info["fields"])
    if options.where and encoding:
        # In the wrong encoding, a filter would match nothing, or everything, without an error.
        sample = {"read_geometry": False, "max_features": _SAMPLE_ROWS}
        columns = list(pyogrio.raw.read(layer.dataset, **request, **sample)[0]["fields"])
    request["where"] = options.condition(path, [*columns, info["fid_column"] or "fid"])
    has_key = with_key and info["fid_column"] not in ("", *info["fields"])
    try:
        meta, table = pyogrio.raw.read_arrow(
            layer.dataset, return_fids=has_key, datetime_as_string=True, **request
        )
    except (ValueError, OSError) as error:
        if options.where and not isinstance(error, UnicodeError):
            raise options.wrong_filter(path, columns) from None
        raise
    try:
        table.validate(full=True)
    except pa.ArrowInvalid:
        raise UnicodeError from None
    geometry_name = meta["geometry_name"] or "wkb_geometry"
    wkb = pa.chunked_array([_storage(chunk) for chunk in table[geometry_name].chunks], pa.binary())
    if _has_curves(wkb):  # Only GDAL's slower reader turns arcs into lines.
        _, _, straightened, _ = pyogrio.raw.read(layer.dataset, **request)
        wkb = pa.chunked_array([pa.array(straightened, pa.binary())])
    attributes = _with_times(table.drop_columns(geometry_name))
    return StoredFeatures(attributes, wkb, CRS(info["crs"]), path)


def _with_times(table: pa.Table) -> pa.Table:
    """Times in their own zone, or in none: GDAL's own conversion would call them all UTC.

    A column of several zones stays text, since a column of times can have only one.
    """
    for position, field in enumerate(table.schema):
        if (field.metadata or {}).get(b"GDAL:OGR:type") != b"DateTime":
            continue
        texts = table[position]
        zones = pc.unique(pc.replace_substring_regex(texts, _LOCAL_TIME, "")).drop_null()
        if len(zones) > 1:
            continue
        zone = zones[0].as_py().replace("Z", "UTC") if len(zones) else ""
        with suppress(pa.ArrowInvalid):  # Such as 30 February, which also stays text.
            times = texts.cast(pa.timestamp("ms", zone or None))
            table = table.set_column(position, field.name, times)
    return table


def _is_on_earth(crs: str | None) -> bool:
    """CAD drawings, and GeoPackages whose CRS was never set, have a local one."""
    return bool(crs) and not CRS(crs).is_engineering


def _shapefile_encoding(
    path: Path, layer: _GdalLayer, info: Any, options: FileOptions
) -> str | None:
    """None for the encoding that the file declares. Otherwise `--encoding`, or else UTF-8."""
    if info["driver"] != "ESRI Shapefile":
        return None
    if layer.member and path.is_file():
        parts = shapefile.parts_in_zip(path, layer.member)
    else:
        parts = shapefile.parts_on_disk(Path(layer.dataset).with_suffix(".shp"))
    shapefile.require_whole(parts)
    # GDAL says UTF-8 when it can convert to that from a declared encoding.
    is_declared = info["encoding"] == "UTF-8" and shapefile.names_an_encoding(parts)
    # One command may read several files, and `--encoding` be meant for another.
    if is_declared and (not options.encoding or _is_truly_utf8(layer, parts)):
        return None
    return options.codec.upper()


def _is_truly_utf8(layer: _GdalLayer, parts: shapefile.Parts) -> bool:
    """Whether the .cpg file says UTF-8, and the text bears that out."""
    if ".cpg" not in parts or parts[".cpg"].header.strip().upper() not in (b"UTF-8", b"UTF8"):
        return False
    try:
        with warnings.catch_warnings(action="error"):
            _, table = pyogrio.raw.read_arrow(layer.dataset, layer.name, read_geometry=False)
        table.validate(full=True)
    except ValueError, Warning:
        return False
    return True


def _storage(chunk: Any) -> pa.Array:
    return chunk.storage if isinstance(chunk, pa.ExtensionArray) else chunk


def _has_curves(wkb: pa.ChunkedArray) -> bool:
    return any(code % 1000 > _LAST_LINEAR_WKB_TYPE for code in wkb_type_codes(wkb))
