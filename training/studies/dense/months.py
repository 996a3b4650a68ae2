"""Naming a cube's months in recipes and in rows."""

from collections.abc import Sequence

from ....cube.periods import Period
from ....cube.store.store import Store

Month = int | str
"""A calendar month; or, where a cube spans more than a year, one with its year, as `2018-07`."""


def named_months(store: Store, periods: Sequence[Period]) -> dict[str, Month]:
    """The months of these periods, in order, each under its name for a reader."""
    first = store.periods()[0].start
    last = store.periods()[-1].start
    if (last.year, last.month) >= (first.year + 1, first.month):
        return {f"{period.start:%B %Y}": period.month for period in periods}
    return {f"{period.start:%B}": period.start.month for period in periods}


def months_option(store: Store, periods: Sequence[Period]) -> list[Month]:
    """As `--months` takes them."""
    return list(named_months(store, periods).values())
