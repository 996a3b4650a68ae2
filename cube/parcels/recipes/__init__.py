"""The built-in parcel recipes. One recipe serves extraction and training."""

import tomllib
from pathlib import Path

from ...errors import CubeError, unknown

RECIPES = Path(__file__).parent


def keeps_clouds(recipe: str | Path) -> bool:
    """The one setting of a recipe that extraction reads."""
    named = {path.stem: path for path in RECIPES.glob("*.toml")}
    if not (path := named.get(str(recipe).lower(), Path(recipe))).is_file():
        raise unknown("recipe (neither a name nor a TOML file)", recipe, named)
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig")).get("keep_clouds") is True
    except ValueError as error:
        raise CubeError(f"The recipe {path} is not valid UTF-8 TOML: {error}") from None
