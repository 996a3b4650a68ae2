"""The figure behind every picture. Its keys stay readable, and its text is drawn as written."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from matplotlib.artist import Artist
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend as MatplotlibLegend
from matplotlib.patches import Patch
from matplotlib.text import Text

from .drawing import wrapped
from .fonts import font_families

_KEY_NAME_WIDTH = 36
"""In Latin characters. Longer names are wrapped."""
_KEY_FONT_POINTS = 10
# A swatch with the space around it, and the space around a key.
_SWATCH_INCHES = 2.8 * _KEY_FONT_POINTS / 72
_MARGIN_INCHES = 0.1


class Picture(Figure):
    """A Matplotlib figure that shows as a cell's result. Without pyplot, no window opens."""

    def __init__(self, figsize: tuple[float, float], **options: Any) -> None:
        self._layout = ConstrainedLayoutEngine()
        super().__init__(figsize, layout=self._layout, **options)
        self._key_heights: dict[MatplotlibLegend, float] = {}
        self._key_contents: set[tuple[object, ...]] = set()

    def add_key(
        self, names: Sequence[str], symbols: Sequence[str] | Sequence[Artist], title: str = ""
    ) -> None:
        """Put a key under the panels, with a colour or a plotted line for each name.

        The figure grows to hold it, so the panels keep their size. The same key is drawn once.
        """
        contents = (title, *names, *(each for each in symbols if isinstance(each, str)))
        if not names or contents in self._key_contents:
            return
        self._key_contents.add(contents)
        # Matplotlib would hide a label that starts with "_".
        labels = [f" {wrapped(name, _KEY_NAME_WIDTH)}".replace("\n", "\n ") for name in names]
        key = self.legend(
            [Patch(color=each) if isinstance(each, str) else each for each in symbols],
            labels,
            title=title,
            loc="lower center",
            ncols=self._key_columns(labels),
            fontsize=_KEY_FONT_POINTS,
            frameon=False,
            handlelength=1.5,
            handletextpad=0.2,
            columnspacing=1,
            borderaxespad=0,
        )
        with self._plain_text():
            height = key.get_window_extent().height / self.dpi + _MARGIN_INCHES
        self._key_heights[key] = height
        self.set_figheight(self.get_figheight() + height)
        self._stack_keys()

    def draw(self, renderer: RendererBase) -> None:
        with self._plain_text():
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()

    def _key_columns(self, labels: Sequence[str]) -> int:
        """As many as fit across the figure."""
        texts = [self.text(0, 0, label, fontsize=_KEY_FONT_POINTS) for label in labels]
        with self._plain_text():
            widest = max(text.get_window_extent().width for text in texts) / self.dpi
        for text in texts:
            text.remove()
        room = self.get_figwidth() - 2 * _MARGIN_INCHES
        return max(1, int(room / (widest + _SWATCH_INCHES)))

    def _stack_keys(self) -> None:
        """The first key goes right under the panels, and each later one under it."""
        bottom = 0.0
        for key, height in reversed(self._key_heights.items()):
            key.set_bbox_to_anchor((0.5, bottom), self.transFigure)
            bottom += height / self.get_figheight()
        self._layout.set(rect=(0, bottom, 1, 1 - bottom))

    @contextmanager
    def _plain_text(self) -> Iterator[None]:
        """Dollar signs are not mathematics, and each character gets a font that has it."""
        texts = self.findobj(Text)
        families = font_families("".join(text.get_text() for text in texts))
        for text in texts:
            text.set_parse_math(False)
            if families:
                text.set_fontfamily(families)
        with warnings.catch_warnings():
            # `font_families` has said once what is missing.
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
            yield
