"""Spatial blocks: the unit of splitting, of the risk bound and of every bootstrap."""

import numpy as np
import pandas as pd

from ..common.errors import CubeError

KM_A_DEGREE = 111.2
# Blocks shrink until there are this many: gladly down to 1.25 km, and below that only from need.
_SIZES_KM = {5.0: 100, 2.5: 100, 1.25: 10, 0.6: 10, 0.3: 10, 0.15: 0}


def spatial_blocks(parcels: pd.DataFrame, km: float | None = None) -> tuple[np.ndarray, str]:
    """Each parcel's block, numbered from zero, and a phrase that says what the blocks are."""
    if km is not None:
        return _squares(parcels, km), f"{km:g} km blocks"
    if "block" in parcels and parcels["block"].notna().to_numpy().any():
        named = parcels["block"].notna().to_numpy()
        if not named.all():
            stray = parcels["id"].to_numpy()[~named][0]
            raise CubeError(f"Parcel {stray} has no block. Give every parcel one, or none.")
        return pd.factorize(parcels["block"], sort=True)[0], "blocks of the table"
    fitting = (km for km, enough in _SIZES_KM.items() if _squares(parcels, km).max() >= enough - 1)
    return spatial_blocks(parcels, next(fitting))


def assign_blocks(blocks: np.ndarray, shares: list[float], seed: int) -> np.ndarray:
    """Assign whole blocks at random to groups that hold about these shares of the parcels.

    Returns each parcel's group. Given as many blocks as groups, none is empty.
    """
    _, blocks, sizes = np.unique(blocks, return_inverse=True, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(sizes))
    middles = (np.cumsum(sizes[order]) - sizes[order] / 2) / sizes.sum()
    ends = []
    end = 0
    for group, share in enumerate(np.cumsum(shares)[:-1]):
        room = len(sizes) - (len(shares) - 1 - group)
        end = min(max(int(np.searchsorted(middles, share)), end + 1), room)
        ends.append(end)
    return np.searchsorted(ends, np.argsort(order), side="right")[blocks]


def _squares(parcels: pd.DataFrame, km: float) -> np.ndarray:
    lon, lat = parcels[["lon", "lat"]].to_numpy(float).T
    side = km / KM_A_DEGREE
    row = np.floor(lat / side)
    column = np.floor(lon * np.cos(np.radians((row + 0.5) * side)) / side)
    return np.unique(row * 2**24 + column, return_inverse=True)[1]
