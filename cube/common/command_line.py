"""Spelling a command line that a user can paste."""

import inspect
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from .http import redacted
from .options import as_text


def command_line(
    command: str,
    *arguments: object,
    options: Mapping[str, Any],
    defaults_of: Callable[..., Any] | None = None,
) -> str:
    """`cube COMMAND ARGUMENTS --OPTION VALUE ...`, quoted for a shell and without secrets.

    An option is left out if it is None or False, or has its default in the function `defaults_of`.
    """
    parameters = inspect.signature(defaults_of).parameters if defaults_of else {}
    words = ["cube", *command.split(), *(redacted(str(argument)) for argument in arguments)]
    for name, value in options.items():
        if value is None or value is False:
            continue
        text = _as_option_text(value)
        if name in parameters and text == _as_option_text(parameters[name].default):
            continue
        words.append(f"--{name.replace('_', '-')}")
        if value is not True:
            words.append(redacted(text))
    return shlex.join(words)


def _as_option_text(value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}={each}" for key, each in value.items())
    return as_text(value)
