"""One dense trial: `predict`, then `evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import BeforeValidator

from .... import models
from ....cube.common.command_line import command_line
from ....cube.common.errors import CubeError
from ....cube.common.files import fingerprint
from ....cube.common.options import as_text, parse_months, parse_names
from ....cube.common.recipes import load_recipe
from ....cube.geo.rasters import is_raster, open_raster, place_of
from ....cube.geo.warp import Warp
from ....cube.geo.window import Window
from ....cube.labelling.stack import LabelStack
from ....cube.store.store import Store
from ....evaluation.prediction.predict import predict
from ....evaluation.scoring.evaluate import evaluate
from ....evaluation.scoring.scores import SCORES, Evaluation, Summary
from ...dense.recipe import BUILT_IN, Recipe, Share
from ..spec import Settings, Strict
from ..trials import CONFUSION, MissingRequirement, SliceScores, Trial, TrialResult
from .perturbations import Perturbation, write_perturbed

_OF_WHOLE = {
    "boundary_f1": "Boundary F1",
    "boundary_iou": "Boundary IoU",
    "conflict_oa": "Conflict OA",
    "conflict_macro_f1": "Conflict macro F1",
}
_OF_CLASS = {"precision": "Precision", "recall": "Recall", "f1": "F1", "iou": "IoU"}
COLUMNS = SCORES | _OF_WHOLE | _OF_CLASS | {"pixels": "Pixels"}
WHOLE = (*SCORES, *_OF_WHOLE, "pixels")
SLICES = {"class": (*_OF_CLASS, "pixels")} | dict.fromkeys(
    ("crop cover", "optical months", "sources"), (*SCORES, "pixels")
)
_EVALUATE = ("against", "subset", "native", "strata", "min_crop_cover")


class MapScoring(Strict):
    against: Annotated[tuple[str, ...], BeforeValidator(parse_names)]
    subset: Literal["test", "validation"] = "test"
    native: bool | Literal["if-coarser"] = False
    strata: bool = False
    min_crop_cover: Share | None = None
    region: Literal["agreement", "conflict"] | None = None
    months: Annotated[tuple[int, ...], BeforeValidator(parse_months)] | None = None
    perturb: Perturbation | None = None
    month: int | None = None


def checked(given: Settings, store: Store, recipe: Recipe) -> Settings:
    asked = load_recipe(MapScoring, None, BUILT_IN, given, "row's `score`")
    stack = LabelStack.chosen(store, asked.against)
    if asked.region and len(stack.names) < 2:
        raise MissingRequirement("It needs two label sources or more to score against.")
    if asked.months:
        _check_months(asked.months, store, recipe)
    if asked.perturb == "remove-month" and asked.month not in (recipe.months or ()):
        raise CubeError("remove-month needs `month`, one of the run's months.")
    if asked.perturb == "fix-gate" and recipe.model != "maostfnet":
        raise CubeError("fix-gate needs the model maostfnet.")
    settings = asked.model_dump(mode="json") | {"labels": stack.fingerprint}
    if asked.native == "if-coarser":
        settings["native"] = _is_coarser(stack)
    # The papers screen their test patches too. --native cannot.
    if recipe.screen_held_out and asked.min_crop_cover is None and not settings["native"]:
        settings["min_crop_cover"] = recipe.min_crop_cover
    return settings


def _check_months(months: tuple[int, ...], store: Store, recipe: Recipe) -> None:
    store.months(months)
    asked, trained = set(months), set(recipe.months or ())
    if not (asked == trained or (asked < trained and recipe.random_months)):
        raise CubeError(
            f"`score.months` is {as_text(months)}, and the run is trained for "
            f"{as_text(recipe.months)}. Set `train.months` to the same months, or to more of them "
            "with `train.random_months = true`."
        )


def _is_coarser(stack: LabelStack) -> bool:
    path = Path(stack.store.manifest.labels[stack.names[0]].source)
    if len(stack.names) > 1 or not is_raster(path) or not path.exists():
        return False
    with open_raster(path) as raster:
        lattice, _ = place_of(raster)
    window = Window.square(0, 0, 256)
    return Warp(lattice, stack.store.lattice, window).source_window.pixels < window.pixels / 2


def threads() -> int:
    """Workers for tiles. Given a number, a command stays off the cluster that runs it."""
    return torch.get_num_threads()


def map_path(trial: Trial, *, perturbed: bool = True) -> Path:
    score = trial.score
    parts = ["map", *(score["months"] or ()), *["torch"] * (score["predict"]["runtime"] == "torch")]
    if perturbed:
        parts += filter(None, (score["perturb"], score["month"]))
    return trial.run.folder / "maps" / f"{'-'.join(map(str, parts))}.tif"


def commands(trial: Trial) -> list[str]:
    plain, mapping = map_path(trial, perturbed=False), trial.score["predict"]
    scoring = {key: trial.score[key] for key in _EVALUATE}
    return [
        command_line(
            "predict",
            trial.run.folder,
            trial.data,
            options={"out": plain, "months": trial.score["months"], **mapping},
        ),
        command_line("evaluate", map_path(trial), trial.data, options=scoring),
    ]


def score(trial: Trial) -> TrialResult:
    asked, cube = trial.score, trial.data
    plain, path = map_path(trial, perturbed=False), map_path(trial)
    if not plain.exists():
        options = asked["predict"] | {"months": asked["months"], "workers": threads()}
        predict(trial.run.folder, cube, out=plain, **options)
    if not path.exists():
        run, store = models.load(trial.run.folder), Store.open(cube)
        write_perturbed(run, store, asked["perturb"], asked["month"], plain, path)
    found = evaluate(path, cube, **{key: asked[key] for key in _EVALUATE}, workers=threads())
    return _result(found, asked)


def _result(found: Evaluation, asked: Settings) -> TrialResult:
    reference = f"{' + '.join(found.against)}, {found.subset} blocks"
    reference += ", on its own coarser grid" * found.native
    if (cover := asked["min_crop_cover"]) is not None:
        reference += f", patches with {100 * cover:g}% crops or more"
    if found.unmapped:
        reference += f", less {found.unmapped:,} unmapped pixels"
    strata = {
        kind: {name: SliceScores(_values(each)) for name, each in groups.items()}
        for kind, groups in found.strata.items()
    }
    if region := asked["region"]:
        if region not in strata["sources"]:
            raise CubeError(f"No scored pixel is in the sources' {region} region.")
        reference += f", {region} region"
        whole = {"": {"": strata["sources"][region]}}
        return TrialResult(reference, fingerprint(reference, asked["labels"]), [], whole)

    values = _values(found) | {"boundary_f1": found.boundary_f1, "boundary_iou": found.boundary_iou}
    if conflict := found.strata.get("sources", {}).get("conflict"):
        values |= {"conflict_oa": conflict.oa, "conflict_macro_f1": conflict.macro_f1}
    classes = {
        name: SliceScores({**each.model_dump(), "pixels": each.support})
        for name, each in found.classes.items()
    }
    whole = SliceScores(values, {CONFUSION: np.array(list(found.by_block.values()))})
    keys = [int(row) << 32 | int(column) for row, column in (k.split(",") for k in found.by_block)]
    slices = {"": {"": whole}, "class": classes} | strata
    return TrialResult(reference, fingerprint(reference, asked["labels"]), keys, slices)


def _values(summary: Summary) -> dict[str, float]:
    return {name: getattr(summary, name) for name in (*SCORES, "pixels")}
