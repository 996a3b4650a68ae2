"""Scoring a map tile by tile, or from its run's cross-validation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from ...cube.common.errors import CubeError, unknown
from ...cube.common.runner import Runner
from ...cube.geo.window import Window
from ...cube.labelling.stack import LabelStack
from ...cube.legend import Legend, class_name
from ...cube.store.schema import SUBSETS
from ...cube.store.store import Store
from ..class_map import TILE, ClassMap, pixels_at
from ..confusion import Confusion
from ..map_and_cube import is_out_of_date, map_periods, require_same_place, require_same_season
from ..zones import Zones, ZoneShapes
from . import held_out
from . import native as native_grid
from .counting import MARGIN, ScoreCounts, ScoredPixels, TileInput, TileScorer
from .scores import CROSS_VALIDATION, UNTRAINED, Evaluation

Subset = Literal["test", "validation", "all"]

_BLOCKS_A_SIDE = 8


@dataclass(frozen=True)
class ScoreOptions:
    """As `cube evaluate` names them."""

    against: str | Sequence[str] | None = None
    subset: Subset = "test"
    split: str | None = None
    native: bool = False
    strata: bool = False
    min_crop_cover: float | None = None
    any_season: bool = False
    picture_step: int | None = None
    """For a report: every how many pixels to keep one."""

    def __post_init__(self) -> None:
        if self.subset not in ("test", "validation", "all"):
            raise unknown("subset", self.subset, ("test", "validation", "all"))
        if self.min_crop_cover is not None and not 0 <= self.min_crop_cover <= 1:
            raise CubeError("--min-crop-cover is a share from 0 to 1, such as 0.1.")


def score(
    maps: Sequence[ClassMap],
    store: Store,
    zones: Zones | None,
    options: ScoreOptions,
    runner: Runner,
) -> tuple[Evaluation, list[ScoredPixels]]:
    """The first map's scores, beside any baseline's, and the pixels to draw in a report."""
    for map, role in zip(maps, ("map", "baseline"), strict=False):
        require_same_place(map, store, role)
        if not options.any_season:
            require_same_season(map, store, role)
    stack = held_out.reference_labels(store, maps[0], options.against)
    shapes = zones.on(store.lattice, Window.whole(store.manifest.shape)) if zones else None
    about = {
        "against": stack.names,
        "native": options.native,
        "min_crop_cover": options.min_crop_cover,
        "out_of_date": is_out_of_date(maps[0], store),
    }
    if held_out.trained_on_all_of(maps[0], stack):
        _check_cross_validation(maps, options)
        counts, legend, pixels = _cross_validation(maps[0], store, shapes)
        about |= {"subset": CROSS_VALIDATION, "caveat": _cross_validation_caveat(maps[0])}
    else:
        scorer = _tile_scorer(maps, stack, options)
        counts, pixels = _count(scorer, maps, shapes, options.native, runner)
        legend = scorer.legend
        is_untrained = scorer.split is None and held_out.is_cross_validated(maps[0])
        about["subset"] = UNTRAINED if is_untrained else options.subset
    if not counts.blocks:
        raise _nothing_scored(counts, options)
    return Evaluation.of(counts, legend, zones.names if zones else [], **about), pixels


def _tile_scorer(maps: Sequence[ClassMap], stack: LabelStack, options: ScoreOptions) -> TileScorer:
    store = stack.store
    split = None
    if options.subset != "all":
        split = held_out.held_out_split(store, maps, options.split)
    names = [name for map in maps for name in map.legend.names]
    periods = store.periods()
    if maps[0].provenance:
        months = {period.month for period in map_periods(maps[0].provenance)}
        periods = tuple(period for period in periods if period.month in months)
    return TileScorer(
        stack=stack,
        legend=Legend.of([*names, *stack.legend.names]),
        split=split,
        subset=SUBSETS.index(options.subset) if split else 0,
        block=store.manifest.splits[split].block if split else _block_side(store.manifest.shape),
        training_pixels=held_out.training_pixels(store, maps),
        strata_periods=periods if options.strata else None,
        min_crop_cover=options.min_crop_cover,
        picture_step=options.picture_step,
    )


def _block_side(shape: tuple[int, int]) -> int:
    side = math.sqrt(math.prod(shape)) / _BLOCKS_A_SIDE
    return int(np.clip(2 ** round(math.log2(side)), 8, 4096))


def _count(
    scorer: TileScorer,
    maps: Sequence[ClassMap],
    zones: ZoneShapes | None,
    native: bool,
    runner: Runner,
) -> tuple[ScoreCounts, list[ScoredPixels]]:
    """The maps are read here, since workers may share nothing with us but the cube."""
    store = scorer.stack.store
    voter = native_grid.NativeScorer.of(scorer) if native else None

    def load(tile: Window) -> Any:
        around = tile.padded(voter.margin if voter else MARGIN)
        layers = [
            map.legend.translate(map.read_on(store.lattice, around), scorer.legend) for map in maps
        ]
        if voter:
            return voter.load(tile, np.stack(layers))
        return TileInput(tile, np.stack(layers), zones.near(tile) if zones else None)

    total = ScoreCounts()
    pictured = {}
    tiles = store.tiles(native_grid.TILE if voter else TILE)
    work: Any = voter or scorer
    results = runner.map(type(work).__call__, work, tiles, title="Scoring", load=load)
    for tile, (counts, pixels) in results:
        total.add(counts)
        if pixels:
            pictured[tile] = pixels
    return total, [pictured[tile] for tile in sorted(pictured)]


def _nothing_scored(counts: ScoreCounts, options: ScoreOptions) -> CubeError:
    reasons = {
        "training": "Every one of these labels trained the map or the baseline, so none can "
        "judge them. Add other labels with `cube labels`, and name them with --against.",
        "low_crop_cover": "No labelled patch has that share of crops. Lower --min-crop-cover.",
        "unmapped_by_baseline": "The baseline maps none of the labelled pixels that the map does. "
        "Give a baseline of the same place.",
    }
    # The last screen that left out anything is the one that left nothing.
    applied = [reason for reason, pixels in counts.left_out.items() if pixels]
    if applied and applied[-1] in reasons:
        return CubeError(reasons[applied[-1]])
    return CubeError(
        f"No labelled pixel of the {options.subset} subset is mapped. Check that the map is of "
        "this cube, or try --subset all."
    )


def _check_cross_validation(maps: Sequence[ClassMap], options: ScoreOptions) -> None:
    if len(maps) > 1 or options.native or options.strata or options.min_crop_cover is not None:
        raise CubeError(
            "Every one of these labels trained the map, so its scores come from cross-validation, "
            "which goes with none of --baseline, --native, --strata and --min-crop-cover. To use "
            "those, add other labels with `cube labels`, and name them with --against."
        )


def _cross_validation(
    map: ClassMap, store: Store, zones: ZoneShapes | None
) -> tuple[ScoreCounts, Legend, list[ScoredPixels]]:
    table: Any = held_out.cross_validation_in(store, map)
    names = table[["reference", "predicted"]].astype(str).map(class_name).to_numpy()
    legend = Legend.of([*map.legend.names, *pd.unique(names.ravel())])
    positions = pd.Index(legend.names).get_indexer(names.ravel()).astype(np.uint8)
    reference, predicted = positions.reshape(names.shape).T

    def matrix(members: np.ndarray) -> np.ndarray:
        return Confusion.of(reference[members], predicted[members], len(legend)).counts

    counts = ScoreCounts()
    for block, members in table.groupby("block").indices.items():
        counts.blocks[0, int(block)] = matrix(members)[None]
    rows, columns = pixels_at(store.lattice, table)
    if zones:
        counts.zones = {zone: matrix(held) for zone, held in zones.holding(rows, columns).items()}
    return counts, legend, [ScoredPixels(rows, columns, reference, predicted)]


def _cross_validation_caveat(map: ClassMap) -> str:
    """The scores are the run's. They are not the map's if it was made from fewer periods."""
    provenance = map.provenance
    assert provenance is not None
    used = len(provenance.periods)
    if provenance.trained_periods and used < provenance.trained_periods:
        return (
            f"These scores are for all {provenance.trained_periods} periods of the run. The map "
            f"was made from {used}, and is likely to be worse."
        )
    return ""
