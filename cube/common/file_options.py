"""How to read a user's vector or table file: `--layer`, `--where` and `--encoding`."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .errors import CubeError, unknown

_SQL_TOKEN = re.compile(r"""'[^']*'|"(?P<quoted>[^"]*)"|(?P<word>\w+)""")
_COMPARISON = re.compile(r"\s*([=<>!]|(not|in|is|like|between)\b)", re.IGNORECASE)


@dataclass(frozen=True)
class FileOptions:
    """Formats that have no layers ignore `layer`; those with a fixed encoding ignore `encoding`."""

    layer: str | None = None
    """A layer of a GeoPackage, zip or folder, or a sheet of a workbook."""
    where: str | None = None
    """An SQL condition that chooses rows, as in a QGIS filter."""
    encoding: str | None = None
    """Of a CSV file or a shapefile."""

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise CubeError(
                f"Unknown --encoding '{self.encoding}'. Give a name such as gbk or windows-1252."
            ) from None

    @property
    def codec(self) -> str:
        """The encoding's standard name."""
        return codecs.lookup(self.encoding or "utf-8").name.removesuffix("-sig")

    def choose_layer(self, path: Path, names: Sequence[str], kind: str = "layer") -> str:
        """The one of `names` that `--layer` gives, in any letter case, or else the only one."""
        if self.layer is None and len(names) == 1:
            return names[0]
        if self.layer is None:
            raise CubeError(
                f"{path} has {len(names)} {kind}s. Choose one with --layer: {', '.join(names)}."
            )
        if self.layer in names:
            return self.layer
        for name in names:
            if name.strip().casefold() == self.layer.strip().casefold():
                return name
        raise CubeError(f"In {path}: {unknown(kind, self.layer, names)}")

    def condition(self, path: Path, columns: Sequence[str]) -> str | None:
        """`--where`, as both of GDAL's SQL dialects understand it."""
        known = {name.strip().casefold() for name in columns}

        def respelled(token: re.Match[str]) -> str:
            is_compared = _COMPARISON.match(token.string, token.end())
            if token["quoted"] and is_compared and token["quoted"].casefold() not in known:
                raise self.wrong_filter(path, columns)  # SQLite would take it for text.
            needs_quotes = token["word"] and not token["word"].isascii()
            return f'"{token[0]}"' if needs_quotes and token[0].casefold() in known else token[0]

        return _SQL_TOKEN.sub(respelled, self.where) if self.where else None

    def wrong_encoding(self, path: Path) -> CubeError:
        """The error for text that cannot be decoded."""
        return CubeError(
            f"The text in {path} is not {self.encoding or 'UTF-8'}. Name its encoding with "
            "--encoding, such as gbk for Chinese or windows-1252 for Western European text."
        )

    def wrong_filter(self, path: Path, columns: Sequence[str]) -> CubeError:
        """The error for a `--where` that cannot be evaluated."""
        return CubeError(
            f"Cannot apply --where {self.where} to {path}. Write it as in SQL, with text in single "
            f"quotes: --where \"name = 'Jilin'\". The columns are: {', '.join(columns)[:300]}."
        )

    def nothing_selected(self, path: Path) -> CubeError:
        """The error for a file that gave no row."""
        if self.where:
            return CubeError(f"No row of {path} meets --where {self.where}. Check its spelling.")
        return CubeError(f"{path} has no rows.")


WHOLE_FILE = FileOptions()
