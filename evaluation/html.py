"""Self-contained HTML reports. Every piece of text is escaped on its way in."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..cube.common import console
from ..cube.common.errors import already_exists
from ..cube.common.files import write_atomically
from .html_style import STYLE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# As many as fit across a printed page: with their names and counts, and numbered with shares.
_MOST_NAMED_COLUMNS = 6
_MOST_NUMBERED_COLUMNS = 20
_PAGE_CHARACTERS = 90
_LONG_NAME = 24
_RIGHT_COLOUR = "43 122 75"
_WRONG_COLOUR = "214 69 56"
# Pictures are drawn finer than they are shown, to stay sharp on paper.
_DRAWN_DPI = 160
_SHOWN_DPI = 96


class Bar(NamedTuple):
    """A table's cell that shows a length, and perhaps its interval, as shares of the cell."""

    colour: str
    length: float
    interval: tuple[float, float] | None = None

    def html(self) -> str:
        shapes = f'<rect width="{self.length:.4f}" height="1" fill="{escape(self.colour)}"/>'
        if self.interval:
            low, high = self.interval
            shapes += f'<path d="M{low:.4f} .2v.6v-.3H{high:.4f}v-.3v.6" fill="none"/>'
        return f'<svg class="bar" viewBox="0 0 1 1" preserveAspectRatio="none">{shapes}</svg>'


