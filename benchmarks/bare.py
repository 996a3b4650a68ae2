"""Lets the networks and the training step be imported where only torch and NumPy are installed.

The packages are found in this checkout, without the imports in their `__init__`. The other
libraries only check settings, save files and print, so placeholders do for them.
"""

import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

ROOT = Path(__file__).resolve().parents[1]


def install() -> None:
    for name in ("cropcube", "cropcube.cube", "cropcube.evaluation", "cropcube.training"):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(ROOT.joinpath(*name.split(".")[1:]))]
    sys.modules["cropcube.cube.common.console"] = MagicMock(Report=object)
    if not find_spec("pydantic"):
        unchanged = dict.fromkeys(("validate_call", "computed_field"), lambda function: function)
        sys.modules["pydantic"] = MagicMock(BaseModel=SimpleNamespace, **unchanged)
    for name in ("safetensors.torch", "rich.console", "psutil", "cloudpickle"):
        package = name.partition(".")[0]
        if not find_spec(package):
            sys.modules[package] = sys.modules[name] = MagicMock()
