"""From a study's rows to trials, and what `--dry-run` says about them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from pydantic import BaseModel
from rich.console import RenderableType

from ...cube.common.console import Report, duration, table
from ...cube.common.errors import CubeError, unknown
from ...cube.common.recipes import merged
from .spec import Row, Study, filled
from .subject import Subject
from .trials import Entry, Lacking, Repeat, Run, Trial


@dataclass
class Plan:
    entries: list[Entry] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each of these was left out, and `failed` what went wrong with each."""
    failed: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, study: Study, subject: Subject, seeds: Sequence[int]) -> "Plan":
        """A row with bad settings fails here and alone, as it would in training."""
        require(study.needs, subject, "This study")
        rows = [each for row in study.row for each in row.expanded(subject.facts, subject.lists)]
        _check_names(study, rows)
        repeats = [Repeat(seed, fold) for fold in subject.folds(study.folds) for seed in seeds]
        shared = merged(merged(subject.base, filled(study.train, subject.facts)), subject.options)
        scoring, named = filled(study.score, subject.facts), {row.name: row for row in rows[::-1]}

        def trial(row: Row, repeat: Repeat) -> Trial:
            require(row.needs, subject)
            teacher = trial(named[row.teacher], repeat).run if row.teacher else None
            train = merged(shared, row.train) | {"seed": repeat.seed}
            made = subject.trial(train, merged(scoring, row.score), repeat, teacher)
            made.other = trial(named[row.gain_over], repeat).run if row.gain_over else None
            return made

        plan = cls()
        for row in rows:
            try:
                trials = [trial(row, repeat) for repeat in repeats]
                plan.entries.append(Entry(row.name, trials, study.trained, row.gain_over))
            except CubeError as error:
                (plan.skipped if isinstance(error, Lacking) else plan.failed)[row.name] = str(error)
        if rows and not plan.entries:
            name, reason = next(iter((plan.failed | plan.skipped).items()))
            raise CubeError(f"The row '{name}' cannot run. {reason}")
        return plan

    @property
    def trials(self) -> list[tuple[str, Trial]]:
        """With their titles. The first repeat of every row comes before any second."""
        repeats = zip(*(entry.trials for entry in self.entries), strict=True)
        return [
            (f"{entry.name}, {trial.repeat}", trial)
            for trials in repeats
            for entry, trial in zip(self.entries, trials, strict=True)
        ]

    @property
    def runs(self) -> list[tuple[str, Run]]:
        """Each run once, however many rows need it."""
        distinct = {}
        for title, trial in self.trials:
            distinct.setdefault(trial.run.folder, (title, trial.run))
        return list(distinct.values())

    def chosen(self, patterns: Sequence[str]) -> list[Entry]:
        found = {id(e): e for p in patterns for e in self.entries if _matches(e.name, p)}
        return list(found.values())


def require(needs: Sequence[str], subject: Subject, who: str = "It") -> None:
    for need in needs:
        if need not in subject.needs:
            raise unknown("need", need, subject.needs)
        if need not in subject.has:
            raise Lacking(f"{who} needs {subject.needs[need]}.")


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _check_names(study: Study, rows: list[Row]) -> None:
    names = [row.name for row in rows]
    for at, row in enumerate(rows):
        for other in filter(None, (row.teacher, row.gain_over)):
            if other not in names[:at]:
                raise CubeError(f"The row '{row.name}' names '{other}', which is no row above it.")
    for section in (*study.table, *study.figure):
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
    skipped: dict[str, str]
    failed: dict[str, str]

    @classmethod
    def of(cls, name: str, study: Study, plan: Plan, subject: Subject) -> "DryRun":
        waiting = {trial.file: trial for _, trial in plan.trials if not trial.finished}.values()
        runs = [
            PlannedRun(
                row=title,
                folder=run.folder.name,
                finished=run.finished,
                seconds=subject.seconds(
                    run, not run.finished, [each for each in waiting if each.run == run]
                ),
            )
            for title, run in (plan.runs if study.trained else ())
        ]
        seconds = sum(run.seconds for run in runs)
        return cls(study=name, runs=runs, seconds=seconds, skipped=plan.skipped, failed=plan.failed)

    def lines(self) -> Iterator[RenderableType]:
        if self.runs:
            yield table(
                ("First needed by", "Run", "State", "Time"),
                (
                    (
                        run.row,
                        run.folder,
                        "done" if run.finished else "to do",
                        duration(run.seconds),
                    )
                    for run in self.runs
                ),
            )
        yield from problems(self.skipped, self.failed)
        yield (
            f"{sum(not run.finished for run in self.runs)} of {len(self.runs)} runs to train. "
            f"Training and scoring take roughly {duration(self.seconds)} on one worker like this "
            "machine, or less if runs stop early."
        )


def problems(skipped: dict[str, str], failed: dict[str, str]) -> Iterator[str]:
    yield from (f"Left out: {name}. {reason}" for name, reason in skipped.items())
    yield from (f"Failed: {name}. {reason}" for name, reason in failed.items())
