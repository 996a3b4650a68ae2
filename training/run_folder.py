"""Claiming the folder of a run: start it, resume it, or refuse to replace it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..cube.common.errors import CubeError
from ..cube.common.files import write_atomically
from ..models.bundle import CARD, WEIGHTS

SETTINGS = "settings.json"
CHECKPOINT = "checkpoint.safetensors"
LOG = "epochs.csv"
_LOCK = ".lock"


@contextmanager
def claim(folder: Path, settings: dict[str, Any], *, overwrite: bool) -> Iterator[bool]:
    """Hold `folder` for a run with these settings. Yields whether that run is already finished."""
    settings = json.loads(json.dumps(settings))
    saved = folder / SETTINGS
    if folder.exists() and not saved.is_file():
        visible = folder.is_file() or any(not p.name.startswith(".") for p in folder.iterdir())
        if visible:
            raise CubeError(f"{folder} holds something that is not a run. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise CubeError(f"Another process is training {folder}. Wait for it to end.") from None
    with lock:
        if overwrite:
            for name in (CARD, WEIGHTS, CHECKPOINT, LOG):
                (folder / name).unlink(missing_ok=True)
        elif saved.is_file() and (changed := _changes(json.loads(saved.read_bytes()), settings)):
            raise CubeError(
                f"{folder} holds a run with other settings ({', '.join(changed)}). "
                "Choose another --out, or replace it with --overwrite."
            )
        write_atomically(saved, json.dumps(settings, indent=2).encode())
        yield (folder / CARD).is_file()
        (folder / CHECKPOINT).unlink(missing_ok=True)


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    changed = []
    for key in dict.fromkeys([*new, *old]):
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            changed += _changes(before, after)
        elif before != after:
            changed.append(key)
    return changed
