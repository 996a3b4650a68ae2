"""How far a file's overview has spread its clouds and its fill, so that they can be masked."""

import re

import numpy as np

WIDEST_SPREAD = 3
"""That of Lanczos, which is presumed where a file does not name its resampling."""
_SPREADS = {
    "NEAREST": 0,
    "AVERAGE": 0,
    "MODE": 0,
    "RMS": 0,
    "BILINEAR": 1,
    "GAUSS": 1,
    "CUBIC": 2,
    "CUBICSPLINE": 2,
}
# As gdaladdo, GDAL's COG driver and rio-cogeo name it.
_RESAMPLING = re.compile(r'name="(?:RESAMPLING|OVERVIEW_RESAMPLING|OVR_RESAMPLING_ALG)"[^>]*>(\w+)')


def spread_of(gdal_metadata: str) -> int:
    """How many of its neighbours, on each side, an overview's pixel was mixed with."""
    named = _RESAMPLING.findall(gdal_metadata)
    spreads = (_SPREADS.get(name.upper(), WIDEST_SPREAD) for name in named)
    return max(spreads, default=WIDEST_SPREAD)


def shrunk(valid: np.ndarray, spread: int) -> np.ndarray:
    """True where every pixel within `spread` is. Beyond the array's edge, all count as true."""
    for _ in range(spread):
        narrower = valid.copy()
        narrower[:, 1:] &= valid[:, :-1]
        narrower[:, :-1] &= valid[:, 1:]
        valid = narrower.copy()
        valid[1:] &= narrower[:-1]
        valid[:-1] &= narrower[1:]
    return valid
