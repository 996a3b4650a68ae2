"""`cube study`"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ....cube.common.options import as_text
from ....cube.common.recipes import merged
from ....cube.periods import Months
from ..engine import output_folders, read_study, run_study
from ..execution import study_runner
from ..plan import DryRun
from ..report import StudyReport
from ..subject import Exhibits
from . import data_figures, measures, run_figures
from .subject import CubeSubject

EXHIBITS = Exhibits(
    measures={
        "sources": measures.sources,
        "composition": measures.composition,
        "screening": measures.screening,
    },
    drawings={
        "label-coverage": data_figures.label_coverage,
        "split-map": data_figures.split_map,
        "trajectories": data_figures.trajectories,
        "regions": data_figures.regions,
        "maps": run_figures.maps,
        "differences": run_figures.differences,
        "attention": run_figures.attention,
        "gates": run_figures.gates,
        "embedding": run_figures.embedding,
    },
)


def study(
    study: str | Path,
    cube: str | Path,
    /,
    *,
    out: str | Path,
    labels: str | Sequence[str] | None = None,
    against: str | Sequence[str] | None = None,
    seeds: str | int | Sequence[int] | None = None,
    budget: str = "full",
    recipe: str | Path | None = None,
    months: Months | None = None,
    split: str | None = None,
    epochs: int | None = None,
    patch: int | None = None,
    batch_size: int | None = None,
    steps_per_epoch: int | None = None,
    runtime: Literal["auto", "torch"] = "auto",
    device: str | None = None,
    runs: str | Path | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> StudyReport | DryRun:
    """Train and score a study's runs, and write its tables, figures and report. It resumes.

    Parameters
    ----------
    study
        A TOML file, or data, comparison, screening, cost, ablations, cutoffs, products,
        perturbations, stlrnet-comparison, stlrnet-months, stlrnet-supervision, stlrnet-ablations
        or stlrnet-cost.
    cube
        The cube's path or URL.
    out
        Gets a folder for this study. Studies with the same --out share their runs.
    labels
        The label sources, in order of priority. Needed when the cube has several.
    against
        The label sources to score on. By default, those that each run was trained on.
    seeds
        A list, such as 42,123,2024. By default the recipe's seed and the next two.
    budget
        tiny (seconds a run, to try a study), small (minutes) or full. It overrides the recipe.
    recipe
        maostfnet-paper, stlrnet-paper, quick, or a TOML file.
    months
        The months of every row that names none of its own.
    split
        By default the cube's split, which is made if it has none.
    epochs
        At most this many in each run.
    patch
        The side of a patch in pixels.
    batch_size
        Patches in a step.
    steps_per_epoch
        Steps between validations.
    runtime
        As in `cube predict`.
    runs
        Where runs are kept and shared. By default, the folder `runs` in --out.
    dry_run
        List the runs and estimate the time. Write nothing.
    overwrite
        Replace this study's tables from other settings. Runs are never replaced.
    workers
        Local Dask processes, each with one run at a time. By default, runs take turns here.
    scheduler
        The address of a Dask scheduler whose workers see the cube and --out.
    """
    sizes = {"patch": patch, "batch_size": batch_size, "steps_per_epoch": steps_per_epoch}
    months = None if months is None else as_text(months)
    options = merged({}, {"months": months, "epochs": epochs, **sizes})
    runner = study_runner(workers, scheduler, device)
    out, runs = output_folders(out, runs)
    name, spec = read_study(study, CubeSubject, EXHIBITS)
    subject = CubeSubject(
        cube,
        runs,
        recipe,
        budget,
        options,
        labels=labels,
        against=against,
        split=split,
        runtime=runtime,
        device=device,
        dry_run=dry_run,
    )
    return run_study(
        spec,
        subject,
        EXHIBITS,
        folder=out / name,
        seeds=seeds,
        dry_run=dry_run,
        overwrite=overwrite,
        runner=runner,
    )
