"""`cube parcels study`"""

from collections.abc import Sequence
from pathlib import Path

from ....cube.common.recipes import merged
from ....cube.parcels.season import parse_checkpoints
from ....evaluation.parcels.policy import Rule
from ..engine import output_folders, parse_numbers, read_study, run_study
from ..execution import study_runner
from ..plan import DryRun
from ..report import StudyReport
from ..subject import Exhibits
from . import figures, maps, measures
from .subject import TableSubject

EXHIBITS = Exhibits(
    measures={"classes": measures.classes, "partition": measures.partition},
    drawings={
        "study-area": maps.study_area,
        "decisions": maps.decisions,
        "lead-time": figures.lead_time,
        "reliability": figures.reliability,
        "accepted-errors": figures.accepted_errors,
    },
)


def study(
    study: str | Path,
    table: str | Path,
    /,
    *,
    out: str | Path,
    seeds: str | int | Sequence[int] | None = None,
    folds: str | int | Sequence[int] | None = None,
    budget: str = "full",
    recipe: str | Path | None = None,
    replay: str | Path | None = None,
    epochs: int | None = None,
    checkpoints: str | Sequence[str] | None = None,
    year: int | None = None,
    risk: float | None = None,
    rule: Rule | None = None,
    block_km: float | None = None,
    offset: int | None = None,
    layer: str | None = None,
    where: str | None = None,
    encoding: str | None = None,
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
        A TOML file, or data, comparison, checkpoints, quality, alignment, baselines, degradation,
        earliness, folds or replay.
    table
        A parcel table with labels. Without a `fold` column, its blocks are assigned to five folds.
    out
        Gets a folder for this study. Studies with the same --out share their runs.
    seeds
        A list, such as 0,1,2. By default the recipe's seed and the next two.
    folds
        The test folds, such as 2,3, in place of the study's own.
    budget
        tiny (seconds a run, to try a study), small or full. It overrides the recipe.
    recipe
        gcat-paper, or a TOML file.
    replay
        The labelled table of another season or area, on which `replay` scores the frozen runs.
    epochs
        Rounds over the training parcels.
    checkpoints
        When parcels may be accepted, like 05-31,06-30.
    year
        The season to study. Default: the latest.
    risk
        The largest share of accepted parcels that may be wrong.
    rule
        How thresholds are chosen.
    block_km
        The side of the spatial blocks.
    offset
        What was added to the table's reflectance, in counts: 0 or 1000.
    runs
        Where runs are kept and shared. By default, the folder `runs` in --out.
    dry_run
        List the runs and estimate the time. Write nothing.
    overwrite
        Replace this study's tables from other settings. Runs are never replaced.
    workers
        Local Dask processes, each with one run at a time. By default, runs take turns here.
    scheduler
        The address of a Dask scheduler whose workers see the table and --out.
    """
    runner = study_runner(workers, scheduler, device)
    out, runs = output_folders(out, runs)
    name, spec = read_study(study, TableSubject, EXHIBITS)
    if folds is not None:
        spec = spec.model_copy(update={"folds": tuple(parse_numbers(folds, "--folds"))})
    options = {
        "checkpoints": None if checkpoints is None else parse_checkpoints(checkpoints),
        "optimisation": {"epochs": epochs},
        "control": {"risk": risk, "rule": rule, "block_km": block_km},
    }
    reading = {"layer": layer, "where": where, "encoding": encoding, "offset": offset}
    subject = TableSubject(
        Path(table).expanduser().resolve(),
        runs,
        recipe,
        budget,
        merged({}, options),
        year=year,
        replay=Path(replay).expanduser().resolve() if replay else None,
        reading=merged({}, reading),
        device=device,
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
