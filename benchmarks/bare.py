"""Lets the networks and the training step be imported where only torch and NumPy are installed.

The packages are found in this checkout, without the imports in their `__init__`. pydantic,
safetensors and rich only check settings, save files and print, so placeholders do for them.
"""

import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

ROOT = Path(__file__).resolve().parents[1]


def install() -> None:
    for name in ("cropcube", "cropcube.cube", "cropcube.training"):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(ROOT.joinpath(*name.split(".")[1:]))]
    sys.modules["cropcube.cube.common.console"] = MagicMock(Report=object)
    if not find_spec("pydantic"):
        sys.modules["pydantic"] = MagicMock(BaseModel=SimpleNamespace, validate_call=lambda f: f)
    for name, parts in {"safetensors": ["torch"], "rich": ["console"]}.items():
        if not find_spec(name):
            sys.modules |= {each: MagicMock() for each in (name, *(f"{name}.{p}" for p in parts))}
