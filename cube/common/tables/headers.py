"""Finding columns by name, whatever their letter case, spacing or unit."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

from ..errors import CubeError, unknown

HEADER_WITHIN_LINES = 50


def plain(name: str) -> str:
    """One spelling for a column's name."""
    name = unicodedata.normalize("NFKC", name).strip(' \t\ufeff\u200b"')
    return re.sub(r"[\s_-]+", "_", name).casefold()


def without_unit(name: str) -> str:
    """`plain`, with a unit in brackets left off: `Longitude (°)` is `longitude`."""
    return re.sub(r"_?([(\[].*[)\]]|/?°[en]?)$", "", plain(name))


def names_shown(cells: Sequence[str], wanted: Collection[str]) -> int:
    """How many of the wanted names a row holds. The header is the row that holds most."""
    return len(set(map(without_unit, wanted)).intersection(map(without_unit, cells)))


def find_column(path: Path, header: Sequence[str], names: Sequence[str]) -> int | None:
    """The position of the first of `names` that the header has."""
    spelled = [plain(cell) for cell in header]
    for name in map(plain, names):
        if spelled.count(name) > 1:
            raise CubeError(f"{path} has two columns named {name}. Remove or rename one.")
        if name in spelled:
            return spelled.index(name)
    return None


def column_named(name: str, columns: Collection[str]) -> str:
    """The file's own spelling of a column that an option names."""
    if name in columns:
        return name
    for column in columns:
        if plain(str(column)) == plain(name):
            return column
    raise unknown("column", name, map(str, columns))
