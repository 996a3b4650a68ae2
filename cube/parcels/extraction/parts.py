"""The finished tile-months of a table, kept beside it so that extraction resumes and updates."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from ...common.errors import CubeError
from ...common.files import write_atomically
from ...common.tables import write_table

_RECORD = "extraction.json"


@dataclass(frozen=True)
class Parts:
    """A part is named `TILE.SENSOR.MONTH.HASH`, where the hash is of its scenes."""

    out: Path
    settings: dict[str, Any]

    @property
    def folder(self) -> Path:
        return self.out.with_name(f"{self.out.name}.parts")

    def check(self) -> None:
        """Refuse to replace a table that this extraction did not write, or that was edited."""
        try:
            record = json.loads((self.folder / _RECORD).read_bytes())
        except (OSError, ValueError):
            record = {"settings": self.settings, "tables": []}
        changed = [
            name for name, value in self.settings.items() if record["settings"].get(name) != value
        ]
        if changed:
            fault = f"was extracted with other settings ({', '.join(changed)})"
        elif self.out.exists() and _digest(self.out) not in record["tables"]:
            fault = "exists, and is not as an extraction left it"
        else:
            return
        raise CubeError(
            f"{self.out} {fault}. Choose another --out, or replace it with --overwrite."
        )

    @contextmanager
    def claimed(self, overwrite: bool) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / ".lock").acquire(timeout=0)
        except Timeout:
            raise CubeError(f"Another process is extracting {self.out}. Wait for it.") from None
        with lock:
            if overwrite or not (self.folder / _RECORD).is_file():
                shutil.rmtree(self.folder / "tiles", ignore_errors=True)
            self._record(self.out)
            yield

    def has(self, name: str) -> bool:
        return self._path(name).is_file()

    def put(self, name: str, rows: pd.DataFrame) -> None:
        """Store a part in place of any version made from other scenes."""
        path = self._path(name)
        for older in path.parent.glob(f"{path.stem.rpartition('.')[0]}.*"):
            older.unlink()
        write_table(rows, path)

    def sensors(self) -> set[str]:
        return {path.name.partition(".")[0] for path in self.folder.glob("tiles/*/s*")}

    def of_tile(self, tile: str) -> list[pd.DataFrame]:
        return [pd.read_parquet(path) for path in sorted(self.folder.glob(f"tiles/{tile}/s*"))]

    def publish(self, draft: Path) -> None:
        """Both tables are on record before the swap, so that a kill leaves a known one."""
        self._record(self.out, draft)
        draft.replace(self.out)

    def _path(self, name: str) -> Path:
        tile, _, rest = name.partition(".")
        return self.folder / "tiles" / tile / f"{rest}.parquet"

    def _record(self, *tables: Path) -> None:
        record = {"settings": self.settings, "tables": [_digest(t) for t in tables if t.is_file()]}
        write_atomically(self.folder / _RECORD, json.dumps(record, indent=2).encode())


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
