"""`cube labels`: a label source on the cube's grid."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rich.console import RenderableType

from ..common.console import Report, note, table
from ..common.errors import CubeError
from ..common.file_options import FileOptions
from ..common.files import fingerprint
from ..common.runner import Runner
from ..legend import NO_LABEL, OTHER, Legend
from ..sources.catalog.stac import Catalog
from ..sources.scenes.reader import Reader
from ..store.classes import write_labels
from ..store.manifest import LabelSource
from ..store.store import CubeLike, Store, checked_name
from .code_runs import UNKNOWN, UNLABELLED
from .codes import DROPPED, KEPT, Codes
from .collection import from_collection
from .dates import LabelSeason
from .gridding import GriddedCodes, gridded, paint
from .opening import open_file, source_file
from .presets import PRESETS, Preset
from .rasters import RasterLabels
from .shapes import ShapeLabels
from .values import listed, spelled


class LabelReport(Report):
    name: str
    pixels: dict[str, int]

    def lines(self) -> Iterator[RenderableType]:
        total = sum(self.pixels.values())
        yield f"Labels '{self.name}': {total:,} pixels"
        rows = ((name, count, f"{count / total:.1%}") for name, count in self.pixels.items())
        yield table(("Class", "Pixels", "Share"), rows)


def labels(
    cube: CubeLike,
    name: str,
    source: str | Path | None = None,
    /,
    *,
    codes: str | Mapping[Any, str] | None = None,
    column: str | None = None,
    background: bool = False,
    any_year: bool = False,
    nodata: int | None = None,
    collection: str | None = None,
    asset: str | None = None,
    catalog: str | Path = "planetary-computer",
    layer: str | None = None,
    where: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> LabelReport:
    """Put a label map, polygons or points on a cube's grid.

    Parameters
    ----------
    cube
        The cube's path or URL.
    name
        What to call these labels. crop10m, majorcrop, necrops30m and usda-cdl know their codes.
    source
        A raster or vector file in any CRS, or points in CSV or Excel. crop10m and usda-cdl need
        none.
    codes
        The class of each value, as 0=rice,1=maize. `9=none` drops one. `*=other` merges the rest,
        and `*=same` keeps their names.
    column
        The column of a vector file or table that holds the class.
    background
        Label the unlabelled land `other`.
    any_year
        Use labels that are dated in another season than the cube's.
    nodata
        The raster's nodata value, where its own tag is wrong or missing.
    collection
        A STAC collection of label maps, in place of SOURCE.
    asset
        That collection's asset.
    catalog
        That collection's catalog.
    overwrite
        Replace labels of this name.
    """
    name = checked_name(name, "label source")
    preset = PRESETS.get(name, Preset())
    meanings = Codes.parse(codes or preset.codes)
    options = FileOptions(layer, where, encoding)
    collection = collection or preset.collection
    with ExitStack() as stack:
        runner = stack.enter_context(Runner(workers, scheduler))
        store = stack.enter_context(Store.edit(cube))
        if source is None and collection:
            reader = stack.enter_context(Reader())
            asset = asset or preset.asset
            opened = from_collection(Catalog(catalog), collection, asset, store, reader)
        else:
            season = None if any_year else LabelSeason(store.periods())
            file = source_file(name, source, store.year, season)
            source = str(file)
            opened = open_file(file, store, column, meanings, options, season)
        if isinstance(opened, RasterLabels):
            _settle_nodata(opened, nodata, meanings)
        readers = runner
        if isinstance(opened, RasterLabels) and opened.is_local and not runner.is_local:
            readers = stack.enter_context(Runner(local=True))  # Workers may not have the file.
        found = stack.enter_context(gridded(opened, store, readers))
        legend, lookup = _legend(opened, found, meanings, background)
        record = _record(found, legend, lookup, str(source or collection))
        if isinstance(opened, ShapeLabels):
            record = _with_features(record, opened, lookup, store)
        if not overwrite:
            _refuse_replacing(store, name, record)
        write_labels(store, name, record, runner, paint, lookup, found.packed_runs)
    return LabelReport(name=name, pixels=dict(zip(record.classes, record.pixels, strict=True)))


def _settle_nodata(source: RasterLabels, nodata: int | None, codes: Codes) -> None:
    if nodata is not None:
        source.nodata = nodata
    name = codes.class_of_number(source.nodata)
    if name not in (None, DROPPED):
        raise CubeError(
            f"The map's nodata value is {source.nodata:.0f}, which is also the code of {name}. "
            "Give the true nodata value with --nodata, or correct --codes."
        )


def _legend(
    source: RasterLabels | ShapeLabels, found: GriddedCodes, codes: Codes, background: bool
) -> tuple[Legend, dict[int, int]]:
    """The legend, and the stored value of each code found."""
    present = sorted(code for code in found.pixels if code > UNKNOWN)
    if not present:
        raise CubeError("The labels cover no pixel of the cube. Check their place and their CRS.")
    own_names = {code: spelled(source.names.get(code, code)) for code in present}
    if codes.classes:
        spellings = {code: source.spellings(code) for code in present}
        classes = codes.classify(spellings, source.known_values)
    else:
        classes = own_names
        if all(name.lstrip("-").isdecimal() for name in own_names.values()):
            note(
                "The classes have only numbers. To name them, run this again before training, "
                "with --overwrite and --codes such as 1=rice,2=maize."
            )
    if not any(classes.values()):
        values = listed(list(own_names.values()))
        raise CubeError(f"--codes drops every label in the cube's region. Name some of: {values}.")
    names = [name for name in codes.classes.values() if name not in (DROPPED, KEPT)]
    names += filter(None, classes.values())
    legend = Legend.of([*names, OTHER] if background else names)
    lookup = {code: legend.position(name) if name else NO_LABEL for code, name in classes.items()}
    lookup[UNKNOWN] = NO_LABEL
    lookup[UNLABELLED] = legend.position(OTHER) if background else NO_LABEL
    return legend, lookup


def _record(
    found: GriddedCodes, legend: Legend, lookup: dict[int, int], source: str
) -> LabelSource:
    pixels = [0] * (NO_LABEL + 1)
    for code, count in found.pixels.items():
        pixels[lookup[code]] += count
    return LabelSource(
        classes=legend.names,
        pixels=tuple(pixels[: len(legend)]),
        source=source,
        codes={
            code: value for code, value in lookup.items() if code > UNKNOWN and value != NO_LABEL
        },
        fingerprint=fingerprint(
            sorted(found.digests.items()), sorted(lookup.items()), legend.names
        ),
        geometry="raster",
    )


def _with_features(
    record: LabelSource, source: ShapeLabels, lookup: dict[int, int], store: Store
) -> LabelSource:
    """Says how many points or fields there are: with few, training must not hold any back."""
    used = source.touching(store.outline)
    beyond = len(source.shapes) - len(used)
    used = used[np.isin(source.codes[used], list(record.codes))]
    are_points = not shapely.area(source.shapes[used]).any()
    if are_points and beyond:
        note(f"{beyond:,} of the {len(source.shapes):,} points lie outside the cube's region.")
    has_background = lookup[UNLABELLED] != NO_LABEL
    geometry = "points" if are_points and not has_background else "polygons"
    features = None if has_background else len(used)
    return record.model_copy(update={"geometry": geometry, "features": features})


def _refuse_replacing(store: Store, name: str, record: LabelSource) -> None:
    existing = store.manifest.labels.get(name)
    if existing and existing.fingerprint != record.fingerprint:
        raise CubeError(
            f"The cube already has other labels named '{name}'. Choose another name, or "
            "replace them with --overwrite."
        )
