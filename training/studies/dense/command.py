"""`cube study`"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ...dense.recipe import Recipe
from ..engine import run_study, read_study
from ..execution import Workers
from ..plan import DryRun
from ..report import StudyReport
from . import data_figures, measures, run_figures
from .subject import CubeSubject

MEASURES = {
    "sources": measures.sources,
    "composition": measures.composition,
    "screening": measures.screening,
}
DRAWINGS = {
    "label-coverage": data_figures.label_coverage,
    "split-map": data_figures.split_map,
    "trajectories": data_figures.trajectories,
    "regions": data_figures.regions,
    "maps": run_figures.maps,
    "differences": run_figures.differences,
    "attention": run_figures.attention,
    "gates": run_figures.gates,
    "embedding": run_figures.embedding,
}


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
    months: str | int | Sequence[int] | None = None,
    split: str | None = None,
    epochs: int | None = None,
    patch: int | None = None,
    batch_size: int | None = None,
    steps_per_epoch: int | None = None,
    runtime: Literal["auto", "torch"] = "auto",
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
        The cube's path or s3:// URL.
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
        As in `cube predict`. On a small cube torch is quicker, since it exports nothing.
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
    options = {k: v for k, v in locals().items() if k in Recipe.model_fields and v is not None}
    pool, out = Workers(workers, scheduler), Path(out).expanduser().resolve()
    name, spec = read_study(study, CubeSubject, MEASURES, DRAWINGS)
    subject = CubeSubject(
        cube,
        Path(runs).expanduser().resolve() if runs else out / "runs",
        recipe,
        budget,
        options,
        labels=labels,
        against=against,
        split=split,
        runtime=runtime,
        make_split=not dry_run,
    )
    flags = {"dry_run": dry_run, "overwrite": overwrite}
    return run_study(
        name, spec, subject, MEASURES, DRAWINGS, out=out, seeds=seeds, workers=pool, **flags
    )
