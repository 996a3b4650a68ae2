"""`cube labels`: a label source on the cube's grid."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import RenderableType

from ..common.console import Report, note, table
from ..common.errors import CubeError
from ..common.files import fingerprint
from ..common.options import parse_pairs
from ..common.runner import Runner
from ..geo.grid import outside
from ..geo.window import Window
from ..legend import NO_LABEL, OTHER, Legend, class_name
from ..sources.catalog.stac import Catalog
from ..sources.scenes.reader import Reader
from ..store import schema
from ..store.manifest import LabelSource
from ..store.store import Store, checked_name
from . import sources
from .presets import PRESETS, Preset, download
from .sources import UNKNOWN, UNLABELLED, Rasters, Shapes

IGNORED = "none"
_MOST_CODES = 5000


class LabelReport(Report):
    name: str
    pixels: dict[str, int]

    def lines(self) -> Iterator[RenderableType]:
        total = sum(self.pixels.values())
        yield f"Labels '{self.name}': {total:,} pixels"
        rows = ((name, count, f"{count / total:.1%}") for name, count in self.pixels.items())
        yield table(("Class", "Pixels", "Share"), rows)


def labels(
    cube: str | Path,
    name: str,
    source: str | Path | None = None,
    /,
    *,
    codes: str | Mapping[Any, str] | None = None,
    column: str | None = None,
    background: bool = False,
    nodata: int | None = None,
    collection: str | None = None,
    asset: str | None = None,
    catalog: str | Path = "planetary-computer",
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> LabelReport:
    """Put a label map, polygons or points on a cube's grid.

    Parameters
    ----------
    cube
        The cube's path or s3:// URL.
    name
        What to call these labels. crop10m, majorcrop, necrops30m and usda-cdl know their codes.
    source
        A raster or vector file in any CRS. crop10m and usda-cdl need none.
    codes
        The class of each value, as 0=rice,1=maize. `9=none` drops one; `*=other` takes the rest.
    column
        The column of a vector file that holds the class.
    background
        Label the unlabelled land `other`.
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
    workers
        Local worker threads. By default, one per core.
    scheduler
        The address of a Dask scheduler to use instead.
    """
    name = checked_name(name, "label source")
    preset = PRESETS.get(name, Preset())
    meanings = parse_pairs(codes, "--codes", "0=rice,1=maize") or preset.codes
    meanings = {class_name(code): class_name(meaning) for code, meaning in meanings.items()}
    with ExitStack() as held:
        runner = held.enter_context(Runner(workers, scheduler))
        store = held.enter_context(Store.edit(cube))
        if source is None and (collection := collection or preset.collection):
            reader, key = held.enter_context(Reader()), asset or preset.asset
            opened = sources.from_collection(Catalog(catalog), collection, key, store, reader)
        else:
            source = _local_file(name, source, store)
            is_raster = sources.is_raster(source)
            opened = (
                sources.from_raster(source)
                if is_raster
                else sources.from_vectors(source, column, store)
            )
        if isinstance(opened, Rasters):
            _settle_nodata(opened, nodata, meanings)
        jobs = [(tile, opened.near(store, tile)) for tile in store.tiles()]

        found, digests = Counter[int](), {}
        for (tile, _), (counts, digest) in runner.map(_survey, store, jobs, title="Reading labels"):
            found.update(counts)
            digests[tile] = digest
        legend, lookup = _legend(opened, found, meanings, background)
        pixels = [
            sum(n for code, n in found.items() if lookup[code] == k) for k in range(len(legend))
        ]
        result = LabelSource(
            classes=legend.names,
            pixels=tuple(pixels),
            source=str(source or collection),
            codes={code: k for code, k in lookup.items() if code > UNKNOWN and k != NO_LABEL},
            fingerprint=fingerprint(sorted(digests.items()), sorted(lookup.items()), legend.names),
        )
        _store(store, name, result, lookup, jobs, runner, overwrite)
    return LabelReport(name=name, pixels=dict(zip(legend.names, pixels, strict=True)))


def _local_file(name: str, source: str | Path | None, store: Store) -> Path:
    if source is None and name in PRESETS and PRESETS[name].downloads:
        return download(name, int(store.months()[-1][:4]))
    if source is None:
        raise CubeError(f"Give the file that holds '{name}' as SOURCE, or a --collection.")
    if not (path := Path(source).expanduser().resolve()).exists():
        raise CubeError(f"There is no file {source}. Give a local raster or vector file.")
    return path


def _settle_nodata(source: Rasters, nodata: int | None, meanings: dict[str, str]) -> None:
    source.nodata = source.nodata if nodata is None else nodata
    code = "" if source.nodata is None else f"{source.nodata:.0f}"
    if meanings.get(code, IGNORED) != IGNORED:
        raise CubeError(
            f"The map's nodata value is {code}, which is also the code of {meanings[code]}. "
            "Give the true nodata value with --nodata, or mend --codes."
        )


def _legend(
    source: Rasters | Shapes, found: Counter[int], meanings: dict[str, str], background: bool
) -> tuple[Legend, dict[int, int]]:
    """The legend, and the stored value of each code found."""
    present = sorted(code for code in found if code > UNKNOWN)
    if not present:
        raise CubeError("The labels cover no pixel of the cube. Check their place and their CRS.")
    own = {code: class_name(source.names.get(code, code)) for code in present}
    named = own
    if meanings:
        keys = own if isinstance(source, Shapes) else {code: str(code) for code in present}
        named = {code: meanings.get(key) or meanings.get("*") for code, key in keys.items()}
        if unmapped := [keys[code] for code in present if not named[code]]:
            raise CubeError(
                f"The labels hold values that --codes does not name: {', '.join(unmapped[:40])}. "
                f"Name each, drop it with {unmapped[0]}=none, or end the codes with *=other."
            )
    elif all(name.lstrip("-").isdecimal() for name in own.values()):
        note(
            "The classes have only numbers. To name them, run this again before training, with "
            "--overwrite and --codes such as 1=rice,2=maize."
        )
    names = [*meanings.values(), *named.values(), *[OTHER] * background]
    legend = Legend.of(name for name in names if name != IGNORED)
    if all(name == IGNORED for name in named.values()):
        held = ", ".join(list(own.values())[:40])
        raise CubeError(f"--codes drops every label in the cube's region. Name some of: {held}.")
    position = {name: index for index, name in enumerate(legend.names)}
    lookup = {code: position.get(name or "", NO_LABEL) for code, name in named.items()}
    return legend, lookup | {
        UNKNOWN: NO_LABEL,
        UNLABELLED: position[OTHER] if background else NO_LABEL,
    }


def _store(
    store: Store,
    name: str,
    result: LabelSource,
    lookup: dict[int, int],
    jobs: list[tuple[Window, Rasters | Shapes]],
    runner: Runner,
    overwrite: bool,
) -> None:
    others = dict(store.manifest.labels)
    if existing := others.pop(name, None):
        if existing.fingerprint == result.fingerprint:
            store.save(store.manifest.changed(labels=store.manifest.labels | {name: result}))
            return
        if not overwrite:
            raise CubeError(
                f"The cube already has other labels named '{name}'. Choose another name, or "
                "replace them with --overwrite."
            )
        store.save(store.manifest.changed(labels=others))
    store.storage.delete_folder(schema.labels(store.manifest, name).name)
    for _ in runner.map(_write, (store, name, lookup), jobs, title="Writing labels"):
        pass
    store.save(store.manifest.changed(labels=others | {name: result}))


def _runs(store: Store, tile: Window, source: Rasters | Shapes) -> tuple[np.ndarray, np.ndarray]:
    """The tile's codes as runs of (value, length): far fewer numbers to count or look up."""
    codes = source.read(store.lattice, tile)
    if (beyond := outside(store.outline, tile)) is not None:
        np.copyto(codes, UNKNOWN, where=beyond)
    codes = codes.ravel()
    starts = np.flatnonzero(np.concatenate([[True], codes[1:] != codes[:-1]]))
    return codes[starts], np.diff(starts, append=codes.size)


def _survey(store: Store, job: tuple[Window, Rasters | Shapes]) -> tuple[dict[int, int], str]:
    values, lengths = _runs(store, *job)
    codes = np.unique(values)
    if len(codes) > _MOST_CODES:
        raise CubeError(f"The labels hold over {_MOST_CODES} values, so they are not classes.")
    counts = np.bincount(np.searchsorted(codes, values), lengths).astype(int)
    digest = hashlib.sha256(values.data)
    digest.update(lengths.data)
    return dict(zip(codes.tolist(), counts.tolist(), strict=True)), digest.hexdigest()


def _write(shared: tuple[Store, str, dict[int, int]], job: tuple[Window, Rasters | Shapes]) -> None:
    (store, name, lookup), (tile, source) = shared, job
    values, lengths = _runs(store, tile, source)
    codes, stored = np.array(sorted(lookup.items())).T
    classes = stored.astype(np.uint8)[np.searchsorted(codes, values)]
    store.labels(name).write(tile, classes.repeat(lengths).reshape(tile.shape))
