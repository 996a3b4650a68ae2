"""`cube train`: from labelled cubes to a run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from rich.console import RenderableType

from ... import models
from ...cube.common.console import Report, note, table
from ...cube.common.errors import CubeError
from ...cube.common.files import write_atomically
from ...cube.common.recipes import load_recipe
from ...cube.common.runner import Runner
from ...cube.labelling.stack import LabelStack
from ...cube.periods import Months
from ...cube.store.store import CubeLike, Store
from ...models.bundle import CARD, read_card, save_run
from ...models.dense.card import DenseCard
from ...models.dense.run import DenseRun, RunLike
from ...models.device import choose_device
from .. import distributed
from ..compact.folds import MOST_PIXELS
from ..compact.forest import fit_forest
from ..compact.network import fit_compact
from ..loop import LOG, Optimisation
from ..run_output import claim_run, publish_run
from ..threads import sharing_cores
from ..trust import fit_trust
from .cubes import describe_split, label_stacks, require_alike
from .data import TrainingData
from .job import Fitted, TrainingJob
from .plan import TrainingPlan
from .recipe import BUILT_IN, Recipe, continuing, with_suitable_model
from .task import fit_on_patches

STUDENT = "stlrnet"
TEACHER = "stlrnet-teacher"
TRAINERS: dict[str, Callable[[TrainingJob], Fitted]] = {
    "compact": fit_compact,
    "forest": fit_forest,
}
"""The models with a trainer of their own, which works in one process and can cross-validate."""

_TEACHER_FOLDER = "teacher"
_PUBLISHED_LOGS = (LOG, "cross_validation.parquet")


class TrainReport(Report):
    run: str
    model: str
    classes: tuple[str, ...]
    months: tuple[int, ...]
    split: str
    epoch: int
    validation_macro_f1: float
    cross_validated: bool
    """Every label trained the run, and the score comes from spatial cross-validation."""
    agreement: dict[str, float]
    """How the label sources agree on training pixels, if there are several."""

    def lines(self) -> Iterator[RenderableType]:
        if self.agreement:
            rows = (
                (name.replace("_", " "), f"{share:.1%}") for name, share in self.agreement.items()
            )
            yield table(("Label sources", "Training pixels"), rows)
        score = f"macro F1 {self.validation_macro_f1:.3f}"
        if self.cross_validated:
            yield f"{self.run}: {self.model} on every label, {score} by spatial cross-validation"
        else:
            yield f"{self.run}: {self.model} at epoch {self.epoch}, validation {score}"


def train(
    *cubes: CubeLike,
    out: str | Path,
    model: str | None = None,
    recipe: str | Path | None = None,
    labels: str | Sequence[str] | None = None,
    months: Months | None = None,
    random_months: bool = False,
    split: str | None = None,
    from_run: RunLike | None = None,
    teacher: RunLike | None = None,
    epochs: int | None = None,
    patch: int | None = None,
    batch_size: int | None = None,
    steps_per_epoch: int | None = None,
    validation_steps: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> TrainReport:
    """Train a model on labelled cubes. Running it again resumes. Options override the recipe.

    Parameters
    ----------
    cubes
        Each cube's path or URL. Several join years or regions, with classes matched by name.
    out
        The folder of the run.
    model
        compact (the default), forest, maostfnet, stlrnet, stlrnet-teacher, unet, deeplabv3plus,
        tempcnn, transformer, utae, tsvit, late-fusion, cross-attention, contrastive-bridge, or a
        torch module of your own as package.module:Class.
    recipe
        quick, maostfnet-paper, stlrnet-paper, or a TOML file.
    labels
        The label sources, in order of priority. Needed when a cube has several.
    months
        Such as 7,8. By default, all the cube's.
    random_months
        Hide months at random, so that the run can serve any subset of them. compact always does.
    split
        By default the cube's split, which is made if it has none.
    from_run
        A run to fine-tune, on the same classes or others. It sets the model, months and channels.
    teacher
        A run to distil from. Without one, stlrnet trains its teacher first.
    epochs
        At most this many. By default it suits the model.
    patch
        The side of a patch in pixels, for the larger networks. By default it suits the cube.
    batch_size
        Patches in a step. By default it suits the model and the machine.
    steps_per_epoch
        Steps between validations.
    validation_steps
        At most this many batches in a validation.
    seed
        42 by default.
    overwrite
        Replace the run at --out, once the new one is complete.
    workers
        Local worker threads for indexing the cube. By default, one per core.
    """
    if not cubes:
        raise CubeError("Name the cube to train on, as in `cube train jilin-2019.zarr --out run`.")
    overrides = {
        "model": model,
        "months": months,
        "random_months": random_months or None,
        "cross_validate": False if split else None,
        "epochs": epochs,
        "patch": patch,
        "batch_size": batch_size,
        "steps_per_epoch": steps_per_epoch,
        "validation_steps": validation_steps,
        "seed": seed,
    }
    settings = load_recipe(Recipe, recipe, BUILT_IN, overrides)
    start = _run_to_continue(from_run, settings)
    if str(recipe).lower() == "quick":
        settings = _quick(settings, overrides, start)
    settings = continuing(settings, start.card) if start else with_suitable_model(settings)
    stacks = label_stacks([Store.open(cube) for cube in cubes], labels, settings.fusion)
    require_alike(stacks)
    teacher_run = None if teacher is None else models.load(teacher)
    earlier = [run.folder for run in (start, teacher_run) if run]
    session = _Session(stacks, split, choose_device(device), Runner(workers, scheduler))
    distributed.join_process_group(session.device)
    with sharing_cores():
        plan = session.plan(settings, teacher_run, start)
        return session.train(plan, out, overwrite, inputs=[recipe, *earlier])


@dataclass
class _Session:
    """What a run and the teacher that it trains have in common."""

    stacks: Sequence[LabelStack]
    split: str | None
    device: torch.device
    runner: Runner

    def plan(
        self, recipe: Recipe, teacher: DenseRun | None = None, start: DenseRun | None = None
    ) -> TrainingPlan:
        stacks = self.stacks
        if recipe.model == TEACHER:
            stacks = [replace(stack, weights=stack.weights.agreement_only()) for stack in stacks]
        plan = TrainingPlan.of(stacks, recipe, teacher, start)
        needs_no_split = recipe.model in TRAINERS and recipe.cross_validate is not False
        # A split never changes, and one that suits a few points would not suit later labels.
        if needs_no_split and not teacher and _are_survey_points(stacks):
            return plan
        with distributed.main_process_first(), self.runner:
            return plan.with_splits(self.split, self.runner, optional=needs_no_split)

    def train(
        self, plan: TrainingPlan, out: str | Path, overwrite: bool, inputs: list[Any]
    ) -> TrainReport:
        """Claim the folder, fit the model unless the run is up to date, and publish it."""
        identity = plan.identity(recipe_settings(plan.recipe))
        data = self.prepare(plan)
        with ExitStack() as held:
            draft = None
            if distributed.is_main_process():
                claim = claim_run(out, identity, overwrite=overwrite, inputs=inputs)
                draft = held.enter_context(claim)
            folders = distributed.broadcast(draft and (draft.folder, draft.scratch_folder))
            if folders:
                run = self.fit(plan, data, *folders)
                if draft and run:
                    publish_run(draft, run.card, run.weights(), identity)
            elif distributed.is_main_process():
                note("The run is up to date.")
        distributed.barrier()
        folder = Path(out).expanduser()
        shown = read_card(folder, DenseCard).model_dump(include=set(TrainReport.model_fields))
        return TrainReport(run=str(folder), agreement=data.agreement(), **shown)

    def prepare(self, plan: TrainingPlan) -> TrainingData:
        with distributed.main_process_first(), self.runner:
            return TrainingData.prepare(
                plan.cubes, plan.recipe, self.device, self.runner, plan.times
            )

    def fit(
        self, plan: TrainingPlan, data: TrainingData, folder: Path, scratch: Path
    ) -> DenseRun | None:
        """The calibrated run, in the main process. Its logs and its teacher go into `folder`."""
        recipe = plan.recipe
        if recipe.model == STUDENT and recipe.distil and not (plan.teacher or plan.start):
            teacher = self.teacher(recipe, folder / _TEACHER_FOLDER, scratch / _TEACHER_FOLDER)
            plan = self.plan(recipe, teacher)
            data = self.prepare(plan)
        job = TrainingJob(
            data, plan.card(data), recipe, scratch, self.device, plan.teacher, plan.start
        )
        fitted = None if recipe.model in TRAINERS else fit_on_patches(job)
        if not distributed.is_main_process():
            return None
        with distributed.single_process():
            run = _calibrated(fitted or TRAINERS[recipe.model](job), job)
        if recipe.model in TRAINERS and run.card.split and not run.card.cross_validated:
            note(f"Validated on {describe_split(plan.cubes[0].store, run.card.split)}.")
        folder.mkdir(exist_ok=True)
        for name in _PUBLISHED_LOGS:
            if (scratch / name).exists():
                write_atomically(folder / name, (scratch / name).read_bytes())
        return run

    def teacher(self, student: Recipe, folder: Path, scratch: Path) -> DenseRun:
        """STLRNet's own teacher, which an interrupted command may have finished."""
        if not distributed.broadcast((folder / CARD).is_file()):
            if distributed.is_main_process():
                note("Training the teacher first, on all months.")
            plan = self.plan(_teacher_recipe(student))
            run = self.fit(plan, self.prepare(plan), folder, scratch)
            if run:
                save_run(folder, run.card, run.weights())
            distributed.barrier()
        return models.load(folder)


