"""The demo's parcel step."""

from ..cube.sensors import S2
from ..cube.simulation import Simulation

# The simulation has about a thousand fields: too few, in blocks of 5 km, to bound a risk of 5%.
_SMALL_SAMPLE = "--risk 0.1 --block-km 0.5"


def parcel_commands(files: Simulation) -> list[str]:
    """Extract the simulated fields, train GCAT on them, and decide them at the end of August."""
    return [
        f"parcels extract {files.fields} --year {files.year} --months 6-9 --column crop "
        f"--catalog {files.catalog} --bands {','.join(S2.bands)} --out parcels.parquet",
        "parcels train parcels.parquet --model gcat --epochs 15 --checkpoints 06-30,07-31,08-31 "
        f"{_SMALL_SAMPLE} --out parcel-run",
        f"parcels decide parcel-run parcels.parquet --as-of {files.year}-08-31 "
        "--out decisions.gpkg --overwrite",
    ]
