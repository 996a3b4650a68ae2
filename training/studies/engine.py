"""Conducting a study: plan it, do what is left to do, and write what it asks for."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ...cube.common.console import note, stderr
from ...cube.common.errors import CubeError
from ...cube.common.files import fingerprint, write_atomically
from ...cube.common.options import as_text
from ...cube.common.recipes import load_recipe
from .checks import check
from .execution import Workers, execute
from .plan import DryRun, Plan, problems
from .report import REPORT, StudyReport, Writer
from .spec import Settings, Study
from .subject import Drawing, Measure, Subject

_DEFAULT_SEEDS = 3
_MOST_NUMBERS = 100
_RECORD = "study.json"
_COMMANDS = {"dense": "cube study {} CUBE", "parcels": "cube parcels study {} TABLE"}


def read_study(
    study: str | Path,
    kind: type[Subject],
    measures: Mapping[str, Measure],
    drawings: Mapping[str, Drawing],
) -> tuple[str, Study]:
    """A built-in study or a user's, with the name of its folder."""
    name = str(study).lower()
    homes = [path for path in Path(__file__).parent.glob("*/library/*.toml") if path.stem == name]
    if homes and kind.library not in (path.parent for path in homes) and not Path(study).is_file():
        command = _COMMANDS[homes[0].parents[1].name].format(name)
        raise CubeError(f"The study '{name}' is for other data. Run `{command}`.")
    spec = load_recipe(Study, study, kind.library, {}, "study")
    check(spec, kind, measures, drawings)
    for sections, taken in ((spec.table, ["trials", "settings"]), (spec.figure, [])):
        names = [*taken, *(section.name for section in sections)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise CubeError(f"The name '{twice[0]}' is taken in {study}. Choose another.")
    if not spec.row and not spec.figure and not any(table.measure for table in spec.table):
        raise CubeError(f"The study {study} has no rows. Add a [[row]] with a name.")
    return kind.prefix + Path(study).stem.lower(), spec


def conduct(
    name: str,
    study: Study,
    subject: Subject,
    measures: Mapping[str, Measure],
    drawings: Mapping[str, Drawing],
    *,
    out: Path,
    seeds: str | int | Sequence[int] | None,
    dry_run: bool,
    overwrite: bool,
    workers: Workers,
) -> StudyReport | DryRun:
    usual = range(subject.first_seed, subject.first_seed + _DEFAULT_SEEDS)
    chosen = numbers(usual if seeds is None else seeds, "--seeds")
    plan = Plan.of(study, subject, chosen)
    chosen = chosen if study.trained else []
    if dry_run:
        return DryRun.of(name, study, plan, subject)
    for line in problems(plan.skipped, plan.failed):
        note(line)
    settings = {
        "study": fingerprint(study.model_dump()),
        "data": subject.identity,
        "settings": [subject.base, subject.options, subject.folds(study.folds)],
    }
    with _claimed(out / name, settings, chosen, overwrite):
        reused = sum(run.finished for _, run in plan.runs) if study.trained else 0
        with workers:
            if study.trained and plan.entries:
                execute(plan, subject, workers)
        report = Writer(study, plan, subject, out / name, measures, drawings).write(reused)
        record = settings | {"seeds": chosen, "files": report.files, "failed": plan.failed}
        write_atomically(out / name / _RECORD, json.dumps(record, indent=1).encode())
    if plan.failed:
        stderr.print(report)
        title, error = next(iter(plan.failed.items()))
        more = f", and {len(plan.failed) - 1} more" if len(plan.failed) > 1 else ""
        raise CubeError(
            f"Failed: {title}{more}. {error} The rest is in {report.report}; "
            "the same command tries again only what failed."
        )
    return report


def numbers(given: str | int | Sequence[int], option: str) -> list[int]:
    words = re.split(r"[,;\s]+", as_text(given).strip(" ,"))
    if len(words) > _MOST_NUMBERS or not all(word.isdecimal() for word in words):
        raise CubeError(f"Cannot read {option}. List up to {_MOST_NUMBERS} numbers, such as 1,2,3.")
    return list(dict.fromkeys(map(int, words)))


@contextmanager
def _claimed(folder: Path, settings: Settings, seeds: list[int], overwrite: bool) -> Iterator[None]:
    """A whole report is replaced only by the same one, by one with more seeds, or on request."""
    record = folder / _RECORD
    if folder.is_file() or (not record.is_file() and any(folder.glob("[!.]*"))):
        raise CubeError(f"{folder} holds something that is not a study. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise CubeError(f"Another process is writing {folder}. Wait for it to end.") from None
    with lock:
        saved = json.loads(record.read_bytes()) if record.is_file() else {}
        changed = [k for k, v in json.loads(json.dumps(settings)).items() if saved.get(k) != v]
        changed += ["seeds"] * bool(set(saved.get("seeds", ())) - set(seeds))
        if changed and saved.get("files") and not saved["failed"] and not overwrite:
            raise CubeError(
                f"{folder / REPORT} is of another study (changed: {', '.join(changed)}). Choose "
                "another --out, or replace its tables with --overwrite, which keeps every run."
            )
        if not saved:
            write_atomically(record, b"{}")
        yield
        for stale in set(saved.get("files", ())) - set(json.loads(record.read_bytes())["files"]):
            (folder / Path(stale).name).unlink(missing_ok=True)
