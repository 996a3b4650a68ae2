"""The `cube` command. Each subcommand is one library function, imported only when it is called."""

import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.metadata import version
from io import TextIOWrapper
from typing import Any, cast

from cyclopts import App, Parameter

from .commands import COMMANDS, GROUPS
from .parameters import with_parameters_of

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    # A scheduler's polite kill should release locks and workers as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _app(arguments)(arguments) or 0
    except KeyboardInterrupt:
        return _interrupted()


def script() -> int:
    """`main` as a whole process."""
    # A library that is interrupted while it loads may raise anything. Nothing is held yet.
    signal.signal(signal.SIGINT, lambda *_: os._exit(_interrupted()))
    # Class names may be in any script, whatever the system's own encoding can hold.
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")
    # What imports make lasts to the end, and looking for garbage in it costs up to a second.
    gc.disable()
    _function(sys.argv[1:])
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return main()


def call(arguments: list[str]) -> Any:
    """Run a command line, and return its report rather than print it."""
    _, bound, _ = _app(arguments).parse_args(arguments)
    return _function(arguments)(*bound.args, **bound.kwargs)


def _interrupted() -> int:
    print("Interrupted. Run the same command again to resume.", file=sys.stderr, flush=True)
    return _INTERRUPTED


def _function(arguments: list[str]) -> Any:
    for name, (target, _) in COMMANDS.items():
        words = name.split()
        if arguments[: len(words)] == words:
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
    from ..cube.common.console import stderr, stdout
    from ..cube.common.errors import CubeError

    @with_parameters_of(function)
    def command(*positional: Any, json: bool = False, **options: Any) -> int:
        try:
            report = function(*positional, **options)
        except (CubeError, OSError) as error:
            print(f"Error: {error}", file=sys.stderr)
            return 1
        except MemoryError:
            print("Error: Out of memory. Use fewer --workers, or a smaller job.", file=sys.stderr)
            return 1
        if "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0":
            return 0  # Under torchrun, the first process reports for all.
        is_sound = getattr(report, "sound", True)  # A check that found damage fails.
        if json:
            print(report.model_dump_json(indent=2))
        else:
            (stdout if is_sound else stderr).print(report, soft_wrap=True)
        return 0 if is_sound else 1

    return command
