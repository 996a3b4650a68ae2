"""`cube fields`: each field's class on a map, added to the user's own register."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from rich.console import RenderableType

from ...cube.common.console import Report, note, table
from ...cube.common.errors import CubeError
from ...cube.common.file_options import FileOptions
from ...cube.common.files import check_output
from ...cube.common.runner import Runner
from ...cube.common.stored_files import StoredFile
from ...cube.common.tables import check_table_path, column_named, write_shape_table
from ...cube.geo.rasters import PROVENANCE_TAG, open_raster
from ...cube.geo.vectors import read_stored
from ...cube.labelling.codes import Codes
from ...cube.legend import Legend
from ..class_map import ClassMap, CodesOption, side_files
from ..result_files import map_files
from .declarations import contradictions, declared_classes
from .majority import majorities


class FieldReport(Report):
    path: Path
    fields: int
    classes: dict[str, int]
    """How many fields have each class."""
    unmapped: int
    """Fields that hold the centre of no mapped pixel."""
    checked: int | None = None
    """Fields whose declaration the map confirms or contradicts."""
    contradicted: int | None = None

    def lines(self) -> Iterator[RenderableType]:
        yield f"Wrote {self.fields:,} fields to {self.path}"
        yield table(("Class", "Fields"), self.classes.items())
        if self.unmapped:
            yield (
                f"{self.unmapped:,} have no class: they lie off the mapped land, have no shape, "
                "or are too small to hold a pixel's centre."
            )
        if self.checked is not None:
            yield (
                f"The map contradicts {self.contradicted:,} of the {self.checked:,} declarations "
                f"that it can check. It cannot tell for {self.fields - self.checked:,} fields."
            )


def fields(
    map: str | Path,
    fields: str | Path,
    /,
    *,
    out: str | Path,
    declared: str | None = None,
    declared_codes: CodesOption | None = None,
    codes: CodesOption | None = None,
    layer: str | None = None,
    where: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
) -> FieldReport:
    """Add each field's majority class, its share and its confidence to a register.

    Parameters
    ----------
    map
        A class map.
    fields
        The register: a vector file in any CRS, or a table of points or WKT.
    out
        A .gpkg, .parquet, .csv or .xlsx file, with the register's rows, columns and CRS.
    declared
        The column that holds each field's declared crop, to check against the map.
    declared_codes
        The map's class for declared values that are spelled otherwise, as corn=maize,411=maize.
    codes
        Names for the values of a map made elsewhere, as 1=rice,2=maize.
    overwrite
        Replace the file.
    """
    path = check_output(out, overwrite=overwrite, inputs=(*map_files(map), fields))
    check_table_path(path)
    meanings = Codes.parse(declared_codes, "--declared-codes")
    if meanings.classes and not declared:
        raise CubeError("--declared-codes needs --declared, the column that holds those values.")
    with ClassMap.open(map, codes) as class_map, Runner(workers) as runner:
        legend = class_map.legend
        confidence = _confidence_file(class_map)
        register = read_stored(Path(fields).expanduser(), FileOptions(layer, where, encoding))
        check_table_path(path, rows=len(register))
        declarations = None
        if declared:
            column = column_named(declared, register.attributes.column_names)
            declarations = declared_classes(register.attributes[column], column, meanings, legend)
        found = majorities(register, class_map, confidence, runner)
    if not found["mapped"].any():
        raise CubeError(
            f"No field of {fields} holds a pixel of the map. Check their place and CRS."
        )
    results = _result_columns(found, legend)
    if declarations is not None:
        results["contradicts_declared"] = contradictions(found, declarations, bool(confidence))
    write_shape_table(replace(register, attributes=_joined(register.attributes, results)), path)
    return _report(path, found, legend, results.get("contradicts_declared"))


def _confidence_file(class_map: ClassMap) -> StoredFile | None:
    path = side_files(class_map.path)["confidence"]
    if not path.exists():
        return None
    with open_raster(path) as raster:
        classes = class_map.raster
        same_record = raster.tags().get(PROVENANCE_TAG) == classes.tags().get(PROVENANCE_TAG)
        same_grid = (raster.shape, raster.transform) == (classes.shape, classes.transform)
        if not (same_record and same_grid and raster.dtypes[0] == "uint8"):
            raise CubeError(
                f"{path} is not the confidence of {class_map.path}. Predict the map again, or "
                "move that file away."
            )
    return path


def _result_columns(found: np.ndarray, legend: Legend) -> dict[str, pa.Array]:
    is_unmapped = found["mapped"] == 0
    share = found["agreeing"] / found["mapped"].clip(min=1)
    confidence = found["percent_sum"] / found["rated"].clip(min=1) / 100
    return {
        "predicted": pa.array(legend.names).take(pa.array(found["predicted"], mask=is_unmapped)),
        "share": pa.array(share, mask=is_unmapped),
        "confidence": pa.array(confidence, mask=found["rated"] == 0),
        "pixels": pa.array(found["mapped"]),
    }


def _joined(attributes: pa.Table, results: dict[str, pa.Array]) -> pa.Table:
    """A column of the register that has a result's name is kept under another."""
    taken = {name.lower() for name in attributes.column_names}
    names = []
    for name in attributes.column_names:
        kept_as = name
        if name.lower() in results:
            while kept_as.lower() in taken:
                kept_as += "_register"
            note(f"The register's own column {name} is kept as {kept_as}.")
        names.append(kept_as)
    return pa.table([*attributes.columns, *results.values()], [*names, *results])


def _report(path: Path, found: np.ndarray, legend: Legend, verdicts: Any) -> FieldReport:
    is_mapped = found["mapped"] > 0
    counts = np.bincount(found["predicted"][is_mapped], minlength=len(legend))
    report = FieldReport(
        path=path,
        fields=len(found),
        classes=dict(zip(legend.names, counts.tolist(), strict=True)),
        unmapped=int((~is_mapped).sum()),
    )
    if verdicts is None:
        return report
    checked = len(verdicts) - verdicts.null_count
    return report.model_copy(update={"checked": checked, "contradicted": verdicts.true_count})
