"""One writer at a time, in a way that a killed writer cannot block its own rerun."""

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Event, Thread
from uuid import uuid4

import psutil
from filelock import FileLock, Timeout

from .console import note
from .errors import CubeError
from .storage import DRAFTS, LocalStorage, S3Storage, Storage

LOCK = "provenance/writer.lock"
HEARTBEAT_SECONDS = 3
_MISSED_BEATS = 5
_SETTLE_SECONDS = 0.5


@contextmanager
def writing(storage: Storage, wait: bool = False) -> Iterator[None]:
    with ExitStack() as held:
        while True:
            lock = _file_lock(storage) if isinstance(storage, LocalStorage) else _lease(storage)
            try:
                held.enter_context(lock)
                break
            except _Busy:
                if not wait:
                    raise
                time.sleep(_SETTLE_SECONDS)
        yield


class _Busy(CubeError):
    pass


def _busy(storage: Storage) -> _Busy:
    return _Busy(
        f"Another process is writing to {storage.location}. Wait for it to end, or stop it."
    )


@contextmanager
def _file_lock(storage: LocalStorage) -> Iterator[None]:
    """The operating system releases this lock when its process dies."""
    try:
        lock = FileLock(storage.folder / LOCK).acquire(timeout=0)
    except Timeout:
        raise _busy(storage) from None
    with lock:
        storage.delete_folder(DRAFTS)
        yield


@contextmanager
def _lease(storage: S3Storage) -> Iterator[None]:
    """An object that its holder keeps rewriting. One that has stopped changing is free."""
    holder = {"host": socket.gethostname(), "process": os.getpid(), "id": uuid4().hex}

    def beat() -> bytes:
        storage.put(LOCK, content := json.dumps(holder | {"time": time.time()}).encode())
        return content

    def keep_beating() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            with suppress(CubeError):
                beat()

    if (held := storage.get(LOCK)) and _is_alive(storage, held):
        raise _busy(storage)
    # Not every S3 server has conditional writes. Of two that start together, the later one wins.
    ours = beat()
    time.sleep(_SETTLE_SECONDS)
    if storage.get(LOCK) != ours:
        raise _busy(storage)
    done = Event()
    heart = Thread(target=keep_beating, daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        with suppress(CubeError):
            storage.delete(LOCK)


def _is_alive(storage: S3Storage, held: bytes) -> bool:
    holder = json.loads(held)
    if holder["host"] == socket.gethostname() and not psutil.pid_exists(holder["process"]):
        return False
    note(f"Checking whether the last writer, on {holder['host']}, is still running.")
    for _ in range(_MISSED_BEATS):
        time.sleep(HEARTBEAT_SECONDS)
        if (now := storage.get(LOCK)) != held:
            return now is not None
    return False
