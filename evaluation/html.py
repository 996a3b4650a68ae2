"""Self-contained HTML reports. Every piece of text is escaped on its way in."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from ..cube.common import console
from ..cube.common.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 1100px; margin: 2em auto;
       padding: 0 1em }
img { max-width: 100% }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .8em; border-bottom: 1px solid #ddd }
th { white-space: normal !important; vertical-align: bottom }
th:first-child, td:first-child { padding-left: 0 }
"""


class Page:
    def __init__(self, title: str) -> None:
        self._parts = [
            f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>',
            f"<style>{_STYLE}</style><h1>{escape(title)}</h1>",
        ]

    def heading(self, text: str) -> None:
        self._parts.append(f"<h2>{escape(text)}</h2>")

    def text(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def table(
        self, columns: Sequence[str], rows: Iterable[Sequence[object]], names: int = 1
    ) -> None:
        self._parts.append(f"<div>{console.table(columns, rows, names).html()}</div>")

    def figure(self, figure: "Figure", description: str) -> None:
        figure.savefig(picture := io.BytesIO(), format="png", dpi=110)
        data = base64.b64encode(picture.getvalue()).decode()
        self._parts.append(f'<img alt="{escape(description)}" src="data:image/png;base64,{data}">')

    def save(self, path: Path) -> None:
        write_atomically(path, "\n".join([*self._parts, "</html>"]).encode())
