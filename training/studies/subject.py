"""What the engine needs from the thing studied: a cube, or a parcel table."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd
import torch
from pydantic import BaseModel

from ...cube.common.errors import unknown
from ...cube.common.recipes import load_recipe, merged
from ...models.device import best_device
from .spec import Folds, Settings, Strict
from .trials import Entry, Repeat, Result, Run, Trial

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_TIMINGS = 50
_CAVEAT = (
    "The budget was {}: networks are narrowed and training is cut short, so these figures do not "
    "show which method is better."
)

Measure = Callable[[Any], pd.DataFrame]
Drawing = Callable[[Any, list[Entry]], "Figure"]


class Subject(ABC):
    library: ClassVar[Path]
    """The built-in studies. The budgets lie beside it."""
    prefix: ClassVar[str] = ""
    needs: ClassVar[Mapping[str, str]]
    """What a row can need, and how to tell a user who lacks it."""
    columns: ClassVar[Mapping[str, str]]
    slices: ClassVar[Mapping[str, Sequence[str]]]
    """The columns that each `by` has, and under "" those of a whole row."""
    costs: ClassVar[Collection[str]] = ()
    """The columns that need no training, and `gains` those that need `gain_over`."""
    gains: ClassVar[Collection[str]] = ()
    reference_keys: ClassVar[Sequence[str]]
    """The keys of `score` that choose the reference."""

    runs: Path
    base: Settings
    """The recipe and the budget, which a study overrides."""
    options: Settings
    """The command's options, which only a row overrides."""
    first_seed: int
    has: set[str]
    facts: Settings
    lists: dict[str, Settings]
    about: str
    identity: str

    def __init__(self, runs: Path, recipe: BaseModel, budget: str, options: Settings) -> None:
        path, name = self.library.with_name("budgets.toml"), budget.strip().lower()
        budgets = load_recipe(_Budgets, path, self.library, {}).budget
        if name not in budgets:
            raise unknown("budget", budget, budgets)
        self.runs, self.options = runs, options
        self.base = merged(recipe.model_dump(mode="json", exclude_unset=True), budgets[name])
        self.caveat = _CAVEAT.format(name) if budgets[name] else ""

    def folds(self, asked: Folds) -> Sequence[int | None]:
        return [None]

    def cost(self, entry: Entry, columns: Sequence[str]) -> dict[str, float]:
        """Those of these columns that belong to the row itself, and not to a trial."""
        return {}

    def notes(self, entries: Sequence[Entry], columns: Collection[str]) -> Iterator[str]:
        """What a reader needs to know to understand these columns."""
        yield from ()

    @abstractmethod
    def trial(self, train: Settings, score: Settings, repeat: Repeat, teacher: Run | None) -> Trial:
        """Checks the settings, and writes nothing."""

    @abstractmethod
    def prepare(self, trials: Sequence[Trial]) -> None:
        """Write whatever the trials read, besides their recipes."""

    @abstractmethod
    def seconds(self, run: Run, to_train: bool, to_score: Sequence[Trial]) -> float: ...

    @abstractmethod
    def commands(self, trial: Trial) -> list[str]: ...

    @staticmethod
    @abstractmethod
    def train(run: Run) -> None: ...

    @staticmethod
    @abstractmethod
    def score(trial: Trial) -> Result: ...


def timed(work: Callable[[], object], seconds: float = 1.0) -> float:
    """The median time of `work`, after one call to warm up."""
    times: list[float] = []
    while len(times) < 2 or (sum(times[1:]) < seconds and len(times) <= _MOST_TIMINGS):
        started = perf_counter()
        work()
        torch.zeros((), device=best_device()).item()  # Waits for a GPU to finish.
        times.append(perf_counter() - started)
    return statistics.median(times[1:])


class _Budgets(Strict):
    budget: dict[str, Settings]
