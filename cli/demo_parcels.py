"""The demo's parcel step."""

from pathlib import Path

from ..cube.console import Report
from ..cube.parcels import extract
from ..cube.sensors import S2
from ..cube.simulation import Simulation
from ..evaluation.parcels import decide
from ..training.parcels import train

# The simulation has about a thousand fields: too few, in blocks of 5 km, to bound a risk of 5%.
_RISK = 0.1
_BLOCK_KM = 0.5


def demo_parcels(simulation: Simulation, folder: Path, *, workers: int | None = None) -> Report:
    """Extract the simulated fields, train GCAT on them, and decide them at the end of August."""
    table, run = folder / "parcels.parquet", folder / "parcel-run"
    extract(
        simulation.fields,
        year=simulation.year,
        catalog=simulation.catalog,
        months="6-9",
        bands=S2.bands,
        column="crop",
        out=table,
        workers=workers,
    )
    train(
        table,
        out=run,
        model="gcat",
        epochs=20,
        checkpoints="07-31,08-31",
        risk=_RISK,
        block_km=_BLOCK_KM,
    )
    out = folder / "decisions.gpkg"
    return decide(run, table, as_of=f"{simulation.year}-08-31", out=out, overwrite=True)
