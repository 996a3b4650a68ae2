"""A library function's parameters, as the command line takes them."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, get_args, get_type_hints

from cyclopts import Parameter

from .option_help import OPTION_HELP

_RESERVED_WORDS = {"from_run": "--from"}
"""Options whose names Python reserves."""
_JSON = inspect.Parameter("json", inspect.Parameter.KEYWORD_ONLY, default=False)


def with_parameters_of(function: Callable[..., Any]) -> Callable[[Any], Any]:
    """Decorates a command with the function's options and help, and with `--json`."""
    hints = get_type_hints(function) | {"json": bool}
    explained = inspect.cleandoc(function.__doc__ or "").splitlines()
    own = list(inspect.signature(function).parameters.values())
    has_arguments = any(parameter.kind != parameter.KEYWORD_ONLY for parameter in own)
    parameters = []
    for parameter in (*own, _JSON):
        name = parameter.name
        annotation = _as_text(hints[name], has_arguments)
        if name in OPTION_HELP and name not in explained:
            annotation = Annotated[annotation, Parameter(help=OPTION_HELP[name])]
        if name in _RESERVED_WORDS:
            annotation = Annotated[annotation, Parameter(name=_RESERVED_WORDS[name])]
        if _takes_several(hints[name]) and isinstance(parameter.default, str):
            parameter = parameter.replace(default=[parameter.default])
        parameters.append(parameter.replace(annotation=annotation))

    def decorate(command: Any) -> Any:
        command.__signature__ = inspect.Signature(parameters)
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        command.__doc__ = function.__doc__
        return command

    return decorate


def _takes_several(hint: Any) -> bool:
    return Sequence[str | Path] in get_args(hint)


def _as_text(hint: Any, has_arguments: bool) -> Any:
    """Where Python takes text or richer objects, the command line takes the text."""
    members = get_args(hint)
    if str not in members:
        return hint
    if _takes_several(hint):
        # `--catalog *.zip` gives several words, unless they could be the command's arguments.
        return Annotated[list[str] | None, Parameter(consume_multiple=not has_arguments)]
    text = str | None if NoneType in members else str
    # A region west of Greenwich starts with a minus sign.
    takes_numbers = Sequence[float] in members
    return Annotated[text, Parameter(allow_leading_hyphen=takes_numbers)]
