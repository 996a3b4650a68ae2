"""What the user sees: notes and progress on standard error, and reports."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from time import monotonic

from pydantic import BaseModel, ConfigDict
from rich import box, progress
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

LOG_EVERY_SECONDS = 30
_NOTEBOOK_STYLE = (
    "<style>.cropcube table { margin: .6em 0 } "
    "div.cropcube tr > :first-child { text-align: left }</style>"
)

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
    """Yields `advance(amount)`. Draws a bar on a terminal, and writes occasional lines to a log."""
    live = stderr.is_terminal or stderr.is_jupyter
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
    started = logged = monotonic()

    def advance(amount: float) -> None:
        nonlocal logged
        bar.advance(task, amount)
        done = bar.tasks[0].completed
        if not live and done and monotonic() - logged > LOG_EVERY_SECONDS:
            logged = monotonic()
            left = (logged - started) * (total - done) / done
            note(f"{title}: {done / total:.0%}, about {duration(left)} left")

    if live:
        with bar:
            yield advance
    else:
        yield advance


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A table whose first column is text and whose others are right-aligned figures."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, column in enumerate(columns):
        result.add_column(Text(column), justify="right" if position else "left", overflow="fold")
    for row in rows:
        result.add_row(*(Text(cell_text(value)) for value in row))
    return result


def cell_text(value: object) -> str:
    if value is None or value != value:
        return "undefined"
    if isinstance(value, float):
        return f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def html_table(columns: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    def row(tag: str, cells: Sequence[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell_text(c))}</{tag}>' for c in cells)}</tr>"

    return f"<table>{row('th', columns)}{''.join(row('td', cells) for cells in rows)}</table>"


def _plain(renderable: RenderableType) -> str:
    console = Console(width=100, color_system=None, force_jupyter=False)
    with console.capture() as capture:
        console.print(renderable)
    return capture.get().rstrip()


def _html(line: RenderableType) -> str:
    if isinstance(line, Table):
        rows = zip(*(column.cells for column in line.columns), strict=True)
        return html_table([column.header for column in line.columns], rows)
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
