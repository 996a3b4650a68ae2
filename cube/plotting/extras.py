"""Libraries that only notebooks need."""

from importlib import import_module
from typing import Any

from ..common.errors import CubeError


def notebook_library(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError:
        raise CubeError(
            f"This needs {name}, which comes with cropcube's `notebook` extra. In the checkout, "
            'run: pip install ".[notebook]"'
        ) from None
