"""Checking where tables and reports are to go, before the work is done."""

from pathlib import Path

from ..cube.common.errors import CubeError
from ..cube.common.files import Inputs, check_output
from ..cube.common.stored_files import file_at
from ..cube.common.tables import check_table_path
from ..cube.common.tables.writing import MAP_DRIVERS
from .class_map import side_files


def map_files(*maps: str | Path | None) -> list[Path]:
    """Local class maps and the files beside them, which no result may replace."""
    paths = [file_at(map) for map in maps if map]
    paths += [beside for path in paths for beside in side_files(path).values()]
    return [path for path in paths if isinstance(path, Path)]


def has_shapes(path: Path) -> bool:
    """Whether a table of this name is written as a vector file."""
    return path.suffix.lower() in MAP_DRIVERS


def checked_table(out: str | Path, overwrite: bool, inputs: Inputs, shapes: bool = True) -> Path:
    """The table to write. Without `shapes`, which come from zones, it cannot be a GeoPackage."""
    if has_shapes(Path(out)) and not shapes:
        raise CubeError(f"{out} would have no shapes. Give --zones, or write .csv or .xlsx.")
    check_table_path(Path(out))
    return check_output(out, overwrite=overwrite, inputs=inputs)


def checked_report(out: str | Path, inputs: Inputs, option: str = "--report") -> Path:
    """The page to write. Whether it may replace another is known only once it is made."""
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise CubeError(f"Cannot write a report to {out}. Give a file name that ends in .html.")
    return check_output(out, overwrite=True, inputs=inputs, option=option)
