"""The built-in parcel recipes. One recipe serves extraction and training."""

from pathlib import Path

from pydantic import BaseModel

RECIPES = Path(__file__).parent


class Extraction(BaseModel):
    """What extraction reads of a recipe. Training checks the rest."""

    keep_clouds: bool = False
