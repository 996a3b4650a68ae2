"""What a study leaves: CSV tables, PNG figures, and one HTML page that holds them all."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import Field
from rich.console import RenderableType

from ...cube.common import console
from ...cube.common.files import staged
from ...cube.common.tables import write_table
from ...evaluation.html import Page
from .charts import chart
from .execution import error_text
from .plan import Plan, problems
from .spec import FigureSpec, Section, Study, TableSpec, flattened
from .subject import Exhibits, Subject
from .summary import summary
from .text_tables import TextTable, spelled_out, text_tables
from .trials import MissingRequirement, PlannedRow

REPORT = "report.html"
_EVERY_ROW = "all"
_METHOD = (
    "A repeat is one seed, or one seed on one fold. Each 95% interval comes from resampling the "
    "spatial blocks and the repeats, the same ones for both rows of a difference. Among many "
    "differences that are all chance, about one interval in twenty would still rule out zero. Rows "
    "are compared only within one reference. trials.csv has every repeat, with its commands."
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
    shown: list[tuple[str, list[TextTable]]] = Field(exclude=True)

    def lines(self) -> Iterator[RenderableType]:
        for title, parts in self.shown:
            yield title
            for part in parts:
                table = console.table(part.header, part.cells, part.names)
                yield from filter(None, [part.caption, table, part.footnote])
                yield ""
        yield from problems(self.skipped, {})
        yield from filter(None, [*self.notes, self.caveat])
        if self.trained or self.reused:
            yield f"Runs: {self.trained} trained and {self.reused} reused."
        yield f"Report: {self.report}"


@dataclass
class ReportWriter:
    """Writes a study's files into `folder`. The plan notes each table or figure that fails."""

    study: Study
    plan: Plan
    subject: Subject
    exhibits: Exhibits
    folder: Path
    files: list[str] = field(default_factory=list)
    tables: dict[str, list[Any]] = field(default_factory=dict)
    shown: list[tuple[str, list[TextTable]]] = field(default_factory=list)

    def write(self, reused: int) -> StudyReport:
        """`reused` is how many of the runs were finished before."""
        study = self.study
        page = Page(study.title)
        caveat = self.subject.caveat if study.row else ""
        columns = {column for section in study.sections for column in section.shown}
        notes = list(self.subject.notes(self.plan.rows, columns))
        left_out = problems(self.plan.skipped, self.plan.failed)
        for text in filter(None, (study.text, self.subject.description, *notes)):
            page.text(text)
        for text in filter(None, (caveat, *left_out)):
            page.alert(text)
        abbreviations = spelled_out(self.subject.columns[column] for column in columns)
        if abbreviations:
            page.note(abbreviations)
        for table in study.table:
            with self._section(page, table):
                self._add_table(page, table)
        for figure in study.figure:
            with self._section(page, figure):
                self._add_figure(page, figure)
        finished = 0
        if study.trained and self.plan.rows:
            self._add_settings(page)
            self._save(self._trials(), "trials")
            finished = sum(run.finished for _, run in self.plan.runs)
        page.save(self.folder / REPORT)
        return StudyReport(
            report=str(self.folder / REPORT),
            files=[REPORT, *self.files],
            trained=finished - reused,
            reused=reused,
            tables=self.tables,
            skipped=self.plan.skipped,
            notes=notes,
            caveat=caveat,
            shown=self.shown,
        )

    @contextmanager
    def _section(self, page: Page, section: Section) -> Iterator[None]:
        """A table or figure that cannot be made does not cost the others."""
        page.heading(section.heading)
        if section.text:
            page.text(section.text)
        try:
            yield
        except MissingRequirement as error:
            self.plan.skipped[section.heading] = str(error)
            page.text(f"Left out. {error}")
        except Exception as error:
            self.plan.failed[section.heading] = error_text(error)
            page.alert(f"Failed. {error_text(error)}")

    def _add_table(self, page: Page, table: TableSpec) -> None:
        if table.measure:
            frame = self.exhibits.measures[table.measure](self.subject)
        else:
            frame = self._summary(table)
        self._save(frame, table.name)
        self.tables[table.name] = frame.astype(object).where(frame.notna(), None).to_dict("records")
        parts = list(text_tables(table, frame, self.subject.columns))
        self.shown.append((table.heading, parts))
        for part in parts:
            if part.caption:
                page.text(part.caption)
            page.table(part.header, part.cells, part.names)
            if part.footnote:
                page.text(part.footnote)

    def _add_figure(self, page: Page, figure: FigureSpec) -> None:
        if figure.kind == "chart":
            drawn = chart(figure, self._summary(figure.as_table()), self.subject.columns)
        else:
            drawn = self.exhibits.drawings[figure.kind](self.subject, self._rows(figure))
        name = f"{figure.name}.png"
        with staged(self.folder / name) as draft:
            drawn.savefig(draft, dpi=150)
        drawn.set_layout_engine("none")  # Laying it out again would cost as much as drawing it.
        self.files.append(name)
        page.figure(drawn, figure.heading)

    def _add_settings(self, page: Page) -> None:
        page.heading("Settings")
        page.text(_METHOD)
        settings = _settings(self.plan.rows)
        lines = settings.to_numpy().tolist()
        differing = [line for line in lines if line[-1] != _EVERY_ROW]
        if differing:
            page.table(list(settings), differing)
        shared = (f"{name} = {value}" for name, value, rows in lines if rows == _EVERY_ROW)
        page.text(f"In every row: {'; '.join(shared)}.")
        self._save(settings, "settings")

    def _rows(self, section: Section) -> list[PlannedRow]:
        chosen = self.plan.matching(section.rows)
        rows = [row for row in chosen if row.scored or not self.study.trained]
        if self.study.row and not rows:
            raise MissingRequirement("None of its rows has a result.")
        return rows

    def _summary(self, table: TableSpec) -> pd.DataFrame:
        frame = summary(table, self._rows(table), self.subject)
        if frame.empty:
            sliced = f" by {table.by}" if table.by else ""
            raise MissingRequirement(f"Its rows have no scores{sliced}.")
        return frame

    def _save(self, frame: pd.DataFrame, name: str) -> None:
        write_table(frame, self.folder / f"{name}.csv")
        self.files.append(f"{name}.csv")

    def _trials(self) -> pd.DataFrame:
        lines = []
        for row in self.plan.rows:
            for trial in row.scored:
                line = {"row": row.name, **trial.repeat._asdict()}
                line["reference"] = trial.result.reference
                line |= trial.result.whole.values
                line["run"] = str(trial.run.folder)
                line["commands"] = " && ".join(self.subject.worker.commands(trial))
                lines.append(line)
        return pd.DataFrame(lines).dropna(axis=1, how="all")


def _settings(rows: list[PlannedRow]) -> pd.DataFrame:
    """Each value of each setting. The commonest holds for every row that is not named."""
    distinct = {row.name: row.trials[0].run for row in rows}
    rows_by_value: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, run in distinct.items():
        given = run.recipe | run.options | {"teacher": run.teacher and run.teacher.recipe["model"]}
        for path, value in flattened(given).items():
            if value is not None and path not in [("seed",), ("fold",)]:
                rows_by_value[".".join(path)][str(value)].append(name)
    lines = []
    for setting, values in rows_by_value.items():
        by_frequency = sorted(values, key=lambda value: -len(values[value]))
        holders = {value: "; ".join(values[value]) for value in by_frequency}
        commonest = by_frequency[0]
        in_every_row = sum(map(len, values.values())) == len(distinct)
        if in_every_row and len(values) == 1:
            holders[commonest] = _EVERY_ROW
        elif in_every_row and len(values[commonest]) > 1:
            holders[commonest] = "all others"
        lines += [(setting, value, names) for value, names in holders.items()]
    return pd.DataFrame(lines, columns=pd.Index(["Setting", "Value", "Rows"]))
