"""The finished tile-months of a table, kept beside it so that extraction resumes and updates."""

import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ...common.errors import CubeError
from ...common.files import write_atomically
from ...common.outputs import Draft, changed_settings
from ...common.tables import pc
from ...sources.scenes.scene import Scene
from ..writer import OBSERVATION_KEYS, joined

_RECORD = "extraction.json"
_ABOUT = b"cropcube"


class PartName(NamedTuple):
    tile: str
    sensor: str
    month: str


class TablePart(NamedTuple):
    """The observations of one tile's parcels by one sensor in one month."""

    rows: pa.Table
    version: str
    """A fingerprint of the scenes that were read."""
    scenes_by_day: dict[str, int]

    @classmethod
    def of(cls, rows: pa.Table, version: str, scenes: Iterable[Scene]) -> TablePart:
        return cls(rows, version, Counter(scene.day.isoformat() for scene in scenes))

    def keeping(self, earlier: TablePart) -> TablePart:
        """With the earlier rows that it lacks, on the days that have since lost a scene."""
        lost = {
            day: count
            for day, count in earlier.scenes_by_day.items()
            if count > self.scenes_by_day.get(day, 0)
        }
        if not lost:
            return self
        on_lost_days = pc.is_in(earlier.rows["date"].cast(pa.string()), pa.array(list(lost)))
        rows = joined([self.rows, earlier.rows.filter(on_lost_days)])
        rows = rows.filter(~rows.select(OBSERVATION_KEYS.names).to_pandas().duplicated().to_numpy())
        return TablePart(rows, self.version, dict(self.scenes_by_day) | lost)


def read_record(out: Path) -> dict[str, Any]:
    """What the last extraction recorded; empty if that is missing or damaged."""
    try:
        record = json.loads((_parts_folder(out) / _RECORD).read_bytes())
        settings = record["settings"] | {"catalog": catalog_setting(record["settings"]["catalog"])}
        return {"checks": {}} | record | {"settings": settings, "tables": list(record["tables"])}
    except OSError, ValueError, KeyError, TypeError:
        return {}


def catalog_setting(catalog: str) -> str:
    """Scenes on disk are known by their contents, so that their folder may move."""
    is_remote = "://" in catalog and not catalog.startswith("file://")
    return catalog if is_remote else "local files"


def check_updatable(out: Path, record: dict[str, Any], settings: dict[str, Any]) -> None:
    """Refuse to replace a table that this extraction did not write, or that was edited."""
    changed = changed_settings(record.get("settings", settings), settings)
    if changed:
        fault = f"was extracted with other settings ({', '.join(changed)})"
    elif out.exists() and _digest(out) not in record.get("tables", ()):
        fault = "exists, and is not as an extraction left it"
    else:
        return
    raise CubeError(f"{out} {fault}. Choose another --out, or replace it with --overwrite.")


@dataclass(frozen=True)
class Parts:
    """New parts go into the draft, and are published with the table."""

    out: Path
    draft: Draft
    reuses_published: bool

    def get(self, name: PartName) -> TablePart | None:
        """None if there is none, or it is damaged: it is then read again."""
        paths = self._paths(self._drafted, name)
        if self.reuses_published:
            paths += self._paths(_parts_folder(self.out), name)
        return next(filter(None, map(_read_part, paths)), None)

    def put(self, name: PartName, part: TablePart) -> None:
        """The file's name ends with a checksum of its contents."""
        about = json.dumps([part.version, part.scenes_by_day])
        table = part.rows.replace_schema_metadata({_ABOUT: about})
        buffer = pa.BufferOutputStream()
        pq.write_table(table, buffer, use_dictionary=False, write_statistics=False)
        content = buffer.getvalue().to_pybytes()
        for older in self._paths(self._drafted, name):
            older.unlink()
        file_name = f"{name.sensor}.{name.month}.{_checksum(content)}.parquet"
        write_atomically(self._drafted / "tiles" / name.tile / file_name, content)

    def names(self) -> set[PartName]:
        """Of all the parts that there are."""
        folders = [self._drafted]
        if self.reuses_published:
            folders.append(_parts_folder(self.out))
        return {_name(path) for folder in folders for path in _part_files(folder)}

    def publish(self, settings: dict[str, Any], checks: dict[str, Any]) -> None:
        """Put the draft's table in place, with its parts instead of their earlier versions."""
        table = self.draft.folder / self.out.name
        record = {"settings": settings, "tables": [_digest(table)], "checks": checks}
        write_atomically(self._drafted / _RECORD, json.dumps(record).encode())
        drafted = {_name(path) for path in _part_files(self._drafted)}
        superseded = [
            path.relative_to(self.out.parent).as_posix()
            for path in _part_files(_parts_folder(self.out))
            if _name(path) in drafted or not self.reuses_published
        ]
        self.draft.publish(last=self.out.name, remove=superseded, withdraw=False)

    @property
    def _drafted(self) -> Path:
        return _parts_folder(self.draft.folder / self.out.name)

    def _paths(self, folder: Path, name: PartName) -> list[Path]:
        return sorted((folder / "tiles" / name.tile).glob(f"{name.sensor}.{name.month}.*"))


def _parts_folder(out: Path) -> Path:
    return out.with_name(f"{out.name}.parts")


def _part_files(folder: Path) -> Iterable[Path]:
    return folder.glob("tiles/*/s*.????-??.*")


def _name(path: Path) -> PartName:
    sensor, month = path.name.split(".")[:2]
    return PartName(path.parent.name, sensor, month)


def _read_part(path: Path) -> TablePart | None:
    name_ending = path.stem.rpartition(".")[2]
    try:
        content = path.read_bytes()
        table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
        about = (table.schema.metadata or {}).get(_ABOUT)
        if about is None:
            return _of_format_1(table, version=name_ending)
    except OSError, ValueError, KeyError, pa.ArrowException:
        return None
    return TablePart(table, *json.loads(about)) if _checksum(content) == name_ending else None


def _of_format_1(rows: pa.Table, version: str) -> TablePart:
    """Its name ended with its version, its dates were times, and it had no record of its scenes."""
    if not len(rows):
        return TablePart(joined([]), version, {})
    keys = rows.select(OBSERVATION_KEYS.names).cast(OBSERVATION_KEYS)
    for name in keys.column_names:
        rows = rows.drop_columns(name).append_column(name, keys[name])
    days = pc.unique(rows["date"]).cast(pa.string()).to_pylist()
    return TablePart(rows, version, dict.fromkeys(days, 1))


def _checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