class Page:
    def __init__(self, title: str) -> None:
        self._parts = [
            f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<style>{STYLE}</style><h1>{escape(title)}</h1>",
        ]

    def heading(self, text: str, level: int = 2) -> None:
        self._parts.append(f"<h{level}>{escape(text)}</h{level}>")

    def text(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def note(self, text: str) -> None:
        """In small print."""
        self._parts.append(f'<p class="note">{escape(text)}</p>')

    def alert(self, text: str) -> None:
        self._parts.append(f'<p class="alert">{escape(text)}</p>')

    def bullets(self, texts: Iterable[str]) -> None:
        items = "".join(f"<li>{escape(text)}</li>" for text in texts)
        self._parts.append(f"<ul>{items}</ul>")

    def key_figures(self, figures: Iterable[tuple[str, str]]) -> None:
        """A row of large figures, each over what it means."""
        boxes = "".join(
            f"<div><strong>{escape(figure)}</strong> <span>{escape(meaning)}</span></div>"
            for figure, meaning in figures
        )
        self._parts.append(f'<div class="key-figures">{boxes}</div>')

    def table(
        self, columns: Sequence[str], rows: Iterable[Sequence[object]], names: int = 1
    ) -> None:
        """The first `names` columns say what a row is. A wide table continues below, with them."""
        whole = console.table(columns, rows, names)
        for shown in whole.parts(_PAGE_CHARACTERS):
            cells = [[row[at] for at in shown] for row in whole.cells]
            part = console.table([columns[at] for at in shown], cells, names)
            self._parts.append(f'<div class="table plain">{part.html()}</div>')

    def class_table(
        self,
        columns: Sequence[str],
        rows: Iterable[Sequence[object]],
        colours: Iterable[str] | None = None,
        ends_in_text: bool = False,
        total: Sequence[object] = (),
    ) -> None:
        """A table that repeats its header on each printed page, and may start rows with a colour.

        Only its first column, and with `ends_in_text` its last, may be wrapped.
        """
        text_columns = {0, len(columns) - 1} if ends_in_text else {0}
        kinds = [' class="text"' if at in text_columns else "" for at in range(len(columns))]
        swatches = map(_swatch, colours or ())

        def line(tag: str, row: Sequence[object], prefix: str = "") -> str:
            texts = [each.html() if isinstance(each, Bar) else _wrappable(each) for each in row]
            texts[0] = prefix + texts[0]
            pairs = zip(kinds, texts, strict=True)
            cells = (f"<{tag}{kind}>{text}</{tag}>" for kind, text in pairs)
            return f"<tr>{''.join(cells)}</tr>"

        body = "".join(line("td", row, next(swatches, "")) for row in rows)
        self._add_table("compact", line("th", columns), body, line("td", total) if total else "")

    def matrix(self, names: Sequence[str], counts: np.ndarray) -> None:
        """A confusion matrix, shaded by each cell's share of its row. Unused classes are left out.

        With many classes, the columns are numbered, hold percentages, and continue below.
        """
        used = np.flatnonzero(counts.sum(0) + counts.sum(1))
        is_numbered = len(used) > _MOST_NAMED_COLUMNS
        kind = "matrix numbered" if is_numbered else "matrix"
        unit = "% of the row" if is_numbered else "pixels"
        corner = f"Labelled as (rows), mapped as (columns), in {unit}"
        parts = np.array_split(used, math.ceil(len(used) / _MOST_NUMBERED_COLUMNS))
        for part in parts:
            columns = [int(at) for at in part]
            if len(parts) > 1:
                self.heading(f"Columns {columns[0] + 1} to {columns[-1] + 1}", 4)
            titles = [str(at + 1) if is_numbered else _wrappable(names[at]) for at in columns]
            header = "".join(f"<th>{title}</th>" for title in (corner, *titles))
            body = []
            is_shown = counts[used][:, part].any(axis=1) | np.isin(used, columns)
            for row in map(int, used[is_shown]):
                name = f"{row + 1}. {names[row]}" if is_numbered else names[row]
                cells = "".join(_cell(names, counts, row, at, is_numbered) for at in columns)
                body.append(f"<tr><th>{_wrappable(name)}</th>{cells}</tr>")
            self._add_table(kind, f"<tr>{header}</tr>", "".join(body))

    def figure(self, figure: Figure, description: str, caption: str = "") -> None:
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=_DRAWN_DPI)
        data = base64.b64encode(picture.getvalue()).decode()
        title = f"<figcaption>{escape(caption)}</figcaption>" if caption else ""
        width = round(figure.get_figwidth() * _SHOWN_DPI)
        source = f"data:image/png;base64,{data}"
        image = f'<img alt="{escape(description)}" width="{width}" src="{source}">'
        self._parts.append(f"<figure>{title}{image}</figure>")

    def key(self, names: Iterable[str], colours: Iterable[str]) -> None:
        """A map's legend, as text that wraps."""
        pairs = zip(names, colours, strict=True)
        items = "".join(f"<li>{_swatch(colour)}{_wrappable(name)}</li>" for name, colour in pairs)
        self._parts.append(f'<ul class="key">{items}</ul>')

    @contextmanager
    def side_by_side(self) -> Iterator[None]:
        """What is added meanwhile stands in a row, where there is room, and on one printed page."""
        self._parts.append('<div class="row">')
        yield
        self._parts.append("</div>")

    def save(self, path: Path) -> None:
        write_atomically(path, self._content())

    def publish(self, path: Path, overwrite: bool, option: str = "--report") -> None:
        """`save`, unless another page is there."""
        if not overwrite and path.exists() and path.read_bytes() != self._content():
            raise already_exists(path, option)
        self.save(path)

    def _content(self) -> bytes:
        return "\n".join([*self._parts, "</html>"]).encode()

    def _add_table(self, kind: str, header: str, body: str, footer: str = "") -> None:
        rows = f"<thead>{header}</thead><tbody>{body}</tbody><tfoot>{footer}</tfoot>"
        self._parts.append(f'<div class="table"><table class="{kind}">{rows}</table></div>')


def _wrappable(value: object) -> str:
    """A long name that underscores join may break after each of them."""
    text = escape(console.cell_text(value))
    return text.replace("_", "_<wbr>") if len(text) > _LONG_NAME else text


def _swatch(colour: str) -> str:
    return f'<span class="swatch" style="background:{escape(colour)}"></span>'


def _cell(names: Sequence[str], counts: np.ndarray, row: int, column: int, percent: bool) -> str:
    count = counts[row, column]
    if not count:
        return "<td></td>" if percent else "<td>0</td>"
    share = count / counts[row].sum()
    text = f"{count:,}"
    if percent:
        text = f"{100 * share:.0f}" if share >= 0.005 else "&lt;1"
    colour = _RIGHT_COLOUR if row == column else _WRONG_COLOUR
    tip = escape(f"{names[row]} mapped as {names[column]}: {count:,} ({share:.1%})")
    shade = f"background:rgb({colour}/{0.55 * share**0.5:.2f})"
    return f'<td style="{shade}" title="{tip}">{text}</td>'
