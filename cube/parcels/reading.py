"""Reading a parcel table from Parquet, CSV or Excel: whole, its labelled parcels, or in parts."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pandas.util import hash_array

from ..common.errors import CubeError
from ..common.file_options import WHOLE_FILE, FileOptions
from ..common.files import cannot_write
from ..common.tables import Kind, is_parquet, pc, read_batches, read_header
from ..common.tables.headers import plain
from ..physics import ESA_OFFSET
from .assembly import ParcelRows
from .columns import BAND_MEASURES, KINDS, MEASURES, OTHER_NAMES, REQUIRED, band_aliases
from .table import ParcelTable

PART_ROWS = 2_000_000
_CSV_BYTES_A_ROW = 100
_LABELLING = ("label", "block", "fold")


@dataclass(frozen=True)
class ParcelFile:
    """A parcel table on disk, and how to read it."""

    path: Path
    options: FileOptions = WHOLE_FILE
    offset: int | None = None
    """What was added to reflectance, in counts. Unless given, a table that shows one is refused."""

    def __post_init__(self) -> None:
        if self.offset not in (None, 0, ESA_OFFSET):
            raise CubeError(f"--offset must be 0 or {ESA_OFFSET}, not {self.offset}.")

    @classmethod
    def at(
        cls,
        path: str | Path | ParcelFile,
        layer: str | None = None,
        where: str | None = None,
        encoding: str | None = None,
        offset: int | None = None,
    ) -> ParcelFile:
        """From a command's options."""
        if isinstance(path, ParcelFile):
            return path
        return cls(Path(path).expanduser(), FileOptions(layer, where, encoding), offset)

    @cached_property
    def header(self) -> list[str]:
        return read_header(self.path, KINDS, self.options)

    def rows(self, until: date | None = None) -> ParcelRows:
        """The whole table."""
        return ParcelRows.of(self.path, pa.concat_tables(self._batches()), until, self.offset)

    def labelled_rows(self, until: date | None = None) -> ParcelRows:
        """The parcels that have a label on any row. The table may be far larger than memory."""
        labelled = []
        columns: dict[str, Kind] = {"id": "key", "label": "text"}
        for batch in read_batches(self.path, columns, columns, self.options):
            labelled.append(pc.unique(batch["id"].filter(pc.is_valid(batch["label"]))))
        ids = pa.concat_arrays(labelled)
        if not len(ids):
            raise CubeError(f"{self.path} has no labels. Fill its `label` column for some parcels.")
        rows = [batch.filter(pc.is_in(batch["id"], ids)) for batch in self._batches()]
        return ParcelRows.of(self.path, pa.concat_tables(rows), until, self.offset)

    def parts(self, until: date | None = None) -> Iterator[ParcelRows]:
        """The table without its labels, in parts of whole parcels, so that memory stays bounded."""
        count = self._estimated_rows() // PART_ROWS + 1
        batches = self._batches(_LABELLING)
        parts = [pa.concat_tables(batches)] if count == 1 else _split_by_id(batches, count)
        for rows in parts:
            yield ParcelRows.of(self.path, rows, until, self.offset)

    def _estimated_rows(self) -> int:
        try:
            if is_parquet(self.path):
                return pq.read_metadata(self.path).num_rows
            return self.path.stat().st_size // _CSV_BYTES_A_ROW
        except OSError, pa.ArrowException:
            return 0  # Reading it will say what is wrong.

    def _batches(self, ignored: Collection[str] = ()) -> Iterator[pa.Table]:
        kinds: dict[str, Kind] = {name: kind for name, kind in KINDS.items() if name not in ignored}
        if "sensor" not in map(plain, self.header):
            kinds["orbit"] = "text"
        aliases = band_aliases(self.header, self.path) | OTHER_NAMES
        for batch in read_batches(self.path, kinds, REQUIRED, self.options, aliases):
            if set(BAND_MEASURES).isdisjoint(batch.column_names):
                raise CubeError(
                    f"{self.path} has no band columns. Name them B02 to B12, VV and VH."
                )
            fields = [
                field.with_type(pa.float32()) if field.name in MEASURES else field
                for field in batch.schema
            ]
            yield batch.cast(pa.schema(fields))


def read_parcels(path: str | Path, *, until: date | None = None) -> ParcelTable:
    """Read a whole table. Rows dated after `until` are dropped before anything looks at them."""
    return ParcelFile.at(path).rows(until).table()


def _split_by_id(batches: Iterator[pa.Table], count: int) -> Iterator[pa.Table]:
    """A parcel's rows may lie anywhere in the file, so they go to scratch files by their id."""
    with TemporaryDirectory(prefix="cropcube-") as scratch:
        try:
            _write_parts(batches, count, scratch)
        except OSError as error:
            raise cannot_write(scratch, error) from None
        for path in sorted(Path(scratch).iterdir()):
            with pa.OSFile(str(path)) as file:
                yield pa.ipc.open_stream(file).read_all()


def _write_parts(batches: Iterator[pa.Table], count: int, folder: str) -> None:
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    with ExitStack() as stack:
        writers = {}
        for batch in batches:
            codes, ids = pd.factorize(batch["id"].to_pandas(), use_na_sentinel=False)
            parts = (hash_array(np.asarray(ids)) % count)[codes]  # pyright: ignore
            for part, rows in pd.Series(parts).groupby(parts).indices.items():
                if part not in writers:
                    file = pa.ipc.new_stream(f"{folder}/{part}", batch.schema, options=options)
                    writers[part] = stack.enter_context(file)
                writers[part].write(batch.take(rows))
