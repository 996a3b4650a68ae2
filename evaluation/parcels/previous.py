"""`--previous`: carrying earlier calls forward to the same fields."""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from ...cube.common.console import note
from ...cube.common.errors import CubeError
from ...cube.parcels.places import paired

_LOCKED = ["decision", "accepted_class", "accepted_on"]
_FEWEST_TO_JUDGE = 10
_MOST_DISAGREEMENT = 0.25


def carry_forward(
    rows: pd.DataFrame, earlier: pd.DataFrame, reached: tuple[date, ...], source: Path
) -> pd.DataFrame:
    """An acceptance stands for good. A provisional call stands until a calibration covers it."""
    matches = paired(rows, earlier) if "lon" in earlier else _by_id(rows, earlier, source)
    positions = np.flatnonzero(matches >= 0)
    if not positions.size:
        raise CubeError(
            f"No parcel of {source} is in the table. Give --previous decisions on the same fields."
        )
    known = earlier.iloc[matches[positions]]
    now = rows.iloc[positions]
    was = known.decision.to_numpy()
    reviewed = now.covered.to_numpy() & (now.decision != "provisional").to_numpy()
    stands = (was == "accept") | ((was == "provisional") & ~reviewed)
    if reached and "as_of" in known:
        dated = np.maximum(now.accepted_on.to_numpy(), _next_checkpoint(known.as_of, reached))
        rows.loc[positions[was == "defer"], "accepted_on"] = dated[was == "defer"]
    for column in _LOCKED:
        rows.loc[positions[stands], column] = known[column].to_numpy()[stands]
    return _with_departed(rows, earlier.drop(known.index), source)


def _next_checkpoint(as_of: pd.Series, reached: tuple[date, ...]) -> np.ndarray:
    """A new call is not backdated to a checkpoint at which the parcel was deferred."""
    days = np.array(reached, "M8[D]")
    after = np.searchsorted(days, as_of.to_numpy("M8[D]"), side="right")
    return days[np.minimum(after, len(days) - 1)]


def _with_departed(rows: pd.DataFrame, departed: pd.DataFrame, source: Path) -> pd.DataFrame:
    """Adds the calls on parcels that have left the table, unless their id is now another's."""
    called = departed.loc[departed.decision != "defer"].filter(["id", "lon", "lat", *_LOCKED])
    reused = called.id.astype(str).isin(rows.id.astype(str))
    if reused.any():
        note(
            f"{reused.sum():,} calls in {source} are not carried forward, since their ids now "
            f"belong to fields elsewhere: {', '.join(called.id[reused].astype(str)[:20])}."
        )
    return rows if reused.all() else pd.concat([rows, called.loc[~reused]], ignore_index=True)


def _by_id(rows: pd.DataFrame, earlier: pd.DataFrame, source: Path) -> np.ndarray:
    """Format 1 recorded no places, so only the calls themselves can show that ids have shifted."""
    matches = pd.Index(earlier.id.astype(str)).get_indexer(pd.Index(rows.id.astype(str)))
    then = earlier.accepted_class.iloc[matches[matches >= 0]].reset_index(drop=True)
    now = rows.accepted_class[matches >= 0].reset_index(drop=True)
    differs = (then != now).dropna()
    if len(differs) >= _FEWEST_TO_JUDGE and differs.mean() > _MOST_DISAGREEMENT:
        raise CubeError(
            f"{source} has no lon and lat, and {differs.mean():.0%} of its calls disagree with "
            "today's, so its ids seem to belong to other fields. Add each parcel's lon and lat to "
            "it, or leave out --previous."
        )
    return matches
