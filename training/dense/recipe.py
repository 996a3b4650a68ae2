"""Every setting of dense training. docs/training.md explains each."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from ...cube.common.options import parse_months
from ...cube.features import SarRatio
from ...cube.labelling.fusion import FusionWeights
from ...models.dense.run import Fill
from ..loop import Optimisation
from .losses import LossWeights

BUILT_IN = Path(__file__).with_name("recipes")

Share = Annotated[float, Field(ge=0, le=1)]


class Recipe(Optimisation):
    """Sizes that are None adapt to the cube and the machine."""

    model: Annotated[str, BeforeValidator(lambda name: str(name).strip().lower())] = "maostfnet"
    options: dict[str, Any] = Field(default_factory=dict)
    months: Annotated[tuple[int, ...], BeforeValidator(parse_months)] | None = None
    random_months: bool = False
    distil: bool = True
    seed: NonNegativeInt = 42

    patch: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    steps_per_epoch: PositiveInt | None = None
    validation_steps: PositiveInt | None = None
    whole_epochs: bool = False
    compile: bool | None = None
    cpu_bfloat16: bool = True

    split_method: Literal["quota", "hash"] = "quota"
    fill: Fill = "mean"
    sar_ratio: SarRatio = "linear"
    min_labelled: Share = 0
    min_crop_cover: Share = 0
    screen_held_out: bool = False
    shift_patches: bool = True

    loss: LossWeights = LossWeights()
    fusion: FusionWeights = FusionWeights()
