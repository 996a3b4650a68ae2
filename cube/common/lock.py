"""One writer at a time, in a way that a killed writer cannot block its own rerun."""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Event, Thread
from typing import Any
from uuid import uuid4

import psutil
from filelock import FileLock, Timeout

from .console import note
from .errors import CubeError
from .files import cannot_write
from .object_stores import ConditionFailed
from .storage import LocalStorage, ObjectStorage, Storage

LOCK = "writer.lock"
HEARTBEAT_SECONDS = 3
_MISSED_BEATS = 5
_RETRY_SECONDS = 0.2


class Busy(CubeError):
    def __init__(self, name: str) -> None:
        super().__init__(f"Another process is writing to {name}. Wait for it to end, or stop it.")

    def __reduce__(self) -> tuple[Any, ...]:
        return CubeError, self.args


@contextmanager
def writing(storage: Storage, name: str, wait: bool) -> Iterator[Callable[[], None]]:
    """Hold the lock in `storage`. Yields a check that raises `Busy` if it has since been lost."""
    with ExitStack() as held:
        while True:
            try:
                if isinstance(storage, LocalStorage):
                    check = held.enter_context(_file_lock(storage, name))
                else:
                    check = held.enter_context(_Lease(storage, name).held())
                break
            except Busy:
                if not wait:
                    raise
                time.sleep(_RETRY_SECONDS)
        yield check


@contextmanager
def _file_lock(storage: LocalStorage, name: str) -> Iterator[Callable[[], None]]:
    """The operating system releases this lock when its process dies."""
    path = storage.folder / LOCK
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path).acquire(timeout=0)
    except Timeout, FileNotFoundError:  # The last writer may be removing the folder.
        raise Busy(name) from None
    except OSError as error:
        raise cannot_write(name, error) from None
    with lock:
        if not path.exists():  # The last writer removed the file between our opening and locking.
            raise Busy(name)
        try:
            yield lambda: None
        finally:
            with suppress(OSError):  # On Windows, filelock removes it.
                path.unlink()


class _Lease:
    """An object that its holder keeps rewriting. One that has stopped changing is free.

    Every write is conditional on the version last seen, so of two writers only one succeeds.
    """

    def __init__(self, storage: ObjectStorage, name: str) -> None:
        self._storage = storage
        self._name = name
        self._holder = {"host": socket.gethostname(), "process": os.getpid(), "id": uuid4().hex}
        self._version: dict[str, Any] | None = None
        self._lost = False

    @contextmanager
    def held(self) -> Iterator[Callable[[], None]]:
        last_holder, self._version = self._read()
        if last_holder and self._is_alive(last_holder):
            raise Busy(self._name)
        self._renew()
        self._check()
        done = Event()
        heart = Thread(target=self._keep_renewing, args=[done], daemon=True)
        heart.start()
        try:
            yield self._check
        finally:
            done.set()
            heart.join()
            if not self._lost:
                with suppress(CubeError):
                    self._storage.delete(LOCK)

    def _check(self) -> None:
        if self._lost:
            raise Busy(self._name)

    def _read(self) -> tuple[dict[str, Any] | None, dict[str, Any] | None]:
        """The holder, and the object's version."""

        def read(store: Any) -> tuple[dict[str, Any], dict[str, Any]]:
            answer = store.get(LOCK)
            version = {key: answer.meta[key] for key in ("e_tag", "version")}
            return json.loads(bytes(answer.bytes())), version

        try:
            return self._storage.call(read)
        except FileNotFoundError:
            return None, None

    def _renew(self) -> None:
        content = json.dumps(self._holder | {"time": time.time()}).encode()
        mode = {key: value for key, value in (self._version or {}).items() if value} or "create"
        try:
            self._version = self._storage.call(lambda store: store.put(LOCK, content, mode=mode))
        except ConditionFailed, FileNotFoundError:
            # Our own write may have arrived although its answer did not.
            holder, self._version = self._read()
            self._lost = holder is None or holder["id"] != self._holder["id"]

    def _keep_renewing(self, done: Event) -> None:
        while not (done.wait(HEARTBEAT_SECONDS) or self._lost):
            with suppress(CubeError):
                self._renew()

    def _is_alive(self, holder: dict[str, Any]) -> bool:
        if holder["host"] == self._holder["host"] and not psutil.pid_exists(holder["process"]):
            return False
        note(f"Checking whether the last writer, on {holder['host']}, is still running.")
        for _ in range(_MISSED_BEATS):
            time.sleep(HEARTBEAT_SECONDS)
            now, self._version = self._read()
            if now != holder:
                return now is not None
        return False
