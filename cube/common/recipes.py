"""Recipes: settings in TOML, which options override."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from .errors import CubeError, unknown

AnyRecipe = TypeVar("AnyRecipe", bound=BaseModel)


def load_recipe(
    recipe_type: type[AnyRecipe],
    recipe: str | Path | None,
    built_in: Path,
    overrides: dict[str, Any],
    kind: str = "recipe",
) -> AnyRecipe:
    """A built-in recipe by name, a TOML file, or the defaults. Overrides of None are left out."""
    settings = merged(_read(recipe, built_in, kind) if recipe else {}, overrides)
    return validated(recipe_type, settings, kind)


def validated(
    recipe_type: type[AnyRecipe], settings: Mapping[str, Any], kind: str = "recipe"
) -> AnyRecipe:
    """The settings as a recipe, or an error that names each bad one."""
    try:
        return recipe_type.model_validate(settings)
    except ValidationError as error:
        faults = "; ".join(map(_described, error.errors()))
        raise CubeError(f"Bad settings in the {kind} or options. {faults}.") from None


def _described(fault: Mapping[str, Any]) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "tuple_type" and isinstance(fault["input"], dict):
        return f"{key}: must be a list, so write [[{key}]] in place of [{key}]"
    return f"{key}: {'no such key' if fault['type'] == 'extra_forbidden' else fault['msg']}"


def _read(recipe: str | Path, built_in: Path, kind: str) -> dict[str, Any]:
    named = {path.stem: path for path in built_in.glob("*.toml")}
    path = named.get(str(recipe).lower(), Path(recipe))
    if not path.is_file():
        raise unknown(f"{kind} (neither a name nor a TOML file)", recipe, named)
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        twice = re.match(r"Cannot declare \('(\w+)',\) twice", str(error))
        remedy = f". For a list, write [[{twice[1]}]] in place of [{twice[1]}]." if twice else ""
        raise CubeError(f"The {kind} {path} is not valid UTF-8 TOML: {error}{remedy}") from None


def merged(settings: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    result = dict(settings)
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(table := result.get(key, {}), dict):
            result[key] = merged(table, value)
        elif value is not None:
            result[key] = value
    return result
