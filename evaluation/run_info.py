"""`cube info` for a run of either kind. It reads the card, and loads no model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from ..cube.common.console import Report, table
from ..cube.common.options import as_text
from ..models.bundle import read_card, run_kind
from ..models.dense.card import DenseCard
from ..models.parcels.card import ParcelCard

_DETAILS = {
    "months": "Months",
    "any_months": "Maps from fewer months too",
    "period": "Period",
    "checkpoints": "Decision dates",
    "sensors": "Sensors",
    "channels": "Channels",
    "labels": "Labels",
    "split": "Split",
    "cross_validated": "Every label trained it",
    "validation_macro_f1": "Macro F1 on held-out labels",
    "seed": "Seed",
}
"""Fields of either kind of card, with their titles."""


class RunInfo(Report):
    run: str
    kind: str
    model: str
    classes: tuple[str, ...]
    details: dict[str, Any]
    versions: dict[str, str]

    def lines(self) -> Iterator[RenderableType]:
        yield f"{self.run}: a {self.kind} run of {self.model}"
        rows: list[tuple[str, object]] = [("Classes", ", ".join(self.classes))]
        rows += [(_DETAILS[name], _spelled(value)) for name, value in self.details.items()]
        rows.append(("Made with", f"cropcube {self.versions.get('cropcube')}"))
        yield table(("Run", ""), rows)


def describe_run(folder: Path) -> RunInfo:
    card = read_card(folder, DenseCard if run_kind(folder) == "dense" else ParcelCard)
    fields = card.model_dump(mode="json")
    return RunInfo(
        run=str(folder),
        kind=card.kind,
        model=card.model,
        classes=card.classes,
        details={name: fields[name] for name in _DETAILS if name in fields},
        versions=card.versions,
    )


def _spelled(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return as_text(value).replace(",", ", ") if isinstance(value, list) else value
