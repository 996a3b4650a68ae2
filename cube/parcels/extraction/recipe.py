"""The one setting that extraction reads of a parcel recipe. Training reads the rest."""

from pathlib import Path

from pydantic import BaseModel

from ...common.errors import unknown
from ...common.recipes import load_recipe

# The built-in recipes lie in the training layer, which this one does not know.
BUILT_IN_KEEPS_CLOUDS = {"gcat-paper": True}


class _Extraction(BaseModel):
    keep_clouds: bool = False


def recipe_keeps_clouds(recipe: str | Path | None) -> bool:
    """The `keep_clouds` of a built-in recipe or a TOML file."""
    if not recipe:
        return False
    if str(recipe).lower() in BUILT_IN_KEEPS_CLOUDS:
        return BUILT_IN_KEEPS_CLOUDS[str(recipe).lower()]
    path = Path(recipe)
    if not path.is_file():
        raise unknown("recipe (neither a name nor a TOML file)", recipe, BUILT_IN_KEEPS_CLOUDS)
    return load_recipe(_Extraction, path, path.parent, {}).keep_clouds
