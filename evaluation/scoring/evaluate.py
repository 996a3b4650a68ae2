"""`cube evaluate`: a map against a cube's labels."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ...cube.common.errors import CubeError, unknown
from ...cube.common.runner import Runner
from ...cube.geo.window import Window
from ...cube.labelling.stack import LabelStack
from ...cube.legend import NO_LABEL, Legend
from ...cube.store.schema import SUBSETS
from ...cube.store.store import Store
from ..class_map import TILE, ClassMap
from ..zones import Zones
from . import native as native_grid
from .report import report_page, write_report
from .scores import Evaluation
from .tally import MARGIN, Scorer, Tally, TileInput

_THUMBNAIL_SIDE = 1000
_BLOCKS_A_SIDE = 8


def evaluate(
    map: str | Path,
    cube: str | Path,
    /,
    *,
    against: str | Sequence[str] | None = None,
    subset: Literal["test", "validation", "all"] = "test",
    native: bool = False,
    zones: str | Path | None = None,
    column: str | None = None,
    strata: bool = False,
    min_crop_cover: float | None = None,
    baseline: str | Path | None = None,
    report: str | Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Evaluation:
    """Score a map against a cube's labels, with block-bootstrap intervals.

    Parameters
    ----------
    map
        The class map that `cube predict` wrote.
    cube
        The cube's path or s3:// URL.
    against
        The label source, or several to fuse. By default, those that the run was trained on.
    subset
        The blocks to score. `all` includes those that the run was trained on.
    native
        Score on the label map's own, coarser grid, by area-weighted voting.
    zones
        A vector file of zones, each to be scored too.
    column
        The column that names the zones.
    strata
        Also score by months with optical data, and by the crop cover of 256 px patches.
    min_crop_cover
        Score only patches with this share of crops and 30% of labels. The papers use 0.1.
    baseline
        Another map, to report differences from with paired intervals.
    report
        An HTML file for the map, the matrix and the error map.
    overwrite
        Replace the report.
    workers
        Local worker threads. By default, one per core.
    scheduler
        The address of a Dask scheduler to use instead.
    """
    if subset not in ("test", "validation", "all"):
        raise unknown("subset", subset, ("test", "validation", "all"))
    if native and (zones or strata or report or min_crop_cover is not None):
        raise CubeError(
            "--native goes with none of --zones, --strata, --min-crop-cover and --report."
        )
    if min_crop_cover is not None and not 0 <= min_crop_cover <= 1:
        raise CubeError("--min-crop-cover is a share from 0 to 1, such as 0.1.")
    if report and Path(report).suffix.lower() not in (".html", ".htm"):
        raise CubeError(f"Cannot write a report to {report}. Give a file name that ends in .html.")
    store = Store.open(cube)
    with ExitStack() as held:
        runner = held.enter_context(Runner(workers, scheduler))
        maps = [held.enter_context(ClassMap.open(path)) for path in (map, baseline) if path]
        if not maps[0].grid.extent.to_crs(store.manifest.crs).intersects(store.grid.extent):
            raise CubeError(f"{map} lies outside {cube}. Give the cube of the same place.")
        stack = _reference(store, maps[0], against)
        split = None if subset == "all" else _split(store, maps)
        made, shape = maps[0].provenance, store.manifest.shape
        scorer = Scorer(
            stack,
            Legend.of(name for each in (*maps, stack) for name in each.legend.names),
            split,
            SUBSETS.index(subset) if split else 0,
            store.manifest.splits[split].block if split else _block_side(shape),
            tuple(m for m in store.months() if not made or m in made.months),
            strata,
            min_crop_cover,
            math.ceil(max(shape) / _THUMBNAIL_SIDE) if report else None,
        )
        areas = Zones.read(zones, column, store.lattice, Window.whole(shape)) if zones else None
        tally, thumbnail = _count(scorer, maps, areas, native, runner)
    if not tally.blocks:
        raise CubeError(
            f"No labelled pixel of the {subset} subset is mapped. Check that the map is of this "
            "cube, or try --subset all."
        )
    about = {"against": stack.names, "subset": subset, "native": native}
    result = Evaluation.of(tally, scorer.legend, areas.names if areas else [], **about)
    if report:
        page = report_page(Path(map).name, result, scorer.legend, thumbnail)
        write_report(page, Path(report).expanduser(), overwrite)
    return result


def _reference(store: Store, map: ClassMap, against: str | Sequence[str] | None) -> LabelStack:
    trained_on = map.provenance.labels if map.provenance else ()
    if not against and set(trained_on) <= store.manifest.labels.keys():
        against = trained_on
    stack = LabelStack.chosen(store, against, "--against")
    if not set(stack.legend.names) & set(map.legend.names):
        raise CubeError(
            f"The map ({', '.join(map.legend.names)}) and the labels "
            f"({', '.join(stack.legend.names)}) share no class name. Give the labels the map's "
            "names with `cube labels --codes`, or train again on these labels."
        )
    return stack


def _split(store: Store, maps: list[ClassMap]) -> str:
    """The cube's split that every map's run held out."""
    wanted = {each.provenance and each.provenance.split_fingerprint for each in maps}
    for name, split in store.manifest.splits.items():
        if wanted == {split.fingerprint}:
            return name
    if len(wanted) > 1:
        splits = (each.provenance.split if each.provenance else "none" for each in maps)
        raise CubeError(
            f"The map and the baseline come from different splits ({' and '.join(splits)}), so "
            "they share no test blocks. Train both with one --split, or use --subset all."
        )
    raise CubeError(
        "The map was not made with a split of this cube, so these test blocks may have been "
        "trained on. Use the cube that the run was trained on, or --subset all."
    )


def _block_side(shape: tuple[int, int]) -> int:
    return int(
        np.clip(2 ** round(math.log2(math.sqrt(math.prod(shape)) / _BLOCKS_A_SIDE)), 8, 4096)
    )


def _count(
    scorer: Scorer, maps: list[ClassMap], zones: Zones | None, native: bool, runner: Runner
) -> tuple[Tally, np.ndarray]:
    """The maps are read here, since workers may share nothing with us but the cube."""
    store, step = (
        scorer.stack.store,
        scorer.thumbnail_step or max(scorer.stack.store.manifest.shape),
    )
    voter = native_grid.NativeScorer.of(scorer) if native else None

    def load(tile: Window) -> Any:
        around = tile.padded(voter.margin if voter else MARGIN)
        pixels = np.stack(
            [
                each.legend.translate(each.read_on(store.lattice, around), scorer.legend)
                for each in maps
            ]
        )
        return (
            voter.load(tile, pixels)
            if voter
            else TileInput(tile, pixels, zones and zones.near(tile))
        )

    total = Tally()
    thumbnail = np.full(
        (2, *(-(-size // step) for size in store.manifest.shape)), NO_LABEL, np.uint8
    )
    tiles = store.tiles(native_grid.TILE if voter else TILE)
    counter: Any = voter or scorer
    for tile, (tally, sampled) in runner.map(
        type(counter).__call__, counter, tiles, title="Scoring", load=load
    ):
        total.add(tally)
        if sampled is not None:
            thumbnail[:, *Window(*(-(-edge // step) for edge in tile)).slices] = sampled
    return total, thumbnail
