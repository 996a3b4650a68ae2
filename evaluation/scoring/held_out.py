"""Which labels may judge a map: those that no training of its run has seen."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ...cube.common.errors import CubeError, unknown
from ...cube.geo.window import Window
from ...cube.labelling.stack import LabelStack
from ...cube.store.store import Store
from ..class_map import ClassMap, pixels_at, side_files
from ..training_labels import read_training_labels, training_sources
from .counting import window_holds


def reference_labels(
    store: Store, map: ClassMap, against: str | Sequence[str] | None
) -> LabelStack:
    """The sources of `--against`; by default, those that the run was trained on."""
    if not against and map.provenance:
        names = map.provenance.labels
        has_all = set(names) <= store.manifest.labels.keys()
        against = names if has_all else training_sources(store, map.provenance)
    stack = LabelStack.chosen(store, against, "--against")
    if not set(stack.legend.names) & set(map.legend.names):
        raise CubeError(
            f"The map ({', '.join(map.legend.names)}) and the labels "
            f"({', '.join(stack.legend.names)}) share no class name. Give the map's classes the "
            f"labels' names with --codes, as {map.legend.names[0]}={stack.legend.names[0]}."
        )
    return stack


def is_cross_validated(map: ClassMap) -> bool:
    """Whether every label trained the map's run, so that it has no test blocks."""
    return bool(map.provenance and map.provenance.cross_validated)


def trained_on_all_of(map: ClassMap, stack: LabelStack) -> bool:
    """Whether every one of these labels trained the map's run."""
    if not (map.provenance and map.provenance.cross_validated):
        return False
    trained = [
        name for name in training_sources(stack.store, map.provenance) if name in stack.names
    ]
    if 0 < len(trained) < len(stack.names):
        raise CubeError(
            f"The labels '{trained[0]}' trained the map, so they cannot help to judge it. Leave "
            "them out of --against."
        )
    return bool(trained)


def cross_validation_table(map: ClassMap) -> pd.DataFrame:
    """The labels of a run that trained on every one, and how it did on each when held out."""
    labels = read_training_labels(map)
    if labels is None:
        raise CubeError(
            f"Every label trained the run of {map.path}, so scoring it needs "
            f"{side_files(map.path)['training']}. Keep that file beside the map, or predict again."
        )
    return labels


def cross_validation_in(store: Store, map: ClassMap) -> pd.DataFrame:
    """The results of the map's own season and place. Those of others say nothing of this map."""
    assert map.provenance
    table = cross_validation_table(map)
    own = window_holds(Window.whole(store.manifest.shape), *pixels_at(store.lattice, table))
    years = np.array(map.provenance.training_years)
    if years.size:
        own &= years[table["cube"].to_numpy() if "cube" in table else 0] == map.provenance.year
    if not own.any():
        raise CubeError(
            "These labels trained the map's run, or a run that it began from, and its "
            "cross-validation was in another season or place. To score the map, add other labels "
            "with `cube labels`, and name them with --against."
        )
    return table.loc[own].reset_index(drop=True)


def training_pixels(store: Store, maps: Sequence[ClassMap]) -> np.ndarray:
    """The cube's rows and columns of labels that trained a map and that no split sets apart."""
    tables = [cross_validation_table(map) for map in maps if is_cross_validated(map)]
    return np.array(pixels_at(store.lattice, pd.concat(tables)) if tables else ([], []), int)


def held_out_split(store: Store, maps: Sequence[ClassMap], name: str | None) -> str | None:
    """The cube's split that every map's run held out; None if none is needed."""
    splits = store.manifest.splits
    if name and name not in splits:
        raise unknown("split", name, splits)
    runs = [map.provenance for map in maps if map.provenance and not is_cross_validated(map)]
    if not (runs or name) and any(is_cross_validated(map) for map in maps):
        return None
    usable = [name] if name else list(splits)
    for run in runs:
        usable = [each for each in usable if splits[each].fingerprint in run.held_out]
    if usable and (runs or len(usable) == 1):
        return usable[0]
    if "default" in usable:
        return "default"
    if usable:
        raise CubeError(f"The cube has several splits: {', '.join(usable)}. Name one with --split.")
    if not runs:
        raise CubeError(
            "The cube has no split, and so no test blocks. Make one with `cube split`, or score "
            "every label with --subset all."
        )
    if len(runs) > 1 and not set(runs[0].held_out) & set(runs[1].held_out):
        raise CubeError(
            f"The map and the baseline come from different splits ({runs[0].split} and "
            f"{runs[1].split}), so they share no test blocks. Train both with one --split, or use "
            "--subset all."
        )
    raise CubeError(
        "The map's run did not hold out these test blocks, so they may have been trained on. Use "
        "the cube and split that the run was trained on, or --subset all."
    )
