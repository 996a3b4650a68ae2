"""Where the runner's jobs run: on local threads, or on a Dask cluster."""

from __future__ import annotations

import logging
import pickle
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, cast
from uuid import uuid4

from .console import note
from .errors import CubeError

if TYPE_CHECKING:
    from distributed import Client

CONNECT_SECONDS = 10
_RECOUNT_SECONDS = 1
_LARGE_GRAPH = "distributed.admin.large-graph-warning-threshold"

type Submit = Callable[[Sequence[Callable[[Any], Any]]], list[Any]]
"""Starts `job(shared)` for each job, and returns their futures."""

_stopped_sessions: set[str] = set()
"""On a worker: those whose remaining jobs are to be passed over."""


class WorkersDied(Exception):
    """Each worker that took up a job has died."""


class Threads:
    """The work releases the GIL, so threads need no start-up and no `__main__` guard."""

    def __init__(self, count: int) -> None:
        self.threads = count
        self._pool = ThreadPoolExecutor(count, "cropcube-worker")

    @contextmanager
    def session(self, shared: Any, running: Collection[Any]) -> Iterator[Submit]:
        """When it ends, none of the futures still in `running` is at work."""
        try:
            yield lambda jobs: [self._pool.submit(job, shared) for job in jobs]
        finally:
            wait([future for future in running if not future.cancel()])

    def results(self, futures: Sequence[Any]) -> list[Any]:
        return [future.result() for future in futures]

    def check(self) -> None:
        """Threads cannot go missing."""

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


class Cluster:
    """A Dask client's workers."""

    def __init__(self, client: Client, resources: ExitStack | None = None) -> None:
        self.client = client
        self._resources = resources or ExitStack()
        self._threads = 0
        self._counted_at = -float("inf")
        self._had_workers = True

    @classmethod
    def at(cls, scheduler: str, resources: ExitStack | None = None) -> Cluster:
        from distributed import Client

        resources = resources or ExitStack()
        try:
            client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except OSError, ValueError:
            raise CubeError(
                f"No Dask scheduler answers at {scheduler}. Start `dask scheduler`, and give the "
                "address that it prints."
            ) from None
        resources.callback(client.close)
        return cls(client, resources)

    @classmethod
    def of_processes(cls, count: int, environment: Mapping[str, object]) -> Cluster:
        """Local processes of one thread each, started with these environment variables."""
        import dask.config
        from distributed import LocalCluster

        resources = ExitStack()
        settings = {
            "distributed.nanny.pre-spawn-environ": dict(environment),
            # With no dashboard, nobody reads the profiler's samples.
            "distributed.worker.profile.enabled": False,
        }
        resources.enter_context(dask.config.set(settings))
        processes = LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            memory_limit=0,
            dashboard_address=None,  # pyright: ignore[reportArgumentType]
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        )
        resources.enter_context(processes)
        return cls.at(processes.scheduler_address, resources)

    @property
    def threads(self) -> int:
        """Workers come and go, but asking before every job would slow a large cluster."""
        if monotonic() - self._counted_at > _RECOUNT_SECONDS:
            self._threads = sum(self.client.nthreads().values())  # pyright: ignore[reportAttributeAccessIssue]
            self._counted_at = monotonic()
        return self._threads

    @contextmanager
    def session(self, shared: Any, running: Collection[Any]) -> Iterator[Submit]:
        """When it ends, none of the futures still in `running` is at work."""
        import dask.config
        from cloudpickle import dumps

        session = uuid4().hex
        with dask.config.set({_LARGE_GRAPH: "2GB"}):  # Jobs carry pixels and weights on purpose.
            # A task, not scattered data: the scheduler can then replace it when a worker is lost.
            # Both travel as bytes, so that the scheduler need not unpack models or import torch.
            common = self.client.submit(partial(pickle.loads, dumps(shared)), pure=False)

            def submit(jobs: Sequence[Callable[[Any], Any]]) -> list[Any]:
                packed = [dumps(job) for job in jobs]
                return self.client.map(_run, packed, shared=common, session=session, pure=False)

            try:
                yield submit
            finally:
                if running:
                    self._drain(session, list(running))

    def results(self, futures: Sequence[Any]) -> list[Any]:
        """In one request, since a round trip for each job would limit a large cluster."""
        from distributed import KilledWorker

        try:
            return cast(list[Any], self.client.gather(list(futures)))
        except KilledWorker:
            raise WorkersDied from None
        except CancelledError:
            raise CubeError("The scheduler was lost. Run the same command again.") from None

    def check(self) -> None:
        """Say so when there is no worker to wait for."""
        has_workers = self.threads > 0
        if self._had_workers and not has_workers:
            address = self.client.scheduler.address  # pyright: ignore[reportOptionalMemberAccess]
            note(f"The cluster has no worker. Waiting for one: run `dask worker {address}`.")
        self._had_workers = has_workers

    def close(self) -> None:
        self._resources.close()

    def _drain(self, session: str, futures: list[Any]) -> None:
        """Dask cannot stop a running task, which would write on after the output is released."""
        from distributed import wait as wait_for

        with suppress(CancelledError, OSError):
            note("Waiting for the workers to finish the tiles that they have begun.")
            self.client.run(_stop, session, on_error="ignore")
            while self.threads and not all(future.done() for future in futures):
                with suppress(TimeoutError), self.client.as_current():
                    wait_for(futures, timeout=_RECOUNT_SECONDS)


def _stop(session: str) -> None:
    _stopped_sessions.add(session)


def _run(job: bytes, shared: Any, session: str) -> Any:
    return None if session in _stopped_sessions else pickle.loads(job)(shared)
