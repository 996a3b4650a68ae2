"""The one way to claim and publish an output: a cube, run, study, table or map.

    with claim_folder(out, "run", holds_result=has_card, inputs=[cube]) as claim:
        draft = claim.draft(settings, overwrite=overwrite)  # Resumes, if the settings are the same.
        ...  # Write into draft.storage, and read it back.
        draft.publish(last="card.json")

Until `publish`, the old result is untouched. Publishing only renames files, by a list that is
saved first, so the next claim completes what a kill cut short. Files that it does not name, such
as a user's own, are never touched.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from .errors import CubeError
from .files import Inputs, cannot_write, refuse_input
from .lock import LOCK, writing
from .storage import HALF_WRITTEN, LocalStorage, Storage, storage_at

PARTIAL = ".partial"
"""Unfinished work lies in FOLDER/.partial, or beside a file in FILE.partial."""

_CLAIM = "cropcube.json"
_BEGAN_EMPTY = "began-empty"
"""Proves that a folder with no result yet holds only what we wrote."""
_JOURNAL = "publishing.json"
_SETTINGS = "settings.json"
_FILES_AT_ONCE = 16


@dataclass
class Claim:
    """An output, held against other writers."""

    name: str
    kind: str
    target: Storage
    """The output folder, or the folder of the output file."""
    _work_prefix: str
    _inputs: list[str | Path | None]
    _check_lock: Callable[[], None]

    def draft(self, settings: Mapping[str, Any], *, overwrite: bool, task: str = "work") -> Draft:
        """The task's unfinished work if it has these settings; otherwise an empty draft.

        Work with other settings is given up only with `overwrite`. Tasks do not disturb each other.
        """
        settings = json.loads(json.dumps(settings, default=str))
        draft = Draft(self, task)
        saved = _read_json(self._work, f"{task}/{_SETTINGS}")
        if saved == settings:
            draft.resumed = True
            return draft
        if saved is not None and not overwrite and draft.has_progress():
            raise CubeError(
                f"{self.name} has an unfinished {self.kind} with other settings "
                f"({', '.join(changed_settings(saved, settings))}). Finish that one, choose "
                "another --out, or replace it with --overwrite."
            )
        self.discard(task)
        self._work.put(f"{task}/{_SETTINGS}", json.dumps(settings, indent=1).encode())
        return draft

    def discard(self, task: str = "work") -> None:
        """Give up a task's unfinished work."""
        self._work.delete(f"{task}/{_SETTINGS}")
        self._work.delete_folder(task)

    def require_space(self, needed_bytes: float) -> None:
        """Stop early if the disk cannot hold this much beside what is there."""
        free = self.target.free_bytes()
        if needed_bytes > free:
            raise CubeError(
                f"The {self.kind} {self.name} needs about {decimal(round(needed_bytes))} more, and "
                f"its disk has {decimal(round(free))} free. An old result stays until the new one "
                "is complete. Free some space, or choose another --out."
            )

    @property
    def _work(self) -> Storage:
        return self.target.child(self._work_prefix)


@dataclass
class Draft:
    """A result in the making, which outlives a failure."""

    claim: Claim
    task: str
    resumed: bool = False

    @property
    def storage(self) -> Storage:
        """The files to publish, under the names that they will have."""
        return self.claim._work.child(f"{self.task}/draft")

    @property
    def scratch(self) -> Storage:
        """Files that only serve resuming, such as checkpoints. They are never published."""
        return self.claim._work.child(f"{self.task}/scratch")

    @property
    def folder(self) -> Path:
        """`storage` as a local folder."""
        return _local_folder(self.storage)

    @property
    def scratch_folder(self) -> Path:
        return _local_folder(self.scratch)

    def has_progress(self) -> bool:
        return bool(self.storage.names() or self.scratch.names())

    def publish(self, last: str, *, remove: Iterable[str] = (), withdraw: bool = True) -> None:
        """Put the draft's files in place, which ends the draft.

        `last` is the file that marks the result as finished. With `withdraw`, the old one goes
        first, so that nobody reads a mixture. `remove` names the old result's files and folders
        that are to go.
        """
        target = self.claim.target
        moved = [key for key in self.storage.sizes() if not key.endswith(HALF_WRITTEN)]
        if last not in moved:
            raise CubeError(f"The new {self.claim.kind} lacks {last}. Run the same command again.")
        old = set()
        for name in remove:
            old.update([name] if target.exists(name) else target.sizes(name))
        removed = sorted(old.difference(moved))
        if isinstance(target, LocalStorage):
            _prepare_folders(target, moved, removed, self.claim._inputs)
        self.claim._check_lock()
        journal = {
            "task": self.task,
            "move": [key for key in moved if key != last],
            "remove": removed,
            "last": last,
            "withdraw": withdraw,
        }
        self.claim._work.put(_JOURNAL, json.dumps(journal).encode())
        try:
            _complete_publishing(self.claim)
        except KeyboardInterrupt:
            _complete_publishing(self.claim)
            raise


