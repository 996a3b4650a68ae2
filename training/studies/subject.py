"""What the engine needs from the thing studied: a cube, or a parcel table."""

from __future__ import annotations

import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd
import torch
from pydantic import BaseModel

from ...cube.common.errors import CubeError, unknown
from ...cube.common.recipes import load_recipe, merged
from ...models.device import choose_device
from .spec import Folds, Settings, Strict
from .trials import PlannedRow, Repeat, Run, Trial, TrialResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_TIMINGS = 50
_CAVEAT = (
    "The budget was {}: networks are narrowed and training is cut short, so these figures do not "
    "show which method is better."
)


@dataclass(frozen=True)
class Exhibits:
    """The tables and figures of a kind of subject that are no summary of rows, by name."""

    measures: Mapping[str, Callable[[Any], pd.DataFrame]]
    drawings: Mapping[str, Callable[[Any, list[PlannedRow]], Figure]]


class TrialWorker(ABC):
    """Trains runs and scores trials. It is small, since it goes to Dask workers with each job."""

    @abstractmethod
    def train(self, run: Run) -> None: ...

    @abstractmethod
    def score(self, trial: Trial) -> TrialResult: ...

    @abstractmethod
    def commands(self, trial: Trial) -> list[str]:
        """The command lines that give a trial's scores."""

    @abstractmethod
    def require_unchanged(self) -> None:
        """Stop if the data is no longer that after which runs and results are named."""


class Subject(ABC):
    library: ClassVar[Path]
    """The built-in studies. The budgets lie beside it."""
    prefix: ClassVar[str] = ""
    """Of its studies' folders."""
    requirements: ClassVar[Mapping[str, str]]
    """What a row's `needs` may name, and how to tell a user who lacks it."""
    columns: ClassVar[Mapping[str, str]]
    """The heading of each column that a table may show."""
    slices: ClassVar[Mapping[str, Sequence[str]]]
    """The columns that each `by` has, and under "" those of a whole row."""
    costs: ClassVar[Collection[str]] = ()
    """The columns that need no training."""
    gains: ClassVar[Collection[str]] = ()
    """The columns that need `gain_over`."""
    untimed_models: ClassVar[Collection[str]] = ()
    """Those whose training `seconds` leaves out."""
    reference_keys: ClassVar[Sequence[str]]
    """The keys of `score` that choose the reference."""

    runs: Path
    base: Settings
    """The recipe and the budget, which a study overrides."""
    options: Settings
    """The command's options, which only a row overrides."""
    inputs: list[str | Path]
    """The user's files, which no report may replace."""
    first_seed: int
    requirements_met: set[str]
    placeholders: Settings
    """The values of those that need no `each`."""
    lists: dict[str, Settings]
    """Those that `each` may name."""
    description: str
    identity: str
    """A hash of the data's contents."""

    def __init__(
        self, runs: Path, recipe: BaseModel, budget: str, options: Settings, device: str | None
    ) -> None:
        budgets = load_recipe(_Budgets, self.library.with_name("budgets.toml"), self.library, {})
        name = budget.strip().lower()
        if name not in budgets.budget:
            raise unknown("budget", budget, budgets.budget)
        self.runs = runs
        self.options = options
        self._device_name = device
        self.budget = budgets.budget[name]
        self.base = merged(recipe.model_dump(mode="json", exclude_unset=True), self.budget)
        self.caveat = _CAVEAT.format(name) if self.budget else ""

    @property
    @abstractmethod
    def worker(self) -> TrialWorker:
        """What trains and scores this data as it was when the study began."""

    @cached_property
    def device(self) -> torch.device:
        """Of this machine, on which costs are measured."""
        return choose_device(self._device_name)

    def folds(self, asked: Folds) -> Sequence[int | None]:
        """The test folds that a study's `folds` means."""
        return [None]

    def cost(self, row: PlannedRow, columns: Sequence[str]) -> dict[str, float]:
        """Those of these columns that belong to the row itself, and not to a trial."""
        return {}

    def notes(self, rows: Sequence[PlannedRow], columns: Collection[str]) -> Iterator[str]:
        """What a reader needs to know to understand these columns."""
        yield from ()

    @abstractmethod
    def trial(self, train: Settings, score: Settings, repeat: Repeat, teacher: Run | None) -> Trial:
        """`train` overrides `base`. It checks the settings, and writes nothing."""

    @abstractmethod
    def prepare(self, trials: Sequence[Trial]) -> None:
        """Write whatever the trials read, besides their recipes."""

    @abstractmethod
    def seconds(self, run: Run, to_train: bool, to_score: Sequence[Trial]) -> float:
        """Roughly how long this work takes on this machine."""


def data_changed(data: object) -> CubeError:
    """The error for data that was replaced under a study."""
    return CubeError(f"{data} changed while the study ran. Run the same command again.")


def timed(work: Callable[[], object], device: torch.device, seconds: float = 1.0) -> float:
    """The median time of `work`, after one call to warm up, from calls that last `seconds`."""

    def once() -> float:
        started = perf_counter()
        work()
        torch.zeros((), device=device).item()  # Waits for a GPU to finish.
        return perf_counter() - started

    once()
    times = [once()]
    while sum(times) < seconds and len(times) < _MOST_TIMINGS:
        times.append(once())
    return statistics.median(times)


class _Budgets(Strict):
    budget: dict[str, Settings]
