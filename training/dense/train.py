"""`cube train`: from a labelled cube to a run."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from rich.console import RenderableType

from ... import models
from ...cube.common.console import Report, note, table
from ...cube.common.errors import CubeError
from ...cube.common.options import calendar_months
from ...cube.common.recipes import load_recipe
from ...cube.common.runner import Runner
from ...cube.labelling.stack import LabelStack
from ...cube.store.schema import TRAIN, VALIDATION
from ...cube.store.store import Store
from ...models.bundle import CARD, read_card, save_run, weights_fingerprint
from ...models.dense.compatibility import describe, require_compatible
from ...models.dense.run import DenseCard, DenseRun
from ...models.device import best_device, can_compile, has_bfloat16
from .. import distributed
from ..loop import fit
from ..run_folder import claim
from .data import TrainingData
from .losses import class_weights
from .recipe import BUILT_IN, Recipe
from .sizes import Sizes, sizes
from .step import Step
from .task import DenseTask

STUDENT, TEACHER = "stlrnet", "stlrnet-teacher"
_STEPS_WORTH_COMPILING = 2000


class TrainReport(Report):
    run: str
    model: str
    classes: tuple[str, ...]
    months: tuple[int, ...]
    split: str
    epoch: int
    validation_macro_f1: float
    agreement: dict[str, float]
    """How the label sources agree on training pixels, if there are several."""

    def lines(self) -> Iterator[RenderableType]:
        if self.agreement:
            rows = (
                (name.replace("_", " "), f"{share:.1%}") for name, share in self.agreement.items()
            )
            yield table(("Label sources", "Training pixels"), rows)
        yield (
            f"{self.run}: {self.model} at epoch {self.epoch}, "
            f"validation macro F1 {self.validation_macro_f1:.3f}"
        )


def train(
    cube: str | Path,
    /,
    *,
    out: str | Path,
    model: str | None = None,
    recipe: str | Path | None = None,
    labels: str | Sequence[str] | None = None,
    months: str | int | Sequence[int] | None = None,
    random_months: bool = False,
    split: str | None = None,
    teacher: str | Path | None = None,
    epochs: int | None = None,
    patch: int | None = None,
    batch_size: int | None = None,
    steps_per_epoch: int | None = None,
    validation_steps: int | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> TrainReport:
    """Train a network on patches of a cube. Running it again resumes. Options override the recipe.

    Parameters
    ----------
    cube
        The cube's path or s3:// URL.
    out
        The folder of the run.
    model
        maostfnet (the default), stlrnet, stlrnet-teacher, unet, deeplabv3plus, tempcnn,
        transformer, utae, tsvit, late-fusion, cross-attention or contrastive-bridge.
    recipe
        quick, maostfnet-paper, stlrnet-paper, or a TOML file.
    labels
        The label sources, in order of priority. Needed when the cube has several.
    months
        Such as 7,8. By default, all the cube's.
    random_months
        Hide months at random, so that the run can serve any subset of them.
    split
        By default the cube's split, which is made if it has none.
    teacher
        A run to distil from. Without one, stlrnet trains its teacher first.
    epochs
        At most this many; 30 by default.
    patch
        The side of a patch in pixels. By default it suits the cube and the machine.
    batch_size
        Patches in a step. By default it suits the machine.
    steps_per_epoch
        Steps between validations.
    validation_steps
        At most this many batches in a validation.
    seed
        42 by default.
    overwrite
        Replace the run at --out.
    workers
        Local worker threads for indexing the cube. By default, one per core.
    scheduler
        The address of a Dask scheduler to use instead.
    """
    overrides = {name: value for name, value in locals().items() if name in Recipe.model_fields}
    overrides["random_months"] = random_months or None
    settings = load_recipe(Recipe, recipe, BUILT_IN, overrides)
    stack = LabelStack.chosen(Store.open(cube), labels, weights=settings.fusion)
    if len(stack.legend) < 2:
        raise CubeError("The labels have one class. Add `other` with `cube labels --background`.")
    with distributed.process_group():
        job = _Job(stack, split, overwrite, Runner(workers, scheduler))
        return job.train(settings, Path(out).expanduser(), Path(teacher) if teacher else None)


@dataclass
class _Job:
    stack: LabelStack
    split: str | None
    overwrite: bool
    runner: Runner

    def train(self, recipe: Recipe, folder: Path, teacher: Path | None) -> TrainReport:
        device, stack = best_device(), self.stack
        months = stack.store.months(recipe.months)
        probe = models.create(recipe.model, months=calendar_months(months), **recipe.options)
        if recipe.random_months and not probe.temporal:
            raise CubeError(f"{recipe.model} cannot hide months. Drop --random-months.")
        if recipe.model == TEACHER:
            stack = replace(stack, weights=stack.weights.agreement_only())
        with distributed.main_process_first(), self.runner:
            data = TrainingData.prepare(stack, self.split, recipe, device, self.runner)
        card = _card(recipe, data, months)
        chosen = sizes(
            recipe, data.side, len(data.patches(TRAIN, months, recipe)), len(months), device
        )
        data.patches(VALIDATION, months, recipe)
        given = teacher and _checked_teacher(teacher, data)
        identity = (
            card.recipe
            | asdict(chosen)
            | {
                "imagery": card.mean,
                "labels": stack.fingerprint,
                "split": data.split_fingerprint,
                "teacher": teacher and weights_fingerprint(teacher),
            }
        )
        with ExitStack() as held:
            with distributed.main_process_first():
                if distributed.is_main_process():
                    held.enter_context(claim(folder, identity, overwrite=self.overwrite))
            if not (folder / CARD).is_file():
                if not given and recipe.model == STUDENT and recipe.distil:
                    note("Training the teacher first, on all months.")
                    self.train(_teacher_recipe(recipe), folder / "teacher", None)
                    given = models.load(folder / "teacher")
                task = _task(card, data, recipe, chosen, given, device)
                _fit(task, card, folder)
            distributed.wait()
        card = read_card(folder, DenseCard)
        shown = card.model_dump(include=set(TrainReport.model_fields))
        return TrainReport(run=str(folder), agreement=data.agreement(), **shown)


def _card(recipe: Recipe, data: TrainingData, months: Sequence[str]) -> DenseCard:
    options = dict(recipe.options)
    # These pool over their whole window, so they must predict on the size that they trained on.
    if recipe.model in ("deeplabv3plus", "utae"):
        options.setdefault("window", data.side)
    return DenseCard(
        model=recipe.model,
        options=options,
        classes=data.stack.legend.names,
        seed=recipe.seed,
        months=tuple(calendar_months(months)),
        any_months=recipe.random_months,
        sar_ratio=recipe.sar_ratio,
        fill=recipe.fill,
        labels=data.stack.names,
        split=data.split,
        split_fingerprint=data.split_fingerprint,
        recipe=recipe.model_dump(mode="json") | {"patch": data.side},
        **describe(data.stack.store) | data.normalisation(months),
    )


def _teacher_recipe(recipe: Recipe) -> Recipe:
    options = dict(recipe.options)
    if "width" in options:
        options["width"] = options["width"] * 4 // 3
    changes = {"model": TEACHER, "options": options, "months": None, "random_months": False}
    return recipe.model_copy(update=changes)


def _checked_teacher(folder: Path, data: TrainingData) -> DenseRun:
    teacher = models.load(folder)
    require_compatible(teacher.card, data.stack.store, teacher.card.months)
    if teacher.card.split_fingerprint != data.split_fingerprint:
        raise CubeError(
            f"The teacher {folder} was trained on another split, so it could pass on this split's "
            "test labels. Train it on this cube with the same --split."
        )
    if teacher.card.classes != data.stack.legend.names:
        raise CubeError(f"The teacher {folder} has other classes. Train it with the same --labels.")
    return teacher


def _task(
    card: DenseCard,
    data: TrainingData,
    recipe: Recipe,
    chosen: Sizes,
    teacher: DenseRun | None,
    device: torch.device,
) -> DenseTask:
    store = data.stack.store
    read = store.months([*card.months, *(teacher.card.months if teacher else ())])
    long = recipe.epochs * chosen.steps >= _STEPS_WORTH_COMPILING
    torch.manual_seed(recipe.seed)
    step = Step(
        DenseRun.of(card).to(device),
        calendar_months(read),
        recipe.loss,
        class_weights(data.index.class_pixels[TRAIN]).to(device),
        teacher and teacher.to(device),
        compile=(long and can_compile(device)) if recipe.compile is None else recipe.compile,
        cpu_bfloat16=recipe.cpu_bfloat16 and has_bfloat16(device),
    )
    training, validation = (data.patches(subset, read, recipe) for subset in (TRAIN, VALIDATION))
    if distributed.is_main_process():
        note(
            f"Training {card.model} on {device.type}: {len(training):,} patches of {data.side} px, "
            f"{chosen.steps} steps of {chosen.batch} an epoch."
        )
        if absent := data.unlearnable():
            note(f"Warning: the training blocks have no pixels of {', '.join(absent)}.")
    return DenseTask(step, training, validation, chosen, recipe, device)


def _fit(task: DenseTask, card: DenseCard, folder: Path) -> None:
    torch.backends.cudnn.benchmark = True
    try:
        best = fit(task, task.recipe, folder=folder, seed=card.seed)
    except torch.OutOfMemoryError:
        raise CubeError(
            "The GPU ran out of memory. Lower --batch-size or --patch, and add --overwrite."
        ) from None
    if distributed.is_main_process():
        scores = {"epoch": best.epoch, "validation_macro_f1": best.validation_macro_f1}
        save_run(folder, card.model_copy(update=scores), task.model.state_dict())
