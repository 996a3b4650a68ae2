"""A user's own `torch.nn.Module` as a dense network."""

import importlib
import sys
from inspect import signature
from pathlib import Path
from typing import Any

import cloudpickle
from torch import Tensor, nn

from ...cube.common.errors import CubeError
from .layout import InputLayout
from .network import DenseNetwork, Outputs

_DEFAULT_WINDOW = 64
GIVEN_ARGUMENTS = ("classes", "channels", "periods", "months", "layout")
"""A module's constructor is given those of these that it names."""


class OwnNetwork(DenseNetwork):
    """Wraps a module from (batch, time, channel, y, x) to logits, (batch, classes, y, x).

    Unless the module declares a `halo`, it predicts on blended windows, which suits any network.
    """

    temporal = False
    whole_series = True

    def __init__(
        self, module_type: type[nn.Module], classes: int, layout: InputLayout, **options: Any
    ) -> None:
        super().__init__(classes, layout)
        named = signature(module_type).parameters
        window = options.get("window", _DEFAULT_WINDOW)
        if "window" not in named:
            options.pop("window", None)
        values = classes, len(layout.channels), len(layout.periods), layout.months, layout
        given = dict(zip(GIVEN_ARGUMENTS, values, strict=True))
        arguments = {name: value for name, value in given.items() if name in named} | options
        try:
            signature(module_type).bind(**arguments)
        except TypeError as error:
            raise CubeError(
                f"Cannot create {module_type.__name__}: {error}. It is given "
                f"{', '.join(GIVEN_ARGUMENTS)} by name; put the rest in the recipe's [options]."
            ) from None
        self.module = module_type(**arguments)
        self.stride = self._declared("stride") or 1
        self.halo = self._declared("halo")
        if self.halo is None:
            self.window = self._declared("window") or window
        else:
            self.halo += -self.halo % self.stride
        self.exportable = getattr(self.module, "exportable", False)

    def _declared(self, name: str) -> int | None:
        """The module's attribute, if it is a number: a convolution's own `stride` is a pair."""
        value = getattr(self.module, name, None)
        return value if isinstance(value, int) else None

    def run_series(self, series: Tensor) -> Outputs:
        logits = self.module(series.contiguous())
        wanted = series.shape[0], self.classes, *series.shape[-2:]
        if not isinstance(logits, Tensor) or logits.shape != wanted:
            found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise CubeError(
                f"From features shaped {tuple(series.shape)}, {type(self.module).__name__} must "
                f"return logits shaped {wanted}, not {found}."
            )
        return Outputs(logits)

    def __reduce__(self) -> tuple[Any, ...]:
        """With the class's own code, unless it is installed: workers may not have its file."""
        module = sys.modules.get(type(self.module).__module__)
        installed = "-packages" in str(getattr(module, "__file__", ""))
        if module and not installed:
            cloudpickle.register_pickle_by_value(module)
        return _restored, (cloudpickle.dumps(vars(self)),)


def _restored(state: bytes) -> OwnNetwork:
    network = OwnNetwork.__new__(OwnNetwork)
    network.__setstate__(cloudpickle.loads(state))
    return network


def import_class(name: str) -> type[nn.Module]:
    """The class `package.module:Class`, which may lie in the working folder. This runs its code."""
    module_name, _, class_name = name.partition(":")
    if not all(word.isidentifier() for word in (*module_name.split("."), class_name)):
        raise CubeError(f"Cannot read the model '{name}'. Write it as package.module:Class.")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        module = importlib.import_module(module_name)
    except (ImportError, SyntaxError) as error:
        raise CubeError(
            f"Cannot import {module_name} ({error}). Install it, or work in the folder that has it."
        ) from None
    if not hasattr(module, class_name):
        raise CubeError(f"{module_name} has no class {class_name}. Check the name after the colon.")
    return checked_class(getattr(module, class_name), name)


def checked_class(module_type: Any, name: str) -> type[nn.Module]:
    """Refuses anything but a subclass of `torch.nn.Module`."""
    if not (isinstance(module_type, type) and issubclass(module_type, nn.Module)):
        raise CubeError(f"The model '{name}' must be a class derived from torch.nn.Module.")
    return module_type
