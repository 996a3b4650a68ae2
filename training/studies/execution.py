"""Doing what a plan has left to do, in this process or on Dask workers."""

from collections.abc import Callable, Iterator
from functools import partial
from threading import Lock
from typing import NamedTuple

import torch
from filelock import FileLock

from ...cube.common.console import note
from ...cube.common.errors import CubeError
from ...cube.common.runner import Runner
from ...models.device import choose_device
from .plan import Plan
from .subject import Subject, TrialWorker
from .trials import Run, Trial

# Torch has one random state in a process, so two runs in its threads would change each other.
_ONE_JOB_A_PROCESS = Lock()


class StudyJob(NamedTuple):
    title: str
    work: Callable[[], None]


def study_runner(workers: int | None, scheduler: str | None, device: str | None) -> Runner | None:
    """Local processes or those of a scheduler. None if the runs take turns in this process."""
    if not scheduler:
        choose_device(device)  # A wrong one would fail every job.
    # Sums round differently on other numbers of threads, so each worker gets as many as
    # `cube train` would. They sleep rather than spin, since they share the cores.
    threads = {"OMP_NUM_THREADS": torch.get_num_threads(), "OMP_WAIT_POLICY": "PASSIVE"}
    runner = Runner(workers, scheduler, process_environment=threads)
    return runner if scheduler or (workers or 1) > 1 else None


def execute(plan: Plan, subject: Subject, runner: Runner | None) -> None:
    """Teachers, then other runs, then scores. The plan notes what fails, and the rest go on."""
    subject.runs.mkdir(parents=True, exist_ok=True)
    with FileLock(subject.runs / ".lock"):
        subject.prepare([trial for _, trial in plan.trials])
        for _, run in plan.runs:
            run.write_recipe()
    _train_all(plan, subject.worker, runner)
    _score_all(plan, subject.worker, runner)


def error_text(error: Exception) -> str:
    """A sentence for the report."""
    if isinstance(error, CubeError | OSError):
        return str(error)
    return f"{type(error).__name__}: {str(error).rstrip('.')}."


def _train_all(plan: Plan, worker: TrialWorker, runner: Runner | None) -> None:
    waiting = [(title, run) for title, run in plan.runs if not run.finished]
    while True:
        ready = [(title, run) for title, run in waiting if not run.teacher or run.teacher.finished]
        if not ready:
            return
        jobs = [StudyJob(title, partial(_train, worker, run)) for title, run in ready]
        _do(jobs, "Training", plan, runner)
        waiting = [each for each in waiting if each not in ready]


def _score_all(plan: Plan, worker: TrialWorker, runner: Runner | None) -> None:
    jobs = {}
    for title, trial in plan.trials:
        has_runs = all(run.finished for run in (trial.run, trial.other) if run)
        if has_runs and not trial.finished:
            jobs.setdefault(trial.file, StudyJob(title, partial(_score, worker, trial)))
        elif not has_runs and title not in plan.failed:
            _note_failure(plan, title, "It needs a run that failed.")
    _do(list(jobs.values()), "Scoring", plan, runner)


def _do(jobs: list[StudyJob], verb: str, plan: Plan, runner: Runner | None) -> None:
    outcomes = runner.map(_attempt, None, jobs, title=verb) if runner else _in_turn(jobs, verb)
    for job, error in outcomes:
        if error:
            _note_failure(plan, job.title, error)


def _in_turn(jobs: list[StudyJob], verb: str) -> Iterator[tuple[StudyJob, str | None]]:
    for number, job in enumerate(jobs, 1):
        note(f"[{number}/{len(jobs)}] {verb} {job.title}")
        yield job, _attempt(None, job)


def _note_failure(plan: Plan, title: str, error: str) -> None:
    plan.failed[title] = error
    note(f"Failed: {title}. {error}")


def _attempt(shared: None, job: StudyJob) -> str | None:
    """The error, if the job fails."""
    try:
        with _ONE_JOB_A_PROCESS:
            job.work()
    except Exception as error:
        return error_text(error)
    return None


def _train(worker: TrialWorker, run: Run) -> None:
    with _lock_of(run):
        if not run.finished:
            worker.require_unchanged()
            worker.train(run)


def _score(worker: TrialWorker, trial: Trial) -> None:
    with _lock_of(trial.run):
        if not trial.finished:
            worker.require_unchanged()
            result = worker.score(trial)
            worker.require_unchanged()
            result.save(trial.file)


def _lock_of(run: Run) -> FileLock:
    """Another study that needs this run waits here, and then finds the work done."""
    if not run.recipe_file.is_file():
        raise CubeError(
            f"A worker cannot see {run.folder.parent}. Keep --out on a disk that every worker "
            "has at the same path."
        )
    return FileLock(run.folder.with_name(f".{run.folder.name}.lock"))
