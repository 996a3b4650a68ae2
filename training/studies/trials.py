"""The units of a study's work: runs to train, trials that score them, and their results."""

import io
import json
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from ...cube.common.errors import CubeError
from ...cube.common.files import fingerprint, write_atomically
from ...models.bundle import CARD
from .spec import Settings, flattened

CONFUSION = "confusion"
WHOLE = ""
"""The kind and the name of the slice that is all of a result."""


class MissingRequirement(CubeError):
    """The data lacks what a row or a figure needs. That one is left out, which is no failure."""


@dataclass(frozen=True)
class Run:
    """A call of `train`. Its folder is named after all that its weights depend on."""

    folder: Path
    data: str
    recipe: Settings
    options: Settings
    teacher: Run | None = None

    @property
    def finished(self) -> bool:
        return (self.folder / CARD).is_file()

    @property
    def recipe_file(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.toml")

    @property
    def arguments(self) -> Settings:
        """The options of its call of `train`."""
        teacher = {"teacher": self.teacher.folder} if self.teacher else {}
        return {"recipe": self.recipe_file, **self.options, **teacher, "out": self.folder}

    def write_recipe(self) -> None:
        """Dotted keys with JSON values are valid TOML."""
        lines = []
        for path, value in flattened(self.recipe).items():
            if value is not None:
                key = ".".join(part if part.isidentifier() else _json(part) for part in path)
                lines.append(f"{key} = {_json(value)}\n")
        write_atomically(self.recipe_file, "".join(lines).encode())


def run_folder(runs: Path, model: str, *causes: object) -> Path:
    """Named after the model, and a hash of all else that decides the weights."""
    name = model.rpartition(":")[2].lower()  # A user's model is `package.module:Class`.
    return runs / f"{name}-{fingerprint(*causes)[:10]}"


class Repeat(NamedTuple):
    seed: int
    fold: int | None

    def __str__(self) -> str:
        return f"seed {self.seed}" if self.fold is None else f"seed {self.seed}, fold {self.fold}"


@dataclass(frozen=True)
class SliceScores:
    """The scores of a whole trial, or of one class, checkpoint or stratum."""

    values: dict[str, float]
    blocks: dict[str, np.ndarray] = field(default_factory=dict)
    """By block: matrices under CONFUSION, and under a column's name its count and its sum."""


@dataclass(frozen=True)
class TrialResult:
    reference: str
    identity: str
    """Equal for two results only if they were scored on the same labels in the same places."""
    block_keys: list[int]
    slices: dict[str, dict[str, SliceScores]]
    """By kind, such as "class", and then by name."""

    @property
    def whole(self) -> SliceScores:
        return self.slices[WHOLE][WHOLE]

    def save(self, path: Path) -> None:
        """As NumPy's .npz, with all but the arrays as JSON, so that nothing is pickled."""
        arrays = {}
        values = {}
        for kind, slices in self.slices.items():
            values[kind] = {name: scores.values for name, scores in slices.items()}
            for name, scores in slices.items():
                for key, array in scores.blocks.items():
                    arrays[json.dumps([kind, name, key])] = array
        content = io.BytesIO()
        np.savez_compressed(content, about=json.dumps(vars(self) | {"slices": values}), **arrays)
        write_atomically(path, content.getvalue())

    @classmethod
    def load(cls, path: Path) -> TrialResult:
        try:
            with np.load(io.BytesIO(path.read_bytes())) as file:
                arrays = dict(file)
            about = json.loads(arrays.pop("about").item())
        except OSError, EOFError, ValueError, KeyError, RuntimeError, BadZipFile, zlib.error:
            raise CubeError(f"{path} is missing or damaged. Run the same command again.") from None
        slices = {}
        for kind, named in about.pop("slices").items():
            slices[kind] = {name: SliceScores(values) for name, values in named.items()}
        for place, array in arrays.items():
            kind, name, key = json.loads(place)
            slices[kind][name].blocks[key] = array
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
        """A damaged result counts as none, so that the trial is scored again."""
        with suppress(CubeError):
            return self.result is not None
        return False

    @cached_property
    def result(self) -> TrialResult:
        return TrialResult.load(self.file)


@dataclass
class PlannedRow:
    """A row of a study, with its trials."""

    name: str
    trials: list[Trial]
    trained: bool = True
    """If not, it shows no scores, even those that another study left."""
    gain_over: str | None = None

    @property
    def scored(self) -> list[Trial]:
        return [trial for trial in self.trials if self.trained and trial.finished]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
