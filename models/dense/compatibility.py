"""Whether a cube is of the kind that a run was trained on."""

from collections.abc import Sequence
from typing import Any

from ...cube.common.errors import CubeError
from ...cube.features import CHANNELS
from ...cube.sensors import SENSORS
from ...cube.store.store import Store
from .run import DenseCard


def describe(store: Store) -> dict[str, Any]:
    """The card's fields that come from the cube."""
    assert store.grid.crs
    return {
        "channels": CHANNELS,
        "sensors": store.manifest.sensors,
        "units": {name: SENSORS[name].units for name in store.manifest.sensors},
        "resolution": f"{store.grid.transform.a:.3g} {store.grid.crs.units[0]}",
        "sar_convention": store.manifest.sar_convention,
    }


def served_months(card: DenseCard, asked: Sequence[int] | None) -> tuple[int, ...]:
    months = tuple(month for month in card.months if not asked or month in asked)
    if asked and (set(asked) - set(card.months) or (months != card.months and not card.any_months)):
        remedy = "" if card.any_months else ", or with --random-months to serve any subset"
        raise CubeError(
            f"The run was trained for months {_listed(card.months)}, not {_listed(asked)}. "
            f"Train one with --months {_listed(asked)}{remedy}."
        )
    return months


def require_compatible(card: DenseCard, store: Store, months: Sequence[int]) -> None:
    cube = describe(store)
    if missing := [SENSORS[name].title for name in card.sensors if name not in cube["sensors"]]:
        raise CubeError(f"The run needs {missing[0]}, which the cube lacks. Build it with both.")
    cube["units"] = {name: cube["units"][name] for name in card.sensors}
    for key in ("channels", "units", "resolution", *["sar_convention"] * ("s1" in card.sensors)):
        if getattr(card, key) != cube[key]:
            raise CubeError(
                f"The run's {key.replace('_', ' ')} is {getattr(card, key)} and the cube's is "
                f"{cube[key]}, so the map would be wrong. Train on a cube of this kind."
            )
    needed = store.months(months)
    for row in store.manifest.coverage:
        if row.month in needed and row.sensor in card.sensors and not row.scenes:
            channel = CHANNELS.index(SENSORS[row.sensor].bands[0])
            if card.deviation[card.months.index(int(row.month[5:]))][channel]:
                raise CubeError(
                    f"The cube has no {SENSORS[row.sensor].title} scene for {row.month}, which the "
                    "run relies on. Update the cube with `cube build`, or use other --months."
                )


def _listed(months: Sequence[int]) -> str:
    return ",".join(map(str, months))
