"""What a dense row's `score` may ask for, and the result that `evaluate` gives for it."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator

from ....cube.common.errors import CubeError
from ....cube.common.files import fingerprint
from ....cube.common.options import as_text, parse_names
from ....cube.common.recipes import validated
from ....cube.geo.rasters import is_raster, open_raster, place_of
from ....cube.geo.warp import Warp
from ....cube.geo.window import Window
from ....cube.labelling.stack import LabelStack
from ....cube.store.store import Store
from ....evaluation.scoring.scores import SCORES, Evaluation, Summary
from ...dense.recipe import Recipe, Share
from ...dense.train import TRAINERS
from ..spec import Settings, Strict
from ..trials import CONFUSION, WHOLE, MissingRequirement, SliceScores, TrialResult
from .months import Month, months_option
from .perturbations import Perturbation

_OF_WHOLE = {
    "boundary_f1": "Boundary F1",
    "boundary_iou": "Boundary IoU",
    "conflict_oa": "Conflict OA",
    "conflict_macro_f1": "Conflict macro F1",
}
_OF_CLASS = {"precision": "Precision", "recall": "Recall", "f1": "F1", "iou": "IoU"}
_STRATA = ("crop cover", "optical months", "sources")
COLUMNS = SCORES | _OF_WHOLE | _OF_CLASS | {"pixels": "Pixels"}
WHOLE_COLUMNS = (*SCORES, *_OF_WHOLE, "pixels")
SLICES = {"class": (*_OF_CLASS, "pixels")} | dict.fromkeys(_STRATA, (*SCORES, "pixels"))


class MapScoring(Strict):
    against: Annotated[tuple[str, ...], BeforeValidator(parse_names)]
    subset: Literal["test", "validation"] = "test"
    native: bool | Literal["if-coarser"] = False
    strata: bool = False
    min_crop_cover: Share | None = None
    region: Literal["agreement", "conflict"] | None = None
    months: Annotated[str, BeforeValidator(as_text)] | None = None
    perturb: Perturbation | None = None
    month: Month | None = None


def checked(given: Settings, store: Store, recipe: Recipe) -> Settings:
    """A row's `score` in one spelling, with the fingerprint of the labels that it names."""
    asked = validated(MapScoring, given, "row's `score`")
    stack = LabelStack.chosen(store, asked.against)
    if asked.region and len(stack.names) < 2:
        raise MissingRequirement("It needs two label sources or more to score against.")
    run_months = months_option(store, store.periods(recipe.months))
    if asked.perturb == "remove-month" and asked.month not in run_months:
        raise CubeError(f"remove-month needs `month`, one of the run's: {as_text(run_months)}.")
    if asked.perturb == "fix-gate" and recipe.model != "maostfnet":
        raise CubeError("fix-gate needs the model maostfnet.")
    settings = asked.model_dump(mode="json") | {"labels": stack.fingerprint}
    if asked.months:
        settings["months"] = months_option(store, store.periods(asked.months))
        _check_months(settings["months"], run_months, recipe)
    if asked.native == "if-coarser":
        settings["native"] = _is_coarser(stack)
    # The papers screen their test patches too. --native cannot.
    if recipe.screen_held_out and asked.min_crop_cover is None and not settings["native"]:
        settings["min_crop_cover"] = recipe.min_crop_cover
    return settings


def trial_result(found: Evaluation, asked: Settings) -> TrialResult:
    """The scores of `evaluate`, or only those in the label sources' region that was asked for."""
    reference = _reference(found, asked)
    identity = fingerprint(reference, asked["labels"])
    strata = {}
    for kind, groups in found.strata.items():
        strata[kind] = {name: SliceScores(_values(each)) for name, each in groups.items()}
    region = asked["region"]
    if region:
        if region not in strata["sources"]:
            raise CubeError(f"No scored pixel is in the sources' {region} region.")
        return TrialResult(reference, identity, [], {WHOLE: {WHOLE: strata["sources"][region]}})

    values = _values(found) | {"boundary_f1": found.boundary_f1, "boundary_iou": found.boundary_iou}
    conflict = found.strata.get("sources", {}).get("conflict")
    if conflict:
        values |= {"conflict_oa": conflict.oa, "conflict_macro_f1": conflict.macro_f1}
    whole = SliceScores(values, {CONFUSION: np.array(list(found.by_block.values()))})
    classes = {
        name: SliceScores({**each.model_dump(), "pixels": each.support})
        for name, each in found.classes.items()
    }
    slices = {WHOLE: {WHOLE: whole}, "class": classes} | strata
    return TrialResult(reference, identity, list(map(_block_key, found.by_block)), slices)


def _check_months(asked: list[Month], trained: list[Month], recipe: Recipe) -> None:
    serves_fewer = recipe.random_months or recipe.model in TRAINERS
    if not (asked == trained or (set(asked) < set(trained) and serves_fewer)):
        raise CubeError(
            f"`score.months` is {as_text(asked)}, and the run is trained for {as_text(trained)}. "
            "Set `train.months` to the same months, or to more of them with "
            "`train.random_months = true`."
        )


def _is_coarser(stack: LabelStack) -> bool:
    name, *others = stack.names
    path = Path(stack.store.manifest.labels[name].source)
    if others or not is_raster(path):
        return False
    if not path.exists():
        raise MissingRequirement(
            f"It needs the raster of the labels '{name}', which was {path}. If that has moved, "
            "run `cube labels` again with the new path."
        )
    with open_raster(path) as raster:
        lattice, _ = place_of(raster)
    window = Window.square(0, 0, 256)
    return Warp(lattice, stack.store.lattice, window).source_window.pixels < window.pixels / 2


def _reference(found: Evaluation, asked: Settings) -> str:
    parts = [" + ".join(found.against), f"{found.subset} blocks"]
    if found.native:
        parts.append("on its own coarser grid")
    if asked["min_crop_cover"] is not None:
        parts.append(f"patches with {100 * asked['min_crop_cover']:g}% crops or more")
    if found.unmapped:
        parts.append(f"less {found.unmapped:,} unmapped pixels")
    if asked["region"]:
        parts.append(f"{asked['region']} region")
    return ", ".join(parts)


def _block_key(place: str) -> int:
    row, column = map(int, place.split(","))
    return row << 32 | column


def _values(summary: Summary) -> dict[str, float]:
    return {name: getattr(summary, name) for name in (*SCORES, "pixels")}
