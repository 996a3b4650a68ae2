"""Recipes and job files: settings in TOML, which options override."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from .errors import CubeError, unknown

_BACKSLASH_REMEDY = "Put a Windows path in single quotes, as 'C:\\data\\fields.shp'."
_ESCAPED_CHARACTERS = re.compile(r"[\b\t\n\f\r]")


def load_recipe[AnyRecipe: BaseModel](
    recipe_type: type[AnyRecipe],
    recipe: str | Path | None,
    built_in: Path,
    overrides: dict[str, Any],
    kind: str = "recipe",
) -> AnyRecipe:
    """A built-in recipe by name, a TOML file, or the defaults. Overrides of None are left out."""
    settings = {}
    if recipe:
        named = {path.stem: path for path in built_in.glob("*.toml")}
        path = named.get(str(recipe).lower(), Path(recipe).expanduser())
        if not path.is_file():
            raise unknown(f"{kind} (neither a name nor a TOML file)", recipe, named)
        settings = read_settings(path, recipe_type, kind)
    return validated(recipe_type, merged(settings, overrides), kind)


def read_settings(
    path: Path, recipe_type: type[BaseModel] | None = None, kind: str = "recipe"
) -> dict[str, Any]:
    """A TOML file's settings. `Batch-Size` is read as `batch_size`.

    The keys of inner tables are respelled only where `recipe_type` says that they are settings,
    because others may be the user's own names.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise CubeError(f"The {kind} {path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise CubeError(f"Cannot read the {kind} {path}: {error.strerror}.") from None
    try:
        settings = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        remedy = _syntax_remedy(str(error), text)
        raise CubeError(f"The {kind} {path} is not valid TOML: {error}. {remedy}") from None
    for value in _texts(settings):
        if re.match(r"[A-Za-z]:|\.\.?[\\\b\t\n\f\r]", value) and _ESCAPED_CHARACTERS.search(value):
            raise CubeError(f"The {kind} {path} has the path {value!r}. {_BACKSLASH_REMEDY}")
    return _respelled(settings, recipe_type, f"The {kind} {path}")


def validated[AnyRecipe: BaseModel](
    recipe_type: type[AnyRecipe], settings: Mapping[str, Any], kind: str = "recipe"
) -> AnyRecipe:
    """The settings as a recipe, or an error that names each bad one."""
    try:
        return recipe_type.model_validate(settings)
    except ValidationError as error:
        faults = "; ".join(map(_described, error.errors()))
        raise CubeError(f"Bad settings in the {kind} or options. {faults}.") from None


def merged(settings: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """`settings` with `overrides` laid over them, table by table. Those of None are left out."""
    result = dict(settings)
    for key, value in overrides.items():
        table = result.get(key, {})
        if isinstance(value, dict) and isinstance(table, dict):
            result[key] = merged(table, value)
        elif value is not None:
            result[key] = value
    return result


def _described(fault: Mapping[str, Any]) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "tuple_type" and isinstance(fault["input"], dict):
        return f"{key}: must be a list, so write [[{key}]] in place of [{key}]"
    if fault["type"] == "extra_forbidden":
        return f"{key}: no such key"
    return f"{key}: {fault['msg']}"


def _syntax_remedy(error: str, text: str) -> str:
    twice = re.match(r"Cannot declare \('(\w+)',\) twice", error)
    if twice:
        return f"For a list, write [[{twice[1]}]] in place of [{twice[1]}]."
    number = re.search(r"at line (\d+)", error)
    lines = text.rstrip().split("\n")
    line = lines[min(int(number[1]), len(lines)) - 1] if number else lines[-1]
    shown = f"The line reads: {line.strip()[:100]}"
    if "overwrite a value" in error:
        return f"Give each key once. {shown}"
    if "\\" in line:
        return f"{_BACKSLASH_REMEDY} {shown}"
    stray = re.search("[\xa0\u200b\u2018\u2019\u201c\u201d\u3000\uff0c\uff1d]", line)
    if stray:
        return f"Use plain spaces, quotes and signs in place of {stray[0]!r}. {shown}"
    return f'Write key = "text", key = 1.5 or key = true, and start comments with #. {shown}'


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _respelled(
    table: dict[str, Any], recipe_type: type[BaseModel] | None, source: str
) -> dict[str, Any]:
    fields = recipe_type.model_fields if recipe_type else {}
    result = {}
    for key, value in table.items():
        name = key if key in fields else re.sub(r"[\s-]+", "_", key.strip(" -").lower())
        if name in result:
            raise CubeError(f"{source} gives {name} twice. Keep one.")
        inner = _model_in(fields[name].annotation) if name in fields else None
        if inner and isinstance(value, dict):
            value = _respelled(value, inner, source)
        elif inner and isinstance(value, list) and all(isinstance(each, dict) for each in value):
            value = [_respelled(each, inner, source) for each in value]
        result[name] = value
    return result


def _model_in(annotation: Any) -> type[BaseModel] | None:
    """The model of a table, of an optional one, or of a list of them."""
    if get_origin(annotation) is dict:
        return None
    if get_origin(annotation) is None:
        is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
        return annotation if is_model else None
    return next(filter(None, map(_model_in, get_args(annotation))), None)
