"""Which of a job's results are up to date, and which files are its own to replace."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from ...cube.common.console import Report, note
from ...cube.common.errors import CubeError
from ...cube.common.files import file_fingerprint, fingerprint, write_atomically

RECORD = "job.json"
_ANNOUNCEMENTS = {
    "labels": "Putting the labels on the cube's grid.",
    "training": "Training the model.",
    "prediction": "Predicting the map.",
    "areas": "Measuring the areas.",
    "report": "Scoring the map and writing the report.",
}


class _StepRecord(BaseModel):
    inputs: str
    """A hash of everything that the step's result depends on."""
    files: dict[str, str]
    """The hash of each file that it left."""
    report: Any
    replacing: bool = False
    """A later attempt began and was cut short, so the files may be newer ones of ours."""


class _JobRecord(BaseModel):
    cropcube_steps: dict[str, _StepRecord]


class JobSteps:
    """The steps of the job in one folder."""

    def __init__(self, folder: Path, overwrite: bool) -> None:
        self.folder = folder
        self.redone: list[str] = []
        self._overwrite = overwrite
        self._done: dict[str, _StepRecord] = {}
        path = folder / RECORD
        try:
            self._done = _JobRecord.model_validate_json(path.read_bytes()).cropcube_steps
        except FileNotFoundError:
            pass
        except ValidationError:
            if not overwrite:
                raise self._not_ours(path) from None

    def check(self, files: Sequence[Path]) -> None:
        """Stop before any work if one of these files is there and the job did not write it."""
        recorded = {name for step in self._done.values() for name in step.files}
        for path in files:
            if path.exists() and self._name(path) not in recorded and not self._overwrite:
                raise self._not_ours(path)

    def run[AnyReport: Report](
        self,
        name: str,
        inputs: object,
        files: Sequence[Path],
        make: Callable[[], Report],
        summary: type[AnyReport],
    ) -> AnyReport:
        """`make` the step's files, unless they are there from the same inputs.

        `summary` takes those fields of the step's report that the job keeps.
        """
        last = self._done.get(name)
        found = self._hashes(files)
        if last and not last.replacing:
            if (last.inputs, last.files) == (fingerprint(inputs), found):
                with suppress(ValidationError):  # Another release wrote it.
                    return summary.model_validate(last.report)
            for file, contents in found.items():
                if last.files.get(file) != contents and not self._overwrite:
                    raise self._not_ours(self.folder / file)
        note(_ANNOUNCEMENTS[name])
        expected = dict.fromkeys(map(self._name, files), "")
        begun = _StepRecord(
            inputs="", files=expected, report=self.last_report(name), replacing=True
        )
        self._save(name, begun)
        try:
            report = make().model_dump(mode="json", include=set(summary.model_fields))
        except BaseException:
            if self._hashes(files) == found:
                self._save(name, last)
            raise
        self._save(
            name, _StepRecord(inputs=fingerprint(inputs), files=self._hashes(files), report=report)
        )
        self.redone.append(name)
        return summary.model_validate(report)

    def last_report(self, name: str) -> Any:
        """What a step kept of its report, when it last finished."""
        return self._done[name].report if name in self._done else None

    def forget(self, name: str) -> None:
        """Have a step done again, whatever its inputs."""
        self._done.pop(name, None)

    def result(self, name: str) -> dict[str, str]:
        """The hashes of a finished step's files, on which later steps depend."""
        return self._done[name].files

    def _hashes(self, files: Sequence[Path]) -> dict[str, str]:
        return {self._name(path): file_fingerprint(path) for path in files if path.is_file()}

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _save(self, name: str, step: _StepRecord | None) -> None:
        self.forget(name)
        if step:
            self._done[name] = step
        record = _JobRecord(cropcube_steps=self._done)
        write_atomically(self.folder / RECORD, record.model_dump_json(indent=1).encode())

    def _not_ours(self, path: Path) -> CubeError:
        return CubeError(
            f"{path} is not as `cube map` left it, so it was not replaced. Move it away, choose "
            "another --out, or replace it with --overwrite."
        )


def contents_of(source: str | None) -> object:
    """Stands for a file's contents, with a shapefile's other parts; or for a name, as it is."""
    path = Path(source or "").expanduser()
    if not source or not path.exists():
        return source
    if path.is_dir():
        parts = path.rglob("*")
    elif path.suffix.lower() in (".shp", ".tab", ".mif", ".asc", ".img", ".bil"):
        parts = (each for each in path.parent.iterdir() if each.stem == path.stem)
    else:
        # While QGIS has a GeoPackage open, saved edits may lie only in its write-ahead log.
        log = path.with_name(f"{path.name}-wal")
        parts = [path, log] if log.is_file() and log.stat().st_size else [path]
    return sorted(file_fingerprint(part) for part in parts if part.is_file())
