"""Refusing a study that would run, and give wrong or blank tables."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from ...cube.common.errors import CubeError, unknown
from .spec import FigureSpec, RowSpec, Study, TableSpec, placeholders
from .subject import Exhibits, Subject
from .trials import WHOLE


def check(study: Study, source: str | Path, kind: type[Subject], exhibits: Exhibits) -> None:
    """Raise the first mistake that needs no data to be found."""
    if not study.row and not study.figure and not any(table.measure for table in study.table):
        raise CubeError(f"The study {source} has no rows. Add a [[row]] with a name.")
    _check_known_names(study, kind, exhibits)
    _check_distinct(["trials", "settings", *(table.name for table in study.table)], source)
    _check_distinct([figure.name for figure in study.figure], source)
    _check_seed("The study", study.train)
    for row in study.row:
        _check_seed(f"The row '{row.name}'", row.train)
        _check_placeholders(row, kind)
    if study.row:
        for section in study.sections:
            _check_columns(section, study, kind)


def _check_known_names(study: Study, kind: type[Subject], exhibits: Exhibits) -> None:
    for section in study.sections:
        _require_known("column", section.shown, kind.columns)
        _require_known("slice in `by`", [section.by], kind.slices.keys() - {WHOLE})
    for table in study.table:
        _require_known("column", [*table.compare, *table.intervals], kind.columns)
        _require_known("measure", [table.measure], exhibits.measures)
    for figure in study.figure:
        _require_known("kind of figure", [figure.kind], ("chart", *exhibits.drawings))


def _require_known(what: str, names: Iterable[str | None], known: Collection[str]) -> None:
    for name in filter(None, names):
        if name not in known:
            raise unknown(what, name, known)


def _check_distinct(names: list[str], source: str | Path) -> None:
    for name in names:
        if names.count(name) > 1:
            raise CubeError(f"The name '{name}' is taken in {source}. Choose another.")


def _check_seed(who: str, train: Mapping[str, object]) -> None:
    if "seed" in train:
        raise CubeError(
            f"{who} sets `train.seed`, but every row runs on the same seeds. Remove it and give "
            '--seeds. A table with by = "seed" shows each one.'
        )


def _check_placeholders(row: RowSpec, kind: type[Subject]) -> None:
    # Rows on different references stand in different tables, so they may share a name.
    apart = placeholders([row.score.get(key) for key in kind.reference_keys])
    for key in row.each:
        if key not in placeholders([row.train, row.score]):
            raise CubeError(
                f"No setting of the row '{row.name}' uses `each.{key}`, so its rows would all be "
                f'one run. Give a key of `train` or `score` the whole value "{{{key}}}".'
            )
        if f"{{{key}}}" not in row.name and key not in apart:
            raise CubeError(
                f"The rows of `each.{key}` would share the name '{row.name}'. Put the placeholder "
                f'in it, as in name = "{row.name} {{{key}}}".'
            )


def _check_columns(section: TableSpec | FigureSpec, study: Study, kind: type[Subject]) -> None:
    noun = "table" if isinstance(section, TableSpec) else "figure"
    who = f"The {noun} '{section.name}'"
    fitting = kind.slices[section.by]
    for column in section.shown:
        if column not in fitting:
            elsewhere = [by for by, columns in kind.slices.items() if column in columns]
            other = "remove `by`" if WHOLE in elsewhere else f'set by = "{elsewhere[0]}"'
            sliced = f'with by = "{section.by}"' if section.by else "without `by`"
            raise CubeError(
                f"{who} cannot show '{column}' {sliced}. Either {other}, or choose `columns` "
                f"from: {', '.join(fitting)}."
            )
        if not study.trained and column not in kind.costs:
            raise CubeError(f"{who} cannot show '{column}' without runs. Remove `trained = false`.")
        if column in kind.gains and not any(row.gain_over for row in study.row):
            raise CubeError(f"{who} cannot show '{column}' unless a row has `gain_over`. Add it.")
    for key in sorted(section.model_fields_set & {"compare", "intervals"}):
        for column in getattr(section, key):
            if column not in section.columns:
                raise CubeError(f"{who} has '{column}' in `{key}`. Add it to `columns` too.")