@contextmanager
def claim_folder(
    location: str | Path,
    kind: str,
    *,
    holds_result: Callable[[Storage], bool],
    inputs: Inputs = (),
    wait: bool = False,
) -> Iterator[Claim]:
    """Claim a folder that is new or empty, or where `holds_result` finds an output of this kind.

    While it holds no result, the caller may also write into `claim.target` directly.
    """
    target = storage_at(location)
    inputs = list(inputs)
    if isinstance(target, LocalStorage):
        refuse_input(target.folder, inputs)
    check_folder(target, kind, holds_result)
    is_new = not target.names()
    try:
        with _claimed(str(location), kind, target, PARTIAL, inputs, wait) as claim:
            check_folder(target, kind, holds_result)
            if not _visible_names(target):
                claim._work.put(_BEGAN_EMPTY, kind.encode())
            yield claim
    finally:
        if is_new:
            _remove_if_empty(target)


@contextmanager
def claim_file(location: str | Path, kind: str, *, inputs: Inputs = ()) -> Iterator[Claim]:
    """Claim a file, with those that go beside it. The caller checks that it may be replaced."""
    target, name = split_location(location)
    inputs = list(inputs)
    if isinstance(target, LocalStorage):
        refuse_input(target.folder / name, inputs)
    with _claimed(str(location), kind, target, f"{name}{PARTIAL}", inputs, False) as claim:
        yield claim


def check_folder(target: Storage, kind: str, holds_result: Callable[[Storage], bool]) -> None:
    """Refuse a folder that is not provably ours. Not even `--overwrite` replaces one."""
    is_file = isinstance(target, LocalStorage) and target.folder.is_file()
    if not is_file:
        if not _visible_names(target) or is_being_published(target) or holds_result(target):
            return
        if target.get(f"{PARTIAL}/{_BEGAN_EMPTY}") == kind.encode():
            return
    raise CubeError(
        f"{target.location} holds something that is not a {kind}, or is a {kind} whose "
        "description was lost. Nothing was changed. Choose another --out."
    )


def is_being_published(folder: Storage) -> bool:
    """Whether a new result is going into place, or a command was killed while that went on."""
    return folder.exists(f"{PARTIAL}/{_JOURNAL}")


def draft_being_published(folder: Storage) -> Storage | None:
    """Then, where the files are that have not gone into place yet."""
    journal = _read_json(folder, f"{PARTIAL}/{_JOURNAL}")
    return folder.child(f"{PARTIAL}/{journal['task']}/draft") if journal else None


