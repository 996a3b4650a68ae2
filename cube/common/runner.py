"""The tile runner: bounded submission to Dask, retries and progress."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import dask.config
import psutil

from .console import note, progress_bar
from .errors import CubeError, ReadError

if TYPE_CHECKING:
    from distributed import Client

CONNECT_SECONDS = 10
MAX_WORKERS = 512
# One bad tile should not cost the night's work, but a dead network should not take all night.
_FAILURES_BEFORE_STOPPING = 5

_LARGE_GRAPH = "distributed.admin.large-graph-warning-threshold"

Shared = TypeVar("Shared")
Job = TypeVar("Job")
Result = TypeVar("Result")


@dataclass
class _Failure:
    """Returned rather than raised, so that workers log no traceback for a user's mistake."""

    error: Exception


class Runner:
    """Runs jobs on `scheduler`, on the current Dask client, or on `workers` local threads."""

    def __init__(
        self,
        workers: int | None = None,
        scheduler: str | None = None,
        bytes_per_worker: float = 1.5e9,
    ) -> None:
        if workers is not None and scheduler:
            raise CubeError("Give --workers or --scheduler, not both.")
        if workers is not None and not 1 <= workers <= MAX_WORKERS:
            raise CubeError(f"--workers must be between 1 and {MAX_WORKERS}.")
        self._workers, self._scheduler = workers, scheduler
        self._bytes_per_worker, self._resources = bytes_per_worker, ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()
        vars(self).pop("client", None)

    @property
    def threads(self) -> int:
        return sum(self.client.nthreads().values())  # pyright: ignore[reportAttributeAccessIssue]

    def connect(self) -> None:
        """Fail now if the scheduler is unreachable, before anything is changed."""
        if self._scheduler:
            self.client.nthreads()

    @cached_property
    def client(self) -> "Client":
        """Started on first use, so that a command with nothing left to do starts no cluster."""
        from distributed import Client, default_client

        if self._scheduler:
            try:
                client = Client(self._scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError):
                raise CubeError(
                    f"No Dask scheduler answers at {self._scheduler}. Start `dask scheduler`, and "
                    "give the address that it prints."
                ) from None
            self._resources.callback(client.close)
            if not client.nthreads():
                note(f"Waiting for a worker: run `dask worker {self._scheduler}`.")
            return client
        if self._workers is None:
            try:
                return default_client()
            except ValueError:
                pass
        return self._local_client(self._workers or default_workers(self._bytes_per_worker))

    def _local_client(self, threads: int) -> "Client":
        """Threads, since the work releases the GIL: no start-up cost and no `__main__` guard."""
        from distributed import Client, LocalCluster
        from distributed.comm import inproc

        # Dask would find this address, a mere label in-process, by aiming a socket at the internet.
        inproc.global_manager._ip = "127.0.0.1"  # pyright: ignore[reportAttributeAccessIssue]
        quiet = {
            "distributed.worker.profile.enabled": False,
            "distributed.admin.system-monitor.gil.enabled": False,
            "distributed.scheduler.http.routes": [],
            "distributed.worker.http.routes": [],
            "distributed.scheduler.worker-ttl": None,
            # In one process, Dask's log of messages would keep each job's pixels alive.
            "distributed.admin.low-level-log-length": 0,
        }
        self._resources.enter_context(dask.config.set(quiet))
        cluster = LocalCluster(
            n_workers=1,
            threads_per_worker=threads,
            processes=False,
            memory_limit=0,
            dashboard_address=None,  # pyright: ignore[reportArgumentType]
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address=None,
            silence_logs=logging.CRITICAL,
        )
        self._resources.enter_context(cluster)
        client = Client(cluster, set_as_default=False)
        self._resources.callback(client.close)
        return client

    def map(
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
        that only this process can read.
        """
        if not jobs:
            return
        from distributed import KilledWorker, as_completed

        client = self.client
        # Jobs carry pixels and weights on purpose.
        self._resources.enter_context(dask.config.set({_LARGE_GRAPH: "2GB"}))
        # A task, not scattered data: the scheduler can then replace it when a worker is lost.
        common = client.submit(partial(_identity, shared), pure=False)
        waiting = deque((job, False) for job in jobs)
        running, submitted = as_completed(loop=client.loop), {}
        failures: list[Exception] = []

        def top_up() -> None:
            room = 2 * self.threads + 1
            while waiting and len(submitted) < room and len(failures) < _FAILURES_BEFORE_STOPPING:
                entry = waiting.popleft()
                future = client.submit(partial(_guarded, work, load(entry[0])), common, pure=False)
                submitted[future] = entry
                running.add(future)

        try:
            with progress_bar(title, sum(map(size, jobs))) as advance:
                top_up()
                for future in running:
                    job, retried = submitted.pop(future)
                    result = future.result()  # pyright: ignore[reportAttributeAccessIssue]
                    if not isinstance(result, _Failure):
                        advance(size(job))
                        yield job, result
                    elif isinstance(result.error, ReadError) and not retried:
                        waiting.appendleft((job, True))
                    else:
                        failures.append(result.error)
                        if not isinstance(result.error, ReadError):
                            waiting.clear()
                    if waiting:
                        top_up()
        except KilledWorker:
            raise CubeError(
                "Workers keep dying on one tile. Give each thread "
                f"{self._bytes_per_worker / 1e9:g} GB of memory, and run the same command again."
            ) from None
        except CancelledError:
            raise CubeError("The scheduler was lost. Run the same command again.") from None
        if failures:
            raise failures[0]


def default_workers(bytes_each: float) -> int:
    from dask.system import CPU_COUNT

    return max(1, min(CPU_COUNT, int(psutil.virtual_memory().available / bytes_each)))


def _identity(value: Shared) -> Shared:
    return value


def _guarded(work: Callable[[Any, Any], Any], job: Any, shared: Any) -> Any:
    try:
        return work(shared, job)
    except (CubeError, OSError) as error:
        return _Failure(error.with_traceback(None))
