"""Doing what a plan has left to do, in this process or on Dask workers."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

import dask.config
import torch
from filelock import FileLock

from ...cube.common.console import note
from ...cube.common.errors import CubeError
from ...cube.common.runner import Runner
from .plan import Plan
from .subject import Subject
from .trials import Result, Run, Trial

if TYPE_CHECKING:
    from distributed import Client

Jobs = list[tuple[str, Callable[[], None]]]

# Torch has one random state in a process, so two runs in its threads would change each other.
_ONE_JOB_A_PROCESS = Lock()


class Workers(ExitStack):
    """This process, `workers` local processes, or those of a scheduler."""

    def __init__(self, workers: int | None, scheduler: str | None) -> None:
        super().__init__()
        self.runner = self.enter_context(Runner(workers, scheduler))
        self.count, self.scheduler = workers or 1, scheduler

    def do(self, verb: str, jobs: Jobs) -> Iterator[tuple[str, str]]:
        """Yields the title and the error of each job that fails."""
        for title, error in self._outcomes(verb, jobs) if jobs else ():
            if error:
                note(f"Failed: {title}. {error}")
                yield title, error

    def _outcomes(self, verb: str, jobs: Jobs) -> Iterator[tuple[str, str | None]]:
        if self.count == 1 and not self.scheduler:
            for number, (title, job) in enumerate(jobs, 1):
                note(f"[{number}/{len(jobs)}] {verb} {title}")
                yield title, _attempt(job)
            return
        from distributed import KilledWorker, as_completed

        note(f"{verb} {len(jobs)} on Dask workers.")
        titles = {self._client.submit(_attempt, job, pure=False): title for title, job in jobs}
        for number, future in enumerate(as_completed(titles, loop=self._client.loop), 1):
            try:
                error = future.result()  # pyright: ignore[reportAttributeAccessIssue]
            except KilledWorker:
                error = "Its worker kept dying. Give it more memory, or lower --batch-size."
            except Exception as lost:
                error = f"The cluster lost it ({type(lost).__name__}). Run the same command again."
            note(f"[{number}/{len(jobs)}] Ended: {titles[future]}")  # pyright: ignore[reportArgumentType]
            yield titles[future], error  # pyright: ignore[reportArgumentType]

    @cached_property
    def _client(self) -> "Client":
        if self.scheduler:
            return self.runner.client
        from distributed import LocalCluster

        # Sums round differently on other numbers of threads, so each worker gets as many as
        # `cube train` would. They sleep rather than spin, since they share the cores.
        threads = {"OMP_NUM_THREADS": torch.get_num_threads(), "OMP_WAIT_POLICY": "PASSIVE"}
        self.enter_context(dask.config.set({"distributed.nanny.pre-spawn-environ": threads}))
        cluster = LocalCluster(
            n_workers=self.count,
            threads_per_worker=1,
            memory_limit=0,
            dashboard_address=None,  # pyright: ignore[reportArgumentType]
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        )
        self.enter_context(cluster)
        return self.enter_context(Runner(scheduler=cluster.scheduler_address)).client


def execute(plan: Plan, subject: Subject, workers: Workers) -> None:
    """Teachers, then other runs, then scores. The plan notes what fails, and the rest go on."""
    subject.runs.mkdir(parents=True, exist_ok=True)
    with FileLock(subject.runs / ".lock"):
        subject.prepare([trial for _, trial in plan.trials])
        for _, run in plan.runs:
            run.write_recipe()
    waiting = [(title, run) for title, run in plan.runs if not run.finished]
    while ready := [(t, run) for t, run in waiting if not run.teacher or run.teacher.finished]:
        jobs: Jobs = [(title, partial(_train, subject.train, run)) for title, run in ready]
        plan.failed.update(workers.do("Training", jobs))
        waiting = [each for each in waiting if each not in ready]

    scoring = {}
    for title, trial in plan.trials:
        if not (trial.run.finished and (trial.other or trial.run).finished):
            if title not in plan.failed:
                plan.failed[title] = "It needs a run that failed."
                note(f"Failed: {title}. {plan.failed[title]}")
        elif not trial.finished:
            scoring.setdefault(trial.file, (title, partial(_score, subject.score, trial)))
    plan.failed.update(workers.do("Scoring", list(scoring.values())))


def _train(train: Callable[[Run], None], run: Run) -> None:
    with _held(run):
        if not run.finished:
            train(run)


def _score(score: Callable[[Trial], Result], trial: Trial) -> None:
    with _held(trial.run):
        if not trial.finished:
            score(trial).save(trial.file)


def _held(run: Run) -> FileLock:
    """Another study that needs this run waits here, and then finds the work done."""
    if not run.recipe_file.is_file():
        raise CubeError(
            f"A worker cannot see {run.folder.parent}. Keep --out on a disk that every worker "
            "has at the same path."
        )
    return FileLock(Path(run.folder.parent, f".{run.folder.name}.lock"))


def _attempt(job: Callable[[], None]) -> str | None:
    try:
        with _ONE_JOB_A_PROCESS:
            job()
    except Exception as error:
        return described(error)


def described(error: Exception) -> str:
    known = isinstance(error, CubeError | OSError)
    return str(error) if known else f"{type(error).__name__}: {str(error).rstrip('.')}."
