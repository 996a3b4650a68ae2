"""The units of a study's work: runs to train, trials that score them, and their results."""

import io
import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...cube.common.errors import CubeError
from ...cube.common.files import fingerprint, write_atomically
from ...cube.common.options import as_text
from ...models.bundle import CARD
from .spec import Settings, flattened

CONFUSION = "confusion"


class Lacking(CubeError):
    """The data lacks what a row or a figure needs. That one is left out, which is no failure."""


@dataclass(frozen=True)
class Run:
    """A call of `train`. Its folder is named after all that its weights depend on."""

    folder: Path
    data: str
    recipe: Settings
    options: Settings
    teacher: "Run | None" = None

    @property
    def finished(self) -> bool:
        return (self.folder / CARD).is_file()

    @property
    def recipe_file(self) -> Path:
        return self.folder.with_suffix(".toml")

    @property
    def arguments(self) -> Settings:
        teacher = {"teacher": self.teacher.folder} if self.teacher else {}
        return {"recipe": self.recipe_file, **self.options, **teacher, "out": self.folder}

    def write_recipe(self) -> None:
        """Dotted keys with JSON values are valid TOML."""
        toml, lines = partial(json.dumps, ensure_ascii=False), []
        for path, value in flattened(self.recipe).items():
            key = ".".join(part if part.isidentifier() else toml(part) for part in path)
            lines += [] if value is None else [f"{key} = {toml(value)}\n"]
        write_atomically(self.recipe_file, "".join(lines).encode())


class Repeat(NamedTuple):
    seed: int
    fold: int | None

    def __str__(self) -> str:
        return f"seed {self.seed}" + ("" if self.fold is None else f", fold {self.fold}")


class Scores(NamedTuple):
    values: dict[str, float]
    blocks: Mapping[str, np.ndarray] = {}
    """By block: matrices under CONFUSION, and under a column's name its count and its sum."""


@dataclass(frozen=True)
class Result:
    reference: str
    identity: str
    """Equal for two results only if they were scored on the same labels in the same places."""
    block_keys: list[int]
    slices: dict[str, dict[str, Scores]]
    """By kind, such as "class", and then by name. The whole is under "" and ""."""

    def save(self, path: Path) -> None:
        arrays, values = {}, {}
        for kind, slices in self.slices.items():
            values[kind] = {name: scores.values for name, scores in slices.items()}
            for name, scores in slices.items():
                arrays |= {json.dumps([kind, name, key]): v for key, v in scores.blocks.items()}
        about = json.dumps(vars(self) | {"slices": values})
        np.savez_compressed(content := io.BytesIO(), about=about, **arrays)
        write_atomically(path, content.getvalue())

    @classmethod
    def load(cls, path: Path) -> "Result":
        with np.load(path) as file:
            arrays = dict(file)
        about = json.loads(arrays.pop("about").item())
        slices = {
            kind: {name: Scores(values, {}) for name, values in each.items()}
            for kind, each in about.pop("slices").items()
        }
        for place, array in arrays.items():
            kind, name, key = json.loads(place)
            slices[kind][name].blocks[key] = array  # pyright: ignore[reportIndexIssue]
        return cls(**about, slices=slices)


@dataclass
class Trial:
    """One repeat of one row: a run, scored in one way."""

    repeat: Repeat
    run: Run
    data: str
    score: Settings
    other: Run | None = None
    """The run that gains are measured over."""

    @property
    def file(self) -> Path:
        name = fingerprint(self.score, self.other and self.other.folder.name)
        return self.run.folder / "scores" / f"{name}.npz"

    @property
    def finished(self) -> bool:
        return self.file.is_file()

    @cached_property
    def result(self) -> Result:
        return Result.load(self.file)


@dataclass
class Entry:
    """A row of a study, with its trials."""

    name: str
    trials: list[Trial]
    trained: bool = True
    """If not, it shows no scores, even those that another study left."""
    gain_over: str | None = None

    @property
    def scored(self) -> list[Trial]:
        return [trial for trial in self.trials if self.trained and trial.finished]


def command(name: str, *positional: object, **options: object) -> str:
    """The command line that equals a call of that command's function."""
    words = ["cube", *name.split(), *map(str, positional)]
    for option, value in options.items():
        if value is not None and value is not False:
            words += [f"--{option.replace('_', '-')}", *[as_text(value)] * (value is not True)]
    return shlex.join(words)
