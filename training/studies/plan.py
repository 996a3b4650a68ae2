"""From a study's rows to trials, and what `--dry-run` says about them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import product

from pydantic import BaseModel
from rich.console import RenderableType

from ...cube.common.console import Report, duration, table
from ...cube.common.errors import CubeError, unknown
from ...cube.common.recipes import merged
from .spec import RowSpec, Study, filled
from .subject import Subject
from .trials import MissingRequirement, PlannedRow, Repeat, Run, Trial


@dataclass
class Plan:
    """The rows that can run, and what stands in the way of the others."""

    rows: list[PlannedRow] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each of these was left out."""
    failed: dict[str, str] = field(default_factory=dict)
    """What went wrong with each of these."""

    @classmethod
    def of(cls, study: Study, subject: Subject, seeds: Sequence[int]) -> Plan:
        """A row with bad settings fails here and alone, as it would in training."""
        require(study.needs, subject, "This study")
        rows = []
        for row in study.row:
            rows += row.expanded(subject.placeholders, subject.lists)
        _check_names(study, rows)
        repeats = [Repeat(seed, fold) for fold, seed in product(subject.folds(study.folds), seeds)]
        training = merged(filled(study.train, subject.placeholders), subject.options)
        scoring = filled(study.score, subject.placeholders)
        first_named = {row.name: row for row in reversed(rows)}

        def trial_of(row: RowSpec, repeat: Repeat) -> Trial:
            require(row.needs, subject)
            teacher = trial_of(first_named[row.teacher], repeat).run if row.teacher else None
            train = merged(training, row.train) | {"seed": repeat.seed}
            trial = subject.trial(train, merged(scoring, row.score), repeat, teacher)
            if row.gain_over:
                trial.other = trial_of(first_named[row.gain_over], repeat).run
            return trial

        plan = cls()
        for row in rows:
            try:
                trials = [trial_of(row, repeat) for repeat in repeats]
                plan.rows.append(PlannedRow(row.name, trials, study.trained, row.gain_over))
            except MissingRequirement as error:
                plan.skipped[row.name] = str(error)
            except CubeError as error:
                plan.failed[row.name] = str(error)
        if rows and not plan.rows:
            name, reason = next(iter((plan.failed | plan.skipped).items()))
            raise CubeError(f"The row '{name}' cannot run. {reason}")
        return plan

    @property
    def trials(self) -> list[tuple[str, Trial]]:
        """With their titles. The first repeat of every row comes before any second."""
        titled = []
        for trials in zip(*(row.trials for row in self.rows), strict=True):
            for row, trial in zip(self.rows, trials, strict=True):
                titled.append((f"{row.name}, {trial.repeat}", trial))
        return titled

    @property
    def runs(self) -> list[tuple[str, Run]]:
        """Each run once, however many rows need it."""
        distinct = {}
        for title, trial in self.trials:
            distinct.setdefault(trial.run.folder, (title, trial.run))
        return list(distinct.values())

    def matching(self, patterns: Sequence[str]) -> list[PlannedRow]:
        """The rows that a section's `rows` names, in its order."""
        found = {}
        for pattern, row in product(patterns, self.rows):
            if row.name == pattern or fnmatchcase(row.name, pattern):
                found[id(row)] = row
        return list(found.values())


def require(needs: Sequence[str], subject: Subject, who: str = "It") -> None:
    """Raise `MissingRequirement` unless the data has all of `needs`."""
    for need in needs:
        if need not in subject.requirements:
            raise unknown("need", need, subject.requirements)
        if need not in subject.requirements_met:
            raise MissingRequirement(f"{who} needs {subject.requirements[need]}.")


def _check_names(study: Study, rows: list[RowSpec]) -> None:
    names = [row.name for row in rows]
    for at, row in enumerate(rows):
        for other in filter(None, (row.teacher, row.gain_over)):
            if other not in names[:at]:
                raise CubeError(f"The row '{row.name}' names '{other}', which is no row above it.")
    for section in study.sections:
        for pattern in section.rows:
            if "*" not in pattern and pattern not in names:
                raise unknown(f"row in '{section.name}':", pattern, set(names))


class PlannedRun(BaseModel):
    row: str
    folder: str
    finished: bool
    seconds: float


class DryRun(Report):
    study: str
    runs: list[PlannedRun]
    seconds: float
    untimed: list[str]
    """The models whose training is not in `seconds`."""
    skipped: dict[str, str]
    failed: dict[str, str]

    @classmethod
    def of(cls, name: str, study: Study, plan: Plan, subject: Subject) -> DryRun:
        """What is left to do. Timing it runs a few steps of each network."""
        waiting = {trial.file: trial for _, trial in plan.trials if not trial.finished}
        runs = []
        for title, run in plan.runs if study.trained else []:
            to_score = [trial for trial in waiting.values() if trial.run == run]
            seconds = subject.seconds(run, not run.finished, to_score)
            runs.append(
                PlannedRun(
                    row=title, folder=run.folder.name, finished=run.finished, seconds=seconds
                )
            )
        to_train = {run.recipe["model"] for _, run in plan.runs if not run.finished}
        return cls(
            study=name,
            runs=runs,
            seconds=sum(run.seconds for run in runs),
            untimed=sorted(to_train.intersection(subject.untimed_models)) if runs else [],
            skipped=plan.skipped,
            failed=plan.failed,
        )

    def lines(self) -> Iterator[RenderableType]:
        if self.runs:
            rows = [
                (run.row, run.folder, "done" if run.finished else "to do", duration(run.seconds))
                for run in self.runs
            ]
            yield table(("First needed by", "Run", "State", "Time"), rows)
        yield from problems(self.skipped, self.failed)
        yield (
            f"{sum(not run.finished for run in self.runs)} of {len(self.runs)} runs to train. "
            f"Training and scoring take roughly {duration(self.seconds)} on one worker like this "
            "machine, or less if runs stop early."
        )
        if self.untimed:
            yield f"That leaves out the training of {' and '.join(self.untimed)}."


def problems(skipped: dict[str, str], failed: dict[str, str]) -> Iterator[str]:
    """A line for each thing that was left out or failed."""
    yield from (f"Left out: {name}. {reason}" for name, reason in skipped.items())
    yield from (f"Failed: {name}. {reason}" for name, reason in failed.items())
