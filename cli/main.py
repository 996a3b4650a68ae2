"""The `cube` command. Each subcommand is one library function, imported only when it is called."""

import gc
import inspect
import os
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.metadata import version
from types import NoneType
from typing import Annotated, Any, get_args, get_type_hints

from cyclopts import App, Parameter

from .commands import COMMANDS, GROUPS
from .option_help import OPTION_HELP

# Options whose names Python reserves.
_RESERVED_WORDS = {"from_run": "--from"}


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    # A scheduler's polite kill should release locks and workers as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _app(arguments)(arguments) or 0
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to resume.", file=sys.stderr)
        return 130


def script() -> int:
    """`main` as a whole process."""
    # What imports make lasts to the end, and looking for garbage in it costs up to a second.
    gc.disable()
    _function(sys.argv[1:])
    gc.freeze()
    gc.enable()
    return main()


def call(arguments: list[str]) -> Any:
    """Run a command line, and return its report rather than print it."""
    _, bound, _ = _app(arguments).parse_args(arguments)
    return _function(arguments)(*bound.args, **bound.kwargs)


def _function(arguments: list[str]) -> Any:
    for name, (target, _) in COMMANDS.items():
        if arguments[: len(name.split())] == name.split():
            module, _, function = target.partition(":")
            return getattr(import_module(f"cropcube.{module}"), function)


def _app(arguments: list[str]) -> App:
    root = App(
        name="cube",
        help="Crop maps from Sentinel-1 and Sentinel-2. Start with `cube demo`.",
        version=lambda: version("cropcube"),
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for order, (name, (_, summary)) in enumerate(COMMANDS.items()):
        words = name.split()
        parent = root
        for group in words[:-1]:
            if group not in parent:
                parent.command(App(name=group, help=GROUPS[group], sort_key=order))
            parent = parent[group]
        if arguments[: len(words)] == words:
            parent.command(_as_command(_function(arguments)), name=words[-1])
        else:
            parent.command(App(name=words[-1], help=summary, sort_key=order))
    return root


def _as_command(function: Callable[..., Any]) -> Callable[..., int]:
    """Give `function` a `--json` flag, print its report, and turn its errors into one line."""
    from ..cube.common.console import stdout
    from ..cube.common.errors import CubeError

    def command(*positional: Any, json: bool = False, **options: Any) -> int:
        try:
            report = function(*positional, **options)
        except (CubeError, OSError) as error:
            print(f"Error: {error}", file=sys.stderr)
            return 1
        if "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0":
            return 0  # Under torchrun, the first process reports for all.
        if json:
            print(report.model_dump_json(indent=2))
        else:
            stdout.print(report, soft_wrap=True)
        return 0

    parameters = _parameters(function)
    command.__signature__ = inspect.Signature(parameters)  # pyright: ignore[reportFunctionMemberAccess]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__doc__ = function.__doc__
    return command


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The function's own and `--json`, with the shared help where its docstring gives none."""
    json = inspect.Parameter("json", inspect.Parameter.KEYWORD_ONLY, default=False)
    hints = get_type_hints(function) | {"json": bool}
    explained = inspect.cleandoc(function.__doc__ or "").splitlines()
    parameters = []
    for parameter in (*inspect.signature(function).parameters.values(), json):
        annotation = _as_typed(hints[parameter.name])
        if parameter.name in OPTION_HELP and parameter.name not in explained:
            annotation = Annotated[annotation, Parameter(help=OPTION_HELP[parameter.name])]
        if parameter.name in _RESERVED_WORDS:
            annotation = Annotated[annotation, Parameter(name=_RESERVED_WORDS[parameter.name])]
        parameters.append(parameter.replace(annotation=annotation))
    return parameters


def _as_typed(hint: Any) -> Any:
    """Where Python takes text or richer objects, the command line takes the text."""
    members = get_args(hint)
    if str not in members:
        return hint
    text = str | None if NoneType in members else str
    # A region west of Greenwich starts with a minus sign.
    takes_numbers = Sequence[float] in members
    return Annotated[text, Parameter(allow_leading_hyphen=takes_numbers)]
