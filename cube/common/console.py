"""What the user sees: notes and progress on standard error, and reports."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from html import escape
from textwrap import wrap
from time import monotonic
from typing import Any

from pydantic import BaseModel, ConfigDict
from rich import box, progress
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

LOG_EVERY_SECONDS = 30
_GAP = 3
_WIDEST_HEADING = 11
_WIDEST_TEXT = 28
_TEXT_STYLE = 'style="text-align:left"'
_FIGURE_STYLE = 'style="text-align:right;white-space:nowrap"'
# Shorter words are units, or the "to" of an interval.
_WORD = re.compile(r"\b(?!undefined)[^\W\d]{3}")
_NOTEBOOK_STYLE = "<style>div.cropcube table { margin: .6em 0 }</style>"

# Markup stays off, so that a class named "[red]" is printed as it is.
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False)
stdout = Console(markup=False, highlight=False, emoji=False)


def note(message: str) -> None:
    stderr.print(message, soft_wrap=True)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def progress_bar(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yields `advance(amount)`. Draws a bar in a terminal or a notebook, and writes occasional
    lines to a log."""
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=stderr,
        transient=True,
        speed_estimate_period=1800,
    )
    task = bar.add_task(title, total=total)
    if stderr.is_terminal and not stderr.is_jupyter:
        with bar:
            yield partial(bar.advance, task)
        return
    started = told = monotonic()
    interval = 1 if stderr.is_jupyter else LOG_EVERY_SECONDS
    cell = _CellBar()

    def advance(amount: float) -> None:
        nonlocal told
        bar.advance(task, amount)
        done = bar.tasks[0].completed
        if done and monotonic() - told > interval:
            told = monotonic()
            left = (told - started) * (total - done) / done
            text = f"{title}: {done / total:.0%}, about {duration(left)} left"
            if stderr.is_jupyter:
                cell.show(f'<progress value="{done}" max="{total}"></progress> {escape(text)}')
            else:
                note(text)

    try:
        yield advance
    finally:
        cell.show("")


class _CellBar:
    """A notebook output that appears only once it has something to show. Rich's own bar would
    need ipywidgets, and leave an empty widget behind for every step."""

    _handle: Any = None

    def show(self, html: str) -> None:
        if self._handle:
            self._handle.update({"text/html": html}, raw=True)
        elif html:
            from IPython.display import display

            self._handle = display({"text/html": html}, raw=True, display_id=True)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], names: int = 1) -> Grid:
    """The first `names` columns say what a row is."""
    return Grid([*map(str, columns)], [[cell_text(value) for value in row] for row in rows], names)


def cell_text(value: object) -> str:
    if value is None or value != value:
        return "undefined"
    if isinstance(value, float):
        return f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


@dataclass(frozen=True)
class Grid:
    """A table for a terminal, a notebook or a page, with text to the left and figures right."""

    header: list[str]
    cells: list[list[str]]
    names: int

    def html(self) -> str:
        styles = [_TEXT_STYLE if text else _FIGURE_STYLE for text in self._is_text]

        def line(tag: str, row: list[str]) -> str:
            pairs = zip(styles, map(escape, row), strict=False)
            return f"<tr>{''.join(f'<{tag} {style}>{text}</{tag}>' for style, text in pairs)}</tr>"

        body = "".join(line("td", row) for row in self.cells)
        return f"<table>{line('th', self.header)}{body}</table>"

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for number, columns in enumerate(self.parts(options.max_width)):
            part = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            full_width = sum(self._width(at, whole=True) + _GAP for at in columns) - _GAP
            for at in columns:
                part.add_column(
                    Text(self.header[at]),
                    justify="left" if self._is_text[at] else "right",
                    overflow="fold",
                    max_width=None if full_width <= options.max_width else self._width(at),
                )
            for row in self.cells:
                part.add_row(*(Text(row[at]) for at in columns))
            yield from ("", part) if number else (part,)

    @cached_property
    def _is_text(self) -> list[bool]:
        return [
            at < self.names or any(_WORD.search(row[at]) for row in self.cells)
            for at in range(len(self.header))
        ]

    def _width(self, at: int, whole: bool = False) -> int:
        """Unless `whole`, with its heading and any long text wrapped."""
        heading = wrap(self.header[at], 999 if whole else _WIDEST_HEADING, break_long_words=False)
        widest = max(map(cell_len, [*heading, *(row[at] for row in self.cells)]), default=1)
        return widest if whole or not self._is_text[at] else min(widest, _WIDEST_TEXT)

    def parts(self, room: int) -> list[list[int]]:
        """Rather than break figures over lines, a wide table continues below, with its names."""
        names = list(range(self.names))
        parts = [names.copy()]
        for at in range(self.names, len(self.header)):
            needed = sum(self._width(each) + _GAP for each in parts[-1]) + self._width(at)
            if needed > room and parts[-1] != names:
                parts.append(names.copy())
            parts[-1].append(at)
        return parts


def _plain(renderable: RenderableType) -> str:
    console = Console(width=100, color_system=None, force_jupyter=False)
    with console.capture() as capture:
        console.print(renderable)
    return capture.get().rstrip()


def _html(line: RenderableType) -> str:
    if isinstance(line, Grid):
        return line.html()
    text = escape(line.strip("\n") if isinstance(line, str) else _plain(line))
    return f'<div style="white-space: pre-wrap">{text}</div>'


class Report(BaseModel):
    """What a command returns. It prints as text, and `--json` prints its fields."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def lines(self) -> Iterable[RenderableType]:
        raise NotImplementedError

    def __rich__(self) -> Group:
        return Group(*(Text(line) if isinstance(line, str) else line for line in self.lines()))

    def __str__(self) -> str:
        return _plain(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        """The classes keep Jupyter from reading dollar signs as mathematics."""
        body = "".join(map(_html, self.lines()))
        return f'<div class="cropcube tex2jax_ignore mathjax_ignore">{_NOTEBOOK_STYLE}{body}</div>'
