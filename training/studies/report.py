"""What a study leaves: CSV tables, PNG figures, and one HTML page that holds them all."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from pydantic import Field
from rich.console import RenderableType

from ...cube.common import console
from ...cube.common.files import staged
from ...cube.common.tables import write_table
from ...evaluation.html import Page
from .display import Shown, chart, gather_keys, shown
from .execution import described
from .plan import Plan, problems
from .spec import Figure, Section, Study, Table, flattened
from .subject import Drawing, Measure, Subject
from .summary import summary
from .trials import Entry, Lacking

REPORT = "report.html"
_EVERY_ROW = "all"
_METHOD = (
    "A repeat is one seed, or one seed on one fold. Each 95% interval comes from resampling the "
    "spatial blocks and the repeats, the same ones for both rows of a difference. Rows are "
    "compared only within one reference. trials.csv has every repeat, with its commands."
)


class StudyReport(console.Report):
    report: str
    files: list[str]
    trained: int
    reused: int
    tables: dict[str, list[dict[str, Any]]]
    skipped: dict[str, str]
    notes: list[str]
    caveat: str
    shown: list[tuple[str, list[Shown]]] = Field(exclude=True)

    def lines(self) -> Iterator[RenderableType]:
        for title, parts in self.shown:
            yield title
            for part in parts:
                yield from filter(None, [part.caption])
                yield console.table(part.header, part.cells, part.names)
                yield ""
        yield from problems(self.skipped, {})
        yield from filter(None, [*self.notes, self.caveat])
        if self.trained or self.reused:
            yield f"Runs: {self.trained} trained and {self.reused} reused."
        yield f"Report: {self.report}"


@dataclass
class Writer:
    study: Study
    plan: Plan
    subject: Subject
    folder: Path
    measures: Mapping[str, Measure]
    drawings: Mapping[str, Drawing]
    files: list[str] = field(default_factory=list)
    tables: dict[str, list[Any]] = field(default_factory=dict)
    shown: list[tuple[str, list[Shown]]] = field(default_factory=list)

    def write(self, reused: int) -> StudyReport:
        study, plan, page = self.study, self.plan, Page(self.study.title)
        caveat = self.subject.caveat if study.row else ""
        columns = {column for each in (*study.table, *study.figure) for column in each.shown}
        notes = list(self.subject.notes(plan.entries, columns))
        for text in filter(None, (study.text, self.subject.about, caveat, *notes)):
            page.text(text)
        for line in problems(plan.skipped, plan.failed):
            page.text(line)
        with matplotlib.rc_context({"text.parse_math": False}):
            for table in study.table:
                self._section(page, table, partial(self._table, page, table))
            for figure in study.figure:
                self._section(page, figure, partial(self._figure, page, figure))
        if study.trained and plan.entries:
            page.heading("Settings")
            page.text(_METHOD)
            settings = _settings(plan.entries)
            lines = settings.to_numpy().tolist()
            if differing := [line for line in lines if line[-1] != _EVERY_ROW]:
                page.table(list(settings), differing)
            shared = (f"{name} = {value}" for name, value, rows in lines if rows == _EVERY_ROW)
            page.text(f"In every row: {'; '.join(shared)}.")
            self._save(settings, "settings")
            self._save(self._trials(), "trials")
        page.save(self.folder / REPORT)
        return StudyReport(
            report=str(self.folder / REPORT),
            files=[REPORT, *self.files],
            trained=study.trained * sum(run.finished for _, run in plan.runs) - reused,
            reused=reused,
            tables=self.tables,
            skipped=plan.skipped,
            notes=notes,
            caveat=caveat,
            shown=self.shown,
        )

    def _section(self, page: Page, section: Section, fill: Callable[[], None]) -> None:
        """A table or figure that cannot be made does not cost the others."""
        page.heading(title := section.title or section.name)
        if section.text:
            page.text(section.text)
        try:
            fill()
        except Exception as error:
            lacking = isinstance(error, Lacking)
            (self.plan.skipped if lacking else self.plan.failed)[title] = described(error)
            page.text(f"{'Left out' if lacking else 'Failed'}. {described(error)}")

    def _entries(self, section: Section) -> list[Entry]:
        chosen = self.plan.chosen(section.rows)
        entries = [entry for entry in chosen if entry.scored or not self.study.trained]
        if self.study.row and not entries:
            raise Lacking("None of its rows has a result.")
        return entries

    def _summary(self, table: Table) -> pd.DataFrame:
        frame = summary(table, self._entries(table), self.subject)
        if frame.empty:
            raise Lacking(f"Its rows have no scores{table.by and f' by {table.by}'}.")
        return frame

    def _table(self, page: Page, table: Table) -> None:
        frame = (
            self.measures[table.measure](self.subject) if table.measure else self._summary(table)
        )
        self._save(frame, table.name)
        self.tables[table.name] = frame.astype(object).where(frame.notna(), None).to_dict("records")
        parts = list(shown(table, frame, self.subject.columns))
        self.shown.append((table.title or table.name, parts))
        for part in parts:
            if part.caption:
                page.text(part.caption)
            page.table(part.header, part.cells, part.names)

    def _figure(self, page: Page, figure: Figure) -> None:
        if figure.kind == "chart":
            table = Table(
                name=figure.name, rows=figure.rows, by=figure.by, columns=figure.shown, compare=()
            )
            drawn = chart(figure, self._summary(table), self.subject.columns)
        else:
            drawn = self.drawings[figure.kind](self.subject, self._entries(figure))
        gather_keys(drawn)
        with staged(path := self.folder / f"{figure.name}.png") as draft:
            drawn.savefig(draft, dpi=150)
        self.files.append(path.name)
        page.figure(drawn, figure.title or figure.name)

    def _save(self, frame: pd.DataFrame, name: str) -> None:
        write_table(frame, self.folder / f"{name}.csv")
        self.files.append(f"{name}.csv")

    def _trials(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"row": entry.name, **trial.repeat._asdict(), "reference": trial.result.reference}
            | trial.result.slices[""][""].values
            | {"run": str(trial.run.folder), "commands": " && ".join(self.subject.commands(trial))}
            for entry in self.plan.entries
            for trial in entry.scored
        ).dropna(axis=1, how="all")


def _settings(entries: list[Entry]) -> pd.DataFrame:
    """Each value of each setting. The commonest holds for every row that is not named."""
    holders: dict[str, dict[str, dict[str, None]]] = {}
    for entry in entries:
        run = entry.trials[0].run
        given = run.recipe | run.options | {"teacher": run.teacher and run.teacher.recipe["model"]}
        for path, value in flattened(given).items():
            if value is not None and path not in [("seed",), ("fold",)]:
                holders.setdefault(".".join(path), {}).setdefault(str(value), {})[entry.name] = None
    lines, rows = [], len({entry.name for entry in entries})
    for setting, values in holders.items():
        everywhere = sum(map(len, values.values())) == rows
        for place, (value, names) in enumerate(sorted(values.items(), key=lambda v: -len(v[1]))):
            rest = everywhere and not place and (len(names) > 1 or len(values) == 1)
            whose = (_EVERY_ROW if len(values) == 1 else "all others") if rest else "; ".join(names)
            lines.append((setting, value, whose))
    return pd.DataFrame(lines, columns=pd.Index(["Setting", "Value", "Rows"]))
