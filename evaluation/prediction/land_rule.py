"""What becomes of land that is no crop."""

from pathlib import Path

from ...cube.common.errors import CubeError
from ...cube.legend import OTHER


def require_land_rule(classes: tuple[str, ...], mask: str | Path | None, all_land: bool) -> None:
    """Without an `other` class, the user must say what becomes of land that is no crop."""
    if mask and all_land:
        raise CubeError("Give --mask or --all-land, not both.")
    if OTHER not in classes and not mask and not all_land:
        raise CubeError(
            f"The labels have no `other` class, so forest, water and towns would be called "
            f"{' or '.join(classes[:2])}. Give a cropland --mask, accept that with --all-land, or "
            "add `other` to the labels: as samples of its own, or with --background. If one of "
            "the classes is that land, rename it with --codes 'NAME=other,*=same'."
        )
