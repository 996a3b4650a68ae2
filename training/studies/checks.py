"""Refusing a study that would run, and give wrong or blank tables."""

from collections.abc import Collection, Mapping

from ...cube.common.errors import CubeError, unknown
from .spec import Figure, Row, Study, Table, placeholders
from .subject import Subject


def check(
    study: Study, kind: type[Subject], measures: Collection[str], drawings: Collection[str]
) -> None:
    sections = (*study.table, *study.figure)
    columns = [column for section in sections for column in section.shown]
    columns += [column for table in study.table for column in (*table.compare, *table.intervals)]
    for what, names, known in (
        ("column", columns, kind.columns),
        ("slice in `by`", [section.by for section in sections], kind.slices.keys() - {""}),
        ("measure", [table.measure for table in study.table], measures),
        ("kind of figure", [figure.kind for figure in study.figure], ("chart", *drawings)),
    ):
        for name in filter(None, names):
            if name not in known:
                raise unknown(what, name, known)
    _check_seed("The study", study.train)
    for row in study.row:
        _check_seed(f"The row '{row.name}'", row.train)
        _check_placeholders(row, kind)
    for section in sections if study.row else ():
        _check_columns(section, study, kind)


def _check_seed(who: str, train: Mapping[str, object]) -> None:
    if "seed" in train:
        raise CubeError(
            f"{who} sets `train.seed`, but every row runs on the same seeds. Remove it and give "
            '--seeds. A table with by = "seed" shows each one.'
        )


def _check_placeholders(row: Row, kind: type[Subject]) -> None:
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


def _check_columns(section: Table | Figure, study: Study, kind: type[Subject]) -> None:
    who = f"The {type(section).__name__.lower()} '{section.name}'"
    for column in section.shown:
        if column not in (fitting := kind.slices[section.by]):
            elsewhere = [by for by, columns in kind.slices.items() if column in columns]
            other = "remove `by`" if "" in elsewhere else f'set by = "{elsewhere[0]}"'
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
        if absent := [column for column in getattr(section, key) if column not in section.columns]:
            raise CubeError(f"{who} has '{absent[0]}' in `{key}`. Add it to `columns` too.")
