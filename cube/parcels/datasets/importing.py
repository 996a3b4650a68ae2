"""`cube parcels import`"""

import pickle
from pathlib import Path

from ...common.errors import CubeError
from ...common.files import check_output
from ...common.tables import check_table_path
from ..columns import OPTICAL_BANDS, RADAR_BANDS
from ..writer import TableReport, write_parcels
from .brandenburg import LABELS, read_brandenburg
from .pastis import METADATA, read_pastis


def import_dataset(
    folder: str | Path, *, out: str | Path, year: int | None = None, overwrite: bool = False
) -> TableReport:
    """Turn PASTIS-R, with its official folds, or a year of the Brandenburg data into a table.

    Parameters
    ----------
    folder
        The data set as it unpacks.
    out
        The table: .parquet, .csv or .xlsx.
    year
        For Brandenburg: 2018 (the training tile) or 2019 (the test tile).
    overwrite
        Replace an existing table.
    """
    folder = Path(folder).expanduser()
    out = check_output(out, overwrite=overwrite, inputs=[folder])
    check_table_path(out, shapes=False)
    columns = [*OPTICAL_BANDS, *RADAR_BANDS, "cloud"]
    try:
        if (folder / METADATA).is_file():
            return write_parcels(read_pastis(folder), columns, out)
        if any(folder.rglob(LABELS)):
            return write_parcels([read_brandenburg(folder, year)], columns, out)
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
        raise CubeError(
            f"{folder} is incomplete or damaged ({type(error).__name__}: {error}). Unpack it again."
        ) from None
    raise CubeError(
        f"{folder} is neither PASTIS-R, which has a {METADATA}, nor the Brandenburg data, which "
        f"has a {LABELS}. Give the folder that the archive unpacks into."
    )
