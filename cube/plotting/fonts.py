"""Installed fonts for the characters that Matplotlib's own font lacks, such as Chinese ones."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager

from ..common.console import note

_DEFAULT_FAMILY = "DejaVu Sans"
_REGULAR_WEIGHT = 400


def font_families(text: str) -> list[str]:
    """The families to draw `text` with: Matplotlib takes each character from the first that has it.

    It is empty if the default font will do.
    """
    missing = _lacking(_DEFAULT_FAMILY, frozenset(text))
    return [_DEFAULT_FAMILY, *_families_for(missing)] if missing else []


@cache
def _families_for(missing: frozenset[str]) -> list[str]:
    families = []
    for family in _installed_families():
        still_missing = _lacking(family, missing)
        if still_missing != missing:
            families.append(family)
        missing = still_missing
        if not missing:
            return families
    note(
        f"No installed font has the characters {''.join(sorted(missing)[:8])}, so pictures show "
        "boxes for them. Install one that does: for Chinese, Noto Sans CJK (fonts-noto-cjk)."
    )
    return families


def _lacking(family: str, characters: frozenset[str]) -> frozenset[str]:
    unusual = [each for each in characters if not each.isascii() and each.isprintable()]
    if not unusual:
        return frozenset()
    path = font_manager.findfont(font_manager.FontProperties(family=[family]))
    font = font_manager.get_font(path)
    return frozenset(each for each in unusual if not font.get_char_index(ord(each)))


@cache
def _installed_families() -> list[str]:
    """Sans-serif ones first, and among them those for simplified Chinese."""
    manager = font_manager.fontManager
    installed = set(font_manager.findSystemFonts())
    # Matplotlib's list of fonts dates from its first use on this machine.
    for path in installed - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError):  # A bitmap font, or a damaged one.
            manager.addfont(path)
    families = {
        font.name
        for font in manager.ttflist
        if font.fname in installed and font.weight == _REGULAR_WEIGHT and font.style == "normal"
    }
    return sorted(families, key=lambda name: ("Sans" not in name, not name.endswith(" SC"), name))