def split_location(location: str | Path) -> tuple[Storage, str]:
    """The folder of a file, at a path or a URL, and the file's name."""
    if "://" in str(location):
        folder, _, name = str(location).rpartition("/")
        return storage_at(folder), name
    path = Path(location).expanduser()
    return storage_at(path.parent), path.name


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The names of the settings that differ, looking into nested tables."""
    changed = []
    for key in dict.fromkeys([*new, *old]):
        before = old.get(key)
        after = new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            changed += changed_settings(before, after)
        elif before != after:
            changed.append(key)
    return changed


@contextmanager
def _claimed(
    name: str,
    kind: str,
    target: Storage,
    work_prefix: str,
    inputs: list[str | Path | None],
    wait: bool,
) -> Iterator[Claim]:
    work = target.child(work_prefix)
    left_over = set(_visible_names(work))
    if left_over - {LOCK} and _CLAIM not in left_over:
        raise CubeError(f"{work.location} is in the way. Move it, or choose another --out.")
    try:
        with writing(work, name, wait) as check_lock:
            claim = Claim(name, kind, target, work_prefix, inputs, check_lock)
            succeeded = False
            try:
                if work.exists(_CLAIM):
                    _delete_half_written(target if work_prefix == PARTIAL else work)
                    _complete_publishing(claim)
                else:
                    work.put(_CLAIM, b"{}")
                yield claim
                succeeded = True
            finally:
                with suppress(CubeError, OSError):
                    _tidy(claim, succeeded)
    finally:
        _remove_if_empty(work)


def _tidy(claim: Claim, succeeded: bool) -> None:
    """Leave nothing behind but what a rerun needs."""
    claim._check_lock()
    work = claim._work
    if work.exists(_JOURNAL):
        return
    for task in set(_visible_names(work)) - {LOCK, _CLAIM, _BEGAN_EMPTY}:
        draft = Draft(claim, task)
        if not (draft.storage.sizes() or draft.scratch.sizes()):
            claim.discard(task)
    if succeeded or not _visible_names(claim.target):
        work.delete(_BEGAN_EMPTY)
    if set(_visible_names(work)) <= {LOCK, _CLAIM}:
        work.delete(_CLAIM)


def _complete_publishing(claim: Claim) -> None:
    """Each step can be repeated."""
    journal = _read_json(claim._work, _JOURNAL)
    if journal is None:
        return
    target = claim.target
    drafted = f"{claim._work_prefix}/{journal['task']}/draft"

    def move(key: str) -> None:
        with suppress(FileNotFoundError):  # Moved before an interruption.
            target.move(f"{drafted}/{key}", key)

    if journal["withdraw"] and target.exists(f"{drafted}/{journal['last']}"):
        target.delete(journal["last"])
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        list(pool.map(move, journal["move"]))
        move(journal["last"])
        list(pool.map(target.delete, journal["remove"]))
    folders = {folder for key in journal["remove"] for folder in Path(key).parents[:-1]}
    for folder in sorted(folders, reverse=True):
        _remove_if_empty(target.child(folder.as_posix()))
    claim.discard(journal["task"])
    claim._work.delete(_BEGAN_EMPTY)
    claim._work.delete(_JOURNAL)


def _prepare_folders(
    target: LocalStorage, moved: list[str], removed: list[str], inputs: Inputs
) -> None:
    """Whatever could refuse a move, such as a full disk, does so before the first one."""
    for key in (*moved, *removed):
        path = target.folder / key
        if path.is_dir():
            raise CubeError(f"The folder {path} is in the way. Move it, or choose another --out.")
        if path.exists():
            refuse_input(path, inputs)
    try:
        for folder in {(target.folder / key).parent for key in moved}:
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_write(target.location, error) from None


def _delete_half_written(storage: Storage) -> None:
    if isinstance(storage, LocalStorage):
        for path in storage.folder.rglob(f".*{HALF_WRITTEN}"):
            path.unlink(missing_ok=True)


def _remove_if_empty(storage: Storage) -> None:
    if isinstance(storage, LocalStorage):
        with suppress(OSError):
            storage.folder.rmdir()


def _local_folder(storage: Storage) -> Path:
    if not isinstance(storage, LocalStorage):
        raise CubeError("--out must be on this computer, not a URL.")
    storage.folder.mkdir(parents=True, exist_ok=True)
    return storage.folder


def _visible_names(storage: Storage) -> list[str]:
    return [name for name in storage.names() if not name.startswith(".")]


def _read_json(storage: Storage, key: str) -> dict[str, Any] | None:
    """None if the record is missing or damaged."""
    try:
        return json.loads(storage.get(key) or b"")
    except ValueError:
        return None
