"""Errors that a user can mend. Each message names the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class CubeError(Exception):
    """Base of every error that cropcube raises on purpose; the command prints it as one line."""


class ReadError(CubeError):
    """A catalog, scene or store could not be read, even after retries."""

    href: str | None = None
    """The scene's file, if it was one."""


def already_exists(path: object, option: str = "--out") -> CubeError:
    """The error for a file that would be replaced unasked."""
    return CubeError(f"{path} exists. Choose another {option}, or replace it with --overwrite.")


def unknown(kind: str, name: object, known: Iterable[str]) -> CubeError:
    """The error for a name that is not among `known`."""
    choices = sorted(known)
    close = get_close_matches(str(name), choices, n=1)
    guess = f" Did you mean '{close[0]}'?" if close else ""
    return CubeError(f"Unknown {kind} '{name}'.{guess} Choose from: {', '.join(choices)}.")
