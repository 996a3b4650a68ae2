"""What a study's TOML file may say. docs/studies.md explains each key."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ...cube.common.errors import unknown

FileName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")]
type Settings = dict[str, Any]
Folds = Literal["one", "all", "none"] | tuple[int, ...]

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class Strict(BaseModel):
    """Frozen, and refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class RowSpec(Strict):
    name: str
    each: dict[str, str | Settings | list[Any]] = {}
    """For each placeholder: a list of values, values by name, or a list that the data provides."""
    needs: tuple[str, ...] = ()
    train: Settings = {}
    score: Settings = {}
    teacher: str | None = None
    gain_over: str | None = None

    def expanded(self, known: Settings, lists: Mapping[str, Settings]) -> Iterator[RowSpec]:
        """One row for each combination of `each`, with its placeholders and the `known` filled."""
        choices = [_named(values, lists).items() for values in self.each.values()]
        for combination in product(*choices):
            name = self.name
            values = dict(known)
            for key, (value_name, value) in zip(self.each, combination, strict=True):
                name = name.replace(f"{{{key}}}", value_name)
                values[key] = value
            settings = filled({"train": self.train, "score": self.score}, values)
            yield self.model_copy(update=settings | {"name": name, "each": {}})


class Section(Strict):
    """A table or a figure of the report."""

    name: FileName
    title: str = ""
    text: str = ""
    rows: tuple[str, ...] = ("*",)
    """Names of rows, in which * stands for any text."""
    by: str = ""
    columns: tuple[str, ...] = ("oa", "macro_f1")

    @property
    def heading(self) -> str:
        return self.title or self.name


class TableSpec(Section):
    measure: str | None = None
    compare: tuple[str, ...] = ("macro_f1",)
    intervals: tuple[str, ...] = ()

    @property
    def shown(self) -> tuple[str, ...]:
        """The columns that it takes from rows."""
        return () if self.measure else self.columns


class FigureSpec(Section):
    kind: str = "chart"
    x: str | None = None

    @property
    def shown(self) -> tuple[str, ...]:
        """The columns that it takes from rows."""
        columns = (*self.columns, self.x) if self.kind == "chart" else ()
        return tuple(dict.fromkeys(filter(None, columns)))

    def as_table(self) -> TableSpec:
        """The table that a chart draws."""
        return TableSpec(name=self.name, rows=self.rows, by=self.by, columns=self.shown, compare=())


class Study(Strict):
    title: str
    text: str = ""
    trained: bool = True
    folds: Folds = "one"
    needs: tuple[str, ...] = ()
    train: Settings = {}
    score: Settings = {}
    row: tuple[RowSpec, ...] = ()
    table: tuple[TableSpec, ...] = (TableSpec(name="scores", title="Scores"),)
    figure: tuple[FigureSpec, ...] = ()

    @property
    def sections(self) -> tuple[TableSpec | FigureSpec, ...]:
        return (*self.table, *self.figure)


def filled(value: Any, known: Mapping[str, Any]) -> Any:
    """Settings in which each text such as "{month}" has become that placeholder's value."""
    if isinstance(value, dict):
        return {key: filled(each, known) for key, each in value.items()}
    if isinstance(value, list):
        return [filled(each, known) for each in value]
    found = isinstance(value, str) and _PLACEHOLDER.fullmatch(value)
    if not found:
        return value
    if found[1] not in known:
        raise unknown("placeholder", found[1], known)
    return known[found[1]]


def placeholders(value: Any) -> set[str]:
    """Those that `filled` would fill."""
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return {name for each in inner for name in placeholders(each)}
    found = isinstance(value, str) and _PLACEHOLDER.fullmatch(value)
    return {found[1]} if found else set()


def flattened(settings: Settings, prefix: tuple[str, ...] = ()) -> dict[tuple[str, ...], Any]:
    """Each value under the keys that lead to it through nested tables."""
    flat = {}
    for key, value in settings.items():
        path = (*prefix, str(key))
        flat |= flattened(value, path) if isinstance(value, dict) else {path: value}
    return flat


def _named(values: str | Settings | list[Any], lists: Mapping[str, Settings]) -> Settings:
    if isinstance(values, str):
        if values not in lists:
            raise unknown("list in `each`", values, lists)
        return lists[values]
    return values if isinstance(values, dict) else {str(value): value for value in values}
