"""Running a study: plan it, do what is left to do, and publish what it asks for."""

import json
import re
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from ...cube.common.console import note, stderr
from ...cube.common.errors import CubeError
from ...cube.common.files import fingerprint
from ...cube.common.options import as_text
from ...cube.common.outputs import claim_folder
from ...cube.common.recipes import load_recipe
from ...cube.common.runner import Runner
from ...cube.common.storage import Storage
from .checks import check
from .execution import execute
from .plan import DryRun, Plan, problems
from .report import REPORT, ReportWriter, StudyReport
from .spec import Study
from .subject import Exhibits, Subject

_DEFAULT_SEEDS = 3
_MOST_NUMBERS = 100
_FORMAT_VERSION = 2
_RECORD = "study.json"
_COMMANDS = {"dense": "cube study {} CUBE", "parcels": "cube parcels study {} TABLE"}


class StudyRecord(BaseModel):
    """What a study's folder holds a report of."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = 1
    """Format 1 did not record it, and knew a cube by its scenes' names, not by its contents."""
    study: str = ""
    data: str = ""
    settings: list[Any] = []
    seeds: list[int] = []
    files: list[str] = []
    failed: dict[str, str] = {}

    @classmethod
    def read(cls, folder: Storage) -> StudyRecord | None:
        """None if the record is missing, damaged or not ours."""
        try:
            return cls.model_validate_json(folder.get(_RECORD) or b"")
        except ValidationError:
            return None

    @property
    def is_whole(self) -> bool:
        return bool(self.files) and not self.failed

    def changes_from(self, earlier: StudyRecord) -> list[str]:
        """What makes this another study. More seeds do not."""
        if self.format_version != earlier.format_version:
            return ["the version of cropcube"]
        keys = ("study", "data", "settings")
        changes = [key for key in keys if getattr(self, key) != getattr(earlier, key)]
        if not set(earlier.seeds) <= set(self.seeds):
            changes.append("seeds")
        return changes


def read_study(study: str | Path, kind: type[Subject], exhibits: Exhibits) -> tuple[str, Study]:
    """A built-in study or a user's, with the name of its folder."""
    name = str(study).lower()
    homes = [path for path in Path(__file__).parent.glob("*/library/*.toml") if path.stem == name]
    if homes and kind.library not in (path.parent for path in homes) and not Path(study).is_file():
        command = _COMMANDS[homes[0].parents[1].name].format(name)
        raise CubeError(f"The study '{name}' is for other data. Run `{command}`.")
    spec = load_recipe(Study, study, kind.library, {}, "study")
    check(spec, study, kind, exhibits)
    return kind.prefix + Path(study).stem.lower(), spec


def output_folders(out: str | Path, runs: str | Path | None) -> tuple[Path, Path]:
    """The folders of `--out` and `--runs`."""
    if "://" in f"{out} {runs}":
        raise CubeError("A study's --out and --runs must be folders on this computer, not URLs.")
    folder = Path(out).expanduser().resolve()
    return folder, Path(runs).expanduser().resolve() if runs else folder / "runs"


def run_study(
    study: Study,
    subject: Subject,
    exhibits: Exhibits,
    *,
    folder: Path,
    seeds: str | int | Sequence[int] | None,
    dry_run: bool,
    overwrite: bool,
    runner: Runner | None,
) -> StudyReport | DryRun:
    """A whole report in `folder` stays until another is whole."""
    if seeds is None:
        seeds = range(subject.first_seed, subject.first_seed + _DEFAULT_SEEDS)
    seeds = parse_numbers(seeds, "--seeds")
    plan = Plan.of(study, subject, seeds)
    if dry_run:
        return DryRun.of(folder.name, study, plan, subject)
    if folder == subject.runs:
        raise CubeError(f"{folder} is where the runs are kept. Give the study another name.")
    for line in problems(plan.skipped, plan.failed):
        note(line)
    record = _record_of(study, subject, seeds)

    with claim_folder(folder, "study", holds_result=_holds_study, inputs=subject.inputs) as claim:
        earlier = StudyRecord.read(claim.target) or StudyRecord()
        changes = record.changes_from(earlier)
        if changes and earlier.is_whole and not overwrite:
            raise CubeError(
                f"{folder / REPORT} is of another study (changed: {', '.join(changes)}). Choose "
                "another --out, or replace its tables with --overwrite, which keeps every run."
            )
        reused = sum(run.finished for _, run in plan.runs) if study.trained else 0
        if study.trained and plan.rows:
            with runner or nullcontext():
                execute(plan, subject, runner)

        claim.discard()  # The runs are the progress. Tables and figures are made anew.
        draft = claim.draft({}, overwrite=True)
        report = ReportWriter(study, plan, subject, exhibits, draft.folder).write(reused)
        subject.worker.require_unchanged()
        if plan.failed and earlier.is_whole:
            raise _failure(plan, report, f"{folder / REPORT} is still the earlier report. ")
        record = record.model_copy(update={"files": report.files, "failed": plan.failed})
        draft.storage.put(_RECORD, record.model_dump_json(indent=1).encode())
        draft.publish(last=_RECORD, remove=[Path(name).name for name in earlier.files if name])
    report = report.model_copy(update={"report": str(folder / REPORT)})
    if plan.failed:
        raise _failure(plan, report)
    return report


def parse_numbers(given: str | int | Sequence[int], option: str) -> list[int]:
    """The distinct whole numbers in a list such as 1,2,3."""
    words = re.split(r"[,;\s]+", as_text(given).strip(" ,"))
    if len(words) > _MOST_NUMBERS or not all(word.isdecimal() for word in words):
        raise CubeError(f"Cannot read {option}. List up to {_MOST_NUMBERS} numbers, such as 1,2,3.")
    return list(dict.fromkeys(map(int, words)))


def _record_of(study: Study, subject: Subject, seeds: list[int]) -> StudyRecord:
    settings = [subject.base, subject.options, subject.folds(study.folds)]
    return StudyRecord(
        format_version=_FORMAT_VERSION,
        study=fingerprint(study.model_dump()),
        data=subject.identity,
        settings=json.loads(json.dumps(settings)),
        seeds=seeds if study.trained else [],
    )


def _holds_study(folder: Storage) -> bool:
    return StudyRecord.read(folder) is not None


def _failure(plan: Plan, report: StudyReport, about_earlier: str = "") -> CubeError:
    """Prints what did succeed."""
    stderr.print(report)
    title, error = next(iter(plan.failed.items()))
    more = f", and {len(plan.failed) - 1} more" if len(plan.failed) > 1 else ""
    return CubeError(
        f"Failed: {title}{more}. {error} {about_earlier}The rest is in {report.report}; "
        "the same command tries again only what failed."
    )
