"""Errors that a user can fix. Each message names the cause and the remedy."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_SWITCHES = {
    *("--overwrite", "--all-land", "--background", "--dry-run", "--skip-unreadable"),
    *("--random-months", "--probabilities", "--keep-clouds", "--any-year", "--map-gaps"),
}


class CubeError(Exception):
    """Base of every error that cropcube raises on purpose; the command prints it as one line."""

    def __init__(self, message: str = "") -> None:
        super().__init__(message)
        # Tracebacks show notes, and the command does not. Whole commands in backticks stay.
        options = dict.fromkeys(re.findall(r"--[a-z][a-z-]+", re.sub("`.*?`", "", message)))
        if options:
            spelled = ", ".join(f"{option} is {_in_python(option)}" for option in options)
            self.add_note(f"In Python, {spelled}.")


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


def _in_python(option: str) -> str:
    name = "from_run" if option == "--from" else option.removeprefix("--").replace("-", "_")
    return f"{name}=True" if option in _SWITCHES else f"{name}=..."
