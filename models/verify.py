"""`cube verify` for a run of either kind."""

import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow
import pyarrow.parquet
from rich.console import RenderableType

from ..cube.common.console import Report
from .bundle import CARD, WEIGHTS, Card, damaged, read_card, read_weights, run_kind
from .dense.card import DenseCard
from .dense.run import DenseRun
from .parcels.card import ParcelCard
from .registry import NAMES


class RunCheck(Report):
    run: str
    kind: str
    model: str
    files: int
    has_checksum: bool

    def lines(self) -> Iterator[RenderableType]:
        yield f"{self.run}: a {self.kind} run of {self.model}. Its {self.files} files are sound."
        if not self.has_checksum:
            yield "Its weights were saved without a checksum, so only their form was checked."


def verify_run(run: str | Path) -> RunCheck:
    """Read every file of a run. Damage is an error that names the file."""
    folder = Path(run).expanduser()
    card: Card = read_card(folder, DenseCard if run_kind(folder) == "dense" else ParcelCard)
    weights = read_weights(folder, card)
    if isinstance(card, DenseCard) and card.model in NAMES:
        DenseRun.of(card, weights)
    files = set(card.files)
    if card.format_version == 1:  # It listed none.
        files = {path.name for path in folder.iterdir() if path.suffix in (".json", ".parquet")}
    for name in sorted(files - {CARD}):
        _read_whole(folder / name)
    return RunCheck(
        run=str(folder),
        kind=card.kind,
        model=card.model,
        files=len({CARD, WEIGHTS, *files}),
        has_checksum=card.weights_sha256 is not None,
    )


def _read_whole(path: Path) -> None:
    try:
        content = path.read_bytes()
        if path.name == CARD:
            verify_run(path.parent)
        elif path.suffix == ".json":
            json.loads(content)
        elif path.suffix == ".parquet":
            pyarrow.parquet.read_table(pyarrow.BufferReader(content))
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise damaged(path, error) from error
