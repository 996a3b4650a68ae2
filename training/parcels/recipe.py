"""The settings of parcel training."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, field_validator

from ...cube.parcels.season import MONTH_ENDS, parse_checkpoints
from ...evaluation.parcels.calibration import Control
from ...models.parcels.blocks import Architecture
from ...models.parcels.inputs import Features
from ..loop import Optimisation
from .prefixes import Sampling
from .split import Shares

RECIPES = Path(__file__).with_name("recipes")


class ParcelOptimisation(Optimisation):
    epochs: PositiveInt = 40
    patience: PositiveInt = 40
    learning_rate: PositiveFloat = 4e-3


class ParcelRecipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    model: str = "ensemble"
    keep_clouds: bool = Field(default=False, exclude=True)
    """For extraction. Training takes the table as it is."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    checkpoints: tuple[str, ...] = MONTH_ENDS
    boosting_rounds: PositiveInt = 60
    features: Features = Features()
    architecture: Architecture = Architecture()
    sampling: Sampling = Sampling()
    optimisation: ParcelOptimisation = ParcelOptimisation()
    split: Shares = Shares()
    control: Control = Control()

    _in_order = field_validator("checkpoints")(lambda days: parse_checkpoints(days))
