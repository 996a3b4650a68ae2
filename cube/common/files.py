"""Writing one local file, so that a kill or a full disk never leaves half of it."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import CubeError, already_exists

Inputs = Iterable[str | Path | None]
"""What a command reads. Those that are None or no local path are passed over."""


def check_output(
    path: str | Path, *, overwrite: bool, inputs: Inputs = (), option: str = "--out"
) -> Path:
    """The local file to write, unless that would replace an input, or anything else unasked."""
    if "://" in str(path):
        raise CubeError(f"{option} must be a file on this computer, not a URL.")
    path = Path(path).expanduser()
    refuse_input(path, inputs, option)
    if path.is_dir():
        raise CubeError(f"{path} is a folder. Give {option} the name of a file.")
    if path.exists() and not overwrite:
        raise already_exists(path, option)
    return path


def refuse_input(path: Path, inputs: Inputs, option: str = "--out") -> None:
    """Not even `--overwrite` replaces an input, under any of its names."""
    for each in filter(None, inputs):
        with suppress(OSError, ValueError):
            if path.samefile(Path(each).expanduser()):
                raise CubeError(f"{path} is also an input. Choose another {option}.")


def cannot_write(path: object, cause: object) -> CubeError:
    """The error for a write that failed and changed nothing."""
    return CubeError(
        f"Cannot write {path}: {getattr(cause, 'strerror', None) or cause}. Check the folder and "
        "its free space, and run the same command again. What was finished is kept."
    )


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a sibling path to write to, which becomes `path` if nothing goes wrong."""
    draft = path.with_name(f".{path.stem}.draft{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)  # GDAL would add to what a killed command left.
        yield draft
        draft.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def write_atomically(path: Path, content: bytes) -> None:
    with staged(path) as draft:
        draft.write_bytes(content)


def fingerprint(*parts: object) -> str:
    """A short, stable hash of JSON-like values."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def file_fingerprint(path: Path) -> str:
    """A short hash of a file's contents."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def cache_folder() -> Path:
    """For what can be fetched or made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cropcube"
