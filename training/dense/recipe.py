"""Every setting of dense training. docs/training.md explains each."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from ...cube.common.console import note
from ...cube.common.errors import CubeError
from ...cube.common.options import as_text
from ...cube.features import SarRatio, channel_name
from ...cube.labelling.fusion import FusionWeights
from ...cube.periods import Months, parse_months
from ...models.dense.card import DenseCard
from ...models.registry import default_options, model_name
from ..loop import Optimisation
from .losses import LossWeights

BUILT_IN = Path(__file__).with_name("recipes")
DEFAULT_MODEL = "compact"
_PAPER_MODEL = "maostfnet"

Share = Annotated[float, Field(ge=0, le=1)]


def _months(months: Months) -> tuple[int, ...] | str:
    """Calendar months, or the text itself if it names their years."""
    numbers = parse_months(months)
    text = as_text(months)
    return text if re.search(r"\d{4}", text) else numbers


def _channels(channels: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(channel_name(name) for name in as_text(channels).split(",") if name.strip())


class Recipe(Optimisation):
    """Sizes that are None adapt to the cube and the machine."""

    model: Annotated[str, BeforeValidator(model_name)] = DEFAULT_MODEL
    options: dict[str, Any] = Field(default_factory=dict)
    months: Annotated[tuple[int, ...] | str, BeforeValidator(_months)] | None = None
    channels: Annotated[tuple[str, ...], BeforeValidator(_channels), Field(min_length=1)] | None = (
        None
    )
    random_months: bool = False
    hide_observations: bool = True
    cross_validate: bool | None = None
    """By default, where labels are few and the model can."""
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
    fill: Literal["mean", "raw-zero"] = "mean"
    sar_ratio: SarRatio = "linear"
    min_labelled: Share = 0
    min_crop_cover: Share = 0
    screen_held_out: bool = False
    shift_patches: bool = True

    loss: LossWeights = LossWeights()
    fusion: FusionWeights = FusionWeights()


def with_suitable_model(recipe: Recipe) -> Recipe:
    """A recipe that names no model, but has settings that only MAOSTFNet takes, trains that."""
    if "model" in recipe.model_fields_set:
        return recipe
    paper_options = default_options(_PAPER_MODEL).keys() - default_options(DEFAULT_MODEL).keys()
    reasons = sorted(paper_options & recipe.options.keys())
    if recipe.fill == "raw-zero":
        reasons.append("fill")
    if not reasons:
        return recipe
    note(f"Training {_PAPER_MODEL}, since the recipe sets its {', '.join(reasons)}.")
    return recipe.model_copy(update={"model": _PAPER_MODEL})


def continuing(recipe: Recipe, card: DenseCard) -> Recipe:
    """The recipe for fine-tuning a run, whose network and inputs it takes over."""
    fixed: dict[str, Any] = {"channels": card.channels, "sar_ratio": card.sar_ratio}
    if card.fill != "nan":
        fixed["fill"] = card.fill
    if ":" not in recipe.model:  # A class of the user's own may have moved; its weights must fit.
        fixed["model"] = card.model
    given = {name: getattr(recipe, name) for name in fixed.keys() & recipe.model_fields_set}
    kept = default_options(fixed.get("model", recipe.model)) | card.options | fixed
    for name, value in (given | recipe.options).items():
        if name != "dropout" and value != kept.get(name):
            raise CubeError(
                f"The {name} of the run given as --from is {kept.get(name)}, not {value}. "
                "Leave that setting out, or train without --from."
            )
    fixed["options"] = card.options | recipe.options
    fixed["random_months"] = recipe.random_months or card.any_months
    return recipe.model_copy(update=fixed)
