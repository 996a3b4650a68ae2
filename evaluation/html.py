"""Self-contained HTML reports. Every piece of text is escaped on its way in."""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..cube.common import console
from ..cube.common.errors import already_exists
from ..cube.common.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# As many as fit across a printed page: with their names and counts, and numbered with shares.
_MOST_NAMED_COLUMNS = 6
_MOST_NUMBERED_COLUMNS = 20
_RIGHT_COLOUR = "43 122 75"
_WRONG_COLOUR = "214 69 56"

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2528; max-width: 1060px; margin: 2em auto;
       padding: 0 1.2em; overflow-wrap: break-word; print-color-adjust: exact }
h1 { font-size: 1.9em; line-height: 1.25; margin: 0 0 .3em }
h2 { font-size: 1.3em; margin: 1.9em 0 .5em; padding-bottom: .2em;
     border-bottom: 2px solid #2b7a4b }
h3 { font-size: 1.05em; margin: 1.5em 0 .3em }
h1, h2, h3 { break-after: avoid }
p, li { max-width: 52em }
li { margin: .3em 0 }
.note { color: #5a6469; font-size: .9em }
.alert { background: #fff4e0; border-left: 4px solid #d98200; padding: .6em .9em; max-width: none }
img { max-width: 100% }
figure { margin: 1em 0; break-inside: avoid }
figcaption { font-weight: 600 }
.row { display: grid; grid-template-columns: repeat(auto-fill, minmax(max(320px, 45%), 1fr));
       gap: 0 1.5em }
.row img { max-height: 520px }
.key { list-style: none; padding: 0; margin: .3em 0; font-size: .9em; display: flex;
       flex-wrap: wrap; gap: 0 1.2em }
.key li { margin: 0; padding-left: 1.45em; min-width: 0; break-inside: avoid }
.key:has(li:nth-child(12)) { display: block; columns: 15em }
.swatch { float: left; width: .85em; height: .85em; margin: .3em 0 0 -1.45em;
          border: 1px solid #0004; border-radius: 2px }
.table { overflow-x: auto; margin: .6em 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
tr { break-inside: avoid }
th, td { padding: .25em .7em; border-bottom: 1px solid #dde1e3 }
thead th, tr:first-child th { white-space: normal !important; vertical-align: bottom }
th:first-child, td:first-child { padding-left: 0; overflow-wrap: anywhere; min-width: 7em }
.compact { font-size: .9em }
.compact th, .compact td { padding: .2em .6em; text-align: right; white-space: nowrap }
.compact .text { text-align: left; white-space: normal; overflow-wrap: anywhere; min-width: 7em }
.compact td:has(.swatch) { padding-left: 1.45em }
.matrix { font-size: .85em }
.matrix th, .matrix td { text-align: right; padding: .2em .5em }
.matrix th { overflow-wrap: anywhere; min-width: 4.5em }
.matrix th + th { width: 11em }
.matrix tr > :first-child { text-align: left; min-width: 9em; max-width: 24em }
.matrix tbody th { font-weight: 400 }
.matrix.numbered :is(td, th + th) { text-align: center; padding: .2em 0; width: 2.3em;
                                    min-width: 1.9em; white-space: nowrap !important }
@page { margin: 14mm }
@media print { body { font-size: 10pt; margin: 0; padding: 0 } .table { overflow: visible }
               img { max-height: 150mm } .matrix { font-size: .75em } }
"""


class Page:
    def __init__(self, title: str) -> None:
        self._parts = [
            f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<style>{_STYLE}</style><h1>{escape(title)}</h1>",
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

    def table(
        self, columns: Sequence[str], rows: Iterable[Sequence[object]], names: int = 1
    ) -> None:
        """The first `names` columns say what a row is."""
        self._parts.append(f'<div class="table">{console.table(columns, rows, names).html()}</div>')

    def class_table(
        self,
        columns: Sequence[str],
        rows: Iterable[Sequence[object]],
        colours: Iterable[str] | None = None,
        names: int = 1,
    ) -> None:
        """A table that repeats its header on each printed page, and may start rows with a colour.

        Only its first and its last `names - 1` columns are text, and may be wrapped.
        """
        is_text = [at == 0 or at > len(columns) - names for at in range(len(columns))]
        kinds = [' class="text"' if text else "" for text in is_text]
        swatches = map(_swatch, colours or ())

        def line(tag: str, row: Sequence[object], prefix: str = "") -> str:
            texts = [escape(console.cell_text(value)) for value in row]
            texts[0] = prefix + texts[0]
            pairs = zip(kinds, texts, strict=True)
            cells = (f"<{tag}{kind}>{text}</{tag}>" for kind, text in pairs)
            return f"<tr>{''.join(cells)}</tr>"

        body = "".join(line("td", row, next(swatches, "")) for row in rows)
        self._add_table("compact", line("th", columns), body)

    def matrix(self, names: Sequence[str], counts: np.ndarray) -> None:
        """A confusion matrix, shaded by each cell's share of its row. Unused classes are left out.

        With many classes, the columns are numbered, hold percentages, and continue below.
        """
        used = np.flatnonzero(counts.sum(0) + counts.sum(1))
        is_numbered = len(used) > _MOST_NAMED_COLUMNS
        parts = -(-len(used) // _MOST_NUMBERED_COLUMNS)
        for part in np.array_split(used, parts):
            columns = [int(at) for at in part]
            titles = [str(at + 1) if is_numbered else escape(names[at]) for at in columns]
            corner = "Labelled as (rows), mapped as (columns)" + (", in %" if is_numbered else "")
            header = "".join(f"<th>{title}</th>" for title in (corner, *titles))
            body = []
            is_shown = counts[used][:, part].any(axis=1) | np.isin(used, columns)
            for row in map(int, used[is_shown]):
                name = f"{row + 1}. {names[row]}" if is_numbered else names[row]
                cells = "".join(_cell(names, counts, row, at, is_numbered) for at in columns)
                body.append(f"<tr><th>{escape(name)}</th>{cells}</tr>")
            kind = "matrix numbered" if is_numbered else "matrix"
            self._add_table(kind, f"<tr>{header}</tr>", "".join(body))

    def figure(self, figure: "Figure", description: str, caption: str = "") -> None:
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=110)
        data = base64.b64encode(picture.getvalue()).decode()
        title = f"<figcaption>{escape(caption)}</figcaption>" if caption else ""
        image = f'<img alt="{escape(description)}" src="data:image/png;base64,{data}">'
        self._parts.append(f"<figure>{title}{image}</figure>")

    def key(self, names: Iterable[str], colours: Iterable[str]) -> None:
        """A map's legend, as text that wraps."""
        pairs = zip(names, colours, strict=True)
        items = "".join(f"<li>{_swatch(colour)}{escape(name)}</li>" for name, colour in pairs)
        self._parts.append(f'<ul class="key">{items}</ul>')

    @contextmanager
    def group(self, side_by_side: bool = False) -> Iterator[None]:
        """What is added meanwhile stays together; or stands side by side, where there is room."""
        self._parts.append('<div class="row">' if side_by_side else "<div>")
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

    def _add_table(self, kind: str, header: str, body: str) -> None:
        table = f'<table class="{kind}"><thead>{header}</thead><tbody>{body}</tbody></table>'
        self._parts.append(f'<div class="table">{table}</div>')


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
