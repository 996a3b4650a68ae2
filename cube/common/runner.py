"""The tile runner: bounded submission to threads or Dask, retries and progress."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Self

import psutil

from .console import progress_bar
from .errors import CubeError, ReadError
from .executors import Cluster, Threads, WorkersDied

MAX_WORKERS = 512
# One bad tile should not cost the night's work, but a dead network should not take all night.
_FAILURES_BEFORE_STOPPING = 5
_CHECK_EVERY_SECONDS = 2
_JOBS_IN_A_MESSAGE = 16


@dataclass
class _Failure:
    """Returned rather than raised, so that workers log no traceback for a user's mistake."""

    error: Exception


class _Attempt(NamedTuple):
    job: Any
    is_retry: bool = False


class Runner:
    """Runs jobs on `scheduler`, on the current Dask client, or on `workers` local threads.

    With `process_environment`, local workers are processes, started with those variables.
    With `local`, the current Dask client is passed over.
    """

    def __init__(
        self,
        workers: int | None = None,
        scheduler: str | None = None,
        bytes_per_worker: float = 1.5e9,
        process_environment: Mapping[str, object] | None = None,
        local: bool = False,
    ) -> None:
        if workers is not None and scheduler:
            raise CubeError("Give --workers or --scheduler, not both.")
        if workers is not None and not 1 <= workers <= MAX_WORKERS:
            raise CubeError(f"--workers must be between 1 and {MAX_WORKERS}.")
        self._workers = workers
        self._scheduler = scheduler
        self._bytes_per_worker = bytes_per_worker
        self._process_environment = process_environment
        self._may_use_client = workers is None and not local
        self._started: Threads | Cluster | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._started:
            self._started.close()
        self._started = None

    @property
    def threads(self) -> int:
        return self._executor.threads

    @property
    def is_local(self) -> bool:
        """Whether jobs run in this process."""
        return isinstance(self._executor, Threads)

    def connect(self) -> None:
        """Fail now if the scheduler is unreachable, before anything is changed."""
        if self._scheduler:
            self._executor.check()

    def map[Shared, Job, Result](
        self,
        work: Callable[[Shared, Any], Result],
        shared: Shared,
        jobs: Sequence[Job],
        *,
        title: str,
        size: Callable[[Job], float] = lambda job: 1,
        load: Callable[[Job], Any] = lambda job: job,
    ) -> Iterator[tuple[Job, Result]]:
        """Yield each job with `work(shared, load(job))`, as they finish.

        `shared` goes to each worker once. `load` runs here, just before a job is sent, for data
        that only this process can read. However this ends, no job is still running afterwards.
        """
        if not jobs:
            return
        executor = self._executor
        if not self.is_local:  # Many workers would wait for one long job that began last.
            jobs = sorted(jobs, key=size, reverse=True)
        waiting = deque(map(_Attempt, jobs))
        running: dict[Any, _Attempt] = {}
        finished: SimpleQueue[Any] = SimpleQueue()
        failures: list[Exception] = []
        with (
            executor.session(shared, running) as submit,
            progress_bar(title, sum(map(size, jobs))) as advance,
        ):
            while waiting or running:
                room = 2 * executor.threads + 1 - len(running)
                attempts = [waiting.popleft() for _ in range(min(room, len(waiting)))]
                for batch in _batches(attempts, 1 if self.is_local else _JOBS_IN_A_MESSAGE):
                    futures = submit([partial(_guarded, work, load(each.job)) for each in batch])
                    for future, attempt in zip(futures, batch, strict=True):
                        running[future] = attempt
                        future.add_done_callback(finished.put)
                done = _all_that_have_come(finished)
                if not done:
                    executor.check()
                    continue
                ended = [running.pop(future) for future in done]
                for attempt, result in zip(ended, self._results(done), strict=True):
                    if not isinstance(result, _Failure):
                        advance(size(attempt.job))
                        yield attempt.job, result
                        continue
                    may_pass = isinstance(result.error, ReadError)
                    if may_pass and not attempt.is_retry:
                        waiting.appendleft(attempt._replace(is_retry=True))
                        continue
                    failures.append(result.error)
                    if not may_pass or len(failures) >= _FAILURES_BEFORE_STOPPING:
                        waiting.clear()
        if failures:
            raise failures[0]

    @property
    def _executor(self) -> Threads | Cluster:
        """Started on first use, so that a command with nothing left to do starts no cluster."""
        if self._started is None:
            self._started = self._start()
        return self._started

    def _start(self) -> Threads | Cluster:
        if self._scheduler:
            return Cluster.at(self._scheduler)
        if self._may_use_client and "distributed" in sys.modules:
            with suppress(ValueError):  # There is no current client.
                return Cluster(sys.modules["distributed"].default_client())
        count = self._workers or default_workers(self._bytes_per_worker)
        if self._process_environment is not None:
            return Cluster.of_processes(count, self._process_environment)
        return Threads(count)

    def _results(self, futures: Sequence[Any]) -> list[Any]:
        try:
            return self._executor.results(futures)
        except WorkersDied:
            raise CubeError(
                "Workers keep dying on one task. Give each thread "
                f"{self._bytes_per_worker / 1e9:g} GB of memory, and run the same command again."
            ) from None


def default_workers(bytes_each: float) -> int:
    """One for each core, as far as memory allows."""
    from dask.system import CPU_COUNT

    return max(1, min(CPU_COUNT, int(psutil.virtual_memory().available / bytes_each)))


def _batches(attempts: list[_Attempt], size: int) -> list[list[_Attempt]]:
    return [attempts[first : first + size] for first in range(0, len(attempts), size)]


def _all_that_have_come(finished: SimpleQueue[Any]) -> list[Any]:
    """Waits a while for the first."""
    try:
        first = finished.get(timeout=_CHECK_EVERY_SECONDS)
    except Empty:
        return []
    return [first, *(finished.get() for _ in range(finished.qsize()))]


def _guarded(work: Callable[[Any, Any], Any], job: Any, shared: Any) -> Any:
    try:
        return work(shared, job)
    except (CubeError, OSError) as error:
        return _Failure(error.with_traceback(None))
