"""Recognising a parcel in another table. Tables number their parcels as they like."""

import numpy as np
import pandas as pd

SAME_POINT_KM = 0.001
NEAR_KM = 0.03
"""Another datum, rounding or a redrawn edge moves a parcel's point by no more than this."""
MOVED_KM = 0.25
"""How far the point may move within a large field, as from its centroid to a survey point."""

_EARTH_RADIUS_KM = 6371


def same_parcel(
    parcels: pd.DataFrame, others: pd.DataFrame, *, id_reach_km: float = MOVED_KM
) -> np.ndarray:
    """For each parcel, its row in `others`, or -1. Both have `id`, `lon` and `lat`.

    The best match is the very same point, then the same id nearby, then the nearest point, and
    last the same id within `id_reach_km`. Where several of `others` share a point, such as their
    village's, the id must agree.
    """
    points = _points(parcels[["lon", "lat"]].to_numpy(float))
    other_points = _points(others[["lon", "lat"]].to_numpy(float))
    nearest, nearest_km = _nearest_unshared(points, other_points)

    own = pd.DataFrame({"id": parcels["id"].astype(str).to_numpy(), "row": np.arange(len(parcels))})
    theirs = pd.DataFrame({"id": others["id"].astype(str).to_numpy()}).reset_index(names="other")
    pairs = own.merge(theirs, on="id")
    pairs["km"] = np.linalg.norm(points[pairs["row"]] - other_points[pairs["other"]], axis=1)
    pairs = pairs.sort_values("km").drop_duplicates("row").set_index("row").reindex(own["row"])
    namesake = pairs["other"].fillna(-1).to_numpy(int)
    namesake_km = pairs["km"].to_numpy(float)

    conditions = [
        nearest_km <= SAME_POINT_KM,
        namesake_km <= NEAR_KM,
        nearest_km <= NEAR_KM,
        namesake_km <= id_reach_km,
    ]
    return np.select(conditions, [nearest, namesake, nearest, namesake], -1)


def paired(parcels: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    """`same_parcel` for nearby points only. Each of `others` goes to the closest that claims it."""
    matches = same_parcel(parcels, others, id_reach_km=NEAR_KM)
    rows = np.flatnonzero(matches >= 0)
    distances = kilometres_apart(
        parcels[["lon", "lat"]].to_numpy(float)[rows],
        others[["lon", "lat"]].to_numpy(float)[matches[rows]],
    )
    ids = parcels["id"].astype(str).to_numpy()[rows]
    other_id = ids != others["id"].astype(str).to_numpy()[matches[rows]]
    rows = rows[np.lexsort((other_id, distances))]
    matches[rows[pd.Index(matches[rows]).duplicated()]] = -1
    return matches


def kilometres_apart(places: np.ndarray, others: np.ndarray) -> np.ndarray:
    """In a straight line, between rows of longitude and latitude."""
    return np.linalg.norm(_points(places) - _points(others), axis=1)


def _points(places: np.ndarray) -> np.ndarray:
    """Kilometres from the centre of the earth, along three axes."""
    lon, lat = np.radians(places).T
    axes = [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    return _EARTH_RADIUS_KM * np.column_stack(axes)


def _nearest_unshared(points: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest of `others` and its distance, which is infinite if several share that point."""
    from scipy.spatial import KDTree  # Slow to load, and extraction never needs it.

    nearest = np.full(len(points), -1)
    distances = np.full(len(points), np.inf)
    placed = np.isfinite(points).all(1)
    candidates = np.flatnonzero(np.isfinite(others).all(1))
    if candidates.size:
        found_km, found = KDTree(others[candidates]).query(points[placed], k=2)
        nearest[placed] = candidates[np.asarray(found)[:, 0]]
        first_km, second_km = np.asarray(found_km).T
        distances[placed] = np.where(first_km == second_km, np.inf, first_km)
    return nearest, distances
