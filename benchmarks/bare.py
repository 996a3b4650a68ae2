"""Lets the networks and the training step be imported where only torch and NumPy are installed.

The packages are found in this checkout, without the imports in their `__init__`. pydantic and
safetensors only check settings and save files, so where they are missing, placeholders do.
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
    if not find_spec("pydantic"):
        sys.modules["pydantic"] = MagicMock(BaseModel=SimpleNamespace, validate_call=lambda f: f)
    if not find_spec("safetensors"):
        sys.modules["safetensors"] = sys.modules["safetensors.torch"] = MagicMock()