def _are_survey_points(stacks: Sequence[LabelStack]) -> bool:
    """Whether the labels are points, and few enough that they are always cross-validated."""
    sources = [stack.store.manifest.labels[name] for stack in stacks for name in stack.names]
    pixels = sum(sum(source.pixels) for source in sources)
    return all(stack.is_points for stack in stacks) and pixels <= MOST_PIXELS


def _calibrated(fitted: Fitted, job: TrainingJob) -> DenseRun:
    card = fitted.card
    if card.cross_validated:
        card = card.model_copy(update={"test_splits": ()})
    elif any(
        cube.split and cube.split_fingerprint not in card.test_splits for cube in job.data.cubes
    ):
        note(
            "Warning: the run given as --from learned from labels that are now held out. The "
            "validation score is too high, and maps get no test score against those labels."
        )
    run = DenseRun.of(card, fitted.weights)
    run.set_trust(fitted.trust or fit_trust(run, job.data, job.device))
    return run


def _quick(recipe: Recipe, overrides: dict[str, Any], start: DenseRun | None) -> Recipe:
    """The recipe `quick` shrinks the papers' networks. The others keep their own options."""
    model = start.card.model if start else recipe.model
    if model in TRAINERS:
        return load_recipe(Recipe, None, BUILT_IN, overrides)
    if start or model not in models.NAMES:
        return recipe.model_copy(update={"options": {}})
    return recipe


def _run_to_continue(from_run: RunLike | None, recipe: Recipe) -> DenseRun | None:
    if from_run is None:
        return None
    is_own_class = ":" in recipe.model
    return models.load(from_run, model=recipe.model if is_own_class else None)


def recipe_settings(recipe: Recipe) -> dict[str, Any]:
    """The recipe as it identifies a run. None stands for a trainer's own default."""
    settings = recipe.model_dump(mode="json")
    if recipe.model in TRAINERS:
        settings |= dict.fromkeys(Optimisation.model_fields.keys() - recipe.model_fields_set)
    return settings


def _teacher_recipe(recipe: Recipe) -> Recipe:
    options = dict(recipe.options)
    if "width" in options:
        options["width"] = options["width"] * 4 // 3
    changes = {"model": TEACHER, "options": options, "months": None, "random_months": False}
    return recipe.model_copy(update=changes)
