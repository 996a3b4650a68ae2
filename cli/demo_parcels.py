"""The demo's parcel step."""

from ..cube.sensors import S2
from ..cube.simulation import Simulation

# The simulation is under 8 km wide: too few of the usual blocks to bound a risk of 5%.
_BLOCK_KM = 0.5


def parcel_commands(files: Simulation) -> list[str]:
    """Extract the simulated fields, train GCAT on them, and decide them at the end of September."""
    return [
        f"parcels extract {files.fields} --year {files.year} --months 6-9 --column crop "
        f"--catalog {files.catalog} --bands {','.join(S2.bands)} --out parcels.parquet",
        "parcels train parcels.parquet --model gcat --epochs 20 --checkpoints 07-31,08-31,09-30 "
        f"--block-km {_BLOCK_KM} --out parcel-run",
        f"parcels decide parcel-run parcels.parquet --as-of {files.year}-09-30 "
        "--out decisions.gpkg",
    ]
